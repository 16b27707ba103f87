"""What `status` warns about, what a tenant is told, and whether the hints can be followed."""

import json
import re

import pytest

from negsync.model import keys
from negsync.plan.endpoints import serving
from negsync.sandbox import manifests
from tests.harness.scenes import FULL, exposing, hold
from tests.support import gated
from tests.support.commands import LOCAL, made_by_negsync, namespace_reader, negsync, put_lease
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B

NO_CREDENTIALS = "https://127.0.0.1:1"


def status(world, *args, **settings):
    return negsync(world, "status", *args, "-o", "json", **settings)


def warnings(result, *namespaces):
    """Each reason's message. Other tests have Services in the same cluster."""
    assert result.out, result.err
    ours = (
        each for each in result.json["warnings"] if each["service"].partition("/")[0] in ("", *namespaces)
    )
    return {each["reason"]: each["message"] for each in ours}


def held_lease(world, name="negsync", renewed=None, **settings):
    renewed = renewed or manifests.timestamp()[:-1] + ".000000Z"
    spec = {"holderIdentity": name, "leaseDurationSeconds": 3600, "renewTime": renewed}
    put_lease(world, name, world.flags(**settings), **spec)


def hinted(message):
    """The settings that a hint spells out."""
    return {flag.replace("-", "_"): value for flag, value in re.findall(r"--([a-z-]+)=(\S+)", message)}


@pytest.fixture
def web(world):
    world.web()
    made_by_negsync(world)
    return world


def test_each_warning_changes_the_exit_code_only_with_strict(web):
    def check(*reasons):
        plain, strict = (status(web, "-n", web.namespace, *flag) for flag in ([], ["--strict"]))
        found = warnings(plain, web.namespace)
        assert (set(found), plain.code, strict.code) == (set(reasons), 0, 1 if reasons else 0)
        return found

    assert f"NEG web in {A}, {B} " in check("NoBackendService", "NoController")["NoBackendService"]
    held_lease(web, renewed="2020-01-01T00:00:00.000000Z")
    hold(web)
    assert "no controller holds Lease" in check("NoController")["NoController"]
    held_lease(web)
    check()
    web.by_hand.put_backend("lb", B, "web", capacityScaler=0)
    assert (
        f"in {B} gets no traffic, because its capacity is 0 in global/lb"
        in check("ZeroCapacity")["ZeroCapacity"]
    )
    hold(web, zones=[B], backend_service="second")
    check()

    web.cloud.behaviour.denied_permissions.add("compute.backendServices.list")
    plain, strict = status(web, "-n", web.namespace), status(web, "-n", web.namespace, "--strict")
    assert (plain.code, strict.code, plain.json["warnings"]) == (0, 2, [])
    assert "Could not check which backend services use the NEGs" in plain.err


def test_a_region_that_does_not_answer_is_not_taken_to_have_no_backend_service(web):
    web.cloud.behaviour.unreachable_regions.add("us-central1")
    result = status(web, "-n", web.namespace)
    assert set(warnings(result, web.namespace)) == {"NoController"}
    assert "no answer from regions/us-central1" in result.err


def test_during_a_rename_the_former_neg_counts_as_being_in_the_backend_service(web):
    hold(web)
    web.cluster.annotate("web", {keys.NEG: exposing("next")})
    made_by_negsync(web, "next", "web")
    listed = {"network_endpoint_groups": {"80": "web"}, "zones": [A, B]}
    web.cluster.annotate("web", {keys.NEG_STATUS: listed})
    assert set(warnings(status(web, "-n", web.namespace), web.namespace)) == {"NoController"}


def test_provisioning_is_a_warning_in_the_controllers_words(web):
    condition = {"type": keys.SYNCED, "status": "False", "reason": "Provisioning", "message": "being filled"}
    condition["lastTransitionTime"] = manifests.timestamp()
    path = f"/api/v1/namespaces/{web.namespace}/services/web/status"
    body = {"status": {"conditions": [condition]}}
    web.cluster.kube.request("PATCH", path, body=body, content_type="application/merge-patch+json")
    result = status(web, "-n", web.namespace)
    assert warnings(result, web.namespace)["Provisioning"] == "the controller reports: being filled"
    assert (result.code, result.json["services"][0]["synced"]) == (0, "Provisioning")


def test_a_service_that_no_shard_serves_is_named_and_the_hint_drops_no_namespace(world, new_cluster):
    other = new_cluster()
    other.create_service("api", annotations={keys.NEG: exposing("api")})
    world.web()
    controller = world.start()
    world.wait_for_reason("Synced")
    result = status(world, "-A", only=LOCAL)
    message = warnings(result, other.namespace)["NotServed"]
    assert result.code == 0
    assert message in status(world, "-n", other.namespace, only=LOCAL).err

    controller.stop()
    world.start(**hinted(message))
    eventually(lambda: other.condition("api").get("reason") == "Synced")
    world.cluster.put_slice("web", [(POD_A, A)])
    world.wait_for_ips({A: {POD_A}, B: set()})
    assert "NotServed" not in warnings(status(world, "-A", only=LOCAL), world.namespace, other.namespace)


def test_every_shard_is_considered(web):
    def unserved():
        result = status(web, "-n", web.namespace, only=LOCAL, leader_election_id="one")
        return warnings(result, web.namespace).get("NotServed")

    held_lease(web, "one", service_selector="team=a")
    held_lease(web, "two", service_selector="team=b")
    assert f"--service-selector on Lease {web.namespace}/one, {web.namespace}/two" in unserved()
    web.cluster.patch_service("web", {"metadata": {"labels": {"team": "b"}}})
    assert unserved() is None
    held_lease(web, "two", renewed="2020-01-01T00:00:00.000000Z", service_selector="team=b")
    assert f"nobody holds its shard's Lease, {web.namespace}/two" in unserved()


def test_a_tenant_is_told_the_truth_with_and_without_the_controllers_lease(world, control_plane):
    joins = {"backend_services": {"80": [{"name": "lb", "max_rate_per_endpoint": 1}]}}
    world.by_hand.create_backend_service("lb")
    world.web(annotation={"exposed_ports": {"80": {}}}, annotations={keys.BACKENDS: joins})
    world.web("refused", annotations={keys.BACKENDS: json.dumps(joins).replace("lb", "missing")})
    world.start(allow_backend_service="*=*")
    world.wait_for_reason("Synced")
    world.wait_for_reason("BackendServiceError", "refused")
    name = world.status()["network_endpoint_groups"]["80"]
    assert world.ips(name) == FULL == {A: {POD_A}, B: {POD_B}}
    tenant = {"kubeconfig": namespace_reader(world, control_plane, knows_uid=False)}
    tenant |= {"compute_endpoint": NO_CREDENTIALS, "only": (*LOCAL, "leader-election-id")}

    def check(rows):
        result = status(world, **tenant)
        assert result.out, result.err
        refused, web = result.json["services"]
        assert [(each["zone"], each["wanted"]) for each in web["negs"]] == rows
        found = {(each["neg"], each["role"], each["attached"], each["trouble"]) for each in web["negs"]}
        assert found == {(name, "current", None, "")}
        assert (result.code, web["problems"], refused["problems"], web["synced"]) == (2, [], [], "Synced")
        assert list(warnings(result, world.namespace)) == ["BackendServiceError"]
        assert "Could not check anything in Google Cloud: no Google credentials" in result.err
        return result.err

    assert "Could not check whether a controller runs" in eventually(lambda: check([("unknown", 2)]))
    result = negsync(world, "plan", "-n", world.namespace, "--fail-on=delete", **tenant)
    assert (result.code, result.out) == (2, "")
    assert "nothing was checked" in result.err

    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "lease"}}
    rule = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["negsync"]}
    world.cluster.create(head | {"kind": "Role", "rules": [rule | {"verbs": ["get"]}]})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "lease"}
    subject = {"kind": "Group", "name": f"system:serviceaccounts:{world.namespace}"}
    world.cluster.create(head | {"kind": "RoleBinding", "subjects": [subject], "roleRef": role})
    assert "whether a controller runs" not in eventually(lambda: check([(A, 1), (B, 1)]))


def test_a_misspelt_key_shows_in_status_and_explain(world):
    world.cluster.create_service(annotations={"solutions.cloud.google.com/hybird-neg": exposing("web")})
    advice = f"did you mean {keys.NEG}?"
    assert advice in warnings(status(world, "-n", world.namespace), world.namespace)["AnnotationIgnored"]
    assert advice in status(world, f"{world.namespace}/web").err
    assert advice in negsync(world, "explain", "svc/web", "-n", world.namespace, "-o", "json").out


def test_explain_names_an_excluded_zone(web):
    result = negsync(web, "explain", f"{POD_A}:8080", "-n", web.namespace, "-o", "json", exclude_zones=A)
    assert f"its zone, {A}, is in --exclude-zones" in result.out


@pytest.fixture
def pods(world):
    """A Service with a ready pod that has no protection, and one that waits at a gate."""
    gated.service(world)
    gated.pod(world, "bare", POD_A, readiness_gates=[])
    gated.pod(world, "waiting", POD_B, pre_stop_seconds=5)
    eventually(lambda: len(world.cluster.slice_endpoints()) == 2)


def about_pods(world, **settings):
    """What `status` warns about, which must be what `explain` notices."""
    found = warnings(status(world, "-n", world.namespace, **settings), world.namespace)
    found = {reason: found[reason] for reason in ("UnsafeRollout", "GateUnmanaged") if reason in found}
    (explained,) = negsync(world, "explain", f"{world.namespace}/bare", "-o", "json", **settings).json[
        "services"
    ]
    assert {each["reason"]: each["message"] for each in explained["notices"]} == found
    return found


def test_unprotected_pods_and_a_gate_that_nobody_manages_are_named(world, pods):
    found = about_pods(world)
    assert "a preStop hook is missing from bare; restart" in found["UnsafeRollout"]
    assert "keeps waiting unready" in found["GateUnmanaged"]
    (message,) = about_pods(world, readiness_gates=True).values()
    assert "the readiness gate is missing from bare" in message


def test_a_namespace_that_has_opted_out_is_not_reported(world, pods):
    def label(value):
        world.cluster.patch("Namespace", world.namespace, {"metadata": {"labels": {keys.INJECT: value}}})

    label("false")
    try:
        assert about_pods(world, readiness_gates=True) == {}
    finally:
        label(None)


def test_a_tenant_with_no_credentials_sees_an_outage(web, monkeypatch):
    monkeypatch.setattr(serving, "OUTAGE_AFTER", 2.0)
    web.by_hand.create_backend_service("lb", shows_health=True, initial_health="UNHEALTHY")
    web.by_hand.put_backend("lb", A, "web")
    controller = web.start()
    eventually(lambda: web.cluster.condition("web", keys.SERVING)["status"] == "Unknown")
    eventually(lambda: web.cluster.condition("web", keys.SERVING)["status"] == "False", timeout=60)
    controller.stop()
    result = status(web, "-n", web.namespace, compute_endpoint=NO_CREDENTIALS)
    (problem,) = result.json["services"][0]["problems"]
    assert (problem["reason"], result.code) == ("NoHealthyEndpoint", 1)
    assert "port 80 gets no traffic" in problem["message"]
