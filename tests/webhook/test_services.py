"""Which changes to a Service the webhook refuses."""

import json

import pytest

from negsync.config.manifests import read_manifests
from negsync.model import keys
from negsync.sandbox import manifests
from negsync.tools.doctor.webhook import PROBE_REPLY
from negsync.tools.lint.services import lint
from tests.support.admission import WEB, ask, review, service, settings_from

TYPO = {keys.NEG: '{"exposed_ports":{"80":'}
NO_SUCH_PORT = {keys.NEG: '{"exposed_ports":{"81":{}}}'}
PROTECTED = WEB | {keys.PROTECTED: "true"}
DELETED = {"deletionTimestamp": manifests.timestamp()}


def listing(name):
    return {
        keys.NEG_STATUS: json.dumps({"network_endpoint_groups": {"80": name}, "zones": ["us-central1-a"]})
    }


def edit(new, old=None, **situation):
    request = review("services", "UPDATE" if old else "CREATE", new, old, new["metadata"]["namespace"])
    return ask("/validate-service", request, **situation)


def delete(old, **situation):
    return ask("/validate-service", review("services", "DELETE", None, old), **situation)


@pytest.mark.parametrize("annotations", [{}, WEB, {"example.com/other": "{"}])
def test_a_correct_service_is_admitted_with_no_remark(annotations):
    assert edit(service(annotations)) == {"uid": "1", "allowed": True}


@pytest.mark.parametrize(
    ("annotations", "flags"),
    [
        (TYPO, {}),
        (NO_SUCH_PORT | {keys.PAUSED: "yes"}, {}),
        (WEB | {keys.PRESTOP_SECONDS: "1m"}, {}),
        (WEB | {keys.TARGET: "node-port"}, {}),
        (WEB | {"negsync.dev/protectd": "true"}, {}),
        ({"solutions.cloud.google.com/hybrid_neg": "{}"}, {}),
        (WEB, {"allow_neg_name": "*={namespace}-*"}),
    ],
)
def test_an_error_is_refused_in_the_words_of_lint(annotations, flags, tmp_path):
    (tmp_path / "web.json").write_text(json.dumps(service(annotations)))
    findings = lint(read_manifests(str(tmp_path / "web.json"), ""), settings_from(flags)).findings
    for old in (None, service({})):
        response = edit(service(annotations), old, **flags)
        assert not response["allowed"]
        assert sorted(response["status"]["message"].split("\n")) == sorted(each.message for each in findings)


def test_a_warning_is_passed_on():
    response = edit(service({keys.READINESS: "healthy"}))
    assert response["allowed"]
    assert response["warnings"] == [f"{keys.READINESS}: it has no effect without {keys.NEG}"]


@pytest.mark.parametrize("annotations", [TYPO, NO_SUCH_PORT, WEB, {"negsync.dev/protectd": "true"}])
@pytest.mark.parametrize(
    ("added", "options"),
    [
        ({}, {"labels": {"team": "shop"}}),
        ({}, {"ports": {"http": 80, "admin": 90}}),
        ({}, {"metadata": {"finalizers": []}}),
        ({keys.PAUSED: "true"}, {}),
        (listing("other"), {}),
    ],
    ids=["label", "port", "finalizer", "pause", "status"],
)
def test_an_error_that_was_there_already_is_only_a_warning(annotations, added, options):
    old = service(annotations, metadata={"finalizers": [keys.FINALIZER]})
    response = edit(service(annotations | added, **options), old, allow_neg_name="*=shop-*")
    assert response["allowed"]
    assert response["warnings"]


def test_a_second_error_is_refused_alone():
    response = edit(service(NO_SUCH_PORT | {keys.READINESS: "soon"}), service(NO_SUCH_PORT))
    assert response["status"]["message"] == f"{keys.READINESS}: 'soon' is not one of auto, healthy, attached"


def test_removing_a_port_that_is_exposed_is_refused():
    assert "no port 80" in edit(service(ports={"admin": 90}), service())["status"]["message"]


def test_a_limit_spares_a_neg_that_exists_but_not_one_that_the_edit_only_claims():
    limit = {"allow_neg_name": "*=shop-*"}
    existing = service(WEB | listing("web"))
    assert edit(existing, existing, **limit) == {"uid": "1", "allowed": True}
    assert edit(service(), existing, **limit)["allowed"]
    assert not edit(existing, **limit)["allowed"]
    assert not edit(existing, service({}), **limit)["allowed"]


def test_a_name_that_may_be_borrowed_is_admitted():
    assert edit(service(), allow_neg_name="*=shop-*", allow_adopt="shop=web")["allowed"]


def test_a_service_in_conflict_takes_no_room():
    other = service({keys.NEG: '{"exposed_ports":{"80":{"name":"api"}}}'}, "zz")
    other["status"] = {"conditions": [{"type": keys.SYNCED, "status": "False", "reason": "Conflict"}]}
    assert edit(service(), services=[other], max_negs_per_namespace="1")["allowed"]


@pytest.mark.parametrize("status", [{}, listing("api")], ids=["asked for", "created"])
def test_only_the_namespaces_own_negs_count_against_its_limit(status):
    api = {keys.NEG: '{"exposed_ports":{"80":{"name":"api"}}}'} | status
    limit = {"max_negs_per_namespace": "1"}
    assert edit(service(), services=[service(api, "zz", "other"), service()], **limit)["allowed"]
    refusal = edit(service(), services=[service(api, "zz")], **limit)
    assert "--max-negs-per-namespace" in refusal["status"]["message"]


@pytest.mark.parametrize(
    ("new", "flags"),
    [
        (service(TYPO), {"namespaces": "other"}),
        (service(TYPO), {"service_selector": "shard=a"}),
        (service(TYPO, namespace="mesh-system"), {}),
        (service(TYPO, metadata=DELETED), {}),
    ],
)
def test_a_service_that_is_not_served_or_is_being_deleted_is_left_alone(new, flags):
    assert edit(new, service(), **flags) == {"uid": "1", "allowed": True}


def test_a_dry_run_only_warns():
    response = edit(service(TYPO), dry_run="true")
    assert response["allowed"]
    assert response["warnings"] == [edit(service(TYPO))["status"]["message"]]


def test_a_protected_service_cannot_be_deleted_until_the_annotation_is_removed():
    assert f"shop/web has {keys.PROTECTED}" in delete(service(PROTECTED))["status"]["message"]
    assert edit(service(), service(PROTECTED))["allowed"]
    assert delete(service())["allowed"]


@pytest.mark.parametrize(
    ("old", "situation"),
    [
        (service(PROTECTED), {"ending": True}),
        (service(PROTECTED, metadata=DELETED), {}),
        (service(PROTECTED), {"service_selector": "shard=a"}),
        (service(PROTECTED), {"namespaces": "other"}),
        (service(TYPO | {keys.PROTECTED: "false"}), {}),
    ],
)
def test_other_deletions_go_ahead(old, situation):
    assert delete(old, **situation)["allowed"]


@pytest.mark.parametrize("annotations", [{}, {keys.NEG: "{}"}, {keys.PROTECTED: "false"}])
def test_one_edit_cannot_remove_both_the_protection_and_a_port(annotations):
    refusal = edit(service(annotations), service(PROTECTED))
    assert f"first remove only {keys.PROTECTED}" in refusal["status"]["message"]
    for step in (WEB, {keys.PROTECTED: "true"}):
        assert edit(service(step), service(PROTECTED))["allowed"]
        assert edit(service(annotations), service(step))["allowed"]


def test_a_tenants_limit_applies_to_gkes_annotation_when_that_is_read():
    gke, limit = service({keys.GKE_NEG: WEB[keys.NEG]}), {"allow_neg_name": "*={namespace}-*"}
    assert edit(gke, **limit) == {"uid": "1", "allowed": True}
    refusal = edit(gke, read_gke_annotations="true", **limit)["status"]["message"]
    assert refusal.startswith(f"{keys.GKE_NEG}: the NEG name web is not allowed")
    assert edit(gke, read_gke_annotations="true", allow_neg_name="shop=web")["allowed"]


def test_gkes_controller_may_write_its_status():
    gke = {keys.GKE_NEG: WEB[keys.NEG]}
    response = edit(service(gke | {keys.GKE_NEG_STATUS: "{}"}), service(gke), read_gke_annotations="true")
    assert response["allowed"]
    assert "GKE's own controller" in response["warnings"][0]


@pytest.mark.parametrize(
    ("probed", "dry_run", "reply"), [("ours", True, True), ("theirs", True, None), ("ours", False, False)]
)
def test_only_a_dry_run_for_this_release_is_answered_as_a_probe(probed, dry_run, reply):
    """A stored Service cannot use the annotation to get past the checks."""
    request = review("services", "CREATE", service(TYPO | {keys.PROBE: probed}), dryRun=dry_run)
    response = ask("/validate-service", request, webhook_configuration="ours")
    assert (None if response["allowed"] else response["status"]["message"] == PROBE_REPLY) is reply


def test_a_name_is_judged_with_the_cluster_id_filled_in():
    named = service({keys.NEG: '{"exposed_ports":{"80":{"name":"{cluster}-web"}}}'})
    assert edit(named, cluster_id="blue", allow_neg_name="*=blue-*")["allowed"]
    assert "blue-web is not allowed" in str(edit(named, cluster_id="blue", allow_neg_name="*=green-*"))
    refusal = edit(named, cluster_id="7up")
    assert not refusal["allowed"] and "7up-web" in refusal["status"]["message"]


CLASSES = json.dumps([{"name": "payments", "project-id": "payments-prod", "open-to": ["shop"]}])
IN_PAYMENTS = WEB | {keys.CLASS: "payments"}


@pytest.mark.parametrize("flags", [{}, {"classes": CLASSES.replace("shop", "other")}])
def test_a_class_that_is_not_open_is_refused_but_blocks_no_other_edit(flags):
    assert edit(service(IN_PAYMENTS), classes=CLASSES) == {"uid": "1", "allowed": True}
    assert (
        "is open to namespace shop" in edit(service(IN_PAYMENTS), service(WEB), **flags)["status"]["message"]
    )
    assert edit(service(IN_PAYMENTS | {"example.com/other": "x"}), service(IN_PAYMENTS), **flags)["allowed"]


def test_a_move_needs_room_for_one_more_name():
    old = WEB | listing("web") | {keys.PROJECT_STATUS: '{"project":"payments-prod"}'}
    for limit in (1, 2):
        flags = {"classes": CLASSES, "max_negs_per_namespace": str(limit)}
        assert edit(service(old), service(old | IN_PAYMENTS), **flags)["allowed"] == (limit == 2)
