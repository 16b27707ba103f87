"""Experiments for the questions that Google's documentation leaves open.

Each answer is a setting of the emulator's `Behaviour`. An answer that fits none of them is a sentence.
"""

from contextlib import contextmanager
from time import sleep

from negsync.sandbox.emulator.behaviour import (
    Annotations,
    AttachDuringDrain,
    BadEndpoint,
    Drain,
    InUse,
    Lists,
    Overlap,
    Redundant,
)
from tests.support.compute_api import many

ONE, TWO = ([endpoint] for endpoint in many(2))


def attach_twice(api):
    neg = _filled(api)
    return _redundant(api, api.write("attach", neg, ONE))


def detach_what_is_absent(api):
    return _redundant(api, api.write("detach", api.create(), ONE))


def bad_endpoint_in_a_batch(api, address):
    neg = api.create()
    response = api.write("attach", neg, [*ONE, {"ipAddress": address, "port": 8080}])
    if _refused(response):
        return BadEndpoint.REFUSED
    if "error" not in api.settle(response):
        return f"unknown: {address} was accepted"
    return BadEndpoint.PARTLY_APPLIED if api.listed(neg) else BadEndpoint.FAILED_OPERATION


def write_during_a_write(api):
    neg = api.create()
    return _overlap(api, api.write("attach", neg, ONE), neg)


def write_during_the_insert(api):
    name = api.scratch_name()
    return _overlap(api, api.insert(name), f"{api.negs}/{name}")


def list_after_a_write(api):
    neg = api.create()
    api.finish(api.write("attach", neg, many(100)))
    size = api.call("GET", neg).json()["size"]
    pages = api.pages("POST", f"{neg}/listNetworkEndpoints", maxResults=10)
    sizes = [len(page.get("items", [])) for page in pages]
    if size != 100 or sum(sizes) != 100:
        return Lists.STALE
    return Lists.FULL_PAGES if set(sizes[:-1]) <= {10} else Lists.SHORT_PAGES


def annotations_on_a_read(api):
    read = api.call("GET", api.create(annotations={"made-by": "negsync-test"})).json()
    return Annotations.RETURNED if read.get("annotations") else Annotations.ABSENT


def delete_while_in_use(api, service):
    with _behind(api, service) as (neg, _):
        response = api.call("DELETE", neg)
        if _refused(response):
            return InUse.REFUSED
        return InUse.FAILED_OPERATION if "error" in api.settle(response) else "other: it was deleted"


def detach_while_draining(api, service):
    with _behind(api, service) as (neg, drain_seconds):
        detach = _detach_half_way(api, neg, drain_seconds)
        listed, is_open = api.listed(neg), _is_open(api, detach)
        api.finish(detach)
        if not is_open:
            return "other: listed after the operation was done" if listed else Drain.UNLISTED_AT_ONCE
        return Drain.LISTED_UNTIL_DRAINED if listed else Drain.UNLISTED_OPERATION_OPEN


def attach_while_draining(api, service):
    with _behind(api, service) as (neg, drain_seconds):
        detach = _detach_half_way(api, neg, drain_seconds)
        if not _is_open(api, detach):
            return "unknown: the detach did not wait for the drain"
        attach = api.write("attach", neg, ONE)
        refused = _refused(attach) or "error" in api.settle(attach)
        api.settle(detach)
        if refused:
            return AttachDuringDrain.REFUSED
        return AttachDuringDrain.CANCELS_DRAIN if api.listed(neg) else AttachDuringDrain.STILL_REMOVED


def operations_while_draining(api, service):
    """A new leader finds an earlier leader's drains in this way. The emulator has no other answer."""
    with _behind(api, service) as (neg, drain_seconds):
        detach = _detach_half_way(api, neg, drain_seconds)
        pages = api.pages("GET", f"zones/{api.zone}/operations", filter="status != DONE")
        is_open = _is_open(api, detach)
        api.finish(detach)
    if not is_open:
        return "unknown: the detach did not wait for the drain"
    listed = [each for page in pages for each in page.get("items", []) if each["targetLink"].endswith(neg)]
    kinds = [each["operationType"].lower() for each in listed]
    assert kinds == ["detachnetworkendpoints"], f"the NEG's open operations are {kinds}, not the one detach"
    return "the detach is listed"


def _filled(api):
    neg = api.create()
    api.finish(api.write("attach", neg, ONE))
    return neg


def _refused(response):
    """A missing permission, a quota or an outage is no answer to the question."""
    assert response.status_code in (200, 400), response.text
    return response.status_code == 400


def _is_open(api, response):
    assert response.status_code == 200, response.text
    return api.poll(response.json())["status"] != "DONE"


def _redundant(api, response):
    if _refused(response):
        return Redundant.REFUSED
    return Redundant.FAILED_OPERATION if "error" in api.settle(response) else Redundant.NO_OP


def _overlap(api, first, neg):
    second = api.write("attach", neg, TWO)
    overlapped = _is_open(api, first)
    api.finish(first)
    if second.status_code != 200:
        reason = second.json()["error"]["errors"][0]["reason"]
        return Overlap.NOT_READY if reason == "resourceNotReady" else f"other: {second.status_code} {reason}"
    if error := api.settle(second).get("error"):
        return f"other: the operation failed with {error['errors'][0]['code']}"
    return Overlap.CONCURRENT if overlapped else "unknown: the first operation was done too soon"


def _detach_half_way(api, neg, drain_seconds):
    detach = api.write("detach", neg, ONE)
    sleep(drain_seconds / 2)
    return detach


@contextmanager
def _behind(api, service):
    """A filled NEG, for a while the only backend of that global backend service."""
    path = f"global/backendServices/{service}"

    def set_backends(read, backends):
        api.finish(api.call("PATCH", path, {"fingerprint": read["fingerprint"], "backends": backends}))

    read = api.call("GET", path).json()
    assert "error" not in read, read
    assert not read.get("backends"), f"{service} has backends; name one that serves nothing"
    drain_seconds = read.get("connectionDraining", {}).get("drainingTimeoutSec", 0)
    assert 0 < drain_seconds <= 300, f"{service} must drain for up to 300 s; 60 is good"
    neg = _filled(api)
    group = api.call("GET", neg).json()["selfLink"]
    try:
        set_backends(read, [{"group": group, "balancingMode": "RATE", "maxRatePerEndpoint": 1}])
        yield neg, drain_seconds
    finally:
        read = api.call("GET", path).json()
        set_backends(read, [backend for backend in read.get("backends", []) if backend["group"] != group])
