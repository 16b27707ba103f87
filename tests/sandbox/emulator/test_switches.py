"""Each setting of `Behaviour` does what it says."""

import gc
import uuid
from random import Random

import pytest

from negsync.sandbox.emulator import (
    Annotations,
    AttachDuringDrain,
    BadEndpoint,
    Drain,
    InUse,
    Lists,
    Overlap,
    Redundant,
    Transport,
)

A, B = ("10.0.0.1", 80), ("10.0.0.2", 80)


def test_a_write_takes_effect_when_its_latency_has_passed(cloud):
    reply = cloud.attach(A)
    assert (cloud.outcome(reply, after=0.5), cloud.listed()) == ("RUNNING", set())
    assert cloud.poll(reply, "/wait").blocks_on
    cloud.behaviour.wait_returns_at_once = True
    assert not cloud.poll(reply, "/wait").blocks_on
    assert (cloud.outcome(reply, after=0.5), cloud.listed()) == ("DONE", {A})


@pytest.mark.parametrize(
    ("setting", "outcome"),
    [
        (Redundant.REFUSED, "invalid"),
        (Redundant.NO_OP, "DONE"),
        (Redundant.FAILED_OPERATION, "INVALID_FIELD_VALUE"),
    ],
)
def test_redundant_writes(cloud, setting, outcome):
    cloud.behaviour.redundant = setting
    cloud.by_hand.attach(cloud.zone, "web", [A])
    assert cloud.outcome(cloud.detach(B)) == outcome
    assert cloud.outcome(cloud.attach(A, B)) == outcome
    assert cloud.listed() == ({A, B} if outcome == "DONE" else {A})


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("setting", "outcome", "left"),
    [
        (BadEndpoint.REFUSED, "invalid", set()),
        (BadEndpoint.FAILED_OPERATION, "INVALID_FIELD_VALUE", set()),
        (BadEndpoint.PARTLY_APPLIED, "INVALID_FIELD_VALUE", {A}),
    ],
)
def test_a_refused_ip(cloud, setting, outcome, left, named):
    cloud.behaviour.bad_endpoint, cloud.behaviour.names_refused_ip = setting, named
    cloud.behaviour.refused_ips.add(B[0])
    reply = cloud.attach(A, B)
    assert (cloud.outcome(reply), cloud.listed()) == (outcome, left)
    assert (B[0] in str((cloud.poll(reply) if reply.status == 200 else reply).body)) == named


@pytest.mark.parametrize(
    ("setting", "meanwhile"),
    [
        (Drain.LISTED_UNTIL_DRAINED, ("RUNNING", {A})),
        (Drain.UNLISTED_OPERATION_OPEN, ("RUNNING", set())),
        (Drain.UNLISTED_AT_ONCE, ("DONE", set())),
    ],
)
def test_a_detach_that_drains(cloud, setting, meanwhile):
    cloud.behaviour.drain = setting
    cloud.hold(drain_seconds=60)
    cloud.by_hand.attach(cloud.zone, "web", [A])
    reply = cloud.detach(A)
    assert (cloud.outcome(reply, after=60), cloud.listed()) == meanwhile
    assert cloud.by_hand.serving("lb") == set()
    assert (cloud.outcome(reply), cloud.listed()) == ("DONE", set())


@pytest.mark.parametrize("drain", [Drain.LISTED_UNTIL_DRAINED, Drain.UNLISTED_OPERATION_OPEN])
@pytest.mark.parametrize(
    ("setting", "outcome", "left"),
    [
        (AttachDuringDrain.CANCELS_DRAIN, "DONE", {A}),
        (AttachDuringDrain.REFUSED, "invalid", set()),
        (AttachDuringDrain.STILL_REMOVED, "DONE", set()),
    ],
)
def test_an_attach_during_the_drain(cloud, drain, setting, outcome, left):
    cloud.behaviour.drain, cloud.behaviour.attach_during_drain = drain, setting
    cloud.hold(drain_seconds=60)
    cloud.by_hand.attach(cloud.zone, "web", [A])
    detach = cloud.detach(A)
    cloud.now += 10
    assert cloud.outcome(cloud.attach(A)) == outcome
    assert (cloud.outcome(detach, after=60), cloud.listed()) == ("DONE", left)


@pytest.mark.parametrize(
    ("setting", "outcome"), [(Overlap.CONCURRENT, "DONE"), (Overlap.NOT_READY, "resourceNotReady")]
)
def test_overlapping_operations(cloud, setting, outcome):
    cloud.behaviour.overlap = setting
    cloud.by_hand.delete_neg(cloud.zone, "web")
    cloud.insert("web")
    assert cloud.outcome(cloud.attach(A)) == outcome
    cloud.now += 1
    assert cloud.attach(B).status == 200
    assert cloud.outcome(cloud.attach(("10.0.0.3", 80))) == outcome


def test_an_operation_does_not_reach_a_new_neg_of_the_same_name(cloud):
    reply = cloud.attach(A)
    cloud.by_hand.delete_neg(cloud.zone, "web")
    cloud.by_hand.create_neg(cloud.zone, "web")
    assert (cloud.outcome(reply), cloud.listed()) == ("RESOURCE_NOT_FOUND", set())


def test_short_pages_still_hold_everything(cloud):
    cloud.behaviour.lists = Lists.SHORT_PAGES
    cloud.by_hand.create_neg(cloud.zone, "api")
    sizes = set()
    for _ in range(20):
        pages = [cloud.call("GET", cloud.negs).body]
        while token := pages[-1].get("nextPageToken"):
            sizes.add(len(pages[-1].get("items", [])))
            pages.append(cloud.call("GET", cloud.negs, pageToken=token).body)
        assert [neg["name"] for page in pages for neg in page.get("items", [])] == ["api", "web"]
    assert sizes == {0, 1}


def test_stale_lists(cloud):
    def sizes():
        return {neg["name"]: neg["size"] for neg in cloud.call("GET", cloud.negs).body["items"]}

    cloud.by_hand.create_neg(cloud.zone, "old")
    cloud.by_hand.attach(cloud.zone, "web", [A])
    cloud.behaviour.lists = Lists.STALE
    cloud.by_hand.delete_neg(cloud.zone, "old")
    cloud.by_hand.create_neg(cloud.zone, "new")
    assert cloud.outcome(cloud.detach(A)) == "DONE"
    assert (cloud.listed(), sizes()) == ({A}, {"old": 0, "web": 1})
    cloud.now += cloud.behaviour.stale_seconds
    assert (cloud.listed(), sizes()) == (set(), {"new": 0, "web": 0})


def test_annotations_can_be_absent(cloud):
    assert cloud.call("GET", f"{cloud.negs}/web").body["annotations"] == {"owner": "go"}
    cloud.behaviour.annotations = Annotations.ABSENT
    assert "annotations" not in cloud.call("GET", f"{cloud.negs}/web").body


@pytest.mark.parametrize(
    ("setting", "seen"),
    [(Transport.REPLY_LOST, {(0, True)}), (Transport.NOT_JSON, {(502, True), (503, False)})],
)
def test_an_unreliable_transport(cloud, setting, seen):
    cloud.behaviour.transport = setting
    results = {
        (cloud.insert(f"n{n}").status, bool(cloud.by_hand.neg(cloud.zone, f"n{n}"))) for n in range(80)
    }
    assert results == seen | {(200, True)}


@pytest.mark.parametrize(
    ("setting", "outcome"),
    [
        (InUse.REFUSED, "resourceInUseByAnotherResource"),
        (InUse.FAILED_OPERATION, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"),
    ],
)
def test_deleting_a_neg_in_use(cloud, setting, outcome):
    cloud.behaviour.in_use = setting
    cloud.hold()
    reply = cloud.call("DELETE", f"{cloud.negs}/web")
    assert cloud.outcome(reply) == outcome
    body = (cloud.poll(reply) if reply.status == 200 else reply).body
    assert body["error"]["errors"][0]["message"].endswith("used by 'projects/p/global/backendServices/lb'")
    cloud.by_hand.remove_backend("lb", cloud.zone, "web")
    assert cloud.outcome(cloud.call("DELETE", f"{cloud.negs}/web")) == "DONE"


def test_the_neg_quota_fails_the_operation(cloud):
    cloud.behaviour.negs_per_region = 1
    reply = cloud.insert("api")
    assert cloud.outcome(reply) == "QUOTA_EXCEEDED"
    assert cloud.poll(reply).body["httpErrorStatusCode"] == 403
    assert [neg.name for neg in cloud.by_hand.negs()] == ["web"]


def test_a_neg_holds_ten_thousand_endpoints(cloud):
    cloud.by_hand.attach(cloud.zone, "web", [("10.1.0.1", port) for port in range(1, 10_000)])
    first, second = cloud.attach(A), cloud.attach(B)
    assert (cloud.outcome(first), cloud.outcome(second)) == ("DONE", "INVALID_FIELD_VALUE")
    assert cloud.outcome(cloud.attach(B)) == "invalid"


def test_the_rate_quota_refills_at_the_end_of_the_minute(cloud):
    cloud.behaviour.reads_per_minute = cloud.behaviour.writes_per_minute = 1
    cloud.now = 59
    assert [cloud.call("GET", cloud.negs).status for _ in range(2)] == [200, 403]
    assert cloud.attach(A).status == 200
    assert cloud.outcome(cloud.attach(B)) == "rateLimitExceeded"
    cloud.now = 60
    assert cloud.outcome(cloud.attach(B)) == "DONE"


def test_operations_in_flight_are_capped(cloud):
    cloud.behaviour.operations_per_region = 1
    first = cloud.attach(A)
    assert cloud.outcome(cloud.attach(B)) == "rateLimitExceeded"
    assert (cloud.outcome(first), cloud.outcome(cloud.attach(B))) == ("DONE", "DONE")


def test_a_denied_poll_leaves_the_write_in_flight(cloud):
    cloud.behaviour.denied_permissions.add("compute.zoneOperations.get")
    denied = cloud.poll(cloud.attach(A), "/wait")
    assert denied.body["error"]["message"].startswith("Required 'compute.zoneOperations.get' permission for")
    cloud.now += 1
    assert (denied.status, cloud.listed()) == (403, {A})


def test_an_unreachable_zone(cloud):
    cloud.behaviour.unreachable_zones.add(cloud.zone)
    assert cloud.call("GET", cloud.negs).status == 503
    assert cloud.call("GET", "aggregated/networkEndpointGroups").status == 503
    partial = cloud.call("GET", "aggregated/networkEndpointGroups", returnPartialSuccess="true").body
    assert partial["unreachables"] == [f"zones/{cloud.zone}"]
    assert partial["items"][f"zones/{cloud.zone}"]["warning"]["code"] == "UNREACHABLE"


def test_an_unreachable_region(cloud):
    cloud.by_hand.create_backend_service("everywhere")
    cloud.by_hand.create_backend_service("lb", region="us-central1")
    cloud.behaviour.unreachable_regions.add("us-central1")
    assert cloud.call("GET", "regions/us-central1/backendServices/lb").status == 503
    assert cloud.call("GET", "aggregated/backendServices").status == 503
    partial = cloud.call("GET", "aggregated/backendServices", returnPartialSuccess="true").body
    assert (list(partial["items"]), partial["unreachables"]) == (["global"], ["regions/us-central1"])
    assert cloud.call("GET", cloud.negs).status == 200


def test_operations_finish_while_the_cloud_is_down(cloud):
    cloud.attach(A)
    cloud.behaviour.down = True
    assert cloud.attach(B).status == 503
    cloud.now += 1
    assert cloud.by_hand.endpoints(cloud.zone, "web") == {A}


def test_a_request_id_serves_one_call_until_its_operation_is_forgotten(cloud):
    request_id = str(uuid.uuid4())
    first = cloud.attach(A, requestId=request_id)
    assert cloud.outcome(cloud.attach(B, requestId=request_id)) == "invalid"
    cloud.now += 1 + cloud.behaviour.operation_retention
    assert cloud.poll(first).status == 404
    assert cloud.outcome(cloud.attach(B, requestId=request_id)) == "DONE"


def churn(cloud, random, steps):
    for step in range(steps):
        if step % 20 == 0:
            cloud.behaviour.shuffle(random)
        cloud.now += random.random() * 4
        write = random.choice([cloud.attach, cloud.detach])
        yield write(random.choice([A, B]), requestId=str(uuid.UUID(int=random.getrandbits(128))))
        yield cloud.call("POST", f"{cloud.negs}/web/listNetworkEndpoints", {"healthStatus": "SHOW"})


def test_the_same_seed_gives_the_same_history(make_cloud):
    def history():
        cloud = make_cloud(seed=7)
        cloud.hold(drain_seconds=5, shows_health=True)
        return list(churn(cloud, Random(1), 1000))

    assert history() == history()


def test_memory_stays_flat(cloud):
    def objects_after_churn():
        assert sum(reply.status == 200 for reply in churn(cloud, random, 3000)) > 3000
        cloud.clear_requests()
        gc.collect()
        return len(gc.get_objects())

    random = Random(1)
    cloud.behaviour.operation_retention = 10
    cloud.hold(drain_seconds=5)
    before = objects_after_churn()
    assert objects_after_churn() - before < 500


def test_a_shared_vpc_network_has_to_exist(cloud):
    body = {"name": "api", "network": "projects/host/global/networks/shared"}
    assert cloud.outcome(cloud.call("POST", cloud.negs, body)) == "notFound"
    cloud.by_hand.create_network(body["network"])
    assert cloud.outcome(cloud.call("POST", cloud.negs, body)) == "DONE"
