"""Readiness gates, where they depend on watches, the Lease, pod status patches or the slice controller."""

from negsync.kube.client import STRATEGIC_PATCH
from tests.harness.scenes import EMPTY
from tests.support import gated
from tests.support.waiting import consistently, eventually


def test_nothing_opens_while_the_services_cannot_be_listed(world, proxy):
    gated.pod(world)
    with proxy.fail(500, path=f"/namespaces/{world.namespace}/services$"):
        gated.start(world, kubeconfig=proxy.kubeconfig, gate_timeout="1ms", wait=False)
        eventually(lambda: world.cluster.get("Lease", "negsync"))
        gated.stays_closed(world)
    gated.opens(world, "TimedOut")


def test_neither_a_standby_nor_a_dry_run_touches_a_gate(world):
    lease = {"holderIdentity": "another", "leaseDurationSeconds": 3600}
    world.cluster.create({"kind": "Lease", "metadata": {"name": "negsync"}, "spec": lease})
    gated.pod(world)
    controllers = [gated.start(world), gated.start(world, dry_run=True)]
    consistently(lambda: gated.gate(world) == {})
    assert [each.samples("negsync_gates_waiting") for each in controllers] == [[], []]


def test_pods_are_not_watched_when_the_feature_is_off(world, proxy):
    gated.pod(world)
    gated.service(world)
    world.start(kubeconfig=proxy.kubeconfig)
    world.wait_for_reason("Synced")
    assert proxy.requests(path="/pods") == []
    assert world.ips() == EMPTY


def test_a_pod_on_a_lost_node_is_detached_and_its_gate_never_closes_again(world):
    gated.service(world)
    gated.start(world)
    gated.pod(world)
    gated.opens(world, "Attached")
    opened = gated.gate(world)
    world.cluster.set_pod_status("new", {"Ready": True})
    eventually(lambda: world.cluster.slice_endpoints()[0]["conditions"]["ready"])
    assert not world.cloud.requests("detach")

    # This is all that the node controller does. ContainersReady stays true.
    lost = {"type": "Ready", "status": "False", "lastTransitionTime": "2100-01-01T00:00:00Z"}
    world.cluster.patch("Pod", "new/status", {"status": {"conditions": [lost]}}, STRATEGIC_PATCH)
    world.wait_for_ips(EMPTY)
    assert gated.gate(world) == opened
