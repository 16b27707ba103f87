"""The commands, for Services in several projects."""

import json
import uuid

import pytest
import requests

from negsync.model import keys
from negsync.sandbox.emulator import ErrorKind, HttpError
from tests.support.commands import LOCAL, namespace_reader, negsync, synced_once
from tests.support.google import Federation, certificate_of, serving
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B

TOP, PAYMENTS = "demo-project", "payments-prod"
ACCOUNT = "negsync@payments-prod.iam.gserviceaccount.com"
CLASS = {"name": "payments", "project-id": PAYMENTS, "open-to": ["*"], "impersonate-service-account": ACCOUNT}
CLASSES = json.dumps([CLASS])
IN_PAYMENTS = {keys.CLASS: "payments"}
RELEASE = ("cleanup", "--release", "--force", "--yes")
DENIED = HttpError(ErrorKind.FORBIDDEN)


@pytest.fixture
def payments(world):
    world.defaults["classes"] = CLASSES
    return world.cloud.add_project(PAYMENTS)


def make_negs(world, project, name="web", uid=None):
    for zone, ip in ((A, POD_A), (B, POD_B)):
        project.by_hand.create_neg(zone, name, description=world.marker(name, uid), endpoints=[(ip, 8080)])


def hold(project, name="web"):
    project.by_hand.create_backend_service("lb")
    for zone in (A, B):
        project.by_hand.put_backend("lb", zone, name)


@pytest.fixture
def two(world, payments):
    """Service `web` is in the class's project, and `other` in the top-level one."""
    world.web(annotations=IN_PAYMENTS)
    world.web("other")
    make_negs(world, payments)
    make_negs(world, world.cloud, "other")
    return world


@pytest.fixture
def moving(world, payments):
    """Service `web` has NEGs in its class's project, but a load balancer still uses its former ones."""
    world.web()
    synced_once(world)
    hold(world.cloud)
    controller = world.start()
    world.cluster.annotate("web", IN_PAYMENTS)
    eventually(lambda: recorded(world)["project"] == PAYMENTS)
    eventually(lambda: [len(neg.endpoints) for neg in payments.by_hand.negs()] == [1, 1])
    controller.stop()
    return world


def recorded(world):
    return json.loads(world.cluster.annotations("web").get(keys.PROJECT_STATUS, "null"))


def ask(world, *args, **settings):
    return negsync(world, *args, "-o", "json", **settings)


def rows(result):
    negs = (neg for service in result.json["services"] for neg in service["negs"])
    return [(neg["project"], neg["role"], neg["attached"], neg["trouble"]) for neg in negs]


def writes(result):
    return sorted((each["project"], each["verb"]) for each in result.json["writes"])


@pytest.mark.parametrize("command", ["status", "explain", "plan"])
def test_a_command_reads_only_the_project_that_it_needs_and_names_it(world, payments, command):
    world.web(annotations=IN_PAYMENTS)
    synced_once(world)
    hold(payments)
    world.cluster.put_slice("web", [(POD_A, A)] if command == "plan" else [(POD_A, A), (POD_B, B)])
    args = (command, *(["svc/web"] if command == "explain" else []), "-n", world.namespace)
    text, data = negsync(world, *args, only=LOCAL), ask(world, *args, only=LOCAL)
    assert text.code == data.code == (1 if command == "plan" else 0), text
    assert PAYMENTS in text.out
    assert f'"project": "{PAYMENTS}"' in data.out
    assert world.cloud.requests() == []


def test_an_unreadable_project_is_a_gap_for_its_own_services_only(two, payments):
    two.cluster.put_slice("other", [(POD_A, A)])
    payments.faults.add(DENIED)
    status = ask(two, "status", "-A")
    assert [each["incomplete"] for each in status.json["services"]] == [False, True]
    assert all(PAYMENTS in each for each in status.json["unchecked"])
    assert not ask(two, "status", f"{two.namespace}/other").json["incomplete"]
    plan = ask(two, "plan")
    assert (plan.code, writes(plan), PAYMENTS in plan.err) == (2, [(TOP, "detach")], True)
    refused = negsync(two, *RELEASE)
    assert (refused.code, PAYMENTS in refused.err, two.cloud.writes()) == (2, True, [])


def test_a_tenant_who_cannot_read_the_settings_is_told_nothing_false(world, payments, control_plane):
    world.web(annotations=IN_PAYMENTS)
    synced_once(world)
    reader = {"kubeconfig": namespace_reader(world, control_plane, knows_uid=False), "only": LOCAL}
    eventually(lambda: ask(world, "status", **reader).out)
    for args in (["status"], ["explain", "svc/web"]):
        (service,) = ask(world, *args, **reader).json["services"]
        assert service["problems"] == service["notices"] == []


def test_in_a_move_status_shows_both_projects_and_explain_follows_the_traffic(moving, payments):
    def followed():
        result = ask(moving, "explain", f"svc/{moving.namespace}/web")
        return result.code, {trace["project"] for trace in result.json["traces"]}, result.out

    assert rows(ask(moving, "status", "-A")) == 2 * [(PAYMENTS, "current", 1, "")] + 2 * [
        (TOP, "former", 1, "")
    ]
    code, projects, text = followed()
    assert (code, projects, f"also has NEG web in project {PAYMENTS}" in text) == (0, {TOP}, True)
    fault = moving.cloud.faults.add(DENIED)
    assert followed()[:2] == (2, {PAYMENTS})
    moving.cloud.faults.clear(fault)
    hold(payments)
    assert followed()[:2] == (0, {PAYMENTS})


def test_plan_shows_a_whole_move_before_it_is_applied(world, payments):
    world.web()
    synced_once(world)
    manifest = world.cluster.service()
    manifest["metadata"]["annotations"] |= IN_PAYMENTS
    result = ask(world, "plan", "-f", "-", "--fail-on", "delete", stdin=json.dumps(manifest))
    assert result.code == 1
    assert writes(result) == sorted(2 * [(TOP, "delete"), (PAYMENTS, "create"), (PAYMENTS, "attach")])


def test_status_says_which_projects_neg_gets_no_traffic_in_a_move(moving):
    lines = negsync(moving, "status", "-A").out.splitlines()
    assert [line.endswith(f"(project {PAYMENTS})") for line in lines if "NoBackendService" in line] == [True]


def test_plan_attaches_nothing_to_the_former_negs_that_it_would_delete(moving):
    assert writes(ask(moving, "plan")) == 2 * [(TOP, "delete")]


def test_plan_finds_the_orphans_of_every_project(world, payments):
    make_negs(world, payments)
    assert writes(ask(world, "plan")) == 2 * [(PAYMENTS, "delete")]


def test_cleanup_releases_the_negs_of_every_project_and_their_record(moving, payments):
    make_negs(moving, payments, "orphan")
    for zone in (A, B):
        moving.by_hand.remove_backend("lb", zone, "web")
    assert negsync(moving, *RELEASE).code == 0
    assert moving.by_hand.negs() == payments.by_hand.negs() == []
    assert moving.cluster.annotations("web").keys() == {keys.NEG, keys.CLASS}


def test_cleanup_keeps_the_record_of_a_project_that_it_was_not_told_of(moving, payments):
    result = negsync(moving, *RELEASE, project_id=PAYMENTS)
    assert (result.code, f"do not name its project, {TOP}" in result.out) == (1, True)
    assert (payments.by_hand.negs(), moving.ips()) == ([], {A: {POD_A}, B: {POD_B}})
    assert recorded(moving) == {"project": TOP}


def test_cleanup_finds_a_gone_clusters_negs_in_every_project(world, payments):
    uid = str(uuid.uuid4())
    for project in (world.cloud, payments):
        make_negs(world, project, uid=uid)
    make_negs(world, payments, "ours")
    assert negsync(world, *RELEASE, "--cluster-uid", uid, neg_zones=None).code == 0
    assert (world.by_hand.negs(), {neg.name for neg in payments.by_hand.negs()}) == ([], {"ours"})


def test_traffic_looks_in_the_project_of_the_class(two, payments):
    hold(payments)
    found = ask(two, "traffic", "lb", "--class", "payments").json
    assert (found["project"], [each["endpoints"] for each in found["backends"]]) == (PAYMENTS, [1, 1])
    assert "--class" in negsync(two, "traffic", "lb").err
    assert "did you mean payments" in negsync(two, "traffic", "lb", "--class", "paymnets").err


@pytest.fixture
def google(world, payments, control_plane, tmp_path, monkeypatch):
    """Serves the world's cloud and tokens over TLS. Its attributes say who may do what."""

    class Google:
        may_impersonate = True
        may_read_payments = "own"

    def answer(path, headers, body):
        token = headers.get("Authorization", "").removeprefix("Bearer ")
        refusal = 403, {}, '{"error": {"code": 403, "message": "denied"}}'
        if path == "/v1/token":
            return federation.answer(path, headers, body)
        if path.endswith(":generateAccessToken"):
            granted = {"accessToken": "class", "expireTime": "2099-01-01T00:00:00Z"}
            return (200, {}, json.dumps(granted)) if Google.may_impersonate else refusal
        if PAYMENTS in path and Google.may_read_payments != ("class" if token == "class" else "own"):
            return refusal
        reply = requests.request(
            "POST" if "/listNetworkEndpoints" in path else "GET", plain + path, data=body
        )
        return reply.status_code, {}, reply.text

    federation, plain = Federation(tmp_path), world.server.url
    with serving(answer, certificate_of(control_plane)) as url:
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", federation.write_credentials(url))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(control_plane.ca_file))
        world.defaults["compute_endpoint"] = url
        yield Google


@pytest.mark.parametrize(
    ("may_impersonate", "reader"), [(False, "own"), (True, "class")], ids=["laptop", "pod"]
)
def test_a_project_is_read_with_whichever_identity_has_access(two, google, may_impersonate, reader):
    google.may_impersonate, google.may_read_payments = may_impersonate, reader
    result = ask(two, "status", f"{two.namespace}/web")
    assert (result.code, rows(result)) == (0, 2 * [(PAYMENTS, "current", 1, "")])


def class_checks(world, *classes):
    result = ask(world, "doctor", **({"classes": json.dumps(classes)} if classes else {}))
    return {each["name"]: each for each in result.json["checks"] if each["name"].startswith("class")}


def test_doctor_sums_up_the_sound_classes_and_names_what_is_wrong_with_each_other(world, payments):
    world.cloud.add_project("locked").faults.add(DENIED)
    world.cloud.add_project("list-only").behaviour.denied_permissions = {"compute.networkEndpointGroups.get"}
    wrong = {
        "project": ({"project-id": "no-such-project"}, "check the class's project-id"),
        "zone": ({"neg-zones": [A, "asia-none1-a"]}, "zone asia-none1-a"),
        "network": ({"network": "defualt"}, "check network in class network"),
        "locked": ({"project-id": "locked"}, "iam networkEndpointGroups.list: denied"),
        "list-only": ({"project-id": "list-only"}, "iam networkEndpointGroups.get: denied"),
    }
    sound = [CLASS | {"name": f"team-{number}"} for number in range(20)]
    checks = class_checks(world, *sound, *({"name": name, **fields} for name, (fields, _) in wrong.items()))
    assert checks.pop("classes")["detail"].startswith("20 of 25 pass")
    assert {name: each["result"] for name, each in checks.items()} == {f"class {x}": "failed" for x in wrong}
    for name, (_, saying) in wrong.items():
        assert saying in checks[f"class {name}"]["detail"]


def test_doctor_acts_as_the_class_and_only_warns_one_who_may_not(world, google):
    google.may_read_payments = "class"
    assert class_checks(world).keys() == {"classes"}
    google.may_impersonate = False
    found = class_checks(world)["class payments"]
    assert (found["result"], f"cannot act as {ACCOUNT}" in found["detail"]) == ("warning", True)
