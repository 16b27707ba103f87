"""What a readiness gate takes as proof that its pod works, and when its wait starts over."""

import pytest

from negsync.controllers.gates.decision import Wait, decide
from negsync.model import keys
from negsync.sandbox.emulator import ErrorKind, HttpError
from tests.harness import gated
from tests.harness.base import POD_B, A, B
from tests.harness.gated import IP
from tests.harness.scenes import EMPTY, exposing, hold, make_negs
from tests.plan import tables

ENDPOINT, NEIGHBOUR = (IP, 8080), (POD_B, 8080)
MODES = ["auto", "healthy", "attached"]
SETTLE = 30


def serve(world, readiness="auto", **settings):
    """A ready pod is attached in the second zone. No health is shown until a test sets it."""
    gated.service(world, readiness=readiness)
    world.cluster.put_node("node-b", B, "172.16.1.9")
    world.cluster.create_pod("neighbour", ip=POD_B, labels={"app": "web"}, nodeName="node-b")
    controller = gated.start(world, **settings)
    gated.load_balancer(world)
    world.wait_for_ips({A: set(), B: {POD_B}})
    return controller


def attach_pod(world, health=None):
    gated.pod(world)
    world.wait_for_ips({A: {IP}, B: {POD_B}})
    world.by_hand.set_health(A, "web", ENDPOINT, health)


def refuse_reads(world, **which):
    return world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "listEndpoints", **which)


def opens_after_settling(world, reason):
    gated.stays_closed(world, seconds=SETTLE - 1)
    gated.opens(world, reason)


def test_health_that_first_shows_late_in_the_settle_time_is_waited_for(world):
    serve(world)
    world.advance(2 * SETTLE)
    attach_pod(world)
    gated.stays_closed(world, seconds=SETTLE - 5)
    world.by_hand.set_health(A, "web", ENDPOINT, "UNHEALTHY")
    gated.stays_closed(world, seconds=800)
    world.by_hand.set_health(A, "web", ENDPOINT, "HEALTHY")
    gated.opens(world, "LoadBalancerHealthy")


@pytest.mark.parametrize(
    ("mode", "own", "neighbours", "reason"),
    [
        ("auto", None, "HEALTHY", "WaitingForHealth"),
        ("auto", "UNKNOWN", None, "WaitingForHealth"),
        ("attached", "UNHEALTHY", "HEALTHY", "Attached"),
        *((mode, "DRAINING", None, "WaitingForDrain") for mode in MODES),
    ],
)
def test_what_each_mode_makes_of_a_long_attachment(world, mode, own, neighbours, reason):
    serve(world, mode)
    world.by_hand.set_health(B, "web", NEIGHBOUR, neighbours)
    attach_pod(world, own)
    world.advance(4 * SETTLE)
    assert gated.gate(world)["reason"] == reason


@pytest.mark.parametrize("mode", ["auto", "healthy"])
@pytest.mark.parametrize(
    ("second", "reason"), [("HEALTHY", "LoadBalancerHealthy"), ("UNHEALTHY", "WaitingForHealth")]
)
def test_every_load_balancer_must_find_the_pod_healthy(world, mode, second, reason):
    gated.service(world, readiness=mode)
    gated.start(world)
    gated.load_balancer(world, health_delay=0)
    hold(world, backend_service="second", shows_health=True, initial_health=second)
    gated.pod(world)
    world.advance(4 * SETTLE)
    assert gated.gate(world)["reason"] == reason


@pytest.mark.parametrize("mode", ["auto", "attached"])
def test_settling_is_proved_by_a_reading_and_starts_over_after_an_absence(world, mode):
    serve(world, mode, drift_period="1h")
    attach_pod(world)
    gated.stays_closed(world, seconds=SETTLE - 1)
    world.by_hand.detach(A, "web", [ENDPOINT])
    world.wait_for_ips({A: {IP}, B: {POD_B}})
    opens_after_settling(world, "Attached")


def test_time_in_which_health_was_shown_does_not_count_as_settling(world):
    serve(world)
    world.by_hand.set_health(B, "web", NEIGHBOUR, "HEALTHY")
    attach_pod(world)
    gated.stays_closed(world)
    world.by_hand.set_health(B, "web", NEIGHBOUR, None)
    opens_after_settling(world, "Attached")


@pytest.mark.parametrize("mode", MODES)
def test_a_failed_reading_keeps_the_gate_closed_though_an_earlier_one_was_good(world, mode):
    fault = world.cloud.faults.add(HttpError(ErrorKind.UNAVAILABLE), "attach", name="other")
    gated.service(world, "other", readiness="attached")
    serve(world, mode)
    attach_pod(world, "HEALTHY")
    gated.stays_closed(world)

    unreadable = refuse_reads(world, name="web")
    world.cloud.faults.clear(fault)
    gated.stays_closed(world)
    assert gated.gate(world)["reason"] == "NegUnreadable"
    world.cloud.faults.clear(unreadable)
    world.eventually(lambda: gated.gate(world)["status"] == "True", timeout=120)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("age", "opens"), [(0, True), (60, False)])
def test_a_stale_reading_never_opens_a_gate(mode, age, opens):
    (address,) = tables.at(1)
    service = tables.service({80: "web"}, {80: "web"}, annotations={keys.READINESS: mode})
    table = tables.plan(service, tables.neg("web", 1, health={address: ("HEALTHY",)})).memory.tables[80]
    wait = Wait(tables.WEB, 80, address, began=tables.NOW)
    assert decide([(wait, [table])], tables.NOW + age).opens is opens


def test_a_reading_from_before_the_containers_were_ready_does_not_count(world):
    gated.service(world, readiness="healthy")
    gated.start(world)
    gated.load_balancer(world, health_delay=0)
    world.cluster.put_slice("web", [(IP, A)], name="by-hand")
    gated.pod(world, ready=False)
    world.advance(SETTLE + 5)
    world.by_hand.set_health(A, "web", ENDPOINT, "UNHEALTHY")
    world.cluster.edit_pod("new", containers_ready=True)
    gated.stays_closed(world)
    gated.wait_for(world, "WaitingForHealth", saying="UNHEALTHY")


def test_a_zone_that_cannot_be_read_holds_up_only_a_verdict_that_depends_on_it(world):
    serve(world)
    refuse_reads(world, zone=B)
    attach_pod(world)
    gated.wait_for(world, "NegUnreadable", saying=B)
    gated.stays_closed(world)
    world.by_hand.set_health(A, "web", ENDPOINT, "HEALTHY")
    gated.opens(world, "LoadBalancerHealthy")


def test_in_a_rename_healthy_mode_needs_health_under_at_least_one_name(world):
    make_negs(world)
    serve(world, "healthy", allow_adopt="*=web")
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.wait_for_ips({**EMPTY, B: {POD_B}}, "next")
    attach_pod(world)
    gated.stays_closed(world, seconds=800)
    world.by_hand.set_health(A, "web", ENDPOINT, "HEALTHY")
    world.eventually(lambda: gated.gate(world)["status"] == "True", timeout=120)
    assert gated.gate(world)["reason"] == "Attached"


@pytest.mark.parametrize("mode", ["auto", "healthy"])
@pytest.mark.parametrize("leader", ["kept", "replaced"])
def test_health_that_may_be_an_earlier_pods_must_last_for_the_settle_time(world, mode, leader):
    gated.service(world, readiness=mode)
    controller = gated.start(world)
    gated.load_balancer(world, health_delay=0)
    gated.pod(world, "old", readiness_gates=())
    world.advance(2 * SETTLE)
    if leader == "replaced":
        controller.stop()
    world.cluster.delete_pod("old")
    gated.pod(world)
    if leader == "replaced":
        gated.start(world)
    opens_after_settling(world, "LoadBalancerHealthy")
    assert not world.cloud.requests("detach")


def test_the_wait_for_a_service_starts_over_once_one_has_come_and_gone(world):
    gated.start(world)
    gated.pod(world)
    gated.stays_closed(world, seconds=10)
    gated.service(world, readiness="healthy")
    gated.stays_closed(world, seconds=SETTLE)
    world.cluster.annotate("web", {keys.NEG: None, keys.READINESS: None})
    opens_after_settling(world, "NoNeg")
