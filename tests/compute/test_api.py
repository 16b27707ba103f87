"""Pins what is sent to the Compute API, and how each of its answers is read."""

import gzip
import itertools
import json
import uuid
from urllib.parse import urlsplit

import pytest
import requests
import responses

from negsync.compute.api import WithdrawnError, may_use_negs_of
from negsync.compute.client import Operation
from negsync.compute.errors import holder_of
from negsync.model.cloud import (
    BackendService,
    BackendServiceRef,
    Change,
    Create,
    Delete,
    Endpoint,
    Neg,
    NegRef,
    Patch,
    Verb,
)
from negsync.model.errors import CloudError, Fault
from tests.harness.wiring import request_for
from tests.support.stepped import PROJECT, SteppedClock, compute_on, new_metrics

HOST = "http://127.0.0.1:1"
BASE = f"{HOST}/compute/v1/projects/{PROJECT}"
ZONE = "us-central1-a"
NEGS = f"{BASE}/zones/{ZONE}/networkEndpointGroups"
NETWORK = f"projects/{PROJECT}/global/networks/default"
REF = NegRef(ZONE, "web")
NEG = Neg(REF, "a marker", network=NETWORK)
ONE, TWO = Endpoint("10.0.0.1", 8080), Endpoint("10.0.0.2", 8080)
ATTACH = Change(Verb.ATTACH, REF, frozenset({TWO, ONE}))
ATTACH_URL = f"{NEGS}/web/attachNetworkEndpoints"
ENDPOINTS = {"networkEndpoints": [{"ipAddress": ip, "port": port} for ip, port in (ONE, TWO)]}
RUNNING = {"name": "op-1", "status": "RUNNING", "selfLink": "https://elsewhere.invalid/op-1"}
WAIT_URL = f"{BASE}/zones/{ZONE}/operations/op-1/wait"
FOREIGN_BACKEND = {"group": "theirs", "fieldFromTheFuture": {"a": 1}}


@pytest.fixture
def api():
    with responses.RequestsMock() as mock:
        yield mock


@pytest.fixture
def metrics():
    return new_metrics()


@pytest.fixture
def compute(metrics):
    return compute_on(HOST, SteppedClock(), metrics=metrics)


def always():
    return True


def refusal(status, reason, message="why"):
    details = [{"domain": "global", "reason": reason, "message": message}] if reason else []
    return {"status": status, "json": {"error": {"code": status, "message": message, "errors": details}}}


def failure_of(call, *arguments):
    with pytest.raises(CloudError) as caught:
        call(*arguments)
    return caught.value


def patch(region, backends):
    return Patch(BackendServiceRef("lb", region), BackendService("abc=", ()), backends)


@pytest.mark.parametrize(
    ("write", "method", "url", "body"),
    [
        (
            Create(NEG),
            "POST",
            NEGS,
            {
                "name": "web",
                "description": "a marker",
                "network": NETWORK,
                "networkEndpointType": "NON_GCP_PRIVATE_IP_PORT",
            },
        ),
        (Delete(NEG), "DELETE", f"{NEGS}/web", None),
        (ATTACH, "POST", ATTACH_URL, ENDPOINTS),
        (Change(Verb.DETACH, REF, ATTACH.endpoints), "POST", f"{NEGS}/web/detachNetworkEndpoints", ENDPOINTS),
        (
            patch("", (FOREIGN_BACKEND,)),
            "PATCH",
            f"{BASE}/global/backendServices/lb",
            {"fingerprint": "abc=", "backends": [FOREIGN_BACKEND]},
        ),
        (
            patch("us-central1", ()),
            "PATCH",
            f"{BASE}/regions/us-central1/backendServices/lb",
            {"fingerprint": "abc=", "backends": []},
        ),
    ],
    ids=["insert", "delete", "attach", "detach", "patch", "clear a regional one"],
)
def test_each_write_is_one_exact_request(api, compute, write, method, url, body):
    api.add(method, url, json=RUNNING)

    assert compute.send(write, always) == Operation("op-1", write.resource, done=False)

    [request] = (call.request for call in api.calls)
    assert json.loads(request.body or "null") == body
    assert uuid.UUID(request.params.pop("requestId")).version == 4
    partial_response = {"fields": "name,status,httpErrorStatusCode,error"}
    assert request.params == ({} if method == "PATCH" else partial_response)
    assert "Authorization" not in request.headers
    assert request.req_kwargs["timeout"] == pytest.approx((4, 30), abs=1)
    assert request_for(write) == (method, url.removeprefix(f"{BASE}/"), body)


@pytest.mark.parametrize(
    ("resource", "scope"),
    [
        (REF, f"zones/{ZONE}"),
        (BackendServiceRef("lb"), "global"),
        (BackendServiceRef("lb", "us-central1"), "regions/us-central1"),
    ],
)
def test_an_operation_is_waited_for_in_its_scope_at_our_own_endpoint(api, compute, resource, scope):
    api.post(f"{BASE}/{scope}/operations/op-1/wait", json=RUNNING | {"status": "DONE"})

    assert compute.wait(Operation("op-1", resource, done=False)) == Operation("op-1", resource, done=True)
    assert api.calls[0].request.req_kwargs["timeout"][1] > 120


def test_a_neg_is_read_with_its_network_as_a_path(api, compute):
    fields = {
        "id": "12",
        "name": "web",
        "description": "a marker",
        "annotations": {"created-by": "x"},
        "networkEndpointType": "GCE_VM_IP_PORT",
        "network": f"https://www.googleapis.com/compute/v1/{NETWORK}",
        "defaultPort": 80,
        "size": 3,
    }
    api.get(f"{NEGS}/web", json=fields)

    neg = compute.get_neg(REF)

    assert neg == Neg(REF, "a marker", {"created-by": "x"}, "GCE_VM_IP_PORT", NETWORK, 80)
    assert neg.size == 3


def test_a_backend_service_keeps_the_fields_that_we_do_not_know(api, compute):
    url = f"{BASE}/global/backendServices/lb"
    api.get(url, json={"fingerprint": "abc=", "backends": [FOREIGN_BACKEND]})
    api.get(url, json={"fingerprint": "def=", "connectionDraining": {"drainingTimeoutSec": 30}})
    api.get(url, **refusal(404, "notFound"))

    assert [compute.get_backend_service(BackendServiceRef("lb")) for _ in range(3)] == [
        BackendService("abc=", (FOREIGN_BACKEND,)),
        BackendService("def=", (), drain_seconds=30),
        None,
    ]


def test_the_backends_of_every_backend_service_are_listed_by_scope(api, compute):
    scopes = {
        "global": {"backendServices": [{"name": "lb", "backends": [FOREIGN_BACKEND]}]},
        "regions/r": {"backendServices": [{"name": "lb"}]},
        "regions/empty": {"warning": {"code": "NO_RESULTS_ON_PAGE"}},
    }
    api.get(f"{BASE}/aggregated/backendServices", json={"items": scopes, "unreachables": ["regions/down"]})

    listed, unknown = compute.list_backends()

    assert listed == {BackendServiceRef("lb"): (FOREIGN_BACKEND,), BackendServiceRef("lb", "r"): ()}
    assert unknown == ["regions/down"]
    assert api.calls[0].request.params["returnPartialSuccess"] == "true"


def test_open_detaches_are_listed_by_neg(api, compute):
    kinds = {
        "one": "DetachNetworkEndpoints",
        "two": "DetachNetworkEndpoints",
        "three": "AttachNetworkEndpoints",
    }
    link = f"{BASE}/zones/{ZONE}/networkEndpointGroups/{REF.name}"
    items = [{"name": name, "operationType": kind, "targetLink": link} for name, kind in kinds.items()]
    api.get(f"{BASE}/zones/{ZONE}/operations", json={"items": items})

    assert compute.list_open_detaches(ZONE) == {REF: {"one", "two"}}
    assert api.calls[0].request.params["filter"] == "status != DONE"


def test_only_its_own_region_and_the_global_scope_may_use_a_neg():
    scopes = ("global", "regions/us-central1", "regions/us-east4")
    assert [may_use_negs_of(scope, ZONE) for scope in scopes] == [True, True, False]


def test_only_a_404_from_the_api_itself_means_that_a_neg_is_missing(api, compute):
    api.get(f"{NEGS}/web", **refusal(404, "notFound"))
    api.get(f"{NEGS}/web", status=404, body="<html>no such page</html>")

    assert compute.get_neg(REF) is None
    assert failure_of(compute.get_neg, REF).fault is Fault.UNAVAILABLE


def test_a_list_goes_on_through_short_and_empty_pages(api, compute):
    api.get(NEGS, json={"items": [{"name": "a"}], "nextPageToken": "2"})
    api.get(NEGS, json={"nextPageToken": "3"})
    api.get(NEGS, json={"items": [{"name": "b"}]})

    assert [neg.ref for neg in compute.list_negs(ZONE)] == [(ZONE, "a"), (ZONE, "b")]
    assert [urlsplit(call.request.url).query for call in api.calls] == [
        "maxResults=500",
        "maxResults=500&pageToken=2",
        "maxResults=500&pageToken=3",
    ]


@pytest.mark.parametrize(
    ("tokens", "calls", "words"),
    [
        (lambda: itertools.repeat("same"), 11, "keeps repeating a page token"),
        (lambda: itertools.cycle("ab"), 21, "keeps repeating a page token"),
        (lambda: map(str, itertools.count()), 500, "did not end within 500 pages"),
    ],
    ids=["one token", "a cycle", "endless"],
)
def test_a_list_that_never_ends_is_a_failure(api, compute, tokens, calls, words):
    pages = (json.dumps({"items": [{"name": "a"}], "nextPageToken": token}) for token in tokens())
    api.add_callback("GET", NEGS, lambda request: (200, {}, next(pages)))

    error = failure_of(compute.list_negs, ZONE)

    assert (error.fault, len(api.calls)) == (Fault.UNAVAILABLE, calls)
    assert words in str(error)


def test_endpoints_are_listed_by_post_with_the_default_port_filled_in(api, compute):
    url = f"{NEGS}/web/listNetworkEndpoints"
    verdict = {"healthState": "HEALTHY", "backendService": {"backendService": "lb"}}
    of_no_backend_service = {"healthState": "UNHEALTHY", "healthCheck": {"healthCheck": "other"}}
    first = {"networkEndpoint": {"ipAddress": ONE.ip, "port": ONE.port, "instance": ""}}
    second = {"networkEndpoint": {"ipAddress": TWO.ip}, "healths": [verdict, {}, of_no_backend_service]}
    api.post(url, json={"items": [first], "nextPageToken": "2"})
    api.post(url, json={"items": [second]})

    listed = compute.list_endpoints(Neg(REF, default_port=81))

    assert listed == {ONE: (), (TWO.ip, 81): ("HEALTHY",)}
    assert [json.loads(call.request.body) for call in api.calls] == [{"healthStatus": "SHOW"}] * 2


def test_a_half_read_list_is_a_failure(api, compute):
    url = f"{NEGS}/web/listNetworkEndpoints"
    api.post(url, json={"items": [{"networkEndpoint": {"ipAddress": ONE.ip}}], "nextPageToken": "2"})
    api.post(url, **refusal(503, "backendError"))

    assert failure_of(compute.list_endpoints, NEG).fault is Fault.UNAVAILABLE


@pytest.mark.parametrize("unreachables", [[], ["zones/us-central1-c"]])
def test_the_list_of_all_zones_says_whether_it_is_whole(api, compute, unreachables):
    url = f"{BASE}/aggregated/networkEndpointGroups"
    scopes = {
        f"zones/{ZONE}": {"networkEndpointGroups": [{"name": "web"}]},
        "zones/us-central1-b": {"warning": {"code": "NO_RESULTS_ON_PAGE"}},
        "regions/us-central1": {"networkEndpointGroups": [{"name": "serverless"}]},
    }
    api.get(url, json={"unreachables": unreachables, "nextPageToken": "2"})
    api.get(url, json={"items": scopes})

    negs, whole = compute.list_all_negs()

    assert ([neg.ref for neg in negs], whole) == ([REF], not unreachables)
    assert api.calls[0].request.params["returnPartialSuccess"] == "true"


@pytest.mark.parametrize(("code", "whole"), [("UNREACHABLE", False), ("NO_RESULTS_ON_PAGE", True)])
def test_a_scope_that_only_its_warning_calls_unreachable_is_unknown(api, compute, code, whole):
    for collection in ("networkEndpointGroups", "backendServices", "subnetworks"):
        api.get(f"{BASE}/aggregated/{collection}", json={"items": {"scope": {"warning": {"code": code}}}})

    assert compute.list_all_negs() == compute.list_subnets(NETWORK) == ([], whole)
    assert compute.list_backends() == ({}, [] if whole else ["scope"])


def test_a_list_that_is_unreachable_as_a_whole_is_not_empty(api, compute):
    unreachable = {"warning": {"code": "UNREACHABLE"}}
    api.get(NEGS, json=unreachable)
    api.get(f"{BASE}/aggregated/networkEndpointGroups", json=unreachable)

    assert failure_of(compute.list_negs, ZONE).fault is Fault.UNAVAILABLE
    assert failure_of(compute.list_all_negs).fault is Fault.UNAVAILABLE


def test_a_compressed_reply_is_read_by_the_sdk_and_raw(api, compute):
    for url, reply in ((NEGS, {"items": [{"name": "web"}]}), (f"{NEGS}/web", {"name": "web"})):
        api.get(url, body=gzip.compress(json.dumps(reply).encode()), headers={"Content-Encoding": "gzip"})

    assert compute.list_negs(ZONE) == [compute.get_neg(REF)] == [Neg(REF, type="")]


def test_the_zones_of_a_region_are_sorted(api, compute):
    api.get(f"{BASE}/regions/r/zones", json={"items": [{"name": "r-b"}, {"name": "r-a"}]})

    assert compute.list_zones("r") == ["r-a", "r-b"]


@pytest.mark.parametrize(
    ("status", "reason", "fault"),
    [
        (404, "notFound", Fault.NOT_FOUND),
        (409, "alreadyExists", Fault.EXISTS),
        (400, "resourceInUseByAnotherResource", Fault.IN_USE),
        (400, "resourceNotReady", Fault.BUSY),
        (403, "rateLimitExceeded", Fault.THROTTLED),
        (429, None, Fault.THROTTLED),
        (403, "quotaExceeded", Fault.QUOTA),
        (403, "forbidden", Fault.DENIED),
        (403, "accessNotConfigured", Fault.DENIED),
        (400, "invalid", Fault.INVALID),
        (412, "conditionNotMet", Fault.CONFLICT),
    ],
)
def test_a_refusal_is_sorted_counted_and_not_retried(api, compute, metrics, status, reason, fault):
    api.post(ATTACH_URL, **refusal(status, reason, "the\nreason"))

    error = failure_of(compute.send, ATTACH, always)

    assert (error.fault, str(error), len(api.calls)) == (fault, "the reason", 1)
    labels = {"method": "attach", "result": fault}
    assert metrics.registry.get_sample_value("negsync_compute_requests_total", labels) == 1


@pytest.mark.parametrize("with_status", [True, False])
@pytest.mark.parametrize(
    ("status", "code", "fault"),
    [
        (404, "RESOURCE_NOT_FOUND", Fault.NOT_FOUND),
        (409, "RESOURCE_ALREADY_EXISTS", Fault.EXISTS),
        (400, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", Fault.IN_USE),
        (400, "RESOURCE_NOT_READY", Fault.BUSY),
        (403, "RATE_LIMIT_EXCEEDED", Fault.THROTTLED),
        (403, "QUOTA_EXCEEDED", Fault.QUOTA),
        (403, "FORBIDDEN", Fault.DENIED),
        (400, "INVALID_FIELD_VALUE", Fault.INVALID),
        (412, "CONDITION_NOT_MET", Fault.CONFLICT),
        (503, "INTERNAL_ERROR", Fault.UNAVAILABLE),
    ],
)
def test_a_failure_inside_an_operation_is_no_success(api, compute, status, code, fault, with_status):
    failed = {"name": "op-1", "status": "DONE", "error": {"errors": [{"code": code, "message": "why"}]}}
    failed |= {"httpErrorStatusCode": status} if with_status else {}
    api.post(ATTACH_URL, json=failed)
    api.post(WAIT_URL, json=failed)

    at_once = compute.send(ATTACH, always)

    for operation in (at_once, compute.wait(at_once)):
        assert (operation.done, operation.error.fault, str(operation.error)) == (True, fault, "why")


@pytest.mark.parametrize(
    ("holder", "expected"),
    [
        (f"projects/{PROJECT}/global/backendServices/lb", BackendServiceRef("lb")),
        (f"projects/{PROJECT}/regions/r/backendServices/lb", BackendServiceRef("lb", "r")),
        ("projects/another/global/backendServices/lb", None),
    ],
)
def test_a_refused_delete_names_its_holder(api, compute, holder, expected):
    message = f"The network_endpoint_group resource 'x' is already being used by '{holder}'"
    api.delete(f"{NEGS}/web", **refusal(400, "resourceInUseByAnotherResource", message))

    assert holder_of(failure_of(compute.send, Delete(NEG), always), PROJECT) == expected


NO_USABLE_REPLY = {
    "503": refusal(503, "backendError"),
    "a proxy's 502": {"status": 502, "body": "<html>"},
    "a proxy's 200": {"body": "<html>"},
    "not an object": {"json": [1]},
    "null": {"body": "null"},
    "not text": {"body": b"\xff\xfe"},
    "no operation": {"json": {}},
    "a redirect": {"status": 307, "headers": {"Location": f"{HOST}/elsewhere"}},
    "a lost reply": {"body": requests.ConnectionError()},
    "a timeout": {"body": requests.ReadTimeout()},
}


@pytest.mark.parametrize("reply", NO_USABLE_REPLY.values(), ids=NO_USABLE_REPLY)
def test_a_write_with_no_usable_reply_is_retried_with_the_same_request_id(api, compute, reply):
    api.post(ATTACH_URL, **reply)
    api.post(ATTACH_URL, json=RUNNING)

    assert compute.send(ATTACH, always).name == "op-1"
    compute.send(ATTACH, always)

    first, retry, next_write = (call.request.params["requestId"] for call in api.calls)
    assert first == retry != next_write


def test_retries_are_few_and_leave_the_rest_to_the_queue(api, compute):
    api.post(ATTACH_URL, body=requests.ConnectionError("<object at 0x7f00>"))

    assert str(failure_of(compute.send, ATTACH, always)) == f"cannot reach {HOST} (ConnectionError)"
    assert len(api.calls) == 3


@pytest.mark.parametrize(
    ("status", "reason", "fault"),
    [
        (403, "rateLimitExceeded", Fault.UNAVAILABLE),
        (403, "forbidden", Fault.UNAVAILABLE),
        (400, "invalid", Fault.INVALID),
    ],
)
def test_a_lost_reply_stays_unknown_if_the_retry_is_turned_away_unread(api, compute, status, reason, fault):
    api.post(ATTACH_URL, body=requests.ConnectionError())
    api.post(ATTACH_URL, **refusal(status, reason))

    assert failure_of(compute.send, ATTACH, always).fault is fault


@pytest.mark.parametrize("attempts_allowed", [0, 1])
def test_the_guard_is_asked_before_each_attempt(api, compute, attempts_allowed):
    api.assert_all_requests_are_fired = False
    api.post(ATTACH_URL, **refusal(503, "backendError"))

    with pytest.raises(WithdrawnError) as caught:
        compute.send(ATTACH, lambda: len(api.calls) < attempts_allowed)

    assert (len(api.calls), caught.value.sent) == (attempts_allowed, bool(attempts_allowed))


@pytest.mark.parametrize("throttled", [refusal(403, "rateLimitExceeded"), {"status": 429, "body": "slow"}])
def test_a_throttled_read_pauses_only_the_reads_of_its_region(api, compute, throttled):
    api.get(NEGS, **throttled)

    assert failure_of(compute.list_negs, ZONE).fault is Fault.THROTTLED
    pause = compute.limiter.pause
    assert pause("read", "zones/us-central1-b") == 1
    assert pause("read", "zones/us-east4-a") == pause("write", f"zones/{ZONE}") == 0


def test_a_throttled_resource_pauses_only_the_writes_to_it(api, compute):
    api.post(ATTACH_URL, **refusal(403, "RESOURCE_OPERATION_RATE_EXCEEDED"))

    assert failure_of(compute.send, ATTACH, always).fault is Fault.THROTTLED
    negs = f"zones/{ZONE}/networkEndpointGroups"
    assert [compute.limiter.pause("write", f"{negs}/{name}") for name in ("web", "api")] == [1, 0]
