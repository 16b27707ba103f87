"""The limits for tenants."""

import re

import pytest

from negsync.model import keys
from tests.harness.base import POD_A, POD_B, A, B, C
from tests.harness.scenes import (
    FULL,
    OTHER_UID,
    SLOW_RETRY,
    delete_and_wait,
    exposing,
    hold,
    make_go_negs,
    make_negs,
    start_synced,
    status_of,
    warning,
    written,
)

LIMITS = {"NotAllowed": {"allow_neg_name": "*=other"}, "LimitExceeded": {"max_negs_per_namespace": 0}}


def names(world):
    return {neg.name for neg in world.by_hand.negs()}


def waiting(world, name):
    world.web(name)
    world.wait_for_reason("LimitExceeded", name)


@pytest.mark.parametrize("reason", LIMITS)
def test_a_limit_that_is_added_later_harms_no_neg(world, reason):
    start_synced(world).stop()
    world.start(neg_zones=f"{A},{B},{C}", **LIMITS[reason])
    world.cluster.put_slice("web", [("10.0.0.2", A), (POD_B, B)])
    expected = {A: {"10.0.0.2"}, B: {POD_B}, C: set()}
    world.wait_for_ips(expected)

    world.cluster.annotate("web", {keys.NEG: exposing("new")})
    world.wait_for_reason(reason)
    for zone in expected:
        world.by_hand.delete_neg(zone, "web")
    world.wait_for_ips(expected, timeout=SLOW_RETRY)
    assert names(world) == {"web"}
    world.eventually(lambda: world.status() == status_of("web", (A, B, C)))


@pytest.mark.parametrize("reason", LIMITS)
def test_a_forged_status_creates_nothing(world, reason):
    world.start(**LIMITS[reason])
    world.web(annotations={keys.NEG_STATUS: status_of("web")})
    assert warning(world, reason)
    world.advance(SLOW_RETRY)
    assert (written(world), world.status(), world.cluster.finalizers()) == ([], None, [])


def test_negs_that_exist_come_first_and_then_the_oldest_service(world):
    for name in ("d", "c", "b", "made", "go", "lent"):
        world.web(name)
        world.advance(1)
    make_negs(world, "made", description=world.marker("made"))
    make_go_negs(world, "go", service="go")
    make_negs(world, "lent")
    make_negs(world, "orphan", description=world.marker("gone"))
    world.in_namespace("bank").web("bank")
    world.start(max_negs_per_namespace=5, allow_adopt="shop=lent")
    for name in ("b", "c"):
        world.wait_for_reason("LimitExceeded", name)
    world.wait_for_ips(FULL, "d")
    world.wait_for_ips(FULL, "bank")
    assert names(world) == {"d", "made", "go", "lent", "orphan", "bank"}


def test_services_that_cannot_have_a_neg_take_no_room(world):
    make_negs(world, "taken", description=world.marker("taken", OTHER_UID))
    world.web("taken")
    world.web("barred")
    world.web("paused", annotations={keys.PAUSED: "true"})
    world.web("portless", {"exposed_ports": {"81": {}}})
    world.advance(1)
    start_synced(world, max_negs_per_namespace=1, allow_neg_name="shop=web,shop=taken,shop=paused")
    assert names(world) == {"taken", "web"}


def test_a_burst_does_not_overshoot_while_creates_are_in_flight(world):
    world.cloud.behaviour.operation_latency = 3
    world.start(max_negs_per_namespace=3)
    world.advance(5)
    # They are created within one second, so each of them sorts before those that came earlier.
    for number in reversed(range(10)):
        world.web(f"web-{number}")
        world.advance(0.01)
    world.consistently(lambda: len(names(world)) <= 3, SLOW_RETRY)
    assert names(world) == {"web-7", "web-8", "web-9"}


@pytest.mark.parametrize("free", ["delete", "unexpose"])
def test_the_oldest_waiting_service_gets_freed_room_at_once(world, free):
    start_synced(world, max_negs_per_namespace=1)
    waiting(world, "older")
    world.advance(1)
    waiting(world, "newer")
    if free == "delete":
        world.cluster.delete_service()
    else:
        world.cluster.annotate("web", {keys.NEG: None})
    world.wait_for_ips(FULL, "older", timeout=5)
    world.advance(SLOW_RETRY)
    assert names(world) == {"older"}


def test_a_released_neg_counts_until_it_is_deleted(world):
    start_synced(world, max_negs_per_namespace=1, orphan_grace="1s")
    hold(world)
    delete_and_wait(world)
    waiting(world, "next")
    world.consistently(lambda: names(world) == {"web"}, SLOW_RETRY)
    for zone in (A, B):
        world.by_hand.remove_backend("lb", zone, "web")
    world.wait_for_ips(FULL, "next", timeout=2 * SLOW_RETRY)
    assert names(world) == {"next"}


def test_a_replaced_neg_counts_until_it_is_deleted(world):
    start_synced(world, max_negs_per_namespace=2)
    hold(world)
    world.cluster.annotate("web", {keys.NEG: exposing("second")})
    world.wait_for_ips(FULL, "second")
    hold(world, "second", backend_service="other")
    world.cluster.annotate("web", {keys.NEG: exposing("third")})
    world.wait_for_reason("LimitExceeded")
    assert names(world) == {"web", "second"}


def test_pausing_gives_up_the_room_of_a_neg_that_was_never_created(world):
    world.start(max_negs_per_namespace=1)
    world.advance(5)
    world.cloud.behaviour.down = True
    world.web()
    world.advance(5)
    world.cluster.annotate("web", {keys.PAUSED: "true"})
    world.advance(1)
    world.cloud.behaviour.down = False
    world.web("other")
    world.wait_for_ips(FULL, "other", timeout=2 * SLOW_RETRY)
    world.cluster.annotate("web", {keys.PAUSED: None})
    world.consistently(lambda: names(world) == {"other"}, SLOW_RETRY)
    world.wait_for_reason("LimitExceeded")


def test_the_range_applies_to_the_address_that_would_be_attached(world):
    world.start(
        address_map="10.0.0.0/24=100.64.0.0/24", allow_address_range="*=100.64.0.0/16,*=172.16.0.1/32"
    )
    world.web()
    world.wait_for_ips({A: {"100.64.0.1"}, B: set()})
    assert POD_B in warning(world, "EndpointsSkipped")

    world.cluster.put_node("inside", A, "172.16.0.1")
    world.cluster.put_node("outside", B, "172.16.0.2")
    world.web("nodes", annotations={keys.TARGET: "node-port"}, type="NodePort")
    world.wait_for_ips({A: {"172.16.0.1"}, B: set()}, "nodes")


def test_an_attached_address_stays_until_its_pod_goes(world):
    start_synced(world).stop()
    world.start(allow_address_range="shop=10.0.0.0/24")
    world.consistently(lambda: world.ips() == FULL, SLOW_RETRY)
    world.cluster.put_slice("web", [(POD_A, A), ("10.0.1.2", B)])
    world.wait_for_ips({A: {POD_A}, B: set()})


JOINING = {keys.BACKENDS: {"backend_services": {"80": [{"name": "lb", "max_rate_per_endpoint": 1}]}}}
# Each has the list before the hint is followed, the reason, and the description of a NEG that exists.
HINTS = {
    "allow-neg-name": ("bank=x", "NotAllowed", None),
    "allow-address-range": (f"shop={POD_A}/32", "EndpointsSkipped", None),
    "allow-backend-service": ("bank=x", "BackendServiceError", None),
    "allow-adopt": ("bank=x", "Conflict", lambda world: ""),
    "take-over": (OTHER_UID.replace("1", "9"), "Conflict", lambda world: world.marker(uid=OTHER_UID)),
}


@pytest.mark.parametrize("flag", HINTS)
def test_a_hint_adds_to_a_list_and_following_it_works(world, flag):
    before, reason, description = HINTS[flag]
    settings = {"allow-backend-service": "shop=lb", flag: before}
    world.by_hand.create_backend_service("lb")
    if description:
        make_negs(world, description=description(world))
    controller = world.start(**settings)
    world.web(annotations=JOINING)
    (entry,) = re.findall(rf"add (\S+) to the --{flag} list", warning(world, reason))
    controller.stop()

    world.start(**settings | {flag: f"{before},{entry}"})
    world.wait_for_reason("Synced")
    world.eventually(lambda: {ip for ip, _ in world.by_hand.serving("lb")} == {POD_A, POD_B}, SLOW_RETRY)


@pytest.mark.parametrize("ranges", ["bank=10.0.0.0/8", "shop=10.0.0.0/24"])
def test_a_rename_under_a_later_range_detaches_nothing(world, ranges):
    start_synced(world).stop()
    world.start(allow_address_range=ranges)
    world.cluster.annotate("web", {keys.NEG: exposing("new")})
    world.consistently(lambda: world.ips() == FULL, 300)


def test_a_range_that_leaves_a_port_with_nothing_is_not_green(world):
    world.start(allow_address_range="shop=10.9.0.0/16")
    world.web()
    assert world.wait_for_reason("EndpointsSkipped")["status"] == "False"
    world.cluster.put_slice("web", [("10.9.0.1", A), (POD_B, B)])
    world.wait_for_reason("Synced")
