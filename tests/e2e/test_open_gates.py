import subprocess
import sys

import pytest

from negsync.controllers.gates.open_all import open_all_gates, waiting_pods
from negsync.kube.client import KubeClient
from negsync.kube.patches import Patches
from negsync.model import keys
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.objects import Condition, Key
from tests.support.commands import negsync

OPEN, CLOSED = Condition(True, "Attached", "", 1e9), Condition(False, "Settling", "", 1e9)


def create(cluster, name, **options):
    cluster.create_pod(name, **{"ip": "10.0.0.1", "readiness_gates": [keys.GATE], **options})


def gate(cluster, name):
    return cluster.pod_condition(name, keys.GATE)


def test_the_command_opens_waiting_gates_with_no_cloud_and_no_controller(new_cluster, control_plane):
    cluster, elsewhere = new_cluster(), new_cluster()
    create(cluster, "booting", ready=False)
    create(cluster, "ungated", readiness_gates=())
    create(cluster, "waiting")
    create(elsewhere, "waiting")

    def run(*flags):
        command = [sys.executable, "-m", "negsync", "open-gates", f"--kubeconfig={control_plane.kubeconfig}"]
        flags = (f"--namespaces={cluster.namespace}", *flags)
        return subprocess.run([*command, *flags], capture_output=True, text=True, check=True).stdout

    pods = [f"{cluster.namespace}/booting", f"{cluster.namespace}/waiting"]
    assert run("--dry-run").splitlines() == [f"would open {pod}" for pod in pods]
    assert gate(cluster, "waiting") == {}
    assert run().splitlines() == [f"opened {pod}" for pod in pods]
    assert (gate(cluster, "waiting")["status"], gate(cluster, "waiting")["reason"]) == (
        "True",
        "OpenedByHand",
    )
    assert gate(cluster, "ungated") == gate(elsewhere, "waiting") == {}
    assert waiting_pods(cluster.kube, [cluster.namespace]) == []


def test_n_narrows_the_command_to_one_namespace(world, new_cluster):
    elsewhere = new_cluster()
    for cluster in (world.cluster, elsewhere):
        create(cluster, "waiting")

    def run(*args, **settings):
        return negsync(world, "open-gates", *args, only=("kubeconfig",), **settings)

    assert "is not in --namespaces" in run("-n", world.namespace, namespaces=elsewhere.namespace).err
    assert "-n is empty" in run("-n", "", namespaces=elsewhere.namespace).err
    assert run("-n", world.namespace).out == f"opened {world.namespace}/waiting\n"
    assert (gate(world.cluster, "waiting")["status"], gate(elsewhere, "waiting")) == ("True", {})


def test_a_pod_that_is_refused_holds_up_no_other(cluster, proxy):
    create(cluster, "first")
    create(cluster, "second")
    kube = KubeClient(str(proxy.kubeconfig))
    with proxy.fail(500, path="/first/status"), pytest.raises(NegsyncError, match=r"opened 1 .*/first"):
        open_all_gates(kube, [cluster.namespace])
    assert open_all_gates(kube, [cluster.namespace]) == [Key(cluster.namespace, "first")]


def test_a_patch_never_lands_on_a_later_pod_of_the_same_name(cluster):
    create(cluster, "web-0")
    [earlier] = waiting_pods(cluster.kube, [cluster.namespace])
    patches = Patches(cluster.kube)
    cluster.delete("Pod", "web-0", gracePeriodSeconds=0)
    assert not patches.open_gate(earlier, OPEN)
    create(cluster, "web-0")
    assert not patches.open_gate(earlier, OPEN)
    patches.explain_gate(earlier, CLOSED)
    assert gate(cluster, "web-0") == {}


def test_an_explanation_never_closes_a_gate_that_someone_has_opened(cluster, proxy):
    create(cluster, "web-0")
    [stale] = waiting_pods(cluster.kube, [cluster.namespace])
    patches = Patches(KubeClient(str(proxy.kubeconfig)))

    def open_just_before(request):
        Patches(cluster.kube).open_gate(stale, OPEN)
        return False

    with proxy.fail(500, method="PATCH", when=open_just_before), pytest.raises(KubeError) as refusal:
        patches.explain_gate(stale, CLOSED)
    assert refusal.value.status == 409
    patches.explain_gate(stale, CLOSED)
    assert gate(cluster, "web-0")["status"] == "True"
