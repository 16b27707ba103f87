"""Changes that someone else makes to a NEG."""

from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import (
    A_LONG_WHILE,
    FULL,
    STRANGER,
    make_negs,
    on_8080,
    start_synced,
    wait_for_event,
)

DRIFT = "negsync_drift_repairs_total"


def start_at_rest(world, **settings):
    """For some seconds after its own write, negsync puts a list that disagrees down to lag."""
    make_negs(world, ips=FULL, description=world.marker())
    return start_synced(world, **settings)


def test_a_detach_a_stray_and_a_deleted_neg_are_repaired_and_counted_with_no_resync(world):
    controller = start_at_rest(world)
    assert controller.metric(DRIFT) == 0

    world.by_hand.detach(A, "web", on_8080(POD_A))
    world.by_hand.attach(B, "web", on_8080(STRANGER))
    world.wait_for_ips(FULL)
    assert controller.metric(DRIFT, kind="endpoints") == 2

    world.by_hand.delete_neg(B, "web")
    world.wait_for_ips(FULL)
    assert controller.metric(DRIFT, kind="neg") == 1
    assert world.by_hand.neg(B, "web").description == world.marker()


def test_a_swap_that_keeps_the_size_is_repaired_at_the_resync(world):
    controller = start_at_rest(
        world,
    )
    world.by_hand.attach(A, "web", on_8080(STRANGER))
    world.by_hand.detach(A, "web", on_8080(POD_A))
    world.wait_for_ips(FULL, timeout=A_LONG_WHILE)
    assert controller.metric(DRIFT, kind="endpoints") >= 1


def test_a_neg_that_is_replaced_by_a_foreign_one_is_left_alone(world):
    start_synced(world)
    world.cloud.clear_requests()

    def replace(request):
        world.cloud.on_request = None
        world.by_hand.delete_neg(A, "web")
        world.by_hand.create_neg(A, "web", endpoints=on_8080(STRANGER, "10.9.9.8"))

    # Inside a request, so that no list sees the name free.
    world.cloud.on_request = replace
    world.wait_for_reason("Conflict")
    world.advance(A_LONG_WHILE)
    assert world.cloud.writes() == []


def test_negsyncs_own_writes_are_not_drift_even_when_lists_lag(world):
    world.cloud.behaviour.lists, world.cloud.behaviour.stale_seconds = "stale", 4
    controller = start_synced(world)
    world.cloud.clear_requests()
    # The change comes just before a drift check, whose list therefore does not show it.
    world.eventually(lambda: world.cloud.requests("list"))
    world.advance(22)
    world.cluster.put_slice("web", [("10.0.0.2", A), ("10.0.0.3", A), (POD_B, B)])
    world.wait_for_ips({A: {"10.0.0.2", "10.0.0.3"}, B: {POD_B}})
    world.advance(A_LONG_WHILE)
    assert controller.metric(DRIFT) == 0
    assert len(world.cloud.writes()) == 2


def test_drift_that_keeps_coming_back_is_reported_as_a_second_writer(world):
    start_synced(world)
    for number in range(3):
        assert world.cluster.condition()["reason"] == "Synced"
        world.by_hand.attach(A, "web", on_8080(f"10.9.9.{number + 1}"))
        world.wait_for_ips(FULL)
    assert f"{A}/web" in world.wait_for_reason("SecondWriter")["message"]
    assert wait_for_event(world, "SecondWriter")["type"] == "Warning"
