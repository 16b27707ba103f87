import re

from negsync.model import keys
from negsync.sandbox.emulator.errors import ErrorKind
from negsync.sandbox.emulator.faults import HttpError
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import (
    FULL,
    SETTLE,
    delete_and_wait,
    hold,
    of_services,
    on_8080,
    start_synced,
    wait_for_endpoints,
)

OUT_OF_SYNC, SYNCED = "negsync_out_of_sync_seconds", "negsync_service_synced"
REQUESTS, DRIFT = "negsync_compute_requests_total", "negsync_drift_repairs_total"
NEW_POD = "10.0.0.2"


def test_a_change_is_out_of_sync_until_its_operation_ends(world):
    controller = start_synced(world)
    world.cloud.behaviour.operation_latency = 3600
    world.cluster.put_slice("web", [(POD_A, A), (NEW_POD, A), (POD_B, B)])
    wait_for_endpoints(world, controller, attached=1, attaching=1)
    world.eventually(lambda: controller.metric(OUT_OF_SYNC) > 0.2)
    assert controller.metric("negsync_operations_in_flight") == 1
    assert controller.samples(SYNCED) == [1]


def test_an_outage_counts_into_the_time_to_program_and_then_clears(world):
    controller = start_synced(world)
    world.advance(SETTLE)
    before = controller.metric("negsync_programming_seconds_sum", operation="detach")
    world.cloud.behaviour.down = True
    world.cluster.put_slice("web", [(POD_B, B)])
    world.eventually(
        lambda: controller.metric(OUT_OF_SYNC) > 0.5 and controller.metric(REQUESTS, result="error")
    )
    world.cloud.behaviour.down = False
    world.eventually(
        lambda: controller.metric("negsync_programming_seconds_sum", operation="detach") > before + 0.5
    )
    world.eventually(lambda: controller.samples(OUT_OF_SYNC) == [0])


def test_a_draining_detach_counts_as_in_sync(world):
    controller = start_synced(world)
    hold(world, drain_seconds=3600)
    world.cluster.put_slice("web", [(POD_B, B)])
    wait_for_endpoints(world, controller, detaching=1)
    world.eventually(lambda: controller.samples(OUT_OF_SYNC) == [0])
    assert world.ips() == FULL


def test_a_refused_endpoint_is_counted_until_it_goes_and_no_label_names_it(world):
    controller = start_synced(world, readiness_gates=True, gate_settle="1h")
    world.cloud.behaviour.refused_ips = {NEW_POD}
    world.cluster.create_pod("web-pod-1", ip=NEW_POD, readiness_gates=[keys.GATE])
    world.cluster.put_slice("web", [(POD_A, A), (NEW_POD, A), (POD_B, B)])
    wait_for_endpoints(world, controller, attached=1, refused=1)
    world.eventually(
        lambda: controller.samples(SYNCED) == controller.samples(SYNCED, reason="EndpointsRefused") == [0]
    )
    world.eventually(lambda: controller.metric("negsync_gates_waiting", namespace=world.namespace) == 1)
    assert controller.metric(REQUESTS, method="attach", result="invalid") > 0
    labels = " ".join(value for each in controller.all_samples() for value in each.labels.values())
    assert not re.search(r"web-pod|\d+\.\d+\.\d+\.\d+", labels)

    world.cluster.put_slice("web", [(POD_A, A), (POD_B, B)])
    wait_for_endpoints(world, controller, attached=1)
    world.eventually(lambda: controller.samples(SYNCED) == [1] and controller.samples(OUT_OF_SYNC) == [0])


def test_the_series_of_a_deleted_or_released_service_go(world):
    controller = start_synced(world)
    world.web("api")
    world.wait_for_reason("Synced", "api")
    delete_and_wait(world)
    world.eventually(lambda: {each.labels["service"] for each in of_services(controller)} == {"api"})
    world.cluster.annotate("api", {keys.NEG: None})
    world.eventually(lambda: not of_services(controller))


def test_a_release_does_not_look_like_a_service_that_lost_its_endpoints(world):
    controller = start_synced(world)
    world.cloud.behaviour.operation_latency = 3600
    world.cluster.delete_service()
    world.eventually(lambda: world.cloud.requests("delete"))
    assert controller.samples("negsync_endpoints") == []


def test_drift_and_orphans_are_counted(world):
    controller = start_synced(world, orphans="report")
    assert controller.samples(DRIFT) == [0, 0]
    world.by_hand.detach(A, "web", on_8080(POD_A))
    world.eventually(lambda: controller.metric(DRIFT, kind="endpoints") == 1)
    world.by_hand.delete_neg(B, "web")
    world.eventually(lambda: controller.metric(DRIFT, kind="neg") == 1)

    assert controller.samples("negsync_orphan_negs") == [0]
    world.by_hand.create_neg(A, "old", description=world.marker("gone"))
    world.eventually(lambda: controller.samples("negsync_orphan_negs") == [1], timeout=60)
    world.by_hand.delete_neg(A, "old")
    world.eventually(lambda: controller.samples("negsync_orphan_negs") == [0], timeout=60)


def test_throttling_is_counted_apart_from_denial(world):
    world.cloud.faults.add(HttpError(ErrorKind.RATE_LIMITED), "insert", times=1)
    world.cloud.behaviour.operation_latency = 0.05
    world.cloud.behaviour.denied_permissions = {"compute.zoneOperations.get"}
    controller = start_synced(world)
    assert controller.metric(REQUESTS, method="insert", result="throttled") == 1
    assert controller.metric(REQUESTS, result="denied") == controller.metric(REQUESTS, method="wait") > 0


def test_time_held_back_by_the_cloud_is_counted(world):
    world.cloud.faults.add(HttpError(ErrorKind.RATE_LIMITED), "insert")
    controller = world.start()
    world.web()
    world.eventually(
        lambda: controller.metric("negsync_throttled_seconds_total", kind="write", cause="cloud") > 0
    )
    assert controller.samples("negsync_throttled_seconds_total", cause="budget") == [0, 0]


def test_every_method_has_its_denials_at_zero_before_the_first(world):
    world.by_hand.create_backend_service("lb")
    controller = world.start(allow_backend_service="*=lb")
    joins = {"backend_services": {"80": [{"name": "lb", "max_rate_per_endpoint": 1}]}}
    world.web(annotations={keys.BACKENDS: joins})
    world.eventually(lambda: controller.metric(REQUESTS, method="patchBackendService", result="ok"))
    delete_and_wait(world)
    fresh = world.start()
    for method in {each.labels["method"] for each in controller.all_samples() if each.name == REQUESTS}:
        assert fresh.samples(REQUESTS, method=method, result="denied") == [0], method


def test_a_gate_is_counted_while_it_waits_and_by_its_outcome(world):
    controller = world.start(readiness_gates=True, gate_settle="1h", gate_timeout="20s")
    world.cluster.create_pod("web-pod-1", ip=POD_A, readiness_gates=[keys.GATE])
    world.eventually(lambda: controller.metric("negsync_gate_wait_seconds_count", outcome="TimedOut") == 1)
    world.eventually(lambda: controller.metric("negsync_gates_waiting") == 0)
    controller.stop()

    controller = world.start(readiness_gates=True, gate_settle="1h")
    world.cluster.create_pod("web-pod-2", ip=POD_B, readiness_gates=[keys.GATE])
    world.eventually(
        lambda: controller.metric("negsync_gate_longest_wait_seconds", namespace=world.namespace) > 0.2
    )
