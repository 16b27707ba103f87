"""The AnnotationIgnored Event."""

import pytest

from negsync.model import keys
from tests.harness.base import POD_B, A, B
from tests.harness.scenes import A_LONG_WHILE, FULL, SLOW_RETRY, exposing, start_synced, warning

WEB, INGRESS, FLAG = exposing("web"), {"ingress": True}, {"read_gke_annotations": True}


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize(
    ("annotations", "settings", "advice"),
    [
        ({keys.NEG: INGRESS}, {}, f"""write {keys.NEG}: '{{"exposed_ports":{{"80":{{}}}}}}'"""),
        ({keys.GKE_NEG: INGRESS}, FLAG, f"""write {keys.GKE_NEG}: '{{"ingress":true,"exposed_ports":"""),
        ({"cloud.google.com/negs": WEB}, FLAG, f"did you mean {keys.GKE_NEG}?"),
        ({"anthos.cft.dev/autoneg": {}}, FLAG, f"did you mean {keys.AUTONEG}?"),
        ({keys.GKE_NEG: WEB, keys.TARGET: "pod"}, {}, f"copy the value to {keys.NEG}"),
        ({keys.AUTONEG: {}}, {}, f"copy the value to {keys.BACKENDS} (give each entry a name"),
        ({keys.AUTONEG: {}}, FLAG, f"{keys.AUTONEG}: no effect"),
        ({"cloud.google.com/hybrid-neg": WEB}, {}, f"did you mean {keys.NEG}?"),
        ({"negsync.dev/protectd": "true"}, {}, f"did you mean {keys.PROTECTED}?"),
        ({keys.READINESS: "healthy"}, {}, "asks for no NEG"),
    ],
)
def test_the_service_is_told_once_and_never_patched(world, annotations, settings, advice, existing):
    world.cluster.create_service(annotations=annotations if existing else {})
    world.start(**settings)
    world.advance(1)
    if not existing:
        world.cluster.annotate("web", annotations)
    assert advice in warning(world, "AnnotationIgnored")
    world.cluster.edit_service("web", labels={"team": "shop"})
    world.advance(SLOW_RETRY)
    assert (len(world.cluster.events()), world.kube.patches) == (1, 0)


@pytest.mark.parametrize(
    ("annotations", "settings"),
    [
        ({"example.com/target": "x", keys.REFLECT: "true", keys.ACCEPT_FROM: "a"}, {}),
        ({keys.NEG: {}}, {}),
        ({"cloud.google.com/negs": WEB, "anthos.cft.dev/autoneg": {}}, {}),
        ({"controller.autoneg.dev/neg-status": {}, "cloud.google.com/l4-rbs": "enabled"}, FLAG),
        ({keys.NEG: WEB, keys.READINESS: "healthy"}, {"readiness_gates": True}),
        ({keys.GKE_NEG: INGRESS}, {}),
        ({keys.GKE_NEG: INGRESS, keys.GKE_NEG_STATUS: {}}, FLAG),
        ({keys.NEG: WEB | INGRESS, keys.GKE_NEG: WEB}, {}),
        ({keys.NEG: INGRESS}, {"service_selector": "shard=a"}),
        ({keys.NEG: INGRESS}, {"dry_run": True}),
    ],
)
def test_other_services_are_told_nothing(world, annotations, settings):
    world.cluster.create_service(annotations=annotations)
    world.start(**settings)
    world.advance(SLOW_RETRY)
    assert world.cluster.events(reason="AnnotationIgnored") == []


def test_gkes_own_controller_has_time_to_show_that_it_serves_the_service(world):
    world.start()
    world.cluster.create_service(annotations={keys.GKE_NEG: WEB, keys.AUTONEG: {}})
    world.advance(2)
    world.cluster.annotate("web", {keys.GKE_NEG_STATUS: {"network_endpoint_groups": {"80": "web"}}})
    world.advance(SLOW_RETRY)
    assert (world.cluster.events(), world.kube.patches) == ([], 0)


def test_a_served_service_hears_of_each_misspelt_key_once(world):
    start_synced(world)
    world.cluster.annotate("web", {"negsync.dev/pause": "true", "negsync.io/target": "pod"})
    world.advance(SLOW_RETRY)
    reasons = sorted(each["reason"] for each in world.cluster.events(type="Warning"))
    assert (reasons, world.cluster.condition()["status"]) == (["AnnotationIgnored", "UnknownKey"], "True")


@pytest.mark.parametrize(
    ("key", "value", "need"),
    [
        (keys.READINESS, "healthy", "--readiness-gates"),
        (keys.PRESTOP_SECONDS, "60", "webhook"),
        (keys.NODE_SELECTOR, "pool=edge", "node-port"),
    ],
)
def test_an_annotation_of_a_feature_that_is_off_is_reported(world, key, value, need):
    start_synced(world)
    world.cluster.annotate("web", {key: value})
    assert need in warning(world, "AnnotationIgnored")


@pytest.mark.parametrize("replaced", [False, True])
def test_a_slip_in_the_key_releases_nothing(world, replaced):
    start_synced(world)
    typo = "solutions.cloud.google.com/hybird-neg"
    world.cluster.annotate("web", {keys.NEG: None, typo: WEB})
    if replaced:
        world.cluster.remove_finalizers("web", dict.fromkeys(keys.WRITTEN_KEYS))
    assert f"did you mean {keys.NEG}?" in world.wait_for_reason("InvalidAnnotation")["message"]
    world.consistently(lambda: world.ips() == FULL, A_LONG_WHILE)
    world.cluster.put_slice("web", [(POD_B, B)])
    world.wait_for_ips({A: set(), B: {POD_B}})

    world.cluster.annotate("web", {typo: None})
    world.wait_for_ips({})


def test_a_udp_port_is_reported_in_an_event_and_a_metric(world):
    controller = world.start()
    world.web(ports=[{"name": "http", "port": 80, "protocol": "UDP"}])
    assert "carry only TCP" in warning(world, "UnsupportedService")
    assert controller.samples("negsync_service_warnings", service="web", reason="UnsupportedService") == [1]
    world.cluster.annotate("web", {keys.NEG: None})
    world.eventually(lambda: not controller.samples("negsync_service_warnings"))
