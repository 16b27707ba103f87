import pytest

from negsync.sandbox.emulator import ApiError, Emulator

A = ("10.0.0.1", 80)
LB = "global/backendServices/lb"
GROUP = "projects/p/zones/us-central1-a/networkEndpointGroups/web"
BACKEND = {"group": GROUP, "balancingMode": "RATE", "maxRatePerEndpoint": 50}


def patch(cloud, backends, path=LB):
    fingerprint = cloud.call("GET", path).body["fingerprint"]
    return cloud.call("PATCH", path, {"fingerprint": fingerprint, "backends": backends})


@pytest.mark.parametrize(
    ("region", "path"), [("", LB), ("us-central1", "regions/us-central1/backendServices/lb")]
)
def test_a_patch_replaces_the_backends_and_keeps_unknown_fields(cloud, region, path):
    cloud.by_hand.create_backend_service("lb", region=region)
    other = {"group": "projects/p/global/networkEndpointGroups/internet", "new": 1}
    cloud.by_hand.set_backends("lb", [other], region=region)
    theirs = cloud.call("GET", path).body["backends"]
    assert cloud.outcome(patch(cloud, [*theirs, BACKEND | {"newer": 2}], path)) == "DONE"
    ours = BACKEND | {
        "group": f"https://www.googleapis.com/compute/v1/{GROUP}",
        "capacityScaler": 1,
        "newer": 2,
    }
    assert cloud.by_hand.backend_service("lb", region=region)["backends"] == [*theirs, ours]
    with pytest.raises(ApiError, match="already being used"):
        cloud.by_hand.delete_neg(cloud.zone, "web")

    assert cloud.outcome(patch(cloud, [], path)) == "DONE"
    assert "backends" not in cloud.call("GET", path).body
    assert cloud.by_hand.neg(cloud.zone, "web").held_by == ()


def test_no_patch_overwrites_a_change_it_has_not_seen(cloud):
    cloud.hold()
    before = cloud.call("GET", LB).body
    accepted = patch(cloud, [])
    assert cloud.outcome(patch(cloud, [BACKEND])) == "resourceNotReady"
    cloud.by_hand.put_backend("lb", cloud.zone, "web", capacityScaler=0.75)
    assert cloud.outcome(accepted) == "CONDITION_NOT_MET"
    assert cloud.call("PATCH", LB, before).status == 412
    assert cloud.call("PATCH", LB, {"backends": []}).status == 412
    assert cloud.by_hand.backend_service("lb")["backends"][0]["capacityScaler"] == 0.75


@pytest.mark.parametrize(
    ("backends", "reason"),
    [
        ([BACKEND | {"group": GROUP + "-missing"}], "notFound"),
        ([BACKEND | {"group": "web"}], "invalid"),
        ([BACKEND, BACKEND], "invalid"),
        ([{"group": GROUP, "balancingMode": "RATE"}], "invalid"),
        ([{"group": GROUP, "balancingMode": "CONNECTION", "maxConnectionsPerEndpoint": 5}], "invalid"),
        ([BACKEND | {"maxConnectionsPerEndpoint": 5}], "invalid"),
        ([BACKEND | {"capacityScaler": 0.05}], "invalid"),
        ([BACKEND | {"capacityScaler": 0}], "invalid"),
    ],
)
def test_bad_backends_are_refused(cloud, backends, reason):
    cloud.by_hand.create_backend_service("lb")
    assert cloud.outcome(patch(cloud, backends)) == reason


def test_a_regional_backend_service_takes_only_its_own_regions_negs():
    cloud = Emulator(project="p", zones=("us-central1-a", "us-east4-a"))
    cloud.by_hand.create_backend_service("lb", region="us-central1")
    for zone in cloud.zones:
        cloud.by_hand.create_neg(zone, "web")
    cloud.by_hand.put_backend("lb", "us-central1-a", "web", region="us-central1")
    with pytest.raises(ApiError, match="region"):
        cloud.by_hand.put_backend("lb", "us-east4-a", "web", region="us-central1")


def test_a_backend_service_takes_50_backends(cloud):
    cloud.by_hand.create_backend_service("lb")
    for number in range(51):
        cloud.by_hand.create_neg(cloud.zone, f"web{number}")
    backends = [BACKEND | {"group": f"{GROUP}{number}"} for number in range(51)]
    assert cloud.outcome(patch(cloud, backends)) == "invalid"
    assert cloud.outcome(patch(cloud, backends[:50])) == "DONE"


def test_hybrid_negs_do_not_mix_with_instance_groups(cloud):
    cloud.by_hand.create_backend_service("lb")
    machines = {"group": "projects/p/zones/z/instanceGroups/vms"}
    cloud.by_hand.set_backends("lb", [machines])
    assert cloud.outcome(patch(cloud, [machines, BACKEND])) == "invalid"
    assert cloud.outcome(patch(cloud, [BACKEND])) == "DONE"


@pytest.mark.parametrize(
    "denied", ["backendServices.update", "networkEndpointGroups.use", "healthChecks.useReadOnly"]
)
def test_a_patch_needs_each_permission(cloud, denied):
    cloud.hold()
    cloud.behaviour.denied_permissions.add(f"compute.{denied}")
    assert denied in patch(cloud, [BACKEND]).body["error"]["message"]


@pytest.mark.parametrize("shown", [True, False])
def test_health_comes_after_a_delay_and_decides_traffic(cloud, shown):
    def observe(health_status="SHOW"):
        reply = cloud.call("POST", f"{cloud.negs}/web/listNetworkEndpoints", {"healthStatus": health_status})
        healths = reply.body["items"][0].get("healths", [])
        return [health["healthState"] for health in healths], cloud.by_hand.serving("lb")

    cloud.hold(shows_health=shown, health_delay=20, drain_seconds=30)
    cloud.attach(A)
    cloud.now += 20
    assert observe() == ([], set())
    cloud.now += 1
    assert observe() == (["HEALTHY"] * shown, {A})
    assert observe("SKIP") == ([], {A})
    cloud.by_hand.set_health(cloud.zone, "web", A, "UNHEALTHY")
    assert observe() == (["UNHEALTHY"] * shown, set())
    cloud.outcome(cloud.detach(A))
    assert observe() == (["DRAINING"] * shown, set())


def test_a_backend_with_no_capacity_gets_no_traffic(cloud):
    cloud.hold(protocol="TCP")
    cloud.by_hand.create_neg(cloud.zone, "green", endpoints=[A])
    cloud.by_hand.put_backend("lb", cloud.zone, "green")
    assert cloud.by_hand.serving("lb") == {A}
    cloud.by_hand.put_backend("lb", cloud.zone, "green", capacityScaler=0)
    assert cloud.by_hand.serving("lb") == set()
