"""What a storm and a restart cost in Compute calls."""

import pytest

from negsync.sandbox.emulator import Delay
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import FULL, SETTLE, hold, make_negs


def test_a_storm_costs_one_attach_and_one_detach_a_second(world):
    world.start()
    world.web()
    world.wait_for_reason("Synced")
    world.cloud.clear_requests()

    started = world.now()
    for index in range(60):
        world.cluster.put_slice("web", [(f"10.0.2.{index}", A), (POD_B, B)])
        world.advance(0.1)
    world.wait_for_ips({A: {"10.0.2.59"}, B: {POD_B}})
    assert len(world.cloud.writes()) <= 2 * (world.now() - started + 1)


def test_a_restart_checks_the_latest_change_first_and_writes_nothing_else(world):
    names = [f"web-{index}" for index in range(11)]
    first = world.start(neg_zones=A)
    for name in names:
        world.web(name, endpoints=[(POD_A, A)])
    for name in names:
        world.wait_for_reason("Synced", name)
    first.stop()
    # A swap leaves the size as it was, so only a list of that very NEG shows it.
    world.cluster.put_slice("web-5", [("10.0.0.2", A)])
    world.cloud.clear_requests()

    # Enough for the lists of the zone and about five Services, and then nothing for a minute.
    second = world.start(neg_zones=A, compute_reads_per_minute=13)
    world.wait_for_ips({A: {"10.0.0.2"}}, "web-5")
    second.stop()

    world.cloud.clear_requests()
    world.start(neg_zones=A)
    world.eventually(
        lambda: {request.name for request in world.cloud.requests("listEndpoints")} == set(names)
    )
    world.cluster.put_slice("web-0", [(POD_A, A), ("10.0.0.3", A)])
    world.wait_for_ips({A: {POD_A, "10.0.0.3"}}, "web-0")
    assert [(request.method, request.name) for request in world.cloud.writes()] == [("attach", "web-0")]


def test_a_routine_read_that_waits_for_the_rate_limit_is_promoted_by_a_change(world):
    names = [f"web-{index}" for index in range(60)]
    for name in names:
        make_negs(world, name, FULL, description=world.marker(name))
        world.web(name)
    world.start(compute_reads_per_minute=100, gate_settle="0s")
    world.advance(3)
    unread = sorted(set(names) - {request.name for request in world.cloud.requests("listEndpoints")})
    assert len(unread) > 20

    for name in unread[0], unread[-1]:
        world.cluster.put_slice(name, [("10.0.0.2", A), (POD_B, B)])
        world.wait_for_ips({A: {"10.0.0.2"}, B: {POD_B}}, name, timeout=3)


@pytest.mark.parametrize("kept", [(POD_A, A), (POD_B, B)])
def test_after_a_restart_the_first_scale_down_is_one_write_and_one_wait_in_any_zone(world, kept):
    make_negs(world, "web", FULL, description=world.marker("web"))
    hold(world, shows_health=False)
    world.web()
    # The NEG in this zone is then first listed after the other.
    world.cloud.faults.add(Delay(3), "list", zone=B, times=1)
    world.start()
    world.advance(3 + SETTLE)
    world.cloud.clear_requests()

    world.cluster.put_slice("web", [kept])
    world.advance(10)

    assert [request.method for request in world.cloud.requests()] == ["detach", "wait"]
