"""Several controllers on one cloud: shards of a cluster, and two clusters."""

from negsync.model import keys
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import (
    A_LONG_WHILE,
    FULL,
    OTHER_UID,
    STRANGER,
    delete_and_wait,
    make_negs,
    start_synced,
    status_of,
    written,
)


def served_by(controller):
    return {name for name in ("web", "shop") if controller.samples("negsync_service_synced", service=name)}


def test_a_service_that_moves_between_shards_loses_no_endpoint(world):
    world.web(labels={"shard": "one"})
    world.web("shop", labels={"shard": "two"})
    one, two = (world.start(service_selector=f"shard={name}") for name in ("one", "two"))
    for name in ("web", "shop"):
        world.wait_for_reason("Synced", name)
    assert (served_by(one), served_by(two)) == ({"web"}, {"shop"})
    world.cloud.clear_requests()

    # On the way it is in no shard, for longer than the sweep's grace.
    for labels in ({}, {"shard": "two"}):
        world.cluster.edit_service("web", labels=labels)
        world.eventually(lambda: not served_by(one))
        world.advance(A_LONG_WHILE)
    world.eventually(lambda: served_by(two) == {"web", "shop"})
    assert written(world) == []
    assert world.status() == status_of("web")

    world.cluster.put_slice("web", [(POD_A, A), ("10.0.0.2", A), (POD_B, B)])
    world.wait_for_ips({A: {POD_A, "10.0.0.2"}, B: {POD_B}})
    world.advance(A_LONG_WHILE)
    assert written(world) == ["attach"]


def test_two_shards_never_write_one_neg(world):
    make_negs(world)
    world.web(labels={"shard": "one"}, annotations={keys.NEG_STATUS: status_of("web")})
    world.web("shop", {"exposed_ports": {"80": {"name": "web"}}}, [STRANGER], labels={"shard": "two"})
    for name in ("one", "two"):
        world.start(service_selector=f"shard={name}", allow_adopt="*=*")
    world.wait_for_reason("Conflict", "shop")
    world.wait_for_ips(FULL)
    assert written(world) == ["attach", "attach"]


def test_two_live_clusters_installed_from_the_same_values_neither_fight_nor_sweep(world):
    start_synced(world)
    world.web("only-here")
    world.wait_for_reason("Synced", "only-here")
    world.cloud.clear_requests()

    twin = world.in_cluster(OTHER_UID)
    twin.web(endpoints=[STRANGER], annotations={keys.NEG_STATUS: status_of("web")})
    twin.web("only-there", endpoints=[STRANGER])
    twin.start(allow_adopt="*=*")
    assert f"{world.uid} to the --take-over list" in twin.wait_for_reason("Conflict")["message"]
    twin.wait_for_reason("Synced", "only-there")
    delete_and_wait(twin)
    world.advance(A_LONG_WHILE)

    assert {request.name for request in world.cloud.writes()} == {"only-there"}
    assert world.ips("only-there") == {A: {STRANGER}, B: set()}
    assert "delete" not in written(world)
    assert world.cluster.condition()["reason"] == "Synced"
