"""What a new leader makes of what the last one left. The election itself is tested end to end."""

from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import FULL, make_negs, start_synced

REPLACED = {A: {"10.0.0.2"}, B: {POD_B}}


def replace_pod(world, service="web"):
    world.cluster.put_slice(service, [("10.0.0.2", A), (POD_B, B)])


def test_a_leader_that_has_lost_the_lease_leaves_every_write_to_the_next(world):
    start_synced(world).lose_lease()
    world.cloud.clear_requests()
    patches = world.kube.patches
    replace_pod(world)
    world.web("another")
    world.advance(60)
    assert (world.cloud.writes(), world.kube.patches) == ([], patches)

    world.start()
    world.wait_for_ips(REPLACED)
    world.wait_for_ips(FULL, "another")


def test_a_write_still_running_at_the_handover_is_not_lost_track_of(world):
    leader = start_synced(world)
    world.cloud.behaviour.operation_latency = 10
    world.cluster.put_slice("web", [(POD_A, A)])
    world.eventually(lambda: world.cloud.requests("detach"))
    world.cloud.behaviour.operation_latency = 0
    leader.stop()
    world.cluster.put_slice("web", [(POD_A, A), (POD_B, B)])
    world.start()

    world.eventually(lambda: len(world.cloud.requests("attach")) > 2, timeout=60)
    world.wait_for_ips(FULL)


def test_after_a_failover_real_changes_go_ahead_of_the_start_up_checks(world):
    names = [f"web-{number:03}" for number in range(300)]
    for name in names:
        make_negs(world, name, FULL, description=world.marker(name))
        world.web(name)
    leader = world.start(compute_reads_per_minute=100)
    world.advance(1)
    leader.stop()
    replace_pod(world, names[-1])
    standby = world.start(compute_reads_per_minute=100, gate_settle="0s")
    world.advance(1)
    # The checks have used all of the burst that is open to them.
    assert standby.metric("negsync_compute_requests_total") >= 23
    replace_pod(world, names[-2])

    # The checks of 600 NEGs take over 8 minutes on this budget.
    assert world.ips(names[-1]) == REPLACED
    world.wait_for_ips(REPLACED, names[-2], timeout=5)
    assert standby.metric("negsync_compute_requests_total", method="listEndpoints") < 300
    assert len(world.cloud.writes()) == 4
