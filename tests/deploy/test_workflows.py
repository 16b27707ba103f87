import subprocess
import tomllib

import yaml

from tests.support.tools import LEAST_VALUES, ROOT, render, tool


def test_the_workflows_pass_actionlint():
    workflows = sorted((ROOT / ".github/workflows").iterdir())
    assert workflows
    # The two other linters would run on some machines only.
    assert tool("actionlint", "-shellcheck=", "-pyflakes=", *workflows) == ""


def job(workflow, name):
    return yaml.safe_load((ROOT / ".github/workflows" / workflow).read_text())["jobs"][name]


def test_the_oldest_supported_python_is_tested_beside_a_newer_one():
    oldest, _newest = job("ci.yaml", "test")["strategy"]["matrix"]["python"]
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"] == f">={oldest}"


def test_the_released_chart_names_the_image_of_its_tag(tmp_path):
    *_, package, upload = job("release.yaml", "chart")["steps"]
    expand = ["/bin/sh", "-c", f"echo {package['run']}"]
    command = subprocess.check_output(expand, env={"GITHUB_REF_NAME": "v9.8.7"}, text=True)
    tool(*command.split(), "--destination", tmp_path)
    (packaged,) = tmp_path.glob(upload["with"]["path"])
    pod = render(LEAST_VALUES, chart=packaged)["Deployment/negsync"]["spec"]["template"]
    assert pod["spec"]["containers"][0]["image"] == "negsync:9.8.7"
