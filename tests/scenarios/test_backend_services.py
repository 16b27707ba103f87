"""NEGs that join their backend service."""

import json
import re

import pytest

from negsync.model import keys
from negsync.sandbox.emulator import Drain, ErrorKind, HttpError, SlowOperation
from tests.harness.base import POD_A, POD_B, A, B, C
from tests.harness.scenes import (
    A_LONG_WHILE,
    EMPTY,
    FULL,
    OTHER_UID,
    delete_and_wait,
    exposing,
    force_delete,
    hold,
    make_negs,
    on_8080,
    start_synced,
    status_of,
    wait_for_event,
    wipe,
    written,
)

PATCH = "patchBackendService"
ALLOWED = {"allow_backend_service": "*=lb*"}
# Backend services are read at every second drift check.
BACKEND_CHECK = 60
BOTH = {(A, "web"), (B, "web")}


def entry(name="lb", **fields):
    return {"name": name, "max_rate_per_endpoint": 100, **fields}


def joining(*entries):
    return {keys.BACKENDS: {"backend_services": {"80": list(entries)}}}


def backends(world, name="lb", region=""):
    """By zone and group name."""
    listed = world.by_hand.backend_service(name, region=region).get("backends", [])
    return {(parts[-3], parts[-1]): each for each in listed for parts in [each["group"].split("/")]}


def wait_for_members(world, expected, name="lb", region="", timeout=30):
    def check():
        assert set(backends(world, name, region)) == expected

    world.eventually(check, timeout)


def capacities(world):
    return {zone: backend["capacityScaler"] for (zone, _), backend in backends(world).items()}


def start_joined(world, drain_seconds=0, settings=None, **fields):
    world.by_hand.create_backend_service("lb", drain_seconds=drain_seconds)
    world.web(annotations=joining(entry(**fields)))
    controller = world.start(**ALLOWED, **(settings or {}))
    world.wait_for_reason("Synced")
    wait_for_members(world, BOTH)
    world.cloud.clear_requests()
    return controller


def test_negs_join_global_and_regional_backend_services_and_leave_before_they_are_deleted(world):
    region = "us-central1"
    world.by_hand.create_backend_service("lb")
    world.by_hand.create_backend_service("lb", region=region, protocol="TCP")
    tcp = {"name": "lb", "region": region, "max_connections_per_endpoint": "7"}
    world.web(annotations=joining(entry(), tcp))
    world.start(**ALLOWED)
    world.wait_for_reason("Synced")

    assert world.by_hand.serving("lb") == world.by_hand.serving("lb", region=region) == on_8080(POD_A, POD_B)
    rate, connections = backends(world)[A, "web"], backends(world, region=region)[A, "web"]
    assert (rate["balancingMode"], rate["maxRatePerEndpoint"]) == ("RATE", 100)
    assert (connections["balancingMode"], connections["maxConnectionsPerEndpoint"]) == ("CONNECTION", 7)
    assert written(world, "lb") == [PATCH, PATCH]

    delete_and_wait(world)
    assert backends(world) == backends(world, region=region) == world.ips() == {}
    assert [request.status for request in world.cloud.requests("delete")] == [200, 200]


@pytest.mark.parametrize("granted", [True, False])
def test_without_the_annotation_no_backend_service_is_called(world, granted):
    start_synced(world, **(ALLOWED if granted else {}))
    hold(world)
    world.cluster.put_slice("web", [(POD_A, A)])
    world.wait_for_ips({A: {POD_A}, B: set()})
    world.advance(A_LONG_WHILE)
    if not granted:
        delete_and_wait(world)
    assert world.cloud.requests("getBackendService") == world.cloud.requests(PATCH) == []


def test_without_a_grant_no_backend_service_is_called_even_for_a_forged_status(world):
    world.by_hand.create_backend_service("lb")
    forged = {keys.BACKENDS_STATUS: {"backend_services": [{"name": "lb"}]}}
    world.web(annotations=joining(entry()) | forged)
    world.start(allow_backend_service=f"bank=*,{world.namespace}=other")
    message = world.wait_for_reason("BackendServiceError")["message"]
    assert f"{world.namespace}=lb to the --allow-backend-service list" in message
    world.wait_for_ips(FULL)
    delete_and_wait(world)
    assert world.cloud.requests("getBackendService") == world.cloud.requests(PATCH) == []


def test_other_backends_are_sent_back_untouched_unknown_fields_included(world):
    make_negs(world, "theirs", {A: set(), B: set()})
    hold(world, "theirs", [A])
    twin = json.dumps(json.loads(world.marker()) | {"uid": "another-cluster"})
    world.by_hand.put_backend("lb", B, "theirs", description=twin, futureField={"nested": [1, None]})
    group = f"projects/{world.cloud.project}/global/networkEndpointGroups/internet"
    world.by_hand.set_backends("lb", [*backends(world).values(), {"group": group, "maxUtilization": 0.8}])
    theirs = backends(world)

    world.web(annotations=joining(entry()))
    world.start(**ALLOWED)
    wait_for_members(world, BOTH | set(theirs))
    world.by_hand.put_backend("lb", A, "web", preference="PREFERRED")
    world.cluster.annotate("web", joining(entry(max_rate_per_endpoint=5)))
    world.eventually(lambda: backends(world)[A, "web"]["maxRatePerEndpoint"] == 5)
    assert backends(world)[A, "web"]["preference"] == "PREFERRED"
    delete_and_wait(world)
    assert backends(world) == theirs


def test_an_entry_that_negsync_did_not_add_is_never_changed_or_removed(world):
    start_synced(world, **ALLOWED)
    hold(world)
    terraforms = backends(world)
    world.cluster.annotate("web", joining(entry(capacity_scaler=50)))
    wait_for_event(world, "BackendServiceError", "did not add")
    delete_and_wait(world)
    assert (backends(world), world.ips()) == (terraforms, EMPTY)
    assert written(world, "lb") == []


def test_a_backend_that_is_removed_by_hand_is_restored(world):
    start_joined(world)
    world.by_hand.remove_backend("lb", A, "web")
    wait_for_members(world, BOTH, timeout=BACKEND_CHECK)
    assert written(world) == [PATCH]


def test_initial_capacity_is_not_applied_again_after_a_restart(world):
    controller = start_joined(world, initial_capacity=50)
    assert capacities(world) == {A: 0.5, B: 0.5}
    world.by_hand.put_backend("lb", A, "web", capacityScaler=0.75)
    controller.stop()
    world.cloud.clear_requests()
    world.start(**ALLOWED)
    world.eventually(lambda: len(world.cloud.requests("getBackendService")) >= 3, A_LONG_WHILE)
    assert capacities(world) == {A: 0.75, B: 0.5}
    assert written(world) == []


def test_capacity_scaler_is_enforced(world):
    start_joined(world, capacity_scaler="30")
    world.by_hand.put_backend("lb", A, "web", capacityScaler=0.75)
    world.eventually(lambda: capacities(world) == {A: 0.3, B: 0.3}, BACKEND_CHECK)
    make_negs(world, "theirs", {C: {"10.8.0.1"}})
    world.by_hand.put_backend("lb", C, "theirs")
    world.cluster.annotate("web", joining(entry(capacity_scaler=0)))
    world.eventually(lambda: capacities(world) == {A: 0, B: 0, C: 1})
    assert world.ips() == FULL


def restored(world):
    return [
        each["message"] for each in world.cluster.events("web", reason="CapacityRestored", type="Warning")
    ]


@pytest.mark.parametrize("running", [True, False])
def test_undoing_a_capacity_that_was_set_by_hand_is_announced_each_time(world, running):
    controller = start_joined(world, capacity_scaler=30)
    for times in (1, 2):
        if not running:
            controller.stop()
        for zone in (A, B):
            world.by_hand.put_backend("lb", zone, "web", capacityScaler=0)
        controller = controller if running else world.start(**ALLOWED)
        world.advance(2 * BACKEND_CHECK)
        assert (capacities(world), len(restored(world))) == ({A: 0.3, B: 0.3}, times)
    assert f"{A}, {B} had 0% capacity in global/lb, and capacity_scaler set it to 30%" in restored(world)[0]
    assert world.cluster.condition()["reason"] == "Synced"

    key, value = re.search(r"annotate the Service with (\S+)=(\w+)", restored(world)[0]).groups()
    world.cluster.annotate("web", {key: value})
    world.by_hand.put_backend("lb", A, "web", capacityScaler=0)
    world.consistently(lambda: capacities(world) == {A: 0, B: 0.3}, 3 * BACKEND_CHECK)


def test_a_capacity_that_the_annotation_changes_is_not_announced(world):
    start_joined(world, capacity_scaler=30).stop()
    world.start(**ALLOWED)
    world.advance(5)
    world.cluster.annotate("web", joining(entry(capacity_scaler=50)))
    world.eventually(lambda: capacities(world) == {A: 0.5, B: 0.5})
    world.cluster.annotate("web", joining(entry()))
    world.advance(5)
    world.by_hand.put_backend("lb", A, "web", capacityScaler=0.2)
    world.advance(BACKEND_CHECK)
    world.cluster.annotate("web", joining(entry(capacity_scaler=70)))
    world.advance(BACKEND_CHECK)
    assert (capacities(world), restored(world)) == ({A: 0.7, B: 0.7}, [])


def test_six_backend_services_change_at_once_and_a_stale_fingerprint_is_merged(world):
    names = [f"lb{number}" for number in range(6)]
    for name in names:
        world.by_hand.create_backend_service(name)
    make_negs(world, "theirs", {A: set()})
    start_synced(world, allow_backend_service="*=*")
    world.cloud.clear_requests()

    def interfere(request):
        if (request.method, request.name) == (PATCH, "lb5") and not backends(world, "lb5"):
            world.by_hand.put_backend("lb5", A, "theirs")

    world.cloud.on_request = interfere
    # Five of the operations never end, so nothing that happens can have waited for them.
    for name in names[:5]:
        world.cloud.faults.add(SlowOperation(3600), PATCH, name=name)
    world.cluster.annotate("web", joining(*map(entry, names)))
    wait_for_members(world, BOTH | {(A, "theirs")}, "lb5")

    expected = sorted([*((name, 200) for name in names), ("lb5", 412)])
    world.eventually(lambda: sorted((each.name, each.status) for each in world.cloud.writes()) == expected)


def test_two_services_share_a_backend_service(world):
    start_joined(world)
    world.web("shop", endpoints=["10.0.0.7"], annotations=joining(entry()))
    wait_for_members(world, BOTH | {(A, "shop"), (B, "shop")})
    delete_and_wait(world, "shop")
    assert set(backends(world)) == BOTH


@pytest.mark.parametrize("change", ["another", "none", "no NEG"])
def test_an_annotation_that_changed_while_negsync_was_down_is_followed(world, change):
    start_joined(world).stop()
    world.by_hand.create_backend_service("lb2")
    changes = {
        "another": joining(entry("lb2")),
        "none": {keys.BACKENDS: None},
        "no NEG": {keys.BACKENDS: None, keys.NEG: None},
    }
    world.cluster.annotate("web", changes[change])
    world.start(**ALLOWED)

    wait_for_members(world, set())
    joined = '{"backend_services":[{"name":"lb2"}]}' if change == "another" else None
    world.eventually(lambda: world.cluster.annotations().get(keys.BACKENDS_STATUS) == joined)
    assert set(backends(world, "lb2")) == (BOTH if joined else set())
    world.wait_for_ips({} if change == "no NEG" else FULL)


def test_a_renamed_neg_gets_the_old_ones_capacity_and_no_endpoint_loses_its_traffic(world):
    start_joined(world, initial_capacity=50)
    world.by_hand.put_backend("lb", A, "web", capacityScaler=0.75)
    world.advance(BACKEND_CHECK)
    world.cloud.faults.add(SlowOperation(5), "attach", zone=B)
    serving = set()
    world.cloud.on_request = lambda request: serving.add(frozenset(world.by_hand.serving("lb")))
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.eventually(lambda: world.status() == status_of("next"), timeout=120)

    assert serving == {frozenset(on_8080(POD_A, POD_B))}
    assert set(backends(world)) == {(A, "next"), (B, "next")}
    assert capacities(world) == {A: 0.75, B: 0.5}
    assert world.ips() == {}


def test_a_retired_zone_leaves_once_its_endpoints_have_moved(world):
    start_joined(world).stop()
    serving = set()
    world.cloud.on_request = lambda _: serving.add(frozenset(world.by_hand.serving("lb")))
    world.start(**ALLOWED, neg_zones=A)
    world.wait_for_ips({A: {POD_A, POD_B}})
    assert set(backends(world)) == {(A, "web")}
    assert serving == {frozenset(on_8080(POD_A, POD_B))}


@pytest.mark.parametrize("drain", Drain)
def test_a_neg_leaves_only_after_its_endpoints_have_drained(world, drain):
    world.cloud.behaviour.drain = drain
    start_joined(world, drain_seconds=20)
    started = world.now()
    delete_and_wait(world, timeout=40)
    assert world.cloud.requests(PATCH)[0].time >= started + 20
    assert written(world)[:2] == ["detach", "detach"]
    assert backends(world) == world.ips() == {}


def test_a_sole_other_backend_at_capacity_0_does_not_block_a_deletion(world):
    start_joined(world)
    make_negs(world, "theirs", {A: set()})
    world.by_hand.put_backend("lb", A, "theirs", capacityScaler=0)
    delete_and_wait(world)
    wait_for_event(world, "BackendServiceError", "capacity 0")
    assert world.ips() == EMPTY
    assert backends(world)[A, "theirs"]["capacityScaler"] == 0

    world.by_hand.put_backend("lb", A, "theirs", capacityScaler=1)
    world.wait_for_ips({}, timeout=A_LONG_WHILE)
    assert set(backends(world)) == {(A, "theirs")}


@pytest.mark.parametrize("lost", ["status", "Service"])
def test_a_membership_that_no_status_records_is_found_by_the_refused_delete(world, lost):
    start_joined(world).stop()
    if lost == "status":
        wipe(world)
        world.cluster.annotate("web", {keys.BACKENDS: None, keys.NEG: None})
    else:
        force_delete(world)
    world.start(**ALLOWED)
    world.wait_for_ips({}, timeout=A_LONG_WHILE)


def test_a_mistake_in_the_annotation_takes_nothing_out(world):
    start_joined(world)
    mistakes = [
        ("does not parse", {keys.BACKENDS: '{"backend_services":'}),
        ("percentage", joining(entry(capacity_scaler=5))),
        ("port 81", {keys.BACKENDS: {"backend_services": {"81": [entry()]}}}),
        ("does not exist", joining(entry("lbb"))),
        ("--allow-backend-service", joining(entry("bl"))),
    ]
    for cause, annotations in mistakes:
        world.cluster.annotate("web", annotations)
        world.eventually(lambda cause=cause: cause in world.cluster.condition()["message"])
        world.advance(A_LONG_WHILE)
        assert written(world) == [], cause


def test_a_bad_entry_is_an_event_and_blocks_neither_the_others_nor_a_deletion(world):
    for name in ("lb", "lb-secret"):
        world.by_hand.create_backend_service(name)
    world.by_hand.create_backend_service("lb-tcp", protocol="TCP")
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "getBackendService", name="lb-secret")
    bad = [entry("lb-missing"), entry("lb-tcp"), entry("lb-secret"), {"name": "lb-bare"}]
    world.web(annotations=joining(*bad, entry()))
    world.start(**ALLOWED)

    wait_for_members(world, BOTH)
    wait_for_event(world, "BackendServiceError", "lb-missing")
    wait_for_event(world, "CloudError", "lb-tcp")
    wait_for_event(world, "PermissionDenied", "lb-secret")
    wait_for_event(world, "InvalidAnnotation", "lb-bare")
    delete_and_wait(world)
    assert world.ips() == {}


def test_a_holder_that_negsync_may_not_read_does_not_block_a_deletion(world):
    start_synced(world, **ALLOWED)
    hold(world)
    world.cloud.behaviour.denied_permissions.add("compute.backendServices.get")
    delete_and_wait(world)
    assert world.ips() == EMPTY


def test_a_rebuilt_cluster_takes_over_the_entries_of_the_former_one(world):
    marker = world.marker(uid=OTHER_UID)
    make_negs(world, ips=FULL, description=marker)
    hold(world, zones=[])
    for zone in (A, B):
        world.by_hand.put_backend("lb", zone, "web", description=marker)
    world.web(annotations=joining(entry()))
    world.start(**ALLOWED, take_over=OTHER_UID)
    world.wait_for_reason("Synced")
    assert written(world) == []
    delete_and_wait(world)
    assert backends(world) == world.ips() == {}


def test_a_renamed_service_inherits_the_entries_with_no_patch(world):
    start_joined(world)
    world.web("shop", exposing("web"), annotations=joining(entry()))
    world.wait_for_reason("Conflict", "shop")
    delete_and_wait(world)
    world.wait_for_reason("Synced", "shop")
    world.advance(A_LONG_WHILE)
    assert written(world) == []
    delete_and_wait(world, "shop")
    assert backends(world) == world.ips() == {}


def test_a_borrowed_neg_joins_and_leaves_and_is_kept(world):
    make_negs(world)
    start_joined(world, settings={"allow_adopt": "*=web"})
    delete_and_wait(world)
    assert (backends(world), world.ips()) == ({}, EMPTY)
