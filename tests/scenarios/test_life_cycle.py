from negsync.model import keys
from tests.harness.base import POD_A, POD_B, A, B


def test_a_service_is_filled_followed_and_released(world):
    world.start()
    world.web()
    world.wait_for_reason("Synced")
    assert world.ips() == {A: {POD_A}, B: {POD_B}}
    assert world.status() == {"network_endpoint_groups": {"80": "web"}, "zones": [A, B]}
    assert world.by_hand.neg(A, "web").description == world.marker()
    assert world.cluster.finalizers() == [keys.FINALIZER]

    world.cluster.put_slice("web", [("10.0.0.2", A), (POD_B, B)])
    world.wait_for_ips({A: {"10.0.0.2"}, B: {POD_B}})

    world.cluster.delete_service()
    world.eventually(lambda: world.cluster.service() is None)
    assert world.by_hand.negs() == []


def test_a_pod_change_costs_one_write_and_one_wait(world):
    world.cloud.behaviour.operation_latency = 0.05
    world.start()
    world.web()
    world.wait_for_reason("Synced")
    world.cloud.clear_requests()

    world.cluster.put_slice("web", [(POD_A, A), ("10.0.0.2", A), (POD_B, B)])
    world.wait_for_ips({A: {POD_A, "10.0.0.2"}, B: {POD_B}})
    world.eventually(lambda: world.cloud.requests("wait"))
    assert [request.method for request in world.cloud.requests()] == ["attach", "wait"]
