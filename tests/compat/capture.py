"""Records a release: `python -m tests.compat.capture`, with its code checked out and installed.

It runs that code, and writes what it stores to releases/VERSION/. Commit that folder, and never edit it.

The folder's values/ and settings/ start as copies of the previous release's. Before you commit, add the new
chart values and settings to them, add any new kind of stored state to stored.py, and run this again.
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
from negsync.model import keys
from negsync.sandbox.control_plane import ControlPlane
from tests.compat import records, stored
from tests.compat.reflection import Reflection
from tests.support.shared_process import module_world
from tests.support.tools import CHART, LEAST_VALUES, ROOT

_PRODUCT = ("src", "deploy", "config")


def git(*args):
    return subprocess.check_output(["git", *args], cwd=ROOT, text=True).strip()


def copy_inputs(release):
    if not release.exists():
        for kind in ("settings", "values"):
            shutil.copytree(records.RELEASES[-1] / kind, release / kind)
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    (release / "values/defaults.yaml").write_text(yaml.safe_dump(defaults | LEAST_VALUES))
    shutil.copy(ROOT / "config/negsync.yaml", release / "settings/run-example.yaml")
    shutil.copy(ROOT / "config/reflect.yaml", release / "settings/reflect-example.yaml")


def observe(release, access, folder):
    with module_world(access, folder) as world:
        stored.build(world)
        yield "state", stored.snapshot(world)
    with module_world(access, folder) as world:
        world.start_process(f"--config={release / 'settings/run-everything.yaml'}")
        lease = world.eventually(lambda: world.cluster.get("Lease", "negsync"))
        published = lease["metadata"]["annotations"][keys.LEASE_SETTINGS]
        yield "lease", json.loads(published.replace(world.namespace, "$NAMESPACE"))
    with Reflection(access, release, folder) as reflection, reflection.running():
        yield "reflected", reflection.snapshot()


def main():
    if not Path(negsync.__file__).is_relative_to(ROOT):
        sys.exit(f"negsync is imported from {negsync.__file__}, and not from this checkout")
    if changed := git("status", "--porcelain", *_PRODUCT):
        sys.exit(f"a release is a commit, and these files differ from it:\n{changed}")
    release = records.FOLDER / tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    commit = git("rev-parse", "HEAD")
    if release in records.RELEASES:
        commit = records.load(release, "release")["commit"]
        if git("diff", "--name-only", commit, "--", *_PRODUCT):
            sys.exit(f"{release.name} was recorded at {commit}, and this is other code; raise the version")
    copy_inputs(release)
    with tempfile.TemporaryDirectory() as folder, ControlPlane() as plane:
        found = dict(observe(release, plane.access, Path(folder)))
    for name, facts in (found | {"release": {"commit": commit}}).items():
        (release / f"{name}.json").write_text(json.dumps(facts, indent=1, sort_keys=True) + "\n")
    print(f"Recorded {commit} in {release.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
