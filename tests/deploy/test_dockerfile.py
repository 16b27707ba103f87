"""The build stage's own commands, run in a folder. No image is built: that takes a container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from fnmatch import fnmatch
from importlib.metadata import distribution, distributions
from importlib.util import cache_from_source
from pathlib import Path

import pytest

from negsync.sandbox.processes import Child, scratch_directory
from tests.support import loopback
from tests.support.tools import ROOT
from tests.support.world import POD_A, POD_B, A, B

pytestmark = [pytest.mark.xdist_group("dockerfile"), pytest.mark.timeout(900)]

PREFIX = "/opt/negsync"
BUILD, FINAL = (
    re.findall(r"(?m)^([A-Z]+) (.*)", stage)
    for stage in re.split(r"(?m)^FROM .*", (ROOT / "Dockerfile").read_text().replace("\\\n", ""))[1:]
)


@pytest.fixture(scope="module")
def prefix():
    """What the final stage copies."""
    # Only pip leaves loopback, for the package index. What it installs runs under the guard.
    env = {
        key: value
        for key, value in os.environ.items()
        if key not in ("PYTHONPATH", loopback.ATTEMPTS_VARIABLE)
    }
    env |= {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    with scratch_directory("negsync-image-") as folder:
        work = folder / "build"
        work.mkdir()
        preinstall_sdks(folder / "venv")
        for instruction, text in BUILD:
            if instruction == "COPY":
                *sources, target = text.split()
                for source in sources:
                    copy_from_context(source, work / target)
            elif instruction == "RUN":
                subprocess.run(
                    text.replace(PREFIX, str(folder / "venv")), shell=True, cwd=work, env=env, check=True
                )
        yield folder / "venv"


def preinstall_sdks(venv):
    """The two SDKs are nine tenths of the source, and compiling them again would take minutes.

    These copies keep their file times, so their bytecode is still valid. pip replaces one that is not at
    its locked version, and installs everything else.
    """
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": venv}))
    for name in ("kubernetes", "google-cloud-compute"):
        for file in distribution(name).files:
            if file.locate().exists():
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file.locate(), packages / file)


def copy_from_context(source, target):
    rules = (ROOT / ".dockerignore").read_text().split()
    assert not [rule for rule in rules if fnmatch(source, rule)] or f"!{source}" in rules
    if (ROOT / source).is_dir():
        shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(ROOT / source, target)


def canonical(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def test_it_installs_locked_versions_and_neither_the_sandbox_nor_tools(prefix):
    (packages,) = prefix.glob("lib/*/site-packages")
    installed = {canonical(each.name): each.version for each in distributions(path=[str(packages)])}
    del installed["negsync"]
    locked = dict(re.findall(r"(?m)^(\S+)==(\S+)", (ROOT / "requirements.lock").read_text()))
    assert installed.items() <= locked.items()
    assert not installed.keys() & {"py-rattler", "pytest", "pip"}
    assert not (packages / "negsync/sandbox").exists()


def test_every_module_has_its_bytecode(prefix):
    modules = list(prefix.glob("lib/**/*.py"))
    assert modules
    assert [module for module in modules if not os.path.exists(cache_from_source(module))] == []


def test_the_demo_says_that_it_is_not_there(prefix):
    done = subprocess.run([prefix / "bin/negsync", "demo"], capture_output=True, text=True)
    assert done.returncode == 2
    assert re.fullmatch(r"negsync: .*sandbox.*\n", done.stderr)


def test_the_entry_point_syncs_on_the_go_controllers_arguments(prefix, world, tmp_path, subprocess_env):
    final = dict(FINAL)
    assert (final["COPY"], final["USER"]) == (f"--from=build {PREFIX} {PREFIX}", "65532:65532")
    program, *entry_args = json.loads(final["ENTRYPOINT"])
    go_args = [
        "--health-probe-bind-address=127.0.0.1:0",
        "--metrics-bind-address=127.0.0.1:0",
        "--add_dir_header",
        "--vmodule=cache=2,leaderelection=2,*=4",
    ]
    flags = [f"--{name}={value}" for name, value in world.flags(project_id=None).items()]
    env = subprocess_env | {"PROJECT_ID": world.cloud.project}
    with Child([prefix / "bin" / program, *entry_args, *go_args, *flags], tmp_path / "log", env) as child:
        world.web()
        try:
            world.wait_for_ips({A: {POD_A}, B: {POD_B}}, timeout=90)
        finally:
            print(child.log.read_text())


def test_hadolint_finds_nothing():
    hadolint = Path(sys.executable).with_name("hadolint")
    result = subprocess.run([hadolint, "Dockerfile"], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")
