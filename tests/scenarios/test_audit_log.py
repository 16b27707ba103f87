"""Each write leaves one line that says what was written, for whom and why."""

import uuid

import pytest
import structlog

from negsync.model import keys
from negsync.sandbox.emulator import ErrorKind, HttpError, OperationError
from negsync.sandbox.manifests import endpoint
from tests.harness import gated
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import FULL, SETTLE, delete_and_wait, force_delete, hold, make_negs

OTHER = endpoint(POD_B, B, pod="web-2")


def lines_with(key):
    lines = []

    def keep(logger, level, event):
        if event.get(key):
            lines.append(dict(event, level=level))
        return event

    structlog.configure(processors=[keep, *structlog.get_config()["processors"]])
    return lines


@pytest.fixture
def audit(world):
    return lines_with("audit")


def start(world, audit, **settings):
    controller = world.start(**settings)
    world.web(endpoints=[endpoint(POD_A, A, pod="web-1"), OTHER])
    world.wait_for_ips(FULL)
    world.advance(60)
    audit.clear()
    return controller


def stories(audit):
    return [(line["verb"], each["pod"], each["cause"]) for line in audit for each in line["endpoints"]]


def test_a_line_has_the_documented_fields(world, audit):
    start(world, audit)
    world.cloud.behaviour.operation_latency = 2.0
    world.cluster.put_slice("web", [endpoint(POD_A, A, pod="web-1", ready=False), OTHER])
    world.advance(1.9)
    assert not audit
    world.advance(1)
    (line,) = audit
    assert line.pop("operation").startswith("operation-")
    assert uuid.UUID(line.pop("request_id")).version == 4
    assert line == {
        "event": "A write has ended",
        "level": "info",
        "audit": True,
        "service": "shop/web",
        "project": "demo-project",
        "port": 80,
        "verb": "detach",
        "resource": f"{A}/web",
        "endpoints": [{"address": f"{POD_A}:8080", "pod": "web-1", "cause": "NotReady"}],
        "outcome": "ok",
        "seconds": pytest.approx(2.0, abs=0.01),
    }


def test_each_write_has_one_intent_line_that_matches_its_audit_line_however_often_it_is_tried(world, audit):
    intents, sent, handle = lines_with("intent"), [], world.cloud.handle

    def record(method, path, query, body, token):
        if query and "requestId" in query:
            assert query["requestId"] in [line["request_id"] for line in intents]
            sent.append(query["requestId"])
        return handle(method, path, query, body, token)

    world.cloud.handle = record
    world.start()
    world.web(endpoints=[endpoint(POD_A, A, pod="web-1"), OTHER])
    world.wait_for_ips(FULL)
    world.advance(60)
    world.cloud.behaviour.down = True
    world.cluster.put_slice("web", [OTHER])
    world.advance(20)
    world.cloud.behaviour.down = False
    delete_and_wait(world)

    def shared(lines):
        fields = ("request_id", "service", "port", "verb", "resource", "endpoints", "level")
        return sorted([line[field] for field in fields] for line in lines)

    assert shared(intents) == shared(audit)
    assert len(sent) > len(set(sent)) == len(intents)
    assert {line["verb"] for line in intents} == {"create", "attach", "detach", "delete"}
    assert {line["outcome"] for line in audit} == {"ok", "error"}
    assert not any("audit" in line for line in intents)


def test_a_write_is_not_sent_if_the_lease_is_lost_while_its_intent_is_logged(world, audit):
    controller = start(world, audit)
    before = len(world.cloud.writes())

    def lose_lease(logger, level, event):
        if event.get("intent"):
            controller.lose_lease()
        return event

    structlog.configure(processors=[lose_lease, *structlog.get_config()["processors"]])
    world.cluster.put_slice("web", [OTHER])
    world.advance(30)
    assert len(world.cloud.writes()) == before
    assert [(line["verb"], line["outcome"]) for line in audit] == [("detach", "error")]


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ([], [("detach", "web-1", "Removed")]),
        (
            [endpoint(POD_A, A, pod="web-1", ready=False, serving=True, terminating=True)],
            [("detach", "web-1", "Terminating")],
        ),
        ([endpoint(POD_A, A, pod="web-9", ready=False)], [("detach", "web-1", "Reassigned")]),
        ([endpoint(POD_A, B, pod="web-1")], [("attach", "web-1", "Ready"), ("detach", "web-1", "Moved")]),
        ([endpoint(POD_A, A, pod="web-1"), endpoint("10.0.0.2", A)], [("attach", None, "Ready")]),
    ],
)
def test_each_endpoint_has_its_pod_and_its_cause(world, audit, listed, expected):
    start(world, audit)
    world.cluster.put_slice("web", [*listed, OTHER])
    world.advance(5 + SETTLE)
    assert stories(audit) == expected


def test_the_pod_is_still_known_after_a_wait_and_an_outage(world, audit):
    start(world, audit)
    world.cloud.behaviour.down = True
    world.cluster.put_slice("web", [])
    world.advance(300)
    world.cloud.behaviour.down = False
    world.advance(30)
    done = [line for line in audit if line["outcome"] == "ok"]
    assert sorted(stories(done)) == [("detach", "web-1", "Removed"), ("detach", "web-2", "Removed")]
    assert {line["outcome"] for line in audit} == {"ok", "error"}


def test_a_repair_is_put_down_to_drift(world, audit):
    start(world, audit)
    world.by_hand.detach(A, "web", [(POD_A, 8080)])
    world.by_hand.attach(B, "web", [("10.9.9.9", 80)])
    world.advance(60)
    world.cluster.put_slice("web", [endpoint("10.0.0.2", A, pod="web-3")], name="web-2")
    world.advance(5)
    assert sorted(stories(audit[:2]), key=str) == [("attach", "web-1", "Drift"), ("detach", None, "Drift")]
    assert stories(audit[2:]) == [("attach", "web-3", "Ready")]


def test_an_excluded_zone_and_a_gated_pod_have_causes_of_their_own(world, audit):
    start(world, audit).stop()
    gated.start(world, exclude_zones=B)
    gated.service(world, "gated")
    gated.pod(world)
    world.advance(5 + SETTLE)
    assert sorted(stories(audit)) == [("attach", "new", "Starting"), ("detach", "web-2", "ZoneExcluded")]


def test_a_release_names_its_pods(world, audit):
    start(world, audit)
    hold(world)
    delete_and_wait(world)
    assert sorted(stories(audit)) == [("detach", "web-1", "Released"), ("detach", "web-2", "Released")]
    assert {line["outcome"] for line in audit if line["verb"] == "delete"} == {"in_use"}


def test_every_write_has_one_line_whoever_makes_it_and_however_it_ends(world, audit):
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "insert", times=1)
    world.cloud.faults.add(OperationError(ErrorKind.NOT_READY), "attach", times=1)
    world.by_hand.create_backend_service("lb")
    controller = world.start(allow_backend_service="shop=lb")
    joins = {"backend_services": {"80": [{"name": "lb", "max_rate_per_endpoint": 1}]}}
    world.web(annotations={keys.BACKENDS: joins})
    world.advance(120)
    controller.stop()
    force_delete(world)
    world.start(allow_backend_service="shop=lb", orphan_grace="1s")
    world.wait_for_ips({}, timeout=300)
    world.advance(5)

    verbs = {"insert": "create", "patchBackendService": "patch"}
    made = sorted((verbs.get(each.method, each.method), each.name) for each in world.cloud.writes())
    assert sorted((line["verb"], line["resource"].partition("/")[2]) for line in audit) == made
    assert {line["service"] for line in audit} == {"shop/web"}
    assert {line["outcome"] for line in audit} == {"ok", "denied", "busy", "in_use"}


def test_nothing_is_truncated(world, audit):
    start(world, audit)
    many = [endpoint(f"10.1.{n // 200}.{n % 200 + 1}", A, pod=f"many-{n}") for n in range(600)]
    world.cluster.put_slice("web", many, name="web-2")
    world.advance(5)
    assert {pod for _, pod, _ in stories(audit)} == {f"many-{n}" for n in range(600)}


def test_a_node_is_named_where_there_is_no_pod(world, audit):
    world.start()
    for name, ip in (("kept", "172.16.0.1"), ("tainted", "172.16.0.2"), ("lost", "172.16.0.3")):
        world.cluster.put_node(name, A, ip)
    world.web(type="NodePort", annotations={keys.TARGET: "node-port"})
    world.advance(60)
    audit.clear()
    world.cluster.put_node("tainted", A, "172.16.0.2", taints=[{"key": "karpenter.sh/disrupted"}])
    world.cluster.put_node("lost", A, "172.16.0.3", ready=False)
    world.advance(5)
    assert [each for line in audit for each in line["endpoints"]] == [
        {"address": "172.16.0.2:30000", "pod": None, "node": "tainted", "cause": "Terminating"},
        {"address": "172.16.0.3:30000", "pod": None, "node": "lost", "cause": "NotReady"},
    ]


def test_a_pod_that_leaves_during_a_pause_is_still_named(world, audit):
    start(world, audit)
    world.cluster.annotate("web", {keys.PAUSED: "true"})
    world.advance(5)
    world.cluster.put_slice("web", [OTHER])
    world.advance(60)
    world.cluster.annotate("web", {keys.PAUSED: None})
    world.advance(60)
    assert stories(audit) == [("detach", "web-1", "Removed")]


def test_a_move_after_an_unrelated_repair_is_not_called_drift(world, audit):
    start(world, audit)
    world.by_hand.attach(B, "web", [("10.9.9.9", 80)])
    world.advance(300)
    audit.clear()
    world.cluster.put_slice("web", [endpoint(POD_A, B, pod="web-1"), OTHER])
    world.advance(5 + SETTLE)
    assert stories(audit) == [("attach", "web-1", "Ready"), ("detach", "web-1", "Moved")]


def test_a_patch_says_what_became_of_each_backend(world, audit):
    start(world, audit, allow_backend_service="shop=lb")
    make_negs(world, "theirs", {A: {"10.8.0.1"}})
    hold(world, "theirs", [A])
    for capacity in (100, 0, None):
        entry = {"name": "lb", "max_rate_per_endpoint": 5, "capacity_scaler": capacity}
        value = None if capacity is None else {"backend_services": {"80": [entry]}}
        world.cluster.annotate("web", {keys.BACKENDS: value})
        world.advance(30)
    assert [line["backends"] for line in audit] == [
        [{"neg": f"{zone}/web", "change": change, "capacity": capacity} for zone in (A, B)]
        for change, capacity in (("added", 1), ("changed", 0), ("removed", None))
    ]
