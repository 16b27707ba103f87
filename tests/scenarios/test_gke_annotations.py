"""`--read-gke-annotations`."""

import json

import pytest

from negsync.model import keys
from tests.harness import gated
from tests.harness.base import POD_B, A, B
from tests.harness.scenes import FULL, SLOW_RETRY, exposing, start_synced, status_of, wait_for_event, written

SETTINGS = {"allow_backend_service": "shop=web-*", "orphan_grace": "1s"}
GKE = {keys.NEG: None, keys.GKE_NEG: {"ingress": True, **exposing("web")}}
# It says exactly what negsync's own status would.
FOREIGN = json.dumps(status_of("web"), separators=(",", ":"))


def start(world, **settings):
    return world.start(read_gke_annotations=True, **SETTINGS | settings)


def autoneg(**entry):
    return {keys.AUTONEG: {"backend_services": {"80": [entry or {"max_rate_per_endpoint": 100}]}}}


def backends(world):
    listed = world.by_hand.backend_service("web-80").get("backends", [])
    return [
        {key: value for key, value in each.items() if key not in ("group", "description")} for each in listed
    ]


def start_joined(world, annotations):
    world.by_hand.create_backend_service("web-80")
    world.web(annotations=annotations)
    controller = start(world)
    world.wait_for_reason("Synced")
    world.eventually(lambda: len(backends(world)) == 2)
    return controller


def assert_follows(world):
    world.cluster.put_slice("web", [("10.0.0.2", A), (POD_B, B)])
    world.wait_for_ips({A: {"10.0.0.2"}, B: {POD_B}})


def test_a_gke_manifest_is_served_and_released(world):
    start_joined(world, GKE | autoneg())
    assert world.ips() == FULL
    assert json.loads(world.cluster.annotations()[keys.GKE_NEG_STATUS]) == status_of("web") == world.status()
    assert world.cluster.events(type="Warning") == []

    world.cluster.annotate("web", {keys.GKE_NEG: {"ingress": True}, keys.AUTONEG: None})
    world.eventually(lambda: list(world.cluster.annotations()) == [keys.GKE_NEG], timeout=120)
    assert (world.ips(), backends(world), world.cluster.finalizers()) == ({}, [], [])


def test_negsyncs_own_annotations_win(world):
    own = {"backend_services": {"80": [{"name": "web-80", "max_rate_per_endpoint": 7}]}}
    start_joined(world, {keys.GKE_NEG: exposing("other"), keys.BACKENDS: own} | autoneg())
    assert (world.ips(), world.ips("other")) == (FULL, {})
    assert {each["maxRatePerEndpoint"] for each in backends(world)} == {7}


@pytest.mark.parametrize(
    ("annotations", "settings", "reason", "part"),
    [
        ({keys.GKE_NEG: "{"}, {}, "InvalidAnnotation", f"{keys.GKE_NEG}: "),
        ({keys.GKE_NEG: {"exposed_ports": {"81": {}}}}, {}, "PortNotFound", keys.GKE_NEG),
        (autoneg(name="web-1"), {}, "InvalidAnnotation", f"{keys.AUTONEG}: "),
        ({}, {"allow_neg_name": "*=shop-*"}, "NotAllowed", "--allow-neg-name"),
        (autoneg(), {"allow_backend_service": "shop=lb"}, "BackendServiceError", "web-80 is not allowed"),
    ],
)
def test_problems_name_what_the_user_wrote_and_limits_apply(world, annotations, settings, reason, part):
    world.web(annotations=GKE | annotations)
    start(world, **settings)
    assert part in world.wait_for_reason(reason)["message"]


def test_custom_metrics_and_the_preference_reach_the_backends_and_leave_again(world):
    metrics = [{"name": "orca.cpu_utilization", "max_utilization": 0.8}, {"name": "queue", "dry_run": True}]
    start_joined(
        world, GKE | autoneg(custom_metrics=metrics, max_rate_per_endpoint=5, preferred_region="us-central1")
    )
    sent = [
        {"name": "orca.cpu_utilization", "maxUtilization": 0.8, "dryRun": False},
        {"name": "queue", "maxUtilization": 0, "dryRun": True},
    ]
    custom = {"balancingMode": "CUSTOM_METRICS", "customMetrics": sent, "preference": "PREFERRED"}
    assert backends(world) == [custom | {"capacityScaler": 1}] * 2
    world.cloud.clear_requests()
    world.consistently(lambda: written(world) == [], SLOW_RETRY)

    world.cluster.annotate("web", autoneg(max_rate_per_endpoint=5, max_connections_per_endpoint=9))
    rate = {"balancingMode": "RATE", "maxRatePerEndpoint": 5, "preference": "DEFAULT", "capacityScaler": 1}
    world.eventually(lambda: backends(world) == [rate] * 2)


def test_autonegs_capacity_scaler_is_kept_only_with_its_sync_annotation(world):
    start_joined(world, GKE | autoneg(max_rate_per_endpoint=5, capacity_scaler=50))
    world.cluster.annotate("web", autoneg(max_rate_per_endpoint=5, capacity_scaler=20))
    world.consistently(lambda: {each["capacityScaler"] for each in backends(world)} == {0.5}, 10)
    world.cluster.annotate("web", {keys.AUTONEG_SYNC: {"capacity_scaler": True}})
    world.eventually(lambda: {each["capacityScaler"] for each in backends(world)} == {0.2})


def test_a_gated_pod_waits_for_the_neg(world):
    gated.service(world, annotations=GKE)
    gated.start(world, read_gke_annotations=True)
    gated.pod(world)
    gated.wait_for(world, "Settling")
    assert world.ips()[A] == {gated.IP}


def test_a_service_with_gkes_status_is_refused_until_that_is_removed(world):
    world.web(annotations=GKE | {keys.GKE_NEG_STATUS: FOREIGN})
    before = world.cluster.annotations()
    start(world)
    assert "GKE's own controller; if it was copied" in world.wait_for_reason("Conflict")["message"]
    world.advance(SLOW_RETRY)
    assert (written(world), world.cluster.finalizers(), world.cluster.annotations()) == ([], [], before)
    world.cluster.annotate("web", {keys.GKE_NEG_STATUS: None})
    world.wait_for_reason("Synced")
    assert world.ips() == FULL


def test_a_status_that_is_copied_over_ours_stays_and_the_negs_go_on(world):
    start_joined(world, GKE | autoneg())
    copied = json.dumps(status_of("k8s1-gke"))
    world.cluster.annotate("web", {keys.GKE_NEG_STATUS: copied})
    world.wait_for_reason("Conflict")
    assert_follows(world)
    assert (len(backends(world)), world.cluster.annotations()[keys.GKE_NEG_STATUS]) == (2, copied)


def test_gkes_status_outlasts_the_negs_of_negsyncs_own_annotation(world):
    world.web(annotations={keys.GKE_NEG_STATUS: FOREIGN})
    start(world)
    world.wait_for_reason("Synced")
    wait_for_event(world, "Conflict", "if it was copied")
    world.cluster.annotate("web", {keys.NEG: None})
    world.eventually(lambda: world.cluster.annotations() == {keys.GKE_NEG_STATUS: FOREIGN})
    assert world.ips() == {}


@pytest.mark.parametrize("replaced", ["never", "while down", "while running"])
def test_turning_the_flag_off_releases_nothing(world, replaced):
    start_joined(world, GKE | autoneg()).stop()
    if replaced == "while down":
        world.cluster.remove_finalizers("web", dict.fromkeys(keys.WRITTEN_KEYS))
    world.start(**SETTINGS)
    assert "--read-gke-annotations is off" in world.wait_for_reason("InvalidAnnotation")["message"]
    if replaced == "while running":
        world.cluster.remove_finalizers("web", dict.fromkeys(keys.WRITTEN_KEYS))
    world.consistently(lambda: world.ips() == FULL and len(backends(world)) == 2, SLOW_RETRY)
    assert_follows(world)

    world.cluster.annotate("web", {keys.GKE_NEG: None})
    world.wait_for_ips({}, timeout=120)


def test_a_service_that_is_created_again_without_the_flag_keeps_its_negs_from_the_collector(world):
    start_joined(world, GKE | autoneg()).stop()
    world.kube.services.remove(world.cluster.service().key)
    world.web(annotations=GKE)
    world.start(**SETTINGS)
    world.consistently(lambda: world.ips() == FULL, SLOW_RETRY)
    wait_for_event(world, "AnnotationIgnored", "--read-gke-annotations")


def test_copying_the_annotations_prepares_a_rollback(world):
    start_joined(world, GKE | autoneg(name="web-80", max_rate_per_endpoint=5)).stop()
    world.start(**SETTINGS)
    world.cloud.clear_requests()
    for own, key in keys.STAND_INS.items():
        world.advance(SLOW_RETRY)
        assert f"copy the value to {own}" in world.wait_for_reason("InvalidAnnotation")["message"]
        world.cluster.annotate("web", {own: world.cluster.annotations()[key]})
    world.wait_for_reason("Synced")
    assert world.cluster.annotations().keys().isdisjoint(keys.GKE_STATUS_KEYS)
    assert written(world) == []


def test_without_the_flag_gkes_annotation_holds_back_no_release(world):
    start_synced(world)
    world.cluster.annotate("web", GKE)
    world.eventually(lambda: list(world.cluster.annotations()) == [keys.GKE_NEG])
    assert (world.ips(), world.cluster.finalizers(), world.cluster.condition()) == ({}, [], {})


def test_with_autonegs_sync_annotation_a_capacity_that_is_removed_goes_back_to_full(world):
    sync = {keys.AUTONEG_SYNC: {"capacity_scaler": True}}
    start_joined(world, GKE | autoneg(max_rate_per_endpoint=5, capacity_scaler=50) | sync)
    world.cluster.annotate("web", autoneg(max_rate_per_endpoint=5))
    world.eventually(lambda: {each["capacityScaler"] for each in backends(world)} == {1})


@pytest.mark.parametrize(
    ("key", "typo"),
    [(keys.AUTONEG, "controller.autoneg.dev/negs"), (keys.BACKENDS, "negsync.dev/backend-service")],
)
def test_a_slip_in_the_key_of_the_backends_takes_none_out(world, key, typo):
    value = autoneg(name="web-80", max_rate_per_endpoint=5)[keys.AUTONEG]
    start_joined(world, GKE | {key: value})
    world.cluster.annotate("web", {key: None, typo: value})
    assert f"{typo} is not read" in world.wait_for_reason("InvalidAnnotation")["message"]
    world.consistently(lambda: len(backends(world)) == 2, SLOW_RETRY)
    world.cluster.annotate("web", {typo: None})
    world.eventually(lambda: not backends(world))


@pytest.mark.parametrize("annotations", [autoneg(), GKE | autoneg()], ids=["own NEG key", "GKE's"])
@pytest.mark.parametrize("paused", [None, "true"])
def test_with_the_flag_off_a_wiped_status_takes_nothing_out_of_service(world, annotations, paused):
    start_joined(world, annotations).stop()
    world.start(**SETTINGS)
    world.cluster.annotate("web", {keys.PAUSED: paused})
    world.wait_for_reason("Paused" if paused else "InvalidAnnotation")
    world.cluster.remove_finalizers("web", dict.fromkeys([*keys.WRITTEN_KEYS, keys.PAUSED]))
    world.consistently(lambda: world.ips() == FULL and len(backends(world)) == 2, 5 * SLOW_RETRY)
    assert world.cluster.condition()["reason"] == "InvalidAnnotation"
