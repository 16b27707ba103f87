"""Renaming a NEG: whichever name a load balancer uses must stay in step, and hold up the gates."""

import pytest

from negsync.model import keys
from negsync.sandbox.emulator import ErrorKind, HttpError, InUse, SlowOperation
from tests.harness import gated
from tests.harness.base import POD_A, POD_B, A, B, C
from tests.harness.gated import IP
from tests.harness.scenes import (
    A_LONG_WHILE,
    EMPTY,
    FULL,
    SLOW_RETRY,
    exposing,
    hold,
    make_negs,
    start_synced,
    status_of,
    wait_for_event,
    wipe,
    written,
)

ENDPOINT, ATTACHED = (IP, 8080), {A: {IP}, B: set()}
SHOWS_HEALTH = {"shows_health": True, "health_delay": 3600}


def rename(world, name, ips=EMPTY):
    world.cluster.annotate("web", {keys.NEG: exposing(name)})
    world.wait_for_ips(ips, name)


def test_a_renamed_neg_stays_listed_and_in_step_until_nothing_holds_it(world):
    start_synced(world)
    hold(world)
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.wait_for_ips(FULL, "next")
    wait_for_event(world, "RenamePending", "NEG web", "next", "global/lb")
    assert "detach" not in written(world)

    world.cluster.put_slice("web", [("10.0.0.2", A), (POD_B, B)])
    for name in ("web", "next"):
        world.wait_for_ips({A: {"10.0.0.2"}, B: {POD_B}}, name)
    assert world.status() == status_of("web")

    world.by_hand.set_backends("lb", [])
    world.eventually(lambda: world.status() == status_of("next"), timeout=SLOW_RETRY)
    assert world.ips() == {}


def test_the_old_neg_is_not_deleted_before_the_new_one_is_filled(world):
    start_synced(world)
    fault = world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "attach", zone=B)
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.wait_for_reason("PermissionDenied")
    world.advance(A_LONG_WHILE)
    assert "delete" not in written(world)
    world.cloud.faults.clear(fault)
    world.eventually(lambda: world.status() == status_of("next"), timeout=SLOW_RETRY)


def test_after_a_rename_a_borrowed_neg_is_deleted_by_its_owner(world):
    make_negs(world)
    start_synced(world, allow_adopt="*=web")
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.wait_for_ips(FULL, "next")
    wait_for_event(world, "RenamePending", "borrowed")
    world.advance(A_LONG_WHILE)
    assert (world.ips(), world.status()) == (FULL, status_of("web"))

    for zone in (A, B):
        world.by_hand.delete_neg(zone, "web")
    world.eventually(lambda: world.status() == status_of("next"))
    assert set(written(world, "web")) == {"attach"}


def test_a_borrowed_neg_that_the_status_cannot_show_is_still_released_after_a_restart(world):
    make_negs(world, "next")
    controller = start_synced(world, allow_adopt="*=next")
    hold(world)
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.wait_for_ips(FULL, "next")
    controller.stop()
    assert world.cluster.annotations()["negsync.dev/unlisted-negs-status"] == (
        '{"negs":[{"zone":"us-central1-a","name":"next","port":80},'
        '{"zone":"us-central1-b","name":"next","port":80}],'
        '"bindings":[{"name":"next","port":80,"phase":"Active"},{"name":"web","port":80,"phase":"Replaced"}]}'
    )
    world.cluster.annotate("web", {keys.NEG: None})
    world.start(allow_adopt="*=next")
    world.wait_for_ips(EMPTY, "next")


def restart_with_other_pods(world, **settings):
    world.cluster.put_slice("web", [("10.0.0.2", A), ("10.0.1.2", B)])
    world.start(**settings)
    return {A: {"10.0.0.2"}, B: {"10.0.1.2"}}


def test_the_old_neg_is_found_after_a_rename_a_wipe_and_a_rollout_while_down(world):
    start_synced(world).stop()
    hold(world)
    wipe(world)
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.wait_for_ips(restart_with_other_pods(world))


def test_the_middle_name_of_two_renames_is_remembered_over_a_restart(world):
    make_negs(world)
    controller = start_synced(world, allow_adopt="*=web")
    rename(world, "next", FULL)
    hold(world, "next")
    controller.stop()
    world.cluster.annotate("web", {keys.NEG: exposing("third")})
    world.wait_for_ips(restart_with_other_pods(world, allow_adopt="*=web"), "next")


def test_a_former_name_that_may_not_be_written_says_how_to_be_rid_of_it(world):
    make_negs(world)
    world.web(annotation=exposing("next"))
    world.cluster.annotate("web", {keys.NEG_STATUS: status_of("web")})
    world.start()
    assert "until its owner deletes it" in world.wait_for_reason("Conflict")["message"]
    for zone in (A, B):
        world.by_hand.delete_neg(zone, "web")
    world.wait_for_reason("Synced")
    world.eventually(lambda: world.status() == status_of("next"))


@pytest.mark.parametrize("readiness", ["auto", "healthy"])
@pytest.mark.parametrize("serving", ["web", "next"])
def test_during_a_rename_both_negs_must_hold_the_pod_and_the_one_in_use_be_healthy(world, readiness, serving):
    make_negs(world)
    gated.service(world, readiness=readiness)
    gated.start(world, allow_adopt="*=web")
    world.wait_for_reason("Synced")
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.wait_for_ips(EMPTY, "next")
    hold(world, serving, shows_health=True, health_delay=3600)
    fault = world.cloud.faults.add(HttpError(ErrorKind.UNAVAILABLE), "attach", name="next")
    gated.pod(world)
    world.wait_for_ips(ATTACHED)
    world.by_hand.set_health(A, "web", ENDPOINT, "HEALTHY")
    gated.stays_closed(world)

    world.by_hand.set_health(A, serving, ENDPOINT, "UNHEALTHY")
    world.cloud.faults.clear(fault)
    gated.wait_for(world, "WaitingForHealth", saying=f"NEG {serving} of")
    world.wait_for_ips(ATTACHED, "next")
    gated.stays_closed(world)
    world.by_hand.set_health(A, serving, ENDPOINT, "HEALTHY")
    gated.opens(world, "Attached")


def gate_waits_for_health_in(world, name):
    gated.pod(world)
    world.wait_for_ips(ATTACHED, name)
    world.by_hand.set_health(A, name, ENDPOINT, "UNHEALTHY")
    gated.wait_for(world, "WaitingForHealth", saying=f"NEG {name} of")
    world.by_hand.set_health(A, name, ENDPOINT, "HEALTHY")
    gated.opens(world, "Attached")


@pytest.mark.parametrize("third", ["web", "third"])
def test_the_gate_waits_for_the_middle_name_of_two_renames(world, third):
    make_negs(world)
    gated.service(world)
    gated.start(world, allow_adopt="*=web")
    world.wait_for_reason("Synced")
    rename(world, "next")
    hold(world, "next", **SHOWS_HEALTH)
    rename(world, third)
    gate_waits_for_health_in(world, "next")


def test_the_gate_waits_for_the_old_name_though_the_status_is_wiped_during_its_delete(world):
    world.cloud.behaviour.in_use = InUse.FAILED_OPERATION
    world.cloud.faults.add(SlowOperation(5), "delete")
    gated.service(world)
    gated.start(world)
    gated.load_balancer(world)
    rename(world, "next")
    world.eventually(lambda: world.cloud.requests("delete"))
    wipe(world)
    world.eventually(world.status)
    gate_waits_for_health_in(world, "web")


@pytest.mark.parametrize(("retired", "wrong"), [(B, C), (C, B)])
def test_an_endpoint_leaves_two_wrong_zones_only_once_it_works_in_the_right_one(world, retired, wrong):
    first = world.start(neg_zones=f"{A},{B},{C}")
    world.web()
    world.cluster.put_slice("web", [(POD_B, retired)])
    world.wait_for_ips({A: set(), retired: {POD_B}, wrong: set()})
    hold(world, zones=(A, B, C))
    first.stop()
    world.by_hand.attach(wrong, "web", [(POD_B, 8080)])

    world.start(neg_zones=f"{A},{wrong}")
    world.consistently(lambda: world.ips()[retired] == {POD_B}, 29)
    world.advance(A_LONG_WHILE)
    assert world.ips() == {A: {POD_B}, retired: set(), wrong: set()}


def test_a_retired_zone_that_the_new_name_never_had_does_not_hold_up_the_gate(world):
    gated.service(world)
    first = gated.start(world, neg_zones=f"{A},{B},{C}")
    gated.load_balancer(world, shows_health=False)
    first.stop()
    gated.start(world)
    rename(world, "next")
    gated.pod(world)
    gated.opens(world, "Attached")
    assert world.status() == status_of("web", [A, B, C])


def test_a_former_neg_whose_refused_delete_cannot_be_read_goes_on_following(world):
    start_synced(world)
    hold(world)
    world.cloud.behaviour.operation_latency = 1.0
    world.cloud.behaviour.in_use = InUse.FAILED_OPERATION
    world.cloud.behaviour.denied_permissions.add("compute.zoneOperations.get")
    rename(world, "next")
    world.advance(A_LONG_WHILE)
    world.cluster.put_slice("web", [(POD_A, A)])
    world.wait_for_ips({A: {POD_A}, B: set()}, timeout=20)
