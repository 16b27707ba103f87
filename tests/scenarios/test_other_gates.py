"""Pods that have another controller's readiness gate beside negsync's."""

from negsync.model import keys
from tests.harness import gated
from tests.harness.base import A, B
from tests.harness.gated import IP

OTHER = "example.com/warmed-up"
ATTACHED, EMPTY = {A: {IP}, B: set()}, {A: set(), B: set()}


def start(world, **settings):
    gated.service(world)
    gated.start(world, **settings)
    gated.pod(world, readiness_gates=[keys.GATE, OTHER])
    world.wait_for_ips(EMPTY)


def set_other_gate(world, holds, **fields):
    world.cluster.edit_pod("new", other_closed_gates=() if holds else (OTHER,), **fields)


def test_a_pod_is_attached_only_while_every_other_gate_is_true(world):
    start(world)
    gated.wait_for(world, "WaitingForOtherGate", saying=OTHER)
    world.consistently(lambda: world.ips() == EMPTY and gated.gate(world)["status"] == "False", 120)

    set_other_gate(world, True)
    gated.opens(world, "Attached")
    assert world.ips() == ATTACHED
    world.cluster.edit_pod("new", ready=True)

    set_other_gate(world, False, ready=False)
    world.wait_for_ips(EMPTY, timeout=10)
    assert gated.gate(world)["status"] == "True"
    set_other_gate(world, True, ready=True)
    world.wait_for_ips(ATTACHED)


def test_our_gate_stays_closed_behind_another_even_if_the_address_is_still_attached(world):
    start(world)
    set_other_gate(world, True)
    gated.wait_for(world, "Settling")
    world.cluster.annotate("web", {keys.PAUSED: "true"})
    set_other_gate(world, False)
    gated.stays_closed(world)
    assert world.ips() == ATTACHED

    # The time that it spent attached before does not count towards --gate-settle.
    set_other_gate(world, True)
    gated.stays_closed(world, seconds=25)
    gated.opens(world, "Attached")


def test_the_gate_timeout_ends_a_wait_for_a_controller_that_waits_for_us(world):
    start(world, gate_timeout="50s")
    gated.stays_closed(world, seconds=45)
    assert gated.wait_for(world, "TimedOut", saying=OTHER)["status"] == "True"
    world.consistently(lambda: world.ips() == EMPTY, 10)


def test_a_pod_that_no_neg_should_hold_does_not_wait_for_other_gates(world):
    gated.start(world)
    gated.pod(world, readiness_gates=[keys.GATE, OTHER])
    gated.opens(world, "NoNeg")
