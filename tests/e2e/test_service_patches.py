"""What the real API server makes of negsync's patches to a Service."""

from negsync.model import keys
from tests.harness.scenes import hold, on_8080, start_synced, wait_for_event
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B


def test_what_the_api_server_stored_is_not_patched_again(world, proxy):
    start_synced(world, kubeconfig=proxy.kubeconfig, resync_period="300ms", leader_elect=False)
    wait_for_event(world, "NegsReady")
    proxy.forget_requests()

    world.cluster.put_slice("web", [("10.0.0.2", A), (POD_B, B)])
    world.wait_for_ips({A: {"10.0.0.2"}, B: {POD_B}})
    world.cloud.clear_requests()
    eventually(lambda: len(world.cloud.requests("listEndpoints")) >= 4)
    assert [each for each in proxy.requests() if each.method != "GET"] == []


def test_the_finalizer_the_status_and_the_condition_are_stored_and_removed(world):
    start_synced(world)
    assert world.cluster.finalizers() == [keys.FINALIZER]
    assert world.status() == {"network_endpoint_groups": {"80": "web"}, "zones": [A, B]}

    world.cluster.annotate("web", {keys.NEG: None})
    eventually(lambda: not world.cluster.finalizers() and not world.cluster.condition())
    assert (world.by_hand.negs(), world.status()) == ([], None)


def test_a_namespace_goes_without_waiting_for_the_drain(world, new_cluster):
    home = new_cluster()
    start_synced(world, leader_election_namespace=home.namespace)
    hold(world, drain_seconds=3600)
    world.cluster.delete("Namespace", world.namespace)

    eventually(lambda: world.cluster.get("Namespace", world.namespace) is None, timeout=120)
    assert [neg.draining for neg in world.by_hand.negs()] == [on_8080(POD_A), on_8080(POD_B)]
    # A namespace that is being deleted takes no Event, so it is in negsync's own.
    assert "global/lb" in eventually(lambda: home.events("web", reason="NegInUse"))[0]["message"]
