import os
import re
import shutil

from negsync.sandbox.binaries import ensure_prefix
from tests.support.tools import GOOGLE_PROVIDER, ROOT, tool


def test_the_module_and_its_example_are_valid_for_the_real_provider(tmp_path):
    for folder in ("terraform", "iam"):
        shutil.copytree(
            ROOT / "deploy" / folder, tmp_path / folder, ignore=shutil.ignore_patterns(".terraform*")
        )
    # With a mirror as its only source, tofu asks no registry. It looks under another host than Terraform.
    mirror = tmp_path / "mirror"
    address = re.search(r"provider\[(.+)\]", tool("tofu", "providers", cwd=tmp_path / "terraform/identity"))[
        1
    ]
    (packaged,) = ensure_prefix([GOOGLE_PROVIDER]).glob("plugins/*/hashicorp/google")
    shutil.copytree(packaged, mirror / address, copy_function=os.symlink)
    settings = tmp_path / "tofurc"
    settings.write_text(f'provider_installation {{\n  filesystem_mirror {{ path = "{mirror}" }}\n}}\n')

    def tofu(*args):
        env = {"TF_CLI_CONFIG_FILE": str(settings)}
        return tool("tofu", *args, "-no-color", cwd=tmp_path / "terraform/example", env=env)

    tool("tofu", "fmt", "-check", "-diff", "-recursive", tmp_path / "terraform")
    tofu("init", "-backend=false")
    assert "Warning" not in tofu("validate")
    assert "4 passed, 0 failed" in tofu("test")
