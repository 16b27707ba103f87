"""A name is not an identity: Services are copied and created again, and pods reuse addresses."""

import json

import pytest

from negsync.model import keys
from negsync.sandbox.manifests import endpoint
from tests.harness import gated
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import (
    A_LONG_WHILE,
    EMPTY,
    FULL,
    OTHER_UID,
    SLOW_RETRY,
    STRANGER,
    STRANGERS,
    delete_and_wait,
    exposing,
    force_delete,
    hold,
    make_go_negs,
    make_negs,
    on_8080,
    start_synced,
    status_of,
    written,
)

UNNAMED = {"exposed_ports": {"80": {}}}


def restore(world, name="web", annotation=None, annotations=None):
    """A Service with what a controller left on it."""
    stored = {keys.NEG_STATUS: status_of(name), **(annotations or {})}
    world.web(annotation=annotation, annotations=stored)
    world.cluster.edit_service("web", finalizers=(keys.FINALIZER,))


def claimed_by(uid):
    return {keys.UNLISTED_STATUS: {"negs": [], "bindings": [], "claims": {"web": uid}}}


def replace_every_pod(world):
    world.cluster.put_slice("web", [("10.0.0.2", A), ("10.0.1.2", B)])
    return {A: {"10.0.0.2"}, B: {"10.0.1.2"}}


@pytest.mark.parametrize("copied", ["status", "claim", "generated name"])
@pytest.mark.parametrize("ending", ["deleted", "withdrawn"])
def test_a_restored_service_leaves_the_first_clusters_go_negs_alone(world, copied, ending):
    name = world.generated_name() if copied == "generated name" else "web"
    make_go_negs(world, name, STRANGERS)
    hold(world, name)
    restore(
        world, name, None if name == "web" else UNNAMED, claimed_by(OTHER_UID) if copied == "claim" else {}
    )
    first = world.start()
    assert "another cluster's" in world.wait_for_reason("Conflict")["message"]
    first.stop()
    world.start()
    world.advance(SLOW_RETRY)
    if ending == "deleted":
        delete_and_wait(world)
    else:
        world.cluster.annotate("web", {keys.NEG: None})
    world.advance(A_LONG_WHILE)
    assert written(world) == []


def test_a_neg_of_its_own_in_another_zone_does_not_vouch_for_the_go_controllers(world):
    make_go_negs(world, ips={A: {STRANGER}})
    make_negs(world, ips={B: {POD_B}}, description=world.marker())
    restore(world)
    world.start()
    world.wait_for_reason("Conflict")
    world.advance(A_LONG_WHILE)
    assert written(world) == []


def test_a_restored_service_gets_negs_of_its_own_by_following_the_message(world):
    make_go_negs(world, ips=STRANGERS)
    restore(world)
    world.start()
    assert f"remove {keys.NEG_STATUS}" in world.wait_for_reason("Conflict")["message"]
    world.cluster.annotate("web", {keys.NEG: exposing("second"), keys.NEG_STATUS: None})
    world.eventually(lambda: world.status() == status_of("second"))
    world.wait_for_reason("Synced")
    assert written(world, "web") == []


def test_a_go_neg_with_only_stale_endpoints_is_owned_once_one_is_attached_by_hand(world):
    make_go_negs(world, ips=STRANGERS)
    restore(world)
    world.start()
    assert "attach one" in world.wait_for_reason("Conflict")["message"]
    world.by_hand.attach(A, "web", on_8080(POD_A))
    world.wait_for_ips(FULL, timeout=2 * SLOW_RETRY)


@pytest.mark.parametrize("state", [{"ready": False}, {"terminating": True}], ids=["unready", "terminating"])
def test_a_swap_in_place_needs_no_ready_pod_in_the_negs(world, state):
    make_go_negs(world)
    restore(world)
    world.cluster.put_slice("web", [endpoint(POD_A, A, **state), ("10.0.0.2", A)])
    world.start()
    world.wait_for_ips({A: {"10.0.0.2"}, B: set()}, timeout=2 * SLOW_RETRY)


@pytest.mark.parametrize("meanwhile", ["pods replaced", "paused", "deleted"])
def test_a_swap_in_place_outlasts_a_restart(world, meanwhile):
    make_go_negs(world)
    hold(world)
    restore(world)
    first = world.start()
    world.wait_for_reason("Synced")
    assert json.loads(world.cluster.annotations()[keys.UNLISTED_STATUS])["claims"] == {"web": world.uid}
    if meanwhile == "paused":
        world.cluster.annotate("web", {keys.PAUSED: "true"})
        world.wait_for_reason("Paused")
    first.stop()
    assert written(world) == []

    expected = replace_every_pod(world)
    world.cluster.annotate("web", {keys.PAUSED: None})
    if meanwhile == "deleted":
        world.cluster.delete_service("web")
    world.start()
    world.wait_for_ips(EMPTY if meanwhile == "deleted" else expected, timeout=2 * SLOW_RETRY)


def test_taking_over_a_cluster_takes_over_its_claims(world):
    make_go_negs(world, ips=STRANGERS)
    restore(world, annotations=claimed_by(OTHER_UID))
    world.start(take_over=OTHER_UID)
    world.wait_for_ips(FULL, timeout=2 * SLOW_RETRY)


def create_again_unseen(world, **options):
    """The controller sees one Service turn into the other, with no deletion between them."""
    world.kube.services.break_watch()
    force_delete(world)
    world.web(**options)
    world.kube.services.relist()


def test_a_service_that_is_created_again_unseen_leaves_its_negs_to_the_collector(world):
    start_synced(world)
    world.cloud.clear_requests()
    create_again_unseen(world, annotation={})
    started = world.now()
    world.wait_for_ips({}, timeout=A_LONG_WHILE)
    assert min(request.time for request in world.cloud.writes()) >= started + 600
    assert world.cluster.finalizers() == []


def test_a_service_that_is_created_again_unseen_keeps_the_negs_that_it_asks_for(world):
    start_synced(world)
    world.cloud.clear_requests()
    create_again_unseen(world)
    world.eventually(lambda: world.status() == status_of("web"))
    world.advance(A_LONG_WHILE)
    assert written(world) == []


def test_a_service_that_is_created_again_unseen_does_not_release_what_the_other_borrowed(world):
    make_negs(world)
    start_synced(world, allow_adopt="*=web")
    world.cloud.clear_requests()
    create_again_unseen(world, annotation={})
    world.advance(A_LONG_WHILE)
    assert written(world) == []
    assert "by hand" in world.cluster.events("web", reason="LeftBehind")[0]["message"]


def correct_the_network(world):
    world.by_hand.create_network("right")
    start_synced(world).stop()
    controller = world.start(network="right")
    assert "--network" in world.wait_for_reason("Conflict")["message"]
    return controller


@pytest.mark.parametrize("how", ["deleted", "withdrawn", "deleted by force"])
def test_own_negs_in_a_former_network_are_released(world, how):
    controller = correct_the_network(world)
    world.advance(A_LONG_WHILE)
    assert world.ips() == FULL
    if how == "deleted":
        delete_and_wait(world)
    elif how == "withdrawn":
        world.cluster.annotate("web", {keys.NEG: None})
    else:
        controller.stop()
        force_delete(world)
        world.start(network="right")
    world.wait_for_ips({}, timeout=A_LONG_WHILE)


def test_own_negs_in_a_former_network_follow_their_endpoints(world):
    correct_the_network(world)
    world.cluster.put_slice("web", [(POD_A, A)])
    world.wait_for_ips({A: {POD_A}, B: set()})
    assert world.cluster.condition()["reason"] == "Conflict"


def test_a_rename_moves_a_service_to_the_new_network(world):
    correct_the_network(world)
    hold(world)
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.wait_for_ips(FULL, "next")
    world.wait_for_ips(replace_every_pod(world), timeout=2 * SLOW_RETRY)
    world.by_hand.set_backends("lb", [])
    world.eventually(lambda: world.status() == status_of("next"), 2 * SLOW_RETRY)
    assert {(neg.name, neg.network.rpartition("/")[2]) for neg in world.by_hand.negs()} == {("next", "right")}


@pytest.mark.parametrize("order", [1, -1], ids=["new pod first", "new pod last"])
@pytest.mark.parametrize(
    "old",
    [{"terminating": True, "serving": True}, {"terminating": True, "serving": False}, {}],
    ids=["still serving", "stopped", "unready"],
)
def test_a_gated_pod_is_attached_though_a_former_pod_is_listed_at_its_address(world, old, order):
    world.web(endpoints=[])
    gated.pod(world)
    entries = [
        endpoint(gated.IP, A, ready=False, pod="new"),
        endpoint(gated.IP, A, ready=False, pod="old", **old),
    ]
    world.cluster.put_slice("web", entries[::order])
    gated.start(world)
    world.wait_for_ips({A: {gated.IP}, B: set()})
