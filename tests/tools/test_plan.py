import json

import pytest

from negsync.model import keys
from negsync.sandbox import manifests
from tests.harness.scenes import make_negs
from tests.support.commands import made_by_negsync, negsync, synced_once
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, WEB, A, B

VERBS = {"insert": "create", "patchBackendService": "patch"}
BUSY = {"allow_backend_service": "*=lb", "orphan_grace": "0", "drift_period": "200ms"}


def plan(world, *args, **settings):
    result = negsync(world, "plan", "-o", "json", *args, **settings)
    assert result.out, result.err
    return result.code, result.json


def planned(found):
    return sorted(
        (each["verb"], each["resource"], [] if each["verb"] == "delete" else sorted(each["endpoints"]))
        for each in found["writes"]
    )


def made(world):
    return sorted(
        (
            VERBS.get(each.method, str(each.method)),
            f"{each.zone or 'global'}/{each.name}",
            sorted(f"{ip}:{port}" for ip, port in each.endpoints),
        )
        for each in world.cloud.writes()
    )


def assert_run_makes(world, found, **settings):
    controller = world.start(**settings)
    eventually(lambda: len(world.cloud.writes()) >= len(found["writes"]))
    eventually(lambda: plan(world, **settings)[0] == 0, interval=0.3)
    controller.stop()
    # A zone that answers late joins a backend service in a patch of its own.
    writes = made(world)
    once = [each for index, each in enumerate(writes) if each[0] != "patch" or each not in writes[:index]]
    assert once == planned(found)


@pytest.fixture
def busy(world):
    """Services that are new, drifted, renamed, joining and released, and an orphan."""
    for name in ("drifted", "renamed", "joining", "released"):
        world.web(name)
    synced_once(world, "drifted", "renamed", "joining", "released")
    world.web("new")
    world.cluster.put_slice("drifted", [("10.0.0.2", A), (POD_B, B)])
    world.cluster.annotate("renamed", {keys.NEG: {"exposed_ports": {"80": {"name": "second"}}}})
    world.by_hand.create_backend_service("lb")
    joins = {"backend_services": {"80": [{"name": "lb", "max_rate_per_endpoint": 10}]}}
    world.cluster.annotate("joining", {keys.BACKENDS: joins})
    world.cluster.delete_service("released")
    made_by_negsync(world, "orphan")
    return world


def test_plan_followed_by_run_makes_exactly_the_planned_writes(busy):
    services = busy.cluster.list("Service")
    code, found = plan(busy, **BUSY)
    assert (code, busy.cloud.writes(), busy.cluster.list("Service")) == (1, [], services)
    assert {verb for verb, _, _ in planned(found)} == {"create", "attach", "detach", "delete", "patch"}
    assert [each["resource"] for each in found["writes"] if each["orphan"]] == [f"{A}/orphan", f"{B}/orphan"]
    assert_run_makes(busy, found, **BUSY)


def test_a_dry_run_logs_the_same_takes_no_lease_and_touches_no_service(busy):
    busy.cluster.delete("Lease", "negsync")
    services = busy.cluster.list("Service")
    expected = planned(plan(busy, **BUSY)[1])
    process = busy.start_process(dry_run=True, **BUSY)

    def logged():
        lines = (line for line in process.logs() if line["message"] == "Would write")
        return sorted(
            (x["verb"], x["resource"], x.get("endpoints", "").replace(",", "").split()) for x in lines
        )

    eventually(lambda: all(each in logged() for each in expected))
    process.stop()
    assert [each for each in logged() if each not in expected] == []
    assert (busy.cloud.writes(), busy.cluster.list("Lease"), busy.cluster.list("Service")) == (
        [],
        [],
        services,
    )


def test_a_deleted_service_drains_and_leaves_its_backend_service_before_the_delete(world):
    world.by_hand.create_backend_service("lb", drain_seconds=1)
    joins = {"backend_services": {"80": [{"name": "lb", "max_rate_per_endpoint": 10}]}}
    world.web(annotations={keys.BACKENDS: joins})
    synced_once(world, **BUSY)
    world.cluster.delete_service()
    verbs = [each["verb"] for each in plan(world, **BUSY)[1]["writes"]]
    assert verbs == ["detach", "detach", "patch", "delete", "delete"]


def test_a_delete_says_what_becomes_of_it_if_a_backend_service_refuses(world):
    made_by_negsync(world)
    lines = negsync(world, "plan").out.splitlines()
    assert f"orphan; holds {POD_A}:8080; if a backend service holds it" in lines[1]
    assert lines[1].endswith("its endpoints are detached instead")
    code, found = plan(world, orphans="report")
    assert (code, found["writes"], found["kept_orphans"]) == (0, [], [f"{A}/web", f"{B}/web"])


def test_each_neg_that_would_not_be_managed_is_named_with_the_grant_that_fixes_it(world):
    for name in ("web", "api"):
        world.web(name)
        for zone, ip in ((A, POD_A), (B, POD_B)):
            world.by_hand.create_neg(zone, name, description="Terraform", endpoints=[(ip, 8080)])
    code, found = plan(world)
    grants = [f"{world.namespace}=api", f"{world.namespace}=web"]
    assert (code, found["writes"], [each["allow_adopt"] for each in found["unmanaged"]]) == (1, [], grants)
    advice = negsync(world, "plan", allow_adopt="a=b").out.split()[-1]
    assert advice == ",".join(["a=b", *grants])
    result = negsync(world, "plan", allow_adopt=advice)
    assert (result.code, result.out) == (0, "No write is pending.\n")


def test_there_is_no_plan_from_partial_knowledge(world):
    world.web()
    made_by_negsync(world)
    world.cloud.behaviour.denied_permissions.add("compute.networkEndpointGroups.get")
    result = negsync(world, "plan")
    assert (result.code, result.out) == (2, "")
    assert f"cannot read {A}/web" in result.err


def test_n_narrows_the_plan_and_its_orphans(world, new_cluster):
    other = new_cluster().namespace
    world.web()
    made_by_negsync(world, "orphan")
    both = f"{world.namespace},{other}"
    assert plan(world, "-n", other, namespaces=both)[0] == 0
    assert plan(world, "-n", world.namespace, namespaces=both) == plan(world, "-A", namespaces=both)


def manifest(annotation=WEB, **options):
    return manifests.service("web", annotations=annotation and {keys.NEG: json.dumps(annotation)}, **options)


def plan_file(world, service):
    return plan(world, "-n", world.namespace, "-f", "-", stdin=json.dumps(service))


def test_a_file_is_planned_over_the_live_service(world):
    world.web()
    synced_once(world)
    code, found = plan_file(world, manifest())
    assert (code, found["writes"], found["assumptions"]) == (0, [], [])
    assert planned(plan_file(world, manifest(None))[1]) == [
        ("delete", f"{A}/web", []),
        ("delete", f"{B}/web", []),
    ]
    assert plan_file(world, manifest({"exposed": {}}))[1]["problems"][0]["reason"] == "InvalidAnnotation"


@pytest.mark.parametrize("holder", ["nobody", "negsync", "Terraform", "Terraform, which lends the NEG"])
def test_fail_on_delete_catches_a_merge_that_releases_a_neg_and_no_other(world, holder):
    settings = {"allow_backend_service": "*=lb", "allow_adopt": "*=web"}
    joins = {"backend_services": {"80": [{"name": "lb", "max_rate_per_endpoint": 10}]}}
    annotations = {keys.BACKENDS: json.dumps(joins)} if holder == "negsync" else {}
    if "lends" in holder:
        make_negs(world)
    world.by_hand.create_backend_service("lb", drain_seconds=300)
    world.web(annotations=annotations)
    synced_once(world, **settings)
    for zone in (A, B) if "Terraform" in holder else ():
        world.by_hand.put_backend("lb", zone, "web")
    world.cluster.put_slice("web", [("10.0.0.2", A), (POD_B, B)])

    def check(service, *verbs):
        args = ("plan", "-n", world.namespace, "-f", "-", *(f"--fail-on={each}" for each in verbs))
        return negsync(world, *args, stdin=json.dumps(service), **settings)

    harmless = manifests.service("web", annotations={keys.NEG: json.dumps(WEB), **annotations})
    assert check(harmless, "delete").code == 0
    assert check(harmless, "create,attach", "delete").code == 1
    result = check(manifest(None), "delete")
    assert result.code == 1
    assert "--fail-on delete matches: " in result.err
    assert f"{A}/web" in result.err


@pytest.mark.parametrize("verbs", ["", "release", "delete,read"])
def test_fail_on_takes_only_the_verbs_of_writes(world, verbs):
    result = negsync(world, "plan", f"--fail-on={verbs}")
    assert (result.code, result.out) == (2, "")
    assert "detach" in result.err


def test_a_new_selector_and_target_port_are_predicted_as_kubernetes_applies_them(world):
    cluster = world.cluster
    node = cluster.create(manifests.node(f"node-{world.namespace}", B, "192.168.77.2", ready=False))
    for name, ip, ready in (("blue", POD_A, True), ("green", POD_B, True), ("green-2", "10.0.1.2", False)):
        labels, ports = {"track": name.removesuffix("-2")}, {"http": 8080, "next": 9090}
        cluster.create_pod(name, ports, ip=ip, ready=ready, labels=labels, nodeName=node["metadata"]["name"])
    first = manifest(selector={"track": "blue"})
    assert ("attach", f"{B}/web", [f"{POD_A}:8080"]) in planned(plan_file(world, first)[1])
    cluster.create(first)
    eventually(cluster.slice_endpoints)
    synced_once(world)

    second = manifest(selector={"track": "green"}, ports=[{"name": "http", "port": 80, "targetPort": "next"}])
    found = plan_file(world, second)[1]
    assert "predicted from the pods" in found["assumptions"][0]
    assert planned(found) == [
        ("attach", f"{B}/web", [f"{POD_B}:9090"]),
        ("detach", f"{B}/web", [f"{POD_A}:8080"]),
    ]
    cluster.patch_service("web", {"spec": second["spec"]})
    eventually(lambda: {each["addresses"][0] for each in cluster.slice_endpoints()} == {POD_B, "10.0.1.2"})
    assert_run_makes(world, found)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("kind: ConfigMap", "there is no Service in"),
        (
            "kind: Service\nmetadata: {name: web}\nspec: {ports: [{port: http}]}",
            "line 1: Kubernetes would refuse",
        ),
        ("kind: Service\nmetadata: {name: web, namespace: other}", "leave out -n"),
        ("kind: Service", "Kubernetes would refuse"),
        ("a: [", "line"),
        (
            json.dumps(
                manifests.service(
                    "web", annotations={keys.NEG: json.dumps(WEB), keys.TARGET: "node-port"}, type="NodePort"
                )
            ),
            "set nodePort",
        ),
    ],
)
def test_a_file_that_cannot_be_planned_is_an_error_that_says_why(world, tmp_path, text, words):
    (file := tmp_path / "web.yaml").write_text(text)
    result = negsync(world, "plan", "-n", world.namespace, "-f", str(file))
    assert (result.code, result.out) == (2, "")
    assert words in result.err.splitlines()[-1]


def test_a_directory_is_planned_like_its_files(world, tmp_path):
    (folder := tmp_path / "manifests/shop").mkdir(parents=True)
    (folder / "web.json").write_text(json.dumps(manifest()))
    expected = plan_file(world, manifest())
    assert expected[1]["writes"]
    assert plan(world, "-n", world.namespace, "-f", str(folder)) == expected
    assert plan(world, "-n", world.namespace, "-R", "-f", str(folder.parent)) == expected


def test_it_shows_what_the_limits_would_refuse(world):
    for name in ("barred", "first", "second"):
        world.web(name)
    limits = {"allow_neg_name": "*=first,*=second", "allow_address_range": f"*={POD_A}/32"}
    _, found = plan(world, max_negs_per_namespace=1, **limits)
    assert planned(found) == [
        ("attach", f"{A}/first", [f"{POD_A}:8080"]),
        ("create", f"{A}/first", []),
        ("create", f"{B}/first", []),
    ]
    assert [each["reason"] for each in found["problems"]] == ["NotAllowed", "LimitExceeded"]
    assert found["notices"] and all(POD_B in each["message"] for each in found["notices"])
