"""Endpoints that the cloud refuses, has no room for, or is still draining."""

import pytest

from negsync.sandbox.emulator import AttachDuringDrain, BadEndpoint, Drain
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import A_LONG_WHILE, FULL, SLOW_RETRY, hold, make_negs, start_synced, wait_for_event

FIFTY = [f"10.1.0.{number}" for number in range(1, 51)]
BAD = FIFTY[17]


@pytest.mark.parametrize("switch", BadEndpoint)
def test_a_refused_endpoint_is_isolated_and_named_and_the_rest_attach(world, switch):
    behaviour = world.cloud.behaviour
    behaviour.bad_endpoint, behaviour.refused_ips, behaviour.names_refused_ip = switch, {BAD}, False
    controller = start_synced(world, handover_timeout="0s")
    world.cloud.clear_requests()
    world.cluster.put_slice("web", FIFTY)

    world.wait_for_ips({A: set(FIFTY) - {BAD}, B: set()})
    assert BAD in world.wait_for_reason("EndpointsRefused")["message"]
    wait_for_event(world, "EndpointsRefused", f"{BAD}:8080")
    assert controller.metric("negsync_endpoints", state="refused") == 1
    # Until the refused one is next tried.
    world.advance(40)
    # The whole batch, then two halves for each of six halvings.
    assert len(world.cloud.requests("attach")) <= 13


def test_a_refused_endpoint_is_tried_again(world):
    start_synced(world)
    world.cloud.behaviour.refused_ips = {BAD}
    world.cluster.put_slice("web", [(POD_A, A), (BAD, A), (POD_B, B)])
    world.wait_for_reason("EndpointsRefused")
    world.cloud.behaviour.refused_ips = set()
    world.wait_for_ips({A: {POD_A, BAD}, B: {POD_B}}, timeout=SLOW_RETRY)
    world.wait_for_reason("Synced")


def test_a_403_splits_nothing(world):
    start_synced(world)
    world.cloud.behaviour.denied_permissions.add("compute.networkEndpointGroups.attachNetworkEndpoints")
    world.cloud.clear_requests()
    world.cluster.put_slice("web", FIFTY)
    assert "attachNetworkEndpoints" in world.wait_for_reason("PermissionDenied")["message"]
    world.advance(A_LONG_WHILE)
    assert {len(request.endpoints) for request in world.cloud.requests("attach")} == {50}


def test_past_ten_thousand_those_attached_stay_and_the_overflow_is_reported(world):
    ips = [f"10.2.{number // 250}.{number % 250 + 1}" for number in range(10_005)]
    # The attached ones sort last, so that picking the first 10,000 would displace some.
    make_negs(world, ips={A: sorted(ips)[10:], B: []}, description=world.marker())
    for start in range(0, len(ips), 1000):
        world.cluster.put_slice("web", ips[start : start + 1000], name=f"web-part-{start}")
    world.web(endpoints=[(POD_B, B)])
    world.start()

    assert f"{A}/web" in world.wait_for_reason("TooManyEndpoints")["message"]
    world.eventually(lambda: [len(held) for held in world.ips().values()] == [10_000, 1])
    assert {(request.method, request.status) for request in world.cloud.writes()} == {("attach", 200)}

    world.cluster.delete_slice("web-part-9000")
    world.wait_for_ips({A: set(ips[:9000] + ips[10_000:]), B: {POD_B}})
    world.wait_for_reason("Synced")


@pytest.mark.parametrize("attach_during_drain", AttachDuringDrain)
@pytest.mark.parametrize("drain", Drain)
def test_an_ip_that_returns_while_it_drains_ends_attached_under_every_switch(
    world, drain, attach_during_drain
):
    world.cloud.behaviour.drain, world.cloud.behaviour.attach_during_drain = drain, attach_during_drain
    start_synced(world)
    hold(world, drain_seconds=60)
    world.cluster.put_slice("web", [(POD_B, B)])
    world.eventually(lambda: world.cloud.requests("detach"))
    world.cluster.put_slice("web", [(POD_A, A), (POD_B, B)])

    world.advance(120)
    assert not world.by_hand.neg(A, "web").draining
    assert world.ips() == FULL
    assert len(world.cloud.requests("detach")) == 1


def test_other_attaches_do_not_wait_for_a_drain(world):
    world.cloud.behaviour.attach_during_drain = AttachDuringDrain.REFUSED
    start_synced(world)
    hold(world, drain_seconds=3600)
    world.cluster.put_slice("web", [(POD_B, B)])
    world.eventually(lambda: world.by_hand.neg(A, "web").draining)
    world.cluster.put_slice("web", [(POD_A, A), ("10.0.0.2", A), (POD_B, B)])
    world.eventually(lambda: "10.0.0.2" in world.ips()[A])
