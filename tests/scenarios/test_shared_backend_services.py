"""Several Services in one backend service, and the joins that Google would refuse."""

import pytest

from negsync.model import keys
from negsync.model.errors import KubeError
from negsync.sandbox.emulator import Emulator
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import (
    SLOW_RETRY,
    delete_and_wait,
    exposing,
    make_negs,
    on_8080,
    status_of,
    warning,
    written,
)
from tests.scenarios.test_backend_services import (
    ALLOWED,
    BACKEND_CHECK,
    BOTH,
    PATCH,
    backends,
    entry,
    joining,
    start_joined,
    wait_for_members,
)

REFUSED = {"name": "lb", "max_connections_per_endpoint": 5}
REGION, FAR_REGION, FAR = "us-central1", "us-east4", "us-east4-a"


def statuses(world):
    return [request.status for request in world.cloud.requests(PATCH)]


@pytest.mark.parametrize("name", ["before", "zlast"])
def test_a_refused_entry_neither_blocks_nor_flags_another_service(world, name):
    world.by_hand.create_backend_service("lb")
    tenant = world.in_namespace(name)
    tenant.web(name, annotations=joining(REFUSED))
    world.web(annotations=joining(entry()))
    world.start(**ALLOWED)
    wait_for_members(world, BOTH, timeout=10)
    assert "balancingMode" in tenant.wait_for_reason("CloudError", name)["message"]

    world.cluster.annotate("web", joining(entry(max_rate_per_endpoint=5)))
    world.eventually(lambda: backends(world)[A, "web"]["maxRatePerEndpoint"] == 5, 5)
    # The other Service's success neither ends the backoff nor clears the report.
    world.consistently(lambda: tenant.cluster.condition(name)["reason"] == "CloudError", 20)
    assert statuses(world).count(400) == 1
    world.advance(SLOW_RETRY)
    assert statuses(world).count(400) == 2
    assert (world.cluster.condition()["reason"], world.cluster.events("web", type="Warning")) == (
        "Synced",
        [],
    )

    tenant.cluster.annotate(name, joining(entry()))
    tenant.wait_for_reason("Synced", name, timeout=5)
    wait_for_members(world, BOTH | {(A, name), (B, name)}, timeout=5)


@pytest.mark.parametrize("limit", ["max_rate_per_endpoint", "max_connections_per_endpoint"])
def test_services_that_keep_patching_or_failing_do_not_keep_another_from_its_turn(world, limit):
    tenant, names = world.in_namespace("noisy"), ["one", "two"]
    for name in names:
        tenant.web(name, annotations=joining(entry()))
    world.by_hand.create_backend_service("lb")
    world.start(**ALLOWED)
    world.advance(30)
    world.cloud.behaviour.operation_latency = 1
    for step in range(1, 40):
        for name in names:
            tenant.cluster.annotate(name, joining({"name": "lb", limit: step}))
        if step == 5:
            world.web(annotations=joining(entry()))
        world.advance(0.2)
    assert set(backends(world)) >= BOTH


def test_a_service_that_cannot_record_its_join_holds_nobody_up(world):
    def refuse(before, after):
        if before.key.name == "stuck":
            raise KubeError(403, "denied by a policy")

    start_joined(world)
    world.web("stuck")
    world.wait_for_reason("Synced", "stuck")
    world.kube.on_patch = refuse
    world.cluster.annotate("stuck", joining(entry()))
    world.advance(1)
    world.cluster.annotate("web", joining(entry(max_rate_per_endpoint=5)))
    world.eventually(lambda: backends(world)[A, "web"]["maxRatePerEndpoint"] == 5, 3)
    assert set(backends(world)) == BOTH
    world.kube.on_patch = lambda before, after: None
    wait_for_members(world, BOTH | {(A, "stuck"), (B, "stuck")})


def test_the_plans_and_calls_for_each_service_do_not_grow_with_the_number_that_join(world):
    controller = world.start(**ALLOWED)

    def join_at_once(count):
        name, services = f"lb{count}", [f"web{count}-{number}" for number in range(count)]
        world.by_hand.create_backend_service(name)
        for service in services:
            world.web(service)
        world.advance(15)
        world.cloud.clear_requests()
        before = controller.metric("controller_runtime_reconcile_total")
        for service in services:
            world.cluster.annotate(service, joining(entry(name)))
        world.eventually(lambda: len(backends(world, name)) == 2 * count, 120)
        assert statuses(world) == [200] * count
        return controller.metric("controller_runtime_reconcile_total") - before

    world.cloud.behaviour.operation_latency = 0.1
    few = join_at_once(6)
    many = join_at_once(24)
    assert many <= 5 * few


@pytest.fixture
def two_regions(world):
    world.cloud = Emulator(world.timeline.now, zones=(A, B, FAR))
    world.by_hand = world.cloud.by_hand
    world.defaults["neg_zones"] = f"{A},{FAR}"
    for name, region in (("lb", ""), ("lb", REGION), ("lb", FAR_REGION)):
        world.by_hand.create_backend_service(name, region=region)
    return world


def test_a_regional_backend_service_gets_its_regions_negs_through_a_move_and_a_rename(two_regions):
    world = two_regions
    world.web(endpoints=[(POD_A, A), (POD_B, FAR)], annotations=joining(entry()))
    world.start(**ALLOWED)
    wait_for_members(world, {(A, "web"), (FAR, "web")})

    world.cluster.annotate("web", joining(entry(region=REGION)))
    wait_for_members(world, set())
    assert world.by_hand.serving("lb", region=REGION) == on_8080(POD_A)

    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.eventually(lambda: world.status() == status_of("next", (A, FAR)), timeout=120)
    assert (set(backends(world, region=REGION)), world.ips()) == ({(A, "next")}, {})
    world.wait_for_reason("Synced")
    assert set(statuses(world)) == {200}


def test_a_backend_service_in_a_region_with_no_neg_is_reported_and_takes_nothing_out(two_regions):
    world = two_regions
    world.web(annotations=joining(entry()))
    world.start(**ALLOWED, neg_zones=f"{A},{B}")
    wait_for_members(world, BOTH)
    world.cloud.clear_requests()
    world.cluster.annotate("web", joining(entry(region=FAR_REGION)))
    message = world.wait_for_reason("BackendServiceError")["message"]
    assert f"{FAR_REGION}/lb takes only NEGs of its region" in message
    world.advance(BACKEND_CHECK)
    assert written(world) == []
    delete_and_wait(world)
    assert backends(world) == {}


def test_a_full_backend_service_is_explained_and_is_joined_once_another_service_has_left(world):
    start_joined(world)
    for number in range(47):
        make_negs(world, f"theirs{number}", {A: set()})
        world.by_hand.put_backend("lb", A, f"theirs{number}")
    world.advance(BACKEND_CHECK)
    world.web("late", annotations=joining(entry()))
    assert "allows 50 backends" in world.wait_for_reason("BackendServiceError", "late")["message"]
    assert (written(world, "lb"), world.cluster.condition()["reason"]) == ([], "Synced")

    # Both names are backends during a rename, so it needs room too.
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    assert "allows 50 backends" in world.wait_for_reason("BackendServiceError")["message"]
    world.consistently(lambda: world.by_hand.serving("lb") == on_8080(POD_A, POD_B), 120)
    delete_and_wait(world)
    world.wait_for_reason("Synced", "late", timeout=BACKEND_CHECK)
    world.eventually(lambda: {(A, "late"), (B, "late")} <= set(backends(world)))
    assert set(statuses(world)) == {200}


def test_instance_groups_are_explained_before_google_refuses(world):
    world.by_hand.create_backend_service("lb")
    world.by_hand.set_backends(
        "lb", [{"group": f"projects/{world.cloud.project}/zones/{A}/instanceGroups/vms"}]
    )
    world.web(annotations=joining(entry()))
    world.start(**ALLOWED)
    assert "it has instance groups" in world.wait_for_reason("BackendServiceError")["message"]
    delete_and_wait(world)
    assert (statuses(world), world.ips()) == ([], {})


def test_a_backend_service_in_a_region_that_no_pod_is_mapped_to_is_reported(two_regions):
    world = two_regions
    world.web(annotations=joining(entry(region=FAR_REGION)))
    world.start(**ALLOWED, neg_zones=f"{A},{B},{FAR}")
    assert "no endpoint can land there" in world.wait_for_reason("BackendServiceError")["message"]


def test_pods_that_no_backend_service_can_reach_are_reported(two_regions):
    world = two_regions
    world.web(annotations=joining(entry(region=FAR_REGION)))
    world.start(**ALLOWED, zone_mapping=f"{A}={A},{B}={FAR}")
    world.wait_for_reason("Synced")
    assert f"takes a NEG of {A}, so its pods there get no traffic" in warning(world, "BackendServiceError")
