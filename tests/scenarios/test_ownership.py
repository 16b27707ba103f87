"""Who may write a NEG."""

import json

import pytest

from negsync.model import keys
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import (
    A_LONG_WHILE,
    EMPTY,
    FULL,
    OTHER_UID,
    STRANGER,
    STRANGERS,
    delete_and_wait,
    exposing,
    force_delete,
    hold,
    make_go_negs,
    make_negs,
    start_synced,
    status_of,
    wait_for_event,
    wipe,
    written,
)


def test_the_stored_forms_never_change(world):
    world.by_hand.create_backend_service("lb")
    world.by_hand.create_backend_service("near", region="us-central1")
    entries = [
        {"name": "lb", "max_rate_per_endpoint": 1},
        {"name": "near", "region": "us-central1", "max_rate_per_endpoint": 1},
    ]
    world.web(annotations={"negsync.dev/backend-services": {"backend_services": {"80": entries}}})
    world.start(allow_backend_service="*=*")
    world.wait_for_reason("Synced")

    marker = (
        '{"managed-by":"negsync","v":1,"cluster":"prod1",'
        f'"uid":"{world.uid}","service":"{world.namespace}/web"}}'
    )
    assert [neg.description for neg in world.by_hand.negs()] == [marker, marker]
    assert [each["description"] for each in world.by_hand.backend_service("lb")["backends"]] == [marker] * 2
    assert world.cluster.finalizers() == ["solutions.cloud.google.com/hybrid-neg"]
    assert world.cluster.annotations()["solutions.cloud.google.com/hybrid-neg-status"] == (
        '{"network_endpoint_groups":{"80":"web"},"zones":["us-central1-a","us-central1-b"]}'
    )
    assert world.cluster.annotations()["negsync.dev/backend-services-status"] == (
        '{"backend_services":[{"name":"lb"},{"name":"near","region":"us-central1"}]}'
    )


def make_foreign_negs(world):
    """NEGs that no Service here may write, by name, each with what its conflict has to say."""

    def marker(name, **changes):
        return json.dumps(json.loads(world.marker(name)) | changes)

    def go(service):
        return {"created-by": "k8s-hybrid-neg-controller", "k8s-service": service}

    cases = {
        "unmarked": ({}, [f"{world.namespace}=unmarked to the --allow-adopt list"]),
        "twin": (
            {"description": marker("twin", uid=OTHER_UID)},
            [f"{world.namespace}/twin", "cluster prod1", f"{OTHER_UID} to the --take-over list"],
        ),
        "neighbour": ({"description": marker("x", service="bank/web")}, ["bank/web", "another name"]),
        "future": ({"description": marker("future", v=2)}, ["upgrade"]),
        "go": ({"annotations": go("bank/web")}, ["Go controller", "bank/web", "another name"]),
        "vm": ({"description": marker("vm"), "type": "GCE_VM_IP_PORT"}, ["GCE_VM_IP_PORT", "another name"]),
        "far": ({"network": "other"}, ["networks/other", "--network"]),
    }
    for name, (options, _) in cases.items():
        make_negs(world, name, STRANGERS, **options)
    return {name: parts for name, (_, parts) in cases.items()}


@pytest.mark.parametrize("forged", [False, True], ids=["asked for", "with a forged status"])
def test_no_write_without_ownership(world, forged):
    foreign = make_foreign_negs(world)
    before = world.by_hand.negs()
    for name in foreign:
        world.web(name, annotations={keys.NEG_STATUS: status_of(name)} if forged else {})
    # A grant covers only NEGs that neither controller made, and only for its own namespace.
    grants = ",".join(["bank=*", *(f"*={n}" for n in foreign if n != "unmarked")])
    # If it served namespace bank too, the NEG that is marked for bank/web would be an orphan to sweep.
    world.start(namespaces=world.namespace, allow_adopt=grants)

    for name, parts in foreign.items():
        message = world.wait_for_reason("Conflict", name)["message"]
        assert [part for part in parts if part not in message] == [], message
        wait_for_event(world, "Conflict", *parts, service=name)
        assert forged or world.status(name) is None
    for name in foreign:
        delete_and_wait(world, name)
    world.advance(A_LONG_WHILE)
    assert written(world) == []
    assert world.by_hand.negs() == before


def test_a_forged_status_releases_nothing(world):
    start_synced(world)
    make_negs(world, "terraform", STRANGERS)
    world.cloud.clear_requests()
    forged = {"network_endpoint_groups": {"80": "web", "81": "terraform"}, "zones": [A, B]}
    world.web("thief", annotation={}, endpoints=[STRANGER], annotations={keys.NEG_STATUS: forged})

    world.eventually(lambda: world.status("thief") is None)
    delete_and_wait(world, "thief")
    world.advance(A_LONG_WHILE)
    assert written(world) == []


def test_a_name_that_has_another_owner_in_one_zone_is_not_created_in_the_rest(world):
    make_negs(world, ips={B: {STRANGER}}, description=world.marker(uid=OTHER_UID))
    world.web()
    world.start()
    assert B in world.wait_for_reason("Conflict")["message"]
    world.advance(A_LONG_WHILE)
    assert written(world) == []


def test_a_conflict_on_one_port_leaves_the_other_working(world):
    make_negs(world, "taken", STRANGERS)
    ports = {"exposed_ports": {"80": {"name": "web"}, "443": {"name": "taken"}}}
    world.web(annotation=ports, ports={"http": 80, "https": 443})
    world.start()
    world.wait_for_reason("Conflict")
    world.wait_for_ips(FULL)
    world.eventually(lambda: world.status() == status_of("web"))
    assert written(world, "taken") == []


def test_terraforms_neg_is_untouched_then_borrowed_then_emptied_and_kept(world):
    make_negs(world, ips=STRANGERS, description="Managed by Terraform")
    world.web()
    without_grant = world.start()
    world.wait_for_reason("Conflict")
    without_grant.stop()
    assert written(world) == []

    world.start(allow_adopt=f"{world.namespace}=w*")
    world.wait_for_reason("Synced")
    world.wait_for_ips(FULL)
    assert world.status() == status_of("web")

    delete_and_wait(world)
    wait_for_event(world, "LeftBehind", "web", "borrowed")
    world.advance(A_LONG_WHILE)
    assert world.ips() == EMPTY
    assert set(written(world)) == {"attach", "detach"}


@pytest.mark.parametrize("borrowed", [False, True], ids=["created", "borrowed"])
def test_of_two_services_on_one_name_the_oldest_wins(world, borrowed):
    if borrowed:
        make_negs(world)
    world.web()
    # Creation times have whole seconds. Its name sorts first, so that only its age can make it lose.
    world.advance(1)
    world.web("copy", annotation=exposing("web"), endpoints=[STRANGER])
    world.start(allow_adopt="*=*")

    assert f"{world.namespace}/web" in world.wait_for_reason("Conflict", "copy")["message"]
    world.wait_for_reason("Synced")
    delete_and_wait(world, "copy")
    assert world.ips() == FULL
    assert "detach" not in written(world)


def test_of_two_services_on_one_name_the_one_whose_status_lists_it_wins(world):
    make_negs(world, ips=FULL)
    world.web("older", annotation=exposing("web"), endpoints=[STRANGER])
    world.web(annotations={keys.NEG_STATUS: status_of("web")})
    world.start(allow_adopt="*=*")
    world.wait_for_reason("Conflict", "older")
    world.wait_for_reason("Synced")
    assert written(world) == []


def test_a_forged_status_does_not_win_a_neg_from_the_service_in_its_marker(world):
    world.web("older", annotation={}, endpoints=[STRANGER])
    start_synced(world)
    world.cloud.clear_requests()
    world.cluster.annotate("older", {keys.NEG: exposing("web"), keys.NEG_STATUS: status_of("web")})
    world.wait_for_reason("Conflict", "older")
    assert world.cluster.condition()["reason"] == "Synced"
    assert written(world) == []


def test_a_renamed_service_inherits_the_neg_and_no_endpoint_is_detached(world):
    start_synced(world)
    world.web("shop", annotation=exposing("web"))
    world.wait_for_reason("Conflict", "shop")
    world.cloud.clear_requests()

    delete_and_wait(world)
    world.wait_for_reason("Synced", "shop")
    world.advance(A_LONG_WHILE)
    assert written(world) == []
    world.cluster.put_slice("shop", [(POD_A, A)])
    world.wait_for_ips({A: {POD_A}, B: set()})
    delete_and_wait(world, "shop")
    assert world.ips() == {}


def test_a_service_that_is_made_again_owns_its_neg_on_any_port(world):
    start_synced(world).stop()
    force_delete(world)
    world.cloud.clear_requests()
    world.web(annotation={"exposed_ports": {"8000": {"name": "web"}}}, ports={"http": 8000})
    world.start()
    world.wait_for_reason("Synced")
    assert world.status()["network_endpoint_groups"] == {"8000": "web"}
    assert written(world) == []


def test_take_over_makes_a_former_clusters_negs_this_ones(world):
    make_negs(world, ips=STRANGERS, description=world.marker(uid=OTHER_UID))
    make_negs(world, "unwanted", STRANGERS, description=world.marker("gone", uid=OTHER_UID))
    make_negs(world, "third", STRANGERS, description=world.marker("gone", uid=OTHER_UID.replace("1", "9")))
    world.web()
    world.start(take_over=OTHER_UID)
    world.wait_for_ips(FULL)
    world.wait_for_ips({}, "unwanted", timeout=A_LONG_WHILE)
    delete_and_wait(world)
    assert {neg.name for neg in world.by_hand.negs()} == {"third"}
    assert written(world, "third") == []


def test_the_go_controllers_neg_is_owned_only_with_a_second_sign(world):
    generated = world.generated_name("generated", cluster_id=world.uid)
    make_go_negs(world, generated, STRANGERS, "generated")
    world.web("generated", annotation={"exposed_ports": {"80": {}}})
    make_go_negs(world, "empty", EMPTY, "empty")
    make_go_negs(world, "overlap", {A: {STRANGER}, B: {POD_B}}, "overlap")
    make_go_negs(world, "twin", {A: set(), B: {STRANGER}}, "twin")
    for name in ("empty", "overlap", "twin"):
        world.web(name)
    world.start(allow_adopt="*=*", cluster_id=world.uid)

    for name in (generated, "empty", "overlap"):
        world.wait_for_ips(FULL, name)
    assert "another cluster" in world.wait_for_reason("Conflict", "twin")["message"]
    delete_and_wait(world, "twin")
    assert written(world, "twin") == []


def test_where_annotations_cannot_be_read_the_go_controllers_neg_needs_a_grant(world):
    world.cloud.behaviour.annotations = "absent"
    make_go_negs(world)
    world.web(annotations={keys.NEG_STATUS: status_of("web")})
    without_grant = world.start()
    assert "--allow-adopt" in world.wait_for_reason("Conflict")["message"]
    assert world.status() == status_of("web")
    without_grant.stop()
    world.start(allow_adopt="*=web")
    world.wait_for_reason("Synced")
    assert written(world) == []


@pytest.mark.parametrize("running", [True, False], ids=["while running", "while down"])
def test_a_lost_status_is_rebuilt_from_the_markers_with_no_cloud_write(world, running):
    controller = start_synced(world)
    hold(world)
    # With no name in the annotation, only the status said which NEG this port has.
    world.cluster.annotate("web", {keys.NEG: {"exposed_ports": {"80": {}}}})
    world.cloud.clear_requests()
    if not running:
        controller.stop()
    wipe(world)
    if not running:
        world.start()
    world.eventually(lambda: world.status() == status_of("web"))
    assert world.cluster.finalizers() == [keys.FINALIZER]
    assert written(world) == []
