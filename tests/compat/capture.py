"""Pins a release: `python -m tests.compat.capture`, with its commit checked out and installed.

It runs that code, and writes what it finds to releases/VERSION/. Commit that folder, and never edit it.

The folder's values/, settings/ and readers.py start as copies of the previous release's. Before you commit,
add the new chart values and settings to the first two, bring readers.py in line with the way in which this
release reads status annotations and markers, and run this again.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import yaml

import negsync
import tests.conftest  # noqa: F401  It keeps the SDKs away from real clusters and clouds.
from negsync.sandbox.control_plane import ControlPlane
from tests.compat import chart, command_line, library, outputs, pins, serving, stored
from tests.compat.reflection import Reflection
from tests.support.shared_process import module_world
from tests.support.tools import CHART, LEAST_VALUES, ROOT
from tests.support.waiting import eventually

_PRODUCT = ("src", "deploy", "config")


def git(*args):
    return subprocess.check_output(["git", *args], cwd=ROOT, text=True).strip()


def copy_inputs(release):
    if pins.RELEASES and not release.exists():
        shutil.copytree(pins.RELEASES[-1], release)
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    (release / "values/defaults.yaml").write_text(yaml.safe_dump(defaults | LEAST_VALUES))
    shutil.copy(ROOT / "config/negsync.yaml", release / "settings/run-example.yaml")
    shutil.copy(ROOT / "config/reflect.yaml", release / "settings/reflect-example.yaml")


def observe(release, access, folder):
    yield "flags", command_line.flags()
    yield "sources", command_line.sources(folder)
    yield "api", library.api()
    yield "names", library.stored_names()
    yield "chart", chart.describe(sorted(release.glob("values/*.yaml")))
    with module_world(access, folder) as world:
        stored.build(world, world.start)
        state = stored.snapshot(world)
    yield "state", state
    with module_world(access, folder) as world:
        yield "outputs", outputs.describe(world, state, folder)
    with module_world(access, folder) as world:
        controller = serving.start_controller(world, release / "settings/run-everything.yaml")
        yield "run", serving.describe(controller.address) | {"lease": serving.lease_settings(world)}
    with Reflection(access, release, folder) as reflection, reflection.running() as address:
        slices = reflection.snapshot()
        eventually(lambda: reflection.edge.events("web", reason="Reflected"))
        yield "reflect", serving.describe(address) | {"slices": slices}


def main():
    if not Path(negsync.__file__).is_relative_to(ROOT):
        sys.exit(f"negsync is imported from {negsync.__file__}, and not from this checkout")
    if changed := git("status", "--porcelain", *_PRODUCT):
        sys.exit(f"a release is a commit, and these files differ from it:\n{changed}")
    release = pins.FOLDER / tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    commit = git("rev-parse", "HEAD")
    if release in pins.RELEASES:
        commit = pins.load(release, "release")["commit"]
        if git("diff", "--name-only", commit, "--", *_PRODUCT):
            sys.exit(f"{release.name} is pinned at {commit}, and this is other code; raise the version")
    copy_inputs(release)
    with tempfile.TemporaryDirectory() as folder, ControlPlane() as plane:
        found = dict(observe(release, plane.access, Path(folder)))
    for command, shape in found["outputs"].items():
        lists = [path for path, type in shape["types"].items() if "array" in type]
        if empty := [path for path in lists if f"{path}[]" not in shape["types"]]:
            sys.exit(f"`negsync {command}` left {', '.join(empty)} empty; fill it in outputs.py")
    for name, facts in (found | {"release": {"commit": commit}}).items():
        (release / f"{name}.json").write_text(json.dumps(facts, indent=1, sort_keys=True) + "\n")
    print(f"Pinned {commit} in {release.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
