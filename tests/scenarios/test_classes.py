"""Classes: which project a Service's NEGs are in, what happens when that changes, and isolation."""

import json
from itertools import pairwise

import pytest

from negsync.model import keys
from negsync.sandbox.emulator import Delay, ErrorKind, HttpError, SlowOperation
from tests.harness import gated
from tests.harness.base import POD_A, POD_B, A, B, C
from tests.harness.scenes import (
    A_LONG_WHILE,
    EMPTY,
    FULL,
    SLOW_RETRY,
    delete_and_wait,
    exposing,
    hold,
    make_negs,
    on_8080,
    status_of,
    warning,
    written,
)
from tests.harness.site import Site, joining

NEW_A, NEW_B = "10.0.0.2", "10.0.1.2"
GROWN = {A: {POD_A, NEW_A}, B: {POD_B}}
ACCOUNT = "negsync@payments-prod.iam.gserviceaccount.com"
PAYMENTS = {"name": "payments", "project-id": "payments-prod", "impersonate-service-account": ACCOUNT}
OPEN = PAYMENTS | {"open-to": ["shop"]}
DEFAULT = PAYMENTS | {"default-for": ["sh*"]}
IN_PAYMENTS = {keys.CLASS: "payments"}
ELSEWHERE = {"name": "elsewhere", "open-to": ["*"], "neg-zones": [C]}


@pytest.fixture
def payments(world):
    return world.in_project("payments-prod")


def start(world, *classes, **settings):
    return world.start(classes=json.dumps(classes), **settings)


def grow(world):
    world.cluster.put_slice("web", [(POD_A, A), (NEW_A, A), (POD_B, B)])


def recorded(world):
    return json.loads(world.cluster.service().annotations[keys.PROJECT_STATUS])


def serve_held(world, *classes, **settings):
    """The usual Service, in the top-level project, behind a backend service that negsync did not join."""
    controller = start(world, *classes, **settings)
    world.web()
    world.wait_for_reason("Synced")
    hold(world)
    return controller


def free(world):
    for zone in (A, B):
        world.by_hand.remove_backend("lb", zone, "web")


@pytest.mark.parametrize(("neg_class", "annotations"), [(DEFAULT, {}), (OPEN, IN_PAYMENTS)])
def test_a_service_gets_its_negs_in_its_classs_project_with_that_identity(
    world, payments, neg_class, annotations
):
    start(world, neg_class)
    world.web(annotations=annotations)
    payments.wait_for_ips(FULL)
    world.wait_for_reason("Synced")
    assert (world.status(), recorded(world)) == (status_of("web"), {"project": "payments-prod"})
    assert {request.token for request in payments.cloud.requests()} == {ACCOUNT}
    assert written(world) == []
    delete_and_wait(world)
    assert payments.ips() == {}


def test_the_first_class_that_is_the_namespaces_default_wins(world, payments):
    start(world, ELSEWHERE | {"default-for": ["shop"]}, DEFAULT)
    world.web()
    world.wait_for_ips({C: {POD_A, POD_B}})
    assert written(payments) == []


def test_a_name_needs_to_be_unique_only_within_a_project(world, payments):
    start(world, DEFAULT)
    other = world.in_namespace("other")
    other.web(endpoints=[(NEW_A, A)])
    world.web()
    payments.wait_for_ips(FULL)
    world.wait_for_ips({A: {NEW_A}, B: set()})
    world.wait_for_reason("Synced")
    other.wait_for_reason("Synced")


def test_a_backend_service_is_joined_in_the_classs_project(world, payments):
    for each in (world, payments):
        each.by_hand.create_backend_service("lb")
    start(world, DEFAULT, allow_backend_service="shop=lb")
    world.web(annotations=joining("lb"))
    world.wait_for_reason("Synced")
    groups = [each["group"] for each in payments.by_hand.backend_service("lb")["backends"]]
    assert ["/projects/payments-prod/" in group for group in groups] == [True, True]
    assert written(world) == []


@pytest.mark.parametrize("name", ["payments", "paymnets", ""])
def test_a_class_that_is_not_open_gives_no_neg(world, payments, name):
    start(world, PAYMENTS | {"open-to": ["other"]})
    world.web(annotations={keys.CLASS: name})
    assert "is open to namespace shop" in world.wait_for_reason("NotAllowed")["message"]
    world.advance(SLOW_RETRY)
    assert written(world) == written(payments) == []
    delete_and_wait(world)


@pytest.mark.parametrize("mistake", ["typo", "revoked"])
def test_existing_negs_follow_although_their_class_is_not_allowed(world, payments, mistake):
    controller = start(world, OPEN)
    world.web(annotations=IN_PAYMENTS)
    world.wait_for_reason("Synced")
    if mistake == "typo":
        world.cluster.annotate("web", {keys.CLASS: "paymnets"})
    else:
        controller.stop()
        controller = start(world, PAYMENTS)
    world.wait_for_reason("NotAllowed")
    world.advance(A_LONG_WHILE)
    grow(world)
    payments.wait_for_ips(GROWN, timeout=1)
    assert (world.status(), written(world)) == (status_of("web"), [])

    controller.stop()
    world.cluster.annotate("web", IN_PAYMENTS)
    start(world, OPEN)
    world.wait_for_reason("Synced")
    assert (payments.ips(), written(world)) == (GROWN, [])


@pytest.mark.parametrize("victim", ["marked", "unmarked"])
def test_a_forged_status_reaches_nothing_in_a_project_that_is_not_open(world, payments, victim):
    payments.by_hand.create_backend_service("lb")
    grants = {"allow_adopt": "*=*", "allow_backend_service": "*=*"}
    if victim == "unmarked":
        make_negs(payments, "theirs", {A: {NEW_A}, B: set()})
    else:
        world.in_namespace("team").web("theirs", endpoints=[(NEW_A, A)])
    start(world, PAYMENTS | {"default-for": ["team"]}, **grants)
    world.advance(SLOW_RETRY)
    payments.cloud.clear_requests()
    forged = {
        keys.NEG_STATUS: status_of("theirs"),
        keys.BACKENDS_STATUS: {"backend_services": [{"name": "lb"}]},
        keys.PROJECT_STATUS: {"project": "payments-prod"},
    }
    world.web(annotations=forged)
    world.wait_for_reason("Synced")
    assert recorded(world) == {"project": world.cloud.project}
    delete_and_wait(world)
    assert payments.ips("theirs") == {A: {NEW_A}, B: set()}
    assert written(payments) == payments.cloud.requests("getBackendService") == []


def test_the_limit_on_negs_counts_every_project(world, payments):
    start(world, OPEN, max_negs_per_namespace=1)
    world.web()
    world.wait_for_reason("Synced")
    world.web("second", annotations={keys.NEG: exposing("web"), **IN_PAYMENTS})
    world.wait_for_reason("LimitExceeded", "second")
    assert written(payments) == []
    delete_and_wait(world)
    payments.wait_for_ips(FULL, timeout=SLOW_RETRY)


# Moving.


@pytest.mark.parametrize("restart", ["no restart", "restart", "restart with the status wiped"])
def test_former_negs_follow_until_they_are_free_and_then_go(world, payments, restart):
    controller = serve_held(world, OPEN)
    world.cluster.annotate("web", IN_PAYMENTS)
    payments.wait_for_ips(FULL)
    assert f"in the former project {world.cloud.project}, NEG web" in warning(world, "RenamePending")
    if restart != "no restart":
        controller.stop()
        if "wiped" in restart:
            world.cluster.annotate("web", dict.fromkeys(keys.STATUS_KEYS))
        start(world, OPEN)
    world.advance(A_LONG_WHILE)
    assert world.cloud.requests("detach") == []
    grow(world)
    world.wait_for_ips(GROWN, timeout=1)
    payments.wait_for_ips(GROWN, timeout=1)
    assert (recorded(world)["project"], list(recorded(world)["others"])) == (
        "payments-prod",
        [world.cloud.project],
    )

    free(world)
    world.wait_for_ips({}, timeout=2 * SLOW_RETRY)
    world.eventually(lambda: recorded(world) == {"project": "payments-prod"}, timeout=1)
    assert (world.status(), world.cluster.condition()["reason"]) == (status_of("web"), "Synced")


def test_former_negs_stay_listed_and_filled_while_the_new_project_refuses(world, payments):
    start(world, OPEN)
    world.web()
    world.wait_for_reason("Synced")
    payments.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "insert")
    world.cluster.annotate("web", IN_PAYMENTS)
    world.wait_for_reason("PermissionDenied")
    world.advance(A_LONG_WHILE)
    grow(world)
    world.wait_for_ips(GROWN, timeout=1)
    assert (world.status(), recorded(world)["project"]) == (status_of("web"), world.cloud.project)


@pytest.mark.parametrize("obstacle", ["mistyped class", "new project refuses"])
def test_nobody_is_told_to_remove_the_only_negs_from_their_backend_service(world, payments, obstacle):
    world.by_hand.create_backend_service("lb")
    start(world, OPEN, allow_backend_service="shop=lb")
    world.web(annotations=joining("lb"))
    world.wait_for_reason("Synced")
    payments.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "insert")
    world.cluster.annotate("web", {keys.CLASS: "paymnets" if obstacle == "mistyped class" else "payments"})
    world.advance(SLOW_RETRY)
    assert world.cluster.condition()["status"] == "False"
    assert world.cluster.events("web", reason="RenamePending") == []


def test_the_advice_to_finish_a_move_is_not_repeated_for_each_pod(world, payments):
    serve_held(world, OPEN)
    payments.cloud.behaviour.operation_latency = 2.0
    world.cluster.annotate("web", IN_PAYMENTS)
    world.advance(SLOW_RETRY)
    grow(world)
    world.advance(SLOW_RETRY)
    assert len(world.cluster.events("web", reason="RenamePending")) == 1


def test_a_former_neg_that_cannot_be_deleted_takes_over_from_one_that_was(world, payments):
    serve_held(world, OPEN)
    world.by_hand.remove_backend("lb", A, "web")
    world.cluster.annotate("web", IN_PAYMENTS)
    world.wait_for_ips({B: {POD_A, POD_B}})


def test_a_former_neg_keeps_the_identity_of_a_class_that_is_open_to_its_namespace(world, payments):
    closed = PAYMENTS | {"name": "closed", "impersonate-service-account": f"another-{ACCOUNT}"}
    start(world, closed, OPEN)
    world.web(annotations=IN_PAYMENTS)
    world.wait_for_reason("Synced")
    world.cluster.annotate("web", {keys.CLASS: "paymnets"})
    grow(world)
    payments.wait_for_ips(GROWN)
    assert {request.token for request in payments.cloud.writes()} == {ACCOUNT}


def test_a_borrowed_neg_in_a_project_that_has_been_closed_is_reported(world, payments):
    make_negs(payments)
    controller = start(world, DEFAULT, allow_adopt="shop=web")
    world.web()
    world.wait_for_reason("Synced")
    controller.stop()
    payments.cloud.clear_requests()
    start(world, PAYMENTS, allow_adopt="shop=web")
    message = warning(world, "LeftBehind")
    assert "payments-prod" in message and "NEG web no longer follows" in message
    assert written(payments) == []


def test_a_deleted_service_reports_its_negs_in_a_project_that_the_settings_no_longer_name(world, payments):
    serve_held(world).stop()
    world.cluster.delete_service("web")
    payments.start()
    assert f"NEG web in project {world.cloud.project}" in warning(world, "LeftBehind")
    world.eventually(lambda: world.cluster.service() is None)


def test_a_rename_leaves_endpoints_with_no_zone_where_they_are(world):
    world.start()
    world.web(endpoints=[(POD_A, "unmapped")])
    world.wait_for_ips({A: {POD_A}, B: set()})
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.advance(A_LONG_WHILE)
    assert (world.ips(), world.ips("next")) == ({}, {A: {POD_A}, B: set()})


def test_a_move_can_be_undone(world, payments):
    serve_held(world, OPEN)
    world.cluster.annotate("web", IN_PAYMENTS)
    payments.wait_for_ips(FULL)
    world.cluster.annotate("web", {keys.CLASS: None})
    payments.wait_for_ips({})
    world.wait_for_reason("Synced")
    assert (world.ips(), world.cloud.requests("detach")) == (FULL, [])


def test_a_move_that_is_undone_during_a_delete_keeps_the_other_projects_negs_meanwhile(world, payments):
    start(world, OPEN)
    world.web()
    world.wait_for_reason("Synced")
    world.cloud.faults.add(SlowOperation(8), "delete")
    world.cluster.annotate("web", IN_PAYMENTS)
    world.eventually(lambda: world.cloud.requests("delete"))
    world.cluster.annotate("web", {keys.CLASS: None})
    world.advance(5)
    assert payments.ips() == FULL
    world.advance(A_LONG_WHILE)
    assert (world.ips(), payments.ips()) == (FULL, {})


def test_a_drain_that_began_before_a_move_is_finished_in_the_former_project(world, payments):
    site = Site(world)
    site.pod("old", POD_A)
    site.serve(joined=True, settings={"classes": json.dumps([OPEN])})
    site.add_another_clusters_backend()
    site.edit({keys.BACKENDS: None})
    site.run(5)
    site.edit(IN_PAYMENTS)
    site.run()
    assert (site.backends(), world.ips()) == ({(A, "theirs")}, {})


def test_a_service_that_is_deleted_during_a_move_releases_the_negs_of_both_projects(world, payments):
    serve_held(world, OPEN)
    world.cluster.annotate("web", IN_PAYMENTS)
    payments.wait_for_ips(FULL)
    delete_and_wait(world)
    assert (world.ips(), payments.ips()) == (EMPTY, {})
    free(world)
    world.wait_for_ips({}, timeout=A_LONG_WHILE)


def test_a_port_that_is_exposed_again_gets_its_former_negs_back(world, payments):
    serve_held(world, OPEN)
    world.cluster.annotate("web", IN_PAYMENTS)
    payments.wait_for_ips(FULL)
    world.cloud.behaviour.operation_latency = 2.0
    world.cluster.annotate("web", {keys.NEG: None})
    world.advance(1)
    world.cluster.annotate("web", {keys.NEG: exposing("web")})
    world.advance(A_LONG_WHILE)
    assert world.ips() == FULL


def test_a_borrowed_neg_in_a_former_project_keeps_its_one_writer(world, payments):
    make_negs(world, "web", EMPTY)
    serve_held(world, OPEN, allow_adopt="shop=web")
    world.cluster.annotate("web", IN_PAYMENTS)
    payments.wait_for_ips(FULL)
    world.web("next", endpoints=[(NEW_A, A)], annotations={keys.NEG: exposing("web")})
    world.advance(A_LONG_WHILE)
    assert (world.ips(), world.cloud.requests("detach")) == (FULL, [])
    assert world.cluster.condition("next")["reason"] == "Conflict"


def test_a_former_neg_gets_the_endpoints_of_zones_in_which_only_another_name_has_a_neg(world, payments):
    serve_held(world, OPEN, ELSEWHERE)
    world.cluster.annotate("web", {keys.CLASS: "elsewhere", keys.NEG: exposing("next")})
    world.wait_for_ips({C: {POD_A, POD_B}}, "next")
    hold(world, "next", [C], "lb-next")
    world.cluster.annotate("web", IN_PAYMENTS)
    world.advance(SLOW_RETRY)
    grow(world)
    world.advance(SLOW_RETRY)
    assert (world.ips(), world.ips("next")) == (GROWN, {C: {POD_A, NEW_A, POD_B}})


@pytest.mark.parametrize("wiped", [False, True], ids=["kept", "wiped"])
def test_a_restart_moves_nothing_while_a_zone_of_the_former_project_is_not_listed(world, payments, wiped):
    controller = serve_held(world, OPEN)
    world.cluster.annotate("web", IN_PAYMENTS)
    payments.wait_for_ips(FULL)
    controller.stop()
    world.cluster.annotate("web", dict.fromkeys(keys.STATUS_KEYS if wiped else ()))
    world.cloud.behaviour.unreachable_zones = {B}
    start(world, OPEN)
    world.advance(SLOW_RETRY)
    assert world.ips() == FULL


def test_a_borrowed_neg_stays_on_record_while_another_classs_zone_has_yet_to_be_listed(world):
    make_negs(world, "web", {C: set()})
    hold(world, zones=[C])
    first = start(world, ELSEWHERE, allow_adopt="shop=web")
    world.web(annotations={keys.CLASS: "elsewhere"})
    world.wait_for_ips({C: {POD_A, POD_B}})
    first.stop()

    world.cluster.annotate("web", {keys.CLASS: None})
    world.cloud.faults.add(Delay(10), "list", zone=C, times=1)
    start(world, ELSEWHERE, allow_adopt="shop=web")
    world.advance(60)
    grow(world)

    world.wait_for_ips(GROWN | {C: {POD_A, NEW_A, POD_B}})


def test_another_classs_zone_that_cannot_be_listed_holds_up_no_release(world):
    first = start(world)
    world.web()
    world.wait_for_reason("Synced")
    first.stop()
    world.by_hand.delete_neg(B, "web")
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "list", zone=C)
    world.cluster.annotate("web", {keys.NEG: None})

    start(world, ELSEWHERE, neg_zones=A)

    world.eventually(lambda: not world.cluster.finalizers())
    assert world.ips() == {}


def test_a_namesake_in_another_project_does_not_keep_an_orphan(world, payments):
    serve_held(world, OPEN)
    delete_and_wait(world)
    world.web("next", annotations={keys.NEG: exposing("web"), **IN_PAYMENTS})
    free(world)
    world.wait_for_ips({}, timeout=A_LONG_WHILE)
    assert payments.ips() == FULL


def test_a_status_that_names_no_project_is_about_the_top_level_one(world, payments):
    make_negs(world, "web", {A: set(), B: set()})
    serve_held(world, allow_adopt="shop=web").stop()
    world.cluster.annotate("web", {keys.PROJECT_STATUS: None})
    start(world, DEFAULT, allow_adopt="shop=web")
    payments.wait_for_ips(FULL)
    world.advance(A_LONG_WHILE)
    grow(world)
    world.wait_for_ips(GROWN, timeout=1)


def test_a_project_that_the_settings_no_longer_name_is_reported_until_a_class_names_it(world, payments):
    serve_held(world).stop()
    controller = payments.start()
    payments.wait_for_ips(FULL)
    assert f"NEG web in project {world.cloud.project} no longer follows" in warning(world, "LeftBehind")
    world.advance(A_LONG_WHILE)
    grow(world)

    controller.stop()
    start(payments, {"name": "former", "project-id": world.cloud.project})
    world.wait_for_ips(GROWN)
    free(world)
    world.wait_for_ips({}, timeout=2 * SLOW_RETRY)


def test_a_gate_waits_for_the_former_projects_load_balancer_too(world, payments):
    start(world, OPEN, readiness_gates=True)
    gated.service(world)
    gated.load_balancer(world)
    world.cluster.annotate("web", {keys.READINESS: "healthy", **IN_PAYMENTS})
    payments.wait_for_ips(EMPTY)
    gated.load_balancer(payments, health_delay=1)
    gated.pod(world)
    gated.stays_closed(world)
    world.by_hand.set_health(A, "web", (gated.IP, 8080), "HEALTHY")
    gated.opens(world, "LoadBalancerHealthy")


@pytest.mark.parametrize("joined", [True, False], ids=["joined", "terraform"])
@pytest.mark.parametrize("shows_health", [True, False], ids=["shown", "hidden"])
@pytest.mark.parametrize("replaces_leader", [False, True], ids=["kept", "replaced"])
@pytest.mark.parametrize("neg_class", [OPEN, ELSEWHERE], ids=["project", "zones"])
def test_a_move_and_a_rollout_during_it_lose_no_request(
    world, payments, neg_class, joined, shows_health, replaces_leader
):
    site = Site(world, shows_health=shows_health, replaces_leader=replaces_leader)
    site.pod("old-a", POD_A)
    site.pod("old-b", POD_B, "b")
    site.serve(joined=joined, settings={"classes": json.dumps([neg_class])})
    payments.by_hand.create_backend_service("lb")
    site.edit({keys.CLASS: neg_class["name"]})
    site.replace_leader_midway()
    site.run(200)
    if neg_class is ELSEWHERE and not joined:
        # The new NEG works behind another load balancer, which is no reason to empty the first.
        world.by_hand.create_backend_service("other", shows_health=shows_health)
        world.by_hand.put_backend("other", C, "web")
        site.run(200)
    for node, ip in (("a", NEW_A), ("b", NEW_B)):
        site.pod(f"new-{node}", ip, node)
        site.stop(f"old-{node}")
    site.run()
    assert site.serving() == on_8080(NEW_A, NEW_B)


@pytest.mark.parametrize("restart", [False, True])
def test_a_former_zones_neg_in_a_shared_backend_service_is_filled_again_after_a_scale_to_zero(world, restart):
    controller = serve_held(world, ELSEWHERE)
    make_negs(world, "theirs", {A: {NEW_B}})
    world.by_hand.put_backend("lb", A, "theirs")
    world.cloud.behaviour.operation_latency = 2.0
    world.cluster.annotate("web", {keys.CLASS: "elsewhere"})
    world.advance(SLOW_RETRY)
    world.cluster.put_slice("web", [])
    world.wait_for_ips(EMPTY | {C: set()}, timeout=A_LONG_WHILE)
    if restart:
        controller.stop()
        start(world, ELSEWHERE)
    world.advance(A_LONG_WHILE)
    world.cluster.put_slice("web", [(NEW_A, A)])
    world.advance(A_LONG_WHILE)
    assert world.ips() == {A: {NEW_A}, B: set(), C: {NEW_A}}


def test_a_dropped_zones_neg_gets_other_zones_pods_only_once_it_has_none_of_its_own(world):
    controller = world.start()
    world.web()
    world.wait_for_reason("Synced")
    hold(world, zones=[B])
    controller.stop()
    world.start(neg_zones=A)
    world.advance(A_LONG_WHILE)
    assert world.ips() == {A: {POD_A, POD_B}, B: {POD_B}}
    world.cluster.put_slice("web", [(POD_A, A)])
    world.advance(A_LONG_WHILE)
    assert world.ips() == {A: {POD_A}, B: {POD_A}}


def test_a_former_zones_neg_is_emptied_and_deleted_once_its_backend_service_has_the_new_one(world):
    site = Site(world)
    site.pod("old-a", POD_A)
    site.serve(settings={"classes": json.dumps([ELSEWHERE])})
    site.edit({keys.CLASS: "elsewhere"})
    site.run(200)
    world.by_hand.put_backend("lb", C, "web")
    site.run(200)
    assert world.ips() == EMPTY | {C: {POD_A}}
    free(world)
    world.wait_for_ips({C: {POD_A}}, timeout=2 * SLOW_RETRY)
    world.wait_for_reason("Synced")
    site.run(0)


# A project's trouble stays in that project.


@pytest.mark.parametrize(
    "fault", [HttpError(ErrorKind.FORBIDDEN), HttpError(ErrorKind.RATE_LIMITED), Delay(3600)], ids=repr
)
def test_a_project_in_trouble_delays_no_other_and_only_its_services_report_it(world, payments, fault):
    controller = start(world, PAYMENTS | {"default-for": ["team-*"]})
    teams = [world.in_namespace(f"team-{number}") for number in range(40)]
    for team in teams:
        team.web(team.namespace)
    world.web()
    world.advance(30)
    payments.cloud.faults.add(fault)
    for team in teams:
        team.cluster.put_slice(team.namespace, [(NEW_A, A), (NEW_B, B)])
        team.web(f"{team.namespace}-new")
    for seconds, pods in ((1, GROWN), (40, FULL), (40, GROWN)):
        world.advance(seconds)
        world.cluster.put_slice("web", [(ip, zone) for zone, ips in pods.items() for ip in ips])
        world.wait_for_ips(pods, timeout=5)
    world.web("new")
    world.wait_for_ips(FULL, "new", timeout=5)
    assert world.cluster.events("web", type="Warning") == []
    assert {team.cluster.condition(team.namespace)["status"] for team in teams} == {"False"}
    up = {name: controller.metric("negsync_class_up", **{"class": name}) for name in ("", "payments")}
    assert up == {"": 1, "payments": 0}


def test_each_project_has_its_own_rate_limit(world, payments):
    start(world, OPEN, compute_writes_per_minute=10)
    world.web()
    world.wait_for_reason("Synced")
    for number in range(20):
        world.web(f"busy-{number}", annotations=IN_PAYMENTS)
    world.advance(60)
    assert len(written(payments)) <= 10
    grow(world)
    world.wait_for_ips(GROWN, timeout=1)


def test_the_drift_checks_of_many_projects_are_spread_over_the_period(world):
    projects = [world.in_project(f"team-{number}-prod") for number in range(4)]
    start(world, *({"name": each.cloud.project, "project-id": each.cloud.project} for each in projects))
    world.advance(100)

    latest = sorted(each.cloud.requests("list")[-1].time for each in (world, *projects))
    assert [round(later - earlier) for earlier, later in pairwise(latest)] == [5, 5, 5, 5]


def test_a_former_name_in_another_project_keeps_the_name_from_no_one(world, payments):
    serve_held(world, OPEN)
    payments.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "insert", name="next")
    world.cluster.annotate("web", {keys.NEG: exposing("next"), **IN_PAYMENTS})
    world.wait_for_reason("PermissionDenied")

    world.web("other", annotations={keys.NEG: exposing("web"), **IN_PAYMENTS})

    payments.wait_for_ips(FULL, "web")
    assert world.ips("web") == FULL


def test_a_service_whose_class_is_refused_keeps_no_name_from_another(world, payments):
    start(world, OPEN)
    world.web(annotations={keys.CLASS: "typo"})
    world.wait_for_reason("NotAllowed")

    world.web("younger", annotations={keys.NEG: exposing("web")})

    world.wait_for_ips(FULL)


def test_an_empty_neg_in_a_former_project_is_not_forgotten_under_a_name_that_stands(world, payments):
    controller = start(world, OPEN)
    world.web()
    world.wait_for_reason("Synced")
    world.cluster.annotate("web", {keys.NEG: {"exposed_ports": {"80": {}}}})
    controller.stop()
    make_negs(payments, ips=EMPTY, description=world.marker())

    start(world, OPEN)

    payments.wait_for_ips({}, timeout=A_LONG_WHILE)
    assert world.ips() == FULL
