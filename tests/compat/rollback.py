"""`python -m tests.compat.rollback`: hands a cluster from this code to each real release, and the other way.

It needs the git history, so it is not part of the suite. Both versions run as processes, on loopback, and
with the dependencies that are installed here.
"""

import io
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path

import tests.conftest  # noqa: F401  It keeps the SDKs away from real clusters and clouds.
from negsync.sandbox.control_plane import ControlPlane
from tests.compat import handover, pins, stored
from tests.compat.reflection import Reflection
from tests.support.commands import LOCAL, command_line
from tests.support.shared_process import module_world
from tests.support.tools import ROOT


def unpack(commit, folder):
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"cannot unpack {commit}; fetch the whole history: {archive.stderr.decode().strip()}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def environment_for(tree):
    """Checked, because an installed negsync that came first would be compared with itself."""
    env = os.environ | {"PYTHONPATH": str(tree / "src")}
    command = [sys.executable, "-c", "import negsync; print(negsync.__file__)"]
    found = subprocess.check_output(command, env=env, text=True).strip()
    if not Path(found).is_relative_to(tree / "src"):
        sys.exit(f"negsync is imported from {found}, and not from {tree}")
    return env


def hand_over_controller(access, folder, first, second):
    with module_world(access, folder) as world:
        stored.build(world, partial(world.start_process, env=first))
        # It finds the NEGs only if it can read the settings on the other version's Lease.
        status = command_line(world, "status", f"{world.namespace}/borrowed", only=LOCAL)
        subprocess.run(status, env=second, check=True, stdout=subprocess.DEVNULL)
        return handover.assert_takes_over(world, partial(world.start_process, env=second))


def hand_over_reflector(reflection, first, second):
    reflection.set_pods("10.244.0.1")
    with reflection.running(first):
        [before] = reflection.wait_for_addresses("100.64.0.1")
    reflection.set_pods("10.244.0.2")
    with reflection.running(second):
        [after] = reflection.wait_for_addresses("100.64.0.2")
    assert after["metadata"]["uid"] == before["metadata"]["uid"], (before, after)
    reflection.hub.delete_slice(after["metadata"]["name"])


@contextmanager
def logs_on_failure():
    logs = io.StringIO()
    try:
        with redirect_stdout(logs):
            yield
    except Exception:
        print(logs.getvalue())
        raise


def main():
    with tempfile.TemporaryDirectory() as name, ControlPlane(controller_manager=False) as plane:
        folder, current = Path(name), environment_for(ROOT)
        for release in pins.RELEASES:
            old = environment_for(unpack(pins.load(release, "release")["commit"], folder / release.name))
            with Reflection(plane.access, release, folder) as reflection:
                for title, order in {"Rollback to": (current, old), "Upgrade from": (old, current)}.items():
                    print(f"{title} {release.name}", flush=True)
                    with logs_on_failure():
                        refused = hand_over_controller(plane.access, folder, *order)
                        hand_over_reflector(reflection, *order)
                    print("  The cloud and the status are unchanged, and the NEGs follow their pods.")
                    print(f"  Deletes that the cloud refused: {', '.join(refused) or 'none'}")


if __name__ == "__main__":
    main()
