"""Giving NEGs up: release, retired zones, pausing, and the finalizer."""

import pytest

from negsync.model import keys
from negsync.sandbox.emulator import ErrorKind, HttpError, InUse, OperationError, ReplyLost, SlowOperation
from tests.harness.base import POD_A, POD_B, A, B, C
from tests.harness.scenes import (
    A_LONG_WHILE,
    EMPTY,
    FULL,
    SLOW_RETRY,
    delete_and_wait,
    exposing,
    force_delete,
    hold,
    make_go_negs,
    make_negs,
    on_8080,
    start_synced,
    status_of,
    wait_for_event,
    written,
)


def test_nothing_leaks(world):
    """The finalizer is on before the first create, and a stop in the middle is repaired from the markers."""
    at_create = []
    world.cloud.on_request = lambda request: (
        request.method == "insert" and at_create.append(world.cluster.finalizers())
    )
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "insert", zone=B)
    controller = world.start()
    world.web()
    world.eventually(lambda: A in world.ips() and len(at_create) >= 2)
    controller.stop()
    assert all(each == [keys.FINALIZER] for each in at_create)

    world.cluster.annotate("web", {keys.NEG: None, keys.NEG_STATUS: None})
    world.start()
    world.eventually(lambda: not world.cluster.finalizers())
    assert world.by_hand.negs() == []


def test_nothing_leaks_without_a_warning_that_names_it(world):
    make_go_negs(world)
    hold(world)
    start_synced(world)
    delete_and_wait(world)
    assert wait_for_event(world, "LeftBehind", "NEG web", "global/lb", "by hand")["type"] == "Warning"
    assert world.ips() == EMPTY


@pytest.mark.parametrize("obstacle", [ErrorKind.FORBIDDEN, ErrorKind.UNAVAILABLE])
def test_a_detach_that_cannot_be_followed_is_not_taken_for_a_drain(world, obstacle):
    make_negs(world)
    start_synced(world, allow_adopt="*=web")
    world.cloud.faults.add(OperationError(), "detach", zone=A, times=1)
    fault = world.cloud.faults.add(HttpError(obstacle), "wait")
    world.cluster.delete_service()
    world.consistently(world.cluster.service, 60)
    world.cloud.faults.clear(fault)
    world.eventually(lambda: world.cluster.service() is None, timeout=300)
    assert world.ips() == EMPTY


def test_a_detach_whose_poll_waits_for_the_budget_is_not_taken_for_a_drain(world):
    make_negs(world)
    # The start uses up the share of so few reads that is open to background calls.
    start_synced(world, allow_adopt="*=web", compute_reads_per_minute=14)
    world.cloud.clear_requests()
    world.cloud.behaviour.wait_returns_at_once = True
    world.cloud.behaviour.operation_latency = 0.5
    world.cloud.faults.add(OperationError(), "detach", zone=A, times=1)
    world.cluster.delete_service()
    world.consistently(world.cluster.service, 40)
    polls = world.cloud.requests("wait") + world.cloud.requests("getOperation")
    assert len(world.cloud.requests("detach")) == 2 > len(polls)
    world.eventually(lambda: world.cluster.service() is None, timeout=300)
    assert world.ips() == EMPTY


def test_a_held_go_neg_is_let_go_though_its_refused_delete_cannot_be_read(world):
    world.cloud.behaviour.in_use = InUse.FAILED_OPERATION
    world.cloud.behaviour.operation_latency = 0.1
    world.cloud.behaviour.denied_permissions = {"compute.zoneOperations.get"}
    make_go_negs(world)
    hold(world)
    start_synced(world)
    delete_and_wait(world)
    assert world.ips() == EMPTY


def test_one_failed_poll_does_not_keep_the_finalizer_for_the_whole_drain(world):
    world.cloud.behaviour.wait_returns_at_once = True
    make_negs(world)
    start_synced(world, allow_adopt="*=web")
    hold(world, drain_seconds=3600)
    world.cloud.faults.add(HttpError(ErrorKind.RATE_LIMITED), "wait", times=1)
    delete_and_wait(world)
    assert [neg.draining for neg in world.by_hand.negs()] == [on_8080(POD_A), on_8080(POD_B)]


@pytest.mark.parametrize("annotation", [None, "{}", '{"exposed_ports":{}}'])
def test_an_annotation_that_exposes_nothing_leaves_no_trace(world, annotation):
    start_synced(world)
    world.cluster.annotate("web", {keys.NEG: annotation})
    world.eventually(lambda: not world.cluster.finalizers() and not world.cluster.condition())
    assert world.by_hand.negs() == []
    assert world.status() is None


@pytest.mark.parametrize("drain_seconds", [0, 3600])
@pytest.mark.parametrize("stop_after", [0.5, 3, 20])
def test_a_released_neg_stays_released_over_a_restart(world, stop_after, drain_seconds):
    controller = world.start()
    world.cluster.put_slice("web", [(POD_A, A), (POD_B, B)], {"http": 8080, "https": 8080})
    both = {"exposed_ports": {"80": {"name": "web"}, "443": {"name": "secure"}}}
    world.cluster.create_service("web", {"http": 80, "https": 443}, annotations={keys.NEG: both})
    world.wait_for_ips(FULL, "secure")
    hold(world, "secure", drain_seconds=drain_seconds)
    world.cluster.annotate("web", {keys.NEG: exposing("web")})
    world.advance(stop_after)
    controller.stop()

    world.cloud.clear_requests()
    world.start()
    world.advance(3700)
    assert "attach" not in written(world)
    assert (world.ips("secure"), world.ips(), world.status()) == (EMPTY, FULL, status_of("web"))

    world.by_hand.set_backends("lb", [])
    world.wait_for_ips({}, "secure", timeout=SLOW_RETRY)
    world.eventually(lambda: keys.UNLISTED_STATUS not in world.cluster.annotations())


@pytest.mark.parametrize("restart", [False, True])
def test_a_released_neg_stays_released_when_the_annotation_gets_a_typo(world, restart):
    controller = world.start()
    world.cluster.put_slice("web", [(POD_A, A), (POD_B, B)], {"http": 8080, "https": 8080})
    both = {"exposed_ports": {"80": {"name": "web"}, "443": {"name": "secure"}}}
    world.cluster.create_service("web", {"http": 80, "https": 443}, annotations={keys.NEG: both})
    world.wait_for_ips(FULL, "secure")
    hold(world, "secure", drain_seconds=100)
    world.cluster.annotate("web", {keys.NEG: exposing("web")})
    world.advance(10)

    world.cluster.annotate("web", {keys.NEG: "{exposed_ports"})
    if restart:
        controller.stop()
        world.start()
    world.advance(400)
    assert (world.ips("secure"), world.ips()) == (EMPTY, FULL)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("removal", [None, "{}"])
@pytest.mark.parametrize("pause", [0.5, 60])
def test_a_released_neg_stays_released_when_its_port_gets_another_name(world, pause, removal, restart):
    controller, generated = world.start(), world.generated_name()
    world.web(annotation={"exposed_ports": {"80": {}}})
    world.wait_for_ips(FULL, generated)
    hold(world, generated)
    world.cluster.annotate("web", {keys.NEG: removal})
    world.advance(pause)
    if restart:
        controller.stop()
        world.start()

    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.advance(A_LONG_WHILE)
    assert (world.ips(generated), world.ips("next"), world.status()) == (EMPTY, FULL, status_of("next"))


def test_a_released_neg_is_filled_again_when_it_is_asked_for(world):
    start_synced(world)
    hold(world)
    world.cluster.annotate("web", {keys.NEG: None})
    world.advance(60)
    assert world.ips() == EMPTY
    world.cluster.annotate("web", {keys.NEG: exposing("web")})
    world.wait_for_ips(FULL)
    world.eventually(lambda: keys.UNLISTED_STATUS not in world.cluster.annotations())


def test_a_zone_that_is_not_configured_is_polled_only_while_it_has_one_of_our_negs(world):
    make_negs(world, "orphan", {C: set()}, description=world.marker("gone"))
    world.start()
    world.wait_for_ips({}, "orphan", timeout=A_LONG_WHILE)
    assert C in {request.zone for request in world.cloud.requests("list")}
    world.advance(60)
    world.cloud.clear_requests()
    world.advance(A_LONG_WHILE)
    assert {request.zone for request in world.cloud.requests("list")} == {A, B}


def test_a_removed_port_releases_only_its_own_neg(world):
    world.start()
    both = {"exposed_ports": {"80": {"name": "web"}, "443": {"name": "secure"}}}
    world.web(annotation=both, ports={"http": 80, "https": 443})
    world.wait_for_reason("Synced")
    world.cloud.clear_requests()
    world.cluster.annotate("web", {keys.NEG: exposing("web")})
    world.eventually(lambda: world.status() == status_of("web"))
    assert world.ips("secure") == {}
    assert written(world, "web") == []


@pytest.mark.parametrize("in_use", InUse)
def test_a_held_neg_is_emptied_and_swept_once_it_is_free(world, in_use):
    world.cloud.behaviour.in_use = in_use
    start_synced(world)
    hold(world)
    delete_and_wait(world)
    assert world.ips() == EMPTY
    wait_for_event(world, "NegInUse", "NEG web", "global/lb")
    world.by_hand.set_backends("lb", [])
    world.wait_for_ips({}, timeout=A_LONG_WHILE)


def test_a_service_goes_without_waiting_for_the_drain_and_its_neg_is_swept_once_it_is_free(world):
    start_synced(world)
    hold(world, drain_seconds=3600)
    delete_and_wait(world)
    assert [neg.draining for neg in world.by_hand.negs()] == [on_8080(POD_A), on_8080(POD_B)]
    world.by_hand.set_backends("lb", [])
    world.wait_for_ips({}, timeout=A_LONG_WHILE)


def test_an_added_zone_gets_a_neg_and_its_endpoints_arrive_before_they_leave(world):
    controller = start_synced(world)
    world.cluster.put_slice("web", [(POD_A, A), (POD_B, B), ("10.0.2.1", C)])
    world.wait_for_ips({A: {POD_A, "10.0.2.1"}, B: {POD_B}})
    controller.stop()

    world.cloud.faults.add(SlowOperation(5), "attach")
    at_detach = []
    world.cloud.on_request = lambda request: request.method == "detach" and at_detach.append(world.ips())
    world.start(neg_zones=f"{A},{B},{C}")
    world.wait_for_ips({**FULL, C: {"10.0.2.1"}})
    world.eventually(lambda: world.status() == status_of("web", [A, B, C]))
    assert [ips.get(C) for ips in at_detach] == [{"10.0.2.1"}]


def test_a_removed_zone_keeps_its_wanted_endpoints_until_its_neg_can_be_deleted(world):
    controller = start_synced(world)
    hold(world)
    controller.stop()
    world.start(neg_zones=A)
    world.eventually(lambda: "global/lb" in world.wait_for_reason("ZoneRetired")["message"])
    assert world.ips() == {A: {POD_A, POD_B}, B: {POD_B}}
    assert world.status() == status_of("web")

    world.cluster.put_slice("web", [(POD_A, A), ("10.0.1.2", B)])
    world.wait_for_ips({A: {POD_A, "10.0.1.2"}, B: set()})

    world.by_hand.remove_backend("lb", B, "web")
    world.wait_for_reason("Synced", timeout=SLOW_RETRY)
    assert (list(world.ips()), world.status()) == ([A], status_of("web", [A]))


def test_a_wholly_wrong_list_of_zones_empties_no_load_balancer(world):
    start_synced(world).stop()
    hold(world)
    world.start(neg_zones=C)
    world.advance(A_LONG_WHILE)
    assert world.ips() == {**FULL, C: {POD_A, POD_B}}
    assert "no longer configured" in world.wait_for_reason("ZoneRetired")["message"]
    assert "detach" not in written(world)


def test_a_paused_service_gets_no_cloud_write_and_catches_up_afterwards(world):
    start_synced(world)
    world.cluster.annotate("web", {keys.PAUSED: "true"})
    world.wait_for_reason("Paused")
    world.cloud.clear_requests()

    world.cluster.put_slice("web", [("10.0.0.2", A), (POD_B, B)])
    world.by_hand.delete_neg(B, "web")
    world.advance(A_LONG_WHILE)
    assert written(world) == []
    assert (world.status(), world.cluster.finalizers()) == (status_of("web"), [keys.FINALIZER])

    world.cluster.annotate("web", {keys.PAUSED: None})
    world.wait_for_ips({A: {"10.0.0.2"}, B: {POD_B}})


def test_a_mistyped_pause_gets_a_warning(world):
    start_synced(world)
    world.cluster.annotate("web", {"negsync.dev/pause": "true"})
    assert wait_for_event(world, "UnknownKey", "negsync.dev/pause")["type"] == "Warning"


@pytest.mark.parametrize("obstacle", ["paused", "cloud down"])
def test_after_the_timeout_the_finalizer_goes_with_a_warning_of_what_is_left(world, obstacle):
    start_synced(world)
    if obstacle == "paused":
        world.cluster.annotate("web", {keys.PAUSED: "true"})
    else:
        world.cloud.behaviour.down = True
    world.cluster.delete_service()
    world.consistently(world.cluster.service, 599)
    world.eventually(lambda: world.cluster.service() is None, timeout=2)
    assert wait_for_event(world, "LeftBehind", "--finalizer-timeout", "web")["type"] == "Warning"
    assert world.ips() == FULL


def test_before_the_timeout_the_finalizer_waits_for_the_cloud(world):
    start_synced(world)
    fault = world.cloud.faults.add(HttpError(ErrorKind.UNAVAILABLE), "delete")
    world.cluster.delete_service()
    world.eventually(lambda: fault.hits > 6)
    assert world.cluster.finalizers() == [keys.FINALIZER]
    world.cloud.faults.clear()
    world.eventually(lambda: world.cluster.service() is None)
    assert world.ips() == {}


def test_a_service_that_went_without_its_finalizer_is_swept(world):
    start_synced(world).stop()
    force_delete(world)
    world.start()
    world.wait_for_ips({}, timeout=A_LONG_WHILE)


def test_an_unanswered_attach_that_lands_after_the_release_began_is_detached_from_a_borrowed_neg(world):
    make_negs(world)
    start_synced(world, allow_adopt="shop=web")
    world.cloud.behaviour.operation_latency = 40
    world.cloud.faults.add(ReplyLost(), "attach")
    world.cluster.put_slice("web", [(POD_A, A), ("10.0.0.2", A), (POD_B, B)])
    world.advance(3)
    world.cloud.behaviour.operation_latency = 0
    delete_and_wait(world, timeout=90)
    world.advance(60)
    assert world.ips() == EMPTY


def test_a_release_stops_when_its_name_is_asked_for_again_while_a_lost_name_is_being_recovered(world):
    controller, unnamed = world.start(), {"exposed_ports": {"80": {}}}
    world.web(annotation=unnamed)
    world.wait_for_reason("Synced")
    name = world.status()["network_endpoint_groups"]["80"]
    hold(world, name)
    refusal = world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "detach")
    world.cluster.annotate("web", {keys.NEG: None})
    world.advance(30)
    controller.stop()

    world.cloud.faults.clear(refusal)
    make_negs(world, "lost", FULL, description=world.marker())
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "listEndpoints", name="lost")
    world.cluster.annotate("web", {keys.NEG: unnamed})
    world.start()
    world.advance(SLOW_RETRY)
    assert world.ips(name) == FULL
