"""The demo refuses a cluster with a live controller, so these tests cannot use the shared one."""

import json
import os
import re
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen

import pytest
from click.testing import CliRunner

from negsync.cli import negsync
from negsync.model import keys
from negsync.model.errors import NegsyncError
from negsync.sandbox import manifests
from negsync.sandbox.control_plane import ControlPlane
from negsync.sandbox.demo import story
from negsync.sandbox.demo.borrowed_cluster import refuse_live_controller
from tests.support.cluster import Cluster
from tests.support.waiting import consistently, eventually

pytestmark = pytest.mark.xdist_group("demo")


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def own(plane):
    cluster = Cluster(plane.access.client(), "default")
    yield cluster
    cluster.delete("Lease", "")


@contextmanager
def demo(*flags, **env):
    command = [sys.executable, "-m", "negsync", "demo", *flags]
    with Popen(command, stdout=PIPE, stderr=STDOUT, encoding="utf-8", env=os.environ | env) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, text):
    output = ""
    while text not in output:
        line = process.stdout.readline()
        assert line, output
        output += line
    return output


def leftovers(cluster):
    names = (each["metadata"]["name"] for kind in ("Namespace", "Node") for each in cluster.list(kind))
    return [name for name in names if name.startswith("negsync-demo")]


def test_a_whole_run_in_an_existing_cluster_is_right_and_leaves_nothing(plane, own):
    # Settings that are meant for a real negsync must not reach the demo's.
    with demo(f"--kubeconfig={plane.kubeconfig}", NEGSYNC_DRY_RUN="true", ZONE_MAPPING="x") as process:
        output = process.stdout.read()
        assert process.wait() == 0, output
    check_tour(output)
    assert leftovers(own) == []


def test_in_its_own_cluster_only_the_webhook_protects_the_pods():
    with demo() as process:
        output = process.stdout.read()
        assert process.wait() == 0, output
    assert "The Deployment has no readiness gate and no preStop hook" in output
    check_tour(output)


def check_tour(output):
    steps = re.findall(r"^\d\. (\w+)", output, re.M)
    assert steps == ["Deploy", "Scale", "Replace", "Scale", "Swap", "Delete"]
    assert len(set(re.findall(r"[\d.]+:8443", output))) == 27
    assert len(re.findall(r"[1-9]\d+ requests sent, 0 lost", output)) == 5
    assert "always 9 live pods" in output and "The emulator has no NEG" in output
    assert "\x1b" not in output


def test_wrong_negs_fail_the_demo_and_are_cleaned_up(plane, own, monkeypatch):
    scale = story.Story.scale

    def scale_with_a_stray(self):
        cloud = self._stage.cloud
        cloud.behaviour.down = True
        cloud.by_hand.attach("us-central1-a", "web-http", [("10.9.9.9", 8080)])
        monkeypatch.setattr(story, "PATIENCE", 1)
        scale(self)

    monkeypatch.setattr(story.Story, "scale", scale_with_a_stray)
    result = CliRunner().invoke(negsync, ["demo", f"--kubeconfig={plane.kubeconfig}"])
    assert result.exit_code == 1, result.output
    assert "The demo failed: after 1 s, NEG us-central1-a/web-http" in result.output
    assert "10.9.9.9:8080" in result.output
    assert leftovers(own) == []


def hold(cluster, name, annotations=None, **spec):
    renewed = manifests.timestamp().replace("Z", ".000000Z")
    spec = {"holderIdentity": "someone", "leaseDurationSeconds": 600, "renewTime": renewed, **spec}
    cluster.create({"kind": "Lease", "metadata": {"name": name, "annotations": annotations}, "spec": spec})


@pytest.mark.parametrize(
    ("name", "annotations"), [("hybrid-neg-controller-manager", None), ("shard", {keys.LEASE_SETTINGS: "{}"})]
)
def test_a_cluster_with_a_live_neg_controller_is_refused(plane, own, name, annotations):
    hold(own, name, annotations)
    result = CliRunner().invoke(negsync, ["demo", f"--kubeconfig={plane.kubeconfig}"])
    assert isinstance(result.exception, NegsyncError)
    assert f"holds the Lease default/{name}" in str(result.exception)
    assert leftovers(own) == []


def test_leases_that_are_released_expired_or_unrelated_are_no_obstacle(own):
    hold(own, "hybrid-neg-controller-manager", holderIdentity="")
    hold(own, "crashed", {keys.LEASE_SETTINGS: "{}"}, renewTime="2020-01-01T00:00:00.000000Z")
    hold(own, "another-controller")
    refuse_live_controller(own.kube)
    hold(own, "live", {keys.LEASE_SETTINGS: "{}"})
    with pytest.raises(NegsyncError, match="default/live"):
        refuse_live_controller(own.kube)


def children_of(process):
    """The command line of each, by its folder in /proc."""
    children = {}
    for task in Path(f"/proc/{process.pid}/task").iterdir():
        # A thread may end while it is being looked at.
        with suppress(OSError):
            for pid in (task / "children").read_text().split():
                children[Path("/proc", pid)] = Path("/proc", pid, "cmdline").read_text()
    return children


def test_the_controller_can_be_given_a_class_in_the_second_project(plane, own):
    with demo(f"--kubeconfig={plane.kubeconfig}", "--empty", "--with-class") as process:
        settings = re.search(r"NEGSYNC_CONFIG=(\S+)", read_until(process, "export LB="))[1]
        classes = json.loads(Path(settings).read_text())["classes"]
        process.send_signal(signal.SIGINT)
        process.stdout.read()
        process.wait()
    assert classes == [{"name": "payments", "open-to": ["*"], "project-id": "payments-prod"}]


def test_a_signal_that_does_not_wake_the_main_thread_still_ends_it(plane, own):
    with demo(f"--kubeconfig={plane.kubeconfig}", "--empty") as process:
        read_until(process, "tail -f $LOG")
        consistently(lambda: process.poll() is None, 0.5)
        threads = {int(each) for each in os.listdir(f"/proc/{process.pid}/task")}
        # Linux delivers a signal to the thread whose id it was sent to.
        os.kill(min(threads - {process.pid}), signal.SIGINT)
        assert process.wait(60) == 0
    assert leftovers(own) == []


def test_ctrl_c_leaves_no_server_and_no_file(tmp_path):
    with demo(TMPDIR=str(tmp_path)) as process:
        read_until(process, "negsync run, process")
        # A command line reads as empty for a moment while its program is being started.
        programs = ("etcd", "kube-apiserver", "kube-controller-manager", "negsync\0run")
        eventually(lambda: all(each in "".join(children_of(process).values()) for each in programs))
        children = children_of(process)
        assert list(tmp_path.iterdir())

        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stdout.read()
        assert process.wait() == 130
    eventually(lambda: not any(child.exists() for child in children))
    assert list(tmp_path.iterdir()) == []


def test_without_the_sandbox_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    result = CliRunner().invoke(negsync, ["demo"], env={"NEGSYNC_CACHE_DIR": str(tmp_path), "PATH": ""})
    assert isinstance(result.exception, NegsyncError)
    checkout = Path(re.search(r"pip install '(.*)\[sandbox]'", str(result.exception))[1])
    assert checkout.is_absolute() and (checkout / "src" / "negsync").is_dir()
