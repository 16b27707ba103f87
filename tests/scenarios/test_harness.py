"""The harness keeps time as the real process and the real client would."""

from negsync.sandbox.emulator import Delay, SlowOperation
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import FULL, start_synced


def add_pod(world):
    world.cloud.clear_requests()
    world.cluster.put_slice("web", [(POD_A, A), ("10.0.0.2", A), (POD_B, B)])


def seconds_between(requests):
    return [round(each.time - requests[0].time) for each in requests]


def test_slow_calls_for_many_namespaces_overlap(world):
    world.start()
    world.cloud.faults.add(Delay(10), "insert")
    tenants = [world.in_namespace(f"team-{number}") for number in range(5)]
    for tenant in tenants:
        tenant.web(tenant.namespace)

    world.advance(9)
    assert not any(tenant.status(tenant.namespace) for tenant in tenants)
    world.advance(3)
    assert [tenant.ips(tenant.namespace) for tenant in tenants] == [FULL] * 5


def test_a_call_with_no_reply_fails_at_its_timeout_and_is_retried(world):
    controller = start_synced(world)
    world.cloud.faults.add(Delay(3600), "attach", times=1)
    add_pod(world)
    world.advance(60)
    assert seconds_between(world.cloud.requests("attach")) == [0, 30]
    assert controller.metric("negsync_compute_requests_total", method="attach", result="error") == 1


def test_a_wait_blocks_for_two_minutes_or_until_the_operation_is_done(world):
    controller = start_synced(world)
    world.cloud.faults.add(SlowOperation(200), "attach")
    add_pod(world)
    world.advance(199)
    assert controller.metric("negsync_operations_in_flight") == 1
    world.advance(3)
    assert controller.metric("negsync_operations_in_flight") == 0
    assert seconds_between(world.cloud.requests("wait")) == [0, 120]
