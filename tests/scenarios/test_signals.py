"""What a Service is told: the Synced condition is True only when negsync has done its part."""

import pytest
from msgspec.structs import replace

from negsync.model import keys
from negsync.model.errors import KubeError
from negsync.model.objects import ServicePort
from negsync.sandbox.emulator import Delay, ErrorKind, HttpError, SlowOperation
from negsync.sandbox.manifests import endpoint
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import (
    FULL,
    delete_and_wait,
    exposing,
    hold,
    make_negs,
    start_synced,
    warning,
    wipe,
)

NEW_POD = "10.0.0.2"
GROWN = [(POD_A, A), (NEW_POD, A), (POD_B, B)]
TWO_PORTS = {"exposed_ports": {"80": {"name": "web"}, "443": {"name": "web-tls"}}}
SYNCED = "negsync_service_synced"


def conditions_from_now(world):
    """The reason of each condition that negsync stores."""
    reasons = []

    def note(before, after):
        if after.synced != before.synced:
            reasons.append(after.synced and after.synced.reason)

    world.kube.on_patch = note
    return reasons


def warnings(world):
    return [each["reason"] for each in world.cluster.events(type="Warning")]


def churn(world, seconds):
    for second in range(seconds):
        world.cluster.put_slice("web", [(POD_A, A), (f"10.0.2.{second}", A), (POD_B, B)])
        world.advance(1)


@pytest.mark.parametrize(
    "effect",
    [HttpError(ErrorKind.RATE_LIMITED), HttpError(ErrorKind.NOT_READY), SlowOperation(100), Delay(100)],
    ids=["throttled", "busy", "slow operation", "no reply"],
)
def test_a_green_signal_means_that_negsync_has_done_its_part(world, effect):
    controller = start_synced(world)
    reasons = conditions_from_now(world)
    world.cloud.faults.add(effect, "attach")
    world.cluster.put_slice("web", GROWN)

    assert "changes to web are overdue" in world.wait_for_reason("CloudError", timeout=13)["message"]
    assert controller.samples(SYNCED) == [0]
    world.advance(10)
    assert (reasons, warnings(world)) == (["CloudError"], ["CloudError"])

    world.cloud.faults.clear()
    world.wait_for_reason("Synced", timeout=120)
    assert world.ips() == {A: {POD_A, NEW_POD}, B: {POD_B}}


def test_a_long_wait_for_the_rate_limit_is_reported_once_however_the_pods_change(world):
    start_synced(world, compute_writes_per_minute=10)
    reasons = conditions_from_now(world)
    for second in range(25):
        world.cluster.put_slice("web", [(f"10.0.2.{n}", (A, B)[n % 2]) for n in range(second + 1)])
        world.advance(1)
    assert (reasons, warnings(world)) == (["CloudError"], ["CloudError"])


def test_steady_churn_slow_operations_and_drains_are_no_trouble(world):
    start_synced(world)
    hold(world, drain_seconds=3600)
    world.cloud.behaviour.operation_latency = 8
    patches = world.kube.patches
    churn(world, 40)
    world.advance(60)
    assert (world.kube.patches, warnings(world)) == (patches, [])


def test_a_deletion_that_cannot_finish_is_reported(world):
    start_synced(world)
    world.cloud.faults.add(HttpError(ErrorKind.NOT_READY), "delete")
    world.cluster.delete_service()
    world.wait_for_reason("CloudError", timeout=13)


def test_a_new_port_is_provisioning_before_any_cloud_write_and_until_it_is_filled(world):
    world.start()
    world.web(ports={"http": 80, "https": 443})
    world.cluster.put_slice("web", [(POD_A, A), (POD_B, B)], {"http": 8080, "https": 8443})
    world.wait_for_reason("Synced")
    world.cloud.behaviour.operation_latency = 8
    reasons, at_writes = conditions_from_now(world), []
    world.cloud.on_request = lambda request: request.is_write and at_writes.append(list(reasons))

    world.cluster.annotate("web", {keys.NEG: TWO_PORTS})
    world.wait_for_reason("Provisioning", timeout=0)
    world.wait_for_reason("Synced")
    assert world.ips("web-tls") == FULL
    assert at_writes == [["Provisioning"]] * 4
    assert (reasons, warnings(world)) == (["Provisioning", "Synced"], [])


def test_a_new_service_costs_four_patches(world):
    start_synced(world)
    world.advance(120)
    assert world.kube.patches == 4


def test_a_borrowed_neg_is_provisioning_until_it_is_filled(world):
    make_negs(world)
    world.cloud.behaviour.operation_latency = 5
    reasons = conditions_from_now(world)
    start_synced(world, allow_adopt="shop=web")
    assert reasons == ["Provisioning", "Synced"]


def test_provisioning_ends_although_the_pods_never_stop_changing(world):
    world.cloud.behaviour.operation_latency = 3
    world.start()
    world.web()
    reasons = conditions_from_now(world)
    churn(world, 25)
    assert reasons == ["Provisioning", "Synced"]


def test_provisioning_outlasts_a_restart_and_gets_a_warning_once_it_lasts(world):
    world.cloud.faults.add(HttpError(ErrorKind.NOT_READY), "attach")
    first = world.start()
    world.web()
    reasons = conditions_from_now(world)
    world.advance(50)
    first.stop()
    world.start()
    world.advance(50)
    assert warnings(world) == []
    world.advance(100)
    assert (reasons, warnings(world)) == (["Provisioning"], ["Provisioning"])


def test_a_restart_does_not_turn_a_failing_create_into_provisioning(world):
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "insert", zone=A)
    first = world.start()
    world.web()
    world.wait_for_reason("PermissionDenied")
    world.advance(5)
    first.stop()
    patches = world.kube.patches
    world.start()
    world.advance(30)
    assert (world.kube.patches, warnings(world)) == (patches, ["PermissionDenied"])


def restart_with_few_reads(world, **settings):
    """Twelve Services are in sync, and the new leader needs minutes to read their NEGs."""
    first = world.start()
    for index in range(12):
        world.web(f"web-{index}")
    world.advance(10)
    first.stop()
    world.cloud.clear_requests()
    world.start(compute_reads_per_minute=15, **settings)
    return conditions_from_now(world)


def test_a_restart_whose_checks_take_minutes_writes_nothing(world):
    reasons = restart_with_few_reads(world)
    patches = world.kube.patches
    world.advance(80)
    assert len(world.cloud.requests("listEndpoints")) < 24
    world.eventually(lambda: len(world.cloud.requests("listEndpoints")) == 24, timeout=800)
    assert (reasons, world.kube.patches, warnings(world)) == ([], patches, [])


def test_a_routine_check_that_does_not_get_its_turn_is_reported_after_a_resync_period(world):
    reasons = restart_with_few_reads(world, resync_period="1m")
    world.consistently(lambda: reasons == [], 60)
    world.eventually(lambda: "CloudError" in reasons, timeout=15)
    assert "cannot be checked" in world.cluster.events(type="Warning")[0]["message"]


@pytest.mark.parametrize(
    ("effect", "method", "seconds"),
    [(Delay(100), "list", 15), (HttpError(ErrorKind.NOT_READY), "listEndpoints", 20)],
)
def test_a_new_leader_that_cannot_read_the_cloud_does_not_keep_a_stale_true(world, effect, method, seconds):
    start_synced(world).stop()
    world.cloud.faults.add(effect, method)
    world.start()
    world.wait_for_reason("CloudError", timeout=seconds)
    world.cloud.faults.clear()
    world.wait_for_reason("Synced", timeout=120)


def test_a_neg_whose_owner_cannot_be_told_is_reported(world):
    start_synced(world).stop()
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "aggregatedList")
    world.start(neg_zones=A)
    assert "cannot be checked" in world.wait_for_reason("CloudError", timeout=15)["message"]


def test_drift_checks_that_have_stopped_show_in_the_metric_and_on_the_services(world):
    controller = start_synced(world)
    reasons = conditions_from_now(world)
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "list", zone=B)
    message = world.wait_for_reason("PermissionDenied", timeout=51)["message"]
    assert f"cannot check the NEGs in {B} for drift" in message
    world.advance(100)
    assert controller.metric("negsync_drift_check_age_seconds", zone=B) == pytest.approx(150, abs=1)
    assert controller.metric("negsync_drift_check_age_seconds", zone=A) <= 25

    world.cloud.faults.clear()
    world.wait_for_reason("Synced", timeout=61)
    assert (reasons, warnings(world)) == (["PermissionDenied", "Synced"], ["PermissionDenied"])
    controller.stop()
    assert controller.samples("negsync_drift_check_age_seconds") == []


@pytest.mark.parametrize(
    ("target", "kind", "value"),
    [("node-port", "nodes", "targets.nodePort"), ("host-port", "pods", "targets.hostPort")],
)
def test_a_forbidden_watch_names_the_permission_and_the_chart_value(world, target, kind, value):
    getattr(world.kube, kind).break_watch()
    reasons = conditions_from_now(world)
    world.start()
    world.web(type="NodePort", annotations={keys.TARGET: target})
    message = world.wait_for_reason("EndpointsUnknown", timeout=11)["message"]
    assert f"list and watch {kind}" in message and value in message
    assert reasons == ["Provisioning", "EndpointsUnknown"]


@pytest.mark.parametrize("kind", ["services", "slices", "pods"])
def test_a_broken_watch_is_reported_once_it_lasts_even_with_nothing_to_detach(world, kind):
    start_synced(world, readiness_gates=True)
    feed, reasons = getattr(world.kube, kind), conditions_from_now(world)
    feed.break_watch()
    world.advance(9)
    feed.relist()
    world.advance(30)
    assert reasons == []

    # This is how it looks when RBAC allows the list and forbids the watch.
    for _ in range(8):
        feed.break_watch()
        world.advance(4)
        feed.relist()
        world.advance(0.1)
    world.wait_for_reason("Synced")
    assert (reasons, warnings(world)) == (["EndpointsUnknown", "Synced"], ["EndpointsUnknown"])


def test_endpoints_that_stay_under_a_former_port_name_are_reported(world):
    start_synced(world)
    world.cluster.edit_service("web", ports=(ServicePort(80, "web"),))
    assert "port name" in world.wait_for_reason("EndpointsUnknown", timeout=11)["message"]


@pytest.mark.parametrize(
    ("endpoints", "why"),
    [
        ([endpoint(POD_A, A, ready=False)], "none of its pods is ready"),
        ([endpoint(POD_A, A, ready=False, terminating=True)], "all of its pods are terminating"),
        ([], "list none"),
    ],
)
def test_a_port_that_loses_its_last_endpoint_says_why_once(world, endpoints, why):
    start_synced(world)
    world.cluster.put_slice("web", endpoints)
    assert why in warning(world, "NoEndpoints")
    world.advance(120)
    assert warnings(world) == ["NoEndpoints"]
    assert world.cluster.condition()["status"] == "True"


def test_a_port_that_never_had_endpoints_or_is_refilled_or_released_gets_no_warning(world):
    start_synced(world)
    world.web("idle", endpoints=[])
    world.cluster.put_slice("web", [])
    world.advance(1)
    world.cluster.put_slice("web", GROWN)
    world.advance(30)
    delete_and_wait(world)
    assert warnings(world) == []


def test_attaches_and_detaches_are_summed_up_in_a_few_events(world):
    start_synced(world)
    world.advance(10)
    [first] = world.cluster.events(reason="Attached")
    assert first["message"] == f"attached 2 endpoints: 1 to {A}/web, 1 to {B}/web"
    assert first["type"] == "Normal"

    world.cloud.clear_requests()
    churn(world, 80)
    world.advance(300)
    for verb, events in (
        ("attach", world.cluster.events(reason="Attached")[1:]),
        ("detach", world.cluster.events(reason="Detached")),
    ):
        written = sum(len(each.endpoints) for each in world.cloud.requests(verb))
        assert sum(int(each["message"].split()[1]) for each in events) == written > 70
        assert len(events) <= 5


def test_long_and_invisible_text_is_escaped_shortened_and_reported_once(world):
    first = world.start()
    hostile = "\x1b[2J\u202e\u3164" + "x" * 200
    annotations = dict.fromkeys((keys.TARGET, keys.READINESS, keys.FAIL_OPEN, keys.NODE_SELECTOR), hostile)
    joins = [{"name": f"lb-{n}-" + "x" * 50, "max_rate_per_endpoint": 1} for n in range(12)]
    annotations |= {keys.BACKENDS: {"backend_services": {"80": joins}}}
    world.web(annotations=annotations)
    world.advance(30)
    message, events, patches = world.cluster.condition()["message"], warnings(world), world.kube.patches
    assert len(message) == 1024
    for text in (message, *(each["message"] for each in world.cluster.events())):
        assert text.isascii() and text.isprintable() and len(text) <= 1024

    first.stop()
    world.start()
    world.advance(120)
    assert (warnings(world), world.kube.patches) == (events, patches)


def reset_annotations(world, how):
    """Makes something undo negsync's annotations at once, after or during each patch."""
    wiped = dict.fromkeys(keys.STATUS_KEYS)

    def reset():
        if (service := world.cluster.service()) and service.annotations.keys() & wiped.keys():
            world.cluster.annotate("web", wiped)

    if how == "webhook":
        world.kube.admit = lambda before, after: world.kube.annotate(after, wiped)
    else:
        world.kube.on_patch = lambda before, after: world.timeline.later(0, reset)
    reset()


@pytest.mark.parametrize("how", ["operator", "webhook"])
def test_a_fight_over_the_annotations_slows_down_is_reported_and_holds_up_no_endpoint(world, how):
    make_negs(world)
    controller = start_synced(world, allow_adopt="shop=web")
    world.advance(31)
    patches = world.kube.patches
    reset_annotations(world, how)
    world.advance(20)
    assert world.kube.patches - patches <= 4

    patches = world.kube.patches
    for index in range(6):
        world.cluster.put_slice("web", [(f"10.0.2.{index}", A), (POD_B, B)])
        world.wait_for_ips({A: {f"10.0.2.{index}"}, B: {POD_B}}, timeout=2)
        world.advance(20)
    assert world.kube.patches - patches <= 4
    assert warnings(world) == ["WriteConflict"]
    assert len(world.cluster.events(reason="NegsReady")) == 1
    assert controller.metric("negsync_service_unpatched_seconds") > 130

    world.kube.admit, world.kube.on_patch = lambda before, after: after, lambda before, after: None
    world.eventually(world.status, timeout=30)
    world.advance(60)
    assert controller.samples("negsync_service_unpatched_seconds") == []


@pytest.mark.parametrize("how", ["operator", "webhook"])
def test_negs_are_created_joined_and_released_during_a_fight(world, how):
    world.by_hand.create_backend_service("lb")
    world.start(allow_backend_service="shop=lb")
    joins = {"backend_services": {"80": [{"name": "lb", "max_rate_per_endpoint": 1}]}}
    world.web(annotations={keys.BACKENDS: joins})
    reset_annotations(world, how)
    world.wait_for_ips(FULL, timeout=5)
    world.wait_for_reason("Synced", timeout=40)
    assert [neg.held_by for neg in world.by_hand.negs()] == [("lb",), ("lb",)]

    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.wait_for_ips(FULL, "next", timeout=120)
    world.cluster.annotate("web", {keys.NEG: "{}", keys.BACKENDS: None})
    world.eventually(lambda: not world.by_hand.negs() and not world.cluster.finalizers(), timeout=120)


def test_no_neg_is_created_if_the_finalizer_never_sticks(world):
    world.kube.admit = lambda before, after: replace(after, finalizers=())
    world.start()
    world.web()
    world.advance(120)
    assert world.cloud.writes() == []
    assert world.kube.patches <= 10
    assert world.cluster.condition()["reason"] == "Provisioning"
    assert warnings(world) == ["WriteConflict", "Provisioning"]


def test_a_fight_over_the_condition_slows_down_and_is_reported(world):
    start_synced(world)
    patches = world.kube.patches

    def reset(*_):
        world.timeline.later(0, lambda: world.cluster.edit_service("web", synced=None))

    world.kube.on_patch = reset
    reset()
    world.advance(120)
    assert world.kube.patches - patches <= 7
    assert "Synced condition" in warning(world, "WriteConflict")


def test_wipes_that_are_minutes_apart_are_each_repaired_at_once(world):
    start_synced(world)
    for _ in range(5):
        wipe(world)
        world.eventually(world.status, timeout=0)
        world.advance(180)
    assert warnings(world) == []


def refuse(world, part, status=403):
    def admit(before, after):
        if (after.synced != before.synced) == (part == "condition") and after.key.name == "web":
            raise KubeError(status, "denied by \x1b[31mpolicy")
        return after

    world.kube.admit = admit


@pytest.mark.parametrize("status", [403, 500])
def test_a_refused_patch_is_reported(world, status):
    controller = start_synced(world)
    refuse(world, "metadata", status)
    wipe(world)
    assert r"denied by \x1b[31mpolicy" in world.wait_for_reason("PermissionDenied", timeout=11)["message"]
    assert controller.metric("negsync_service_unpatched_seconds") >= 10

    world.kube.admit = lambda before, after: after
    world.wait_for_reason("Synced", timeout=13)
    assert world.status()


def test_a_condition_that_cannot_be_corrected_gets_a_warning_and_holds_up_no_other(world):
    controller = start_synced(world)
    refuse(world, "condition")
    world.cluster.annotate("web", {keys.PAUSED: "true"})
    assert "out of date" in warning(world, "PermissionDenied")
    assert controller.samples(SYNCED, service="web") == [0]
    world.web("api")
    world.wait_for_reason("Synced", "api", timeout=1)
