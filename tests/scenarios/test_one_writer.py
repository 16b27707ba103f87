"""Ways in which a NEG could come to have two writers, or lose its only one."""

import pytest

from negsync.model import keys
from negsync.model.objects import ServicePort
from negsync.sandbox.emulator import Delay
from tests.harness.base import POD_A, A, B
from tests.harness.scenes import (
    A_LONG_WHILE,
    EMPTY,
    FULL,
    STRANGER,
    exposing,
    hold,
    make_go_negs,
    make_negs,
    on_8080,
    start_synced,
    status_of,
    written,
)


def test_a_name_that_is_generated_for_one_port_cannot_be_given_to_another(world):
    name = world.generated_name()
    world.start()
    world.web(
        annotation={"exposed_ports": {"80": {}, "443": {"name": name}}}, ports={"http": 80, "https": 443}
    )
    assert "on two ports" in world.wait_for_reason("InvalidAnnotation")["message"]
    assert world.cloud.writes() == []


def hand_over(world):
    """NEG `web` is marked for Service `web`, and has passed to Service `heir`."""
    start_synced(world)
    hold(world)
    world.web("heir", exposing("web"))
    world.wait_for_reason("Conflict", "heir")
    world.cluster.annotate("web", {keys.NEG: {}})
    world.wait_for_reason("Synced", "heir")
    world.cluster.annotate("web", {keys.NEG: exposing("other")})
    world.wait_for_ips(FULL, "other")


@pytest.mark.parametrize("trouble", [{keys.NEG: "{typo"}, {keys.PAUSED: "true"}])
def test_trouble_on_the_first_owner_does_not_take_a_neg_from_its_heir(world, trouble):
    hand_over(world)
    world.cluster.annotate("web", trouble)
    world.eventually(lambda: world.cluster.condition()["status"] == "False")
    world.cluster.put_slice("heir", [("10.0.0.7", A)])
    world.wait_for_ips({A: {"10.0.0.7"}, B: set()})
    assert world.status("heir") == status_of("web")


def test_an_inherited_neg_that_the_status_cannot_show_is_on_record(world):
    make_negs(world, "next", description=world.marker("predecessor"))
    start_synced(world)
    hold(world)
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.wait_for_ips(FULL, "next")
    assert '"name":"next"' in world.cluster.annotations()[keys.UNLISTED_STATUS]


def test_a_go_neg_of_a_twin_cluster_is_not_taken_when_it_fills_up(world):
    twin = world.generated_name(cluster_id="other")
    make_go_negs(world, twin, EMPTY)
    hold(world, twin)
    start_synced(world)
    world.cloud.faults.add(Delay(10), "listEndpoints", name=twin)
    lists = len(world.cloud.requests("listEndpoints"))
    world.by_hand.attach(A, twin, on_8080(STRANGER))
    world.eventually(lambda: len(world.cloud.requests("listEndpoints")) > lists)

    world.cluster.put_slice("web", [(POD_A, A)])
    world.wait_for_ips({A: {POD_A}, B: set()})
    world.advance(A_LONG_WHILE)
    assert written(world, twin) == []


def test_the_first_owner_does_not_refill_what_its_heir_releases(world):
    hand_over(world)
    world.cloud.behaviour.operation_latency = 0.2
    before = len(written(world, "web"))
    world.cluster.annotate("heir", {keys.NEG: None})
    world.eventually(lambda: "delete" in written(world, "web")[before:])
    world.cluster.put_slice("web", [(POD_A, A), ("10.0.0.2", A)])
    world.wait_for_ips(EMPTY)
    world.eventually(lambda: world.status("heir") is None)
    assert "attach" not in written(world, "web")[before:]


def test_a_misplaced_brace_around_a_named_port_releases_nothing(world):
    start_synced(world)
    world.cluster.annotate("web", {keys.NEG: '{"exposed_ports":{},"http":{"name":"web"}}'})
    world.wait_for_reason("InvalidAnnotation")
    assert world.ips() == FULL


def test_a_port_that_is_exposed_by_name_keeps_its_neg_when_its_number_changes(world):
    name = world.generated_name()
    world.start()
    world.web(annotation={"exposed_ports": {"http": {}}})
    world.wait_for_reason("Synced")
    world.cloud.clear_requests()

    world.cluster.edit_service("web", ports=(ServicePort(81, "http", target_port="http"),))
    world.eventually(lambda: (world.status() or {}).get("network_endpoint_groups") == {"81": name})
    assert (world.ips(name), world.cloud.writes()) == (FULL, [])
