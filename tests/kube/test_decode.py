"""Objects that the sandbox's API server will not store, but an older one may hold."""

import json

import pytest

from negsync.endpoints.addresses import view_of
from negsync.kube.decode.objects import decode_pod, decode_service, decode_slice
from negsync.model import keys
from negsync.model.address_map import AddressMap
from negsync.sandbox import manifests


def slice_of(*addresses, **fields):
    return decode_slice(json.dumps(manifests.endpoint_slice("web-1", "web", addresses) | fields).encode())


@pytest.mark.parametrize(
    ("address", "why"),
    [
        ("10.0.0", "malformed"),
        ("10.0.0.256", "malformed"),
        ("fd00::1", "malformed"),
        ("127.0.0.1", "loopback"),
        ("0127.0.0.1", "loopback"),
        ("169.254.1.1", "link-local"),
        ("224.0.0.1", "multicast"),
    ],
)
def test_an_unusable_address_is_skipped_and_reported(address, why):
    view = view_of(slice_of(address, "10.0.0.1"), "http", AddressMap())
    assert set().union(*view.ready.values()) == {("10.0.0.1", 8080)}
    assert view.skipped == (f"{address} ({why})",)


def test_another_gate_is_closed_unless_its_condition_is_true():
    states = {"open": "True", "closed": "False", "unsure": "Unknown", "not-a-gate": "False"}
    manifest = manifests.pod("web", readiness_gates=[keys.GATE, "open", "closed", "unsure", "unset"])
    manifest["status"] = {"conditions": [{"type": name, "status": state} for name, state in states.items()]}
    assert decode_pod(json.dumps(manifest).encode()).other_closed_gates == ("closed", "unset", "unsure")


def test_an_unreadable_slice_does_not_pass_for_an_empty_one():
    decoded = slice_of(endpoints=[{"addresses": "10.0.0.1"}])
    assert (decoded.service, decoded.partial) == ("web", True)


@pytest.mark.parametrize(
    ("time", "since"), [("1970-01-01T00:01:00Z", 60), ("0000-01-01T00:00:00Z", 0), (None, 0)]
)
def test_a_service_is_trimmed_and_read_whatever_the_times_of_its_conditions(time, since):
    manifest = manifests.service("web", annotations={keys.NEG: "{}", "example.com/large": "x" * 1000})
    manifest["status"] = {"conditions": [{"type": keys.SYNCED, "status": "True", "lastTransitionTime": time}]}
    service = decode_service(json.dumps(manifest).encode())
    assert (service.annotations, service.synced.since) == ({keys.NEG: "{}"}, since)


def test_a_service_with_thousands_of_annotations_keeps_the_real_ones_and_few_others():
    annotations = {f"negsync.dev/route-{number}": "" for number in range(5000)} | {keys.PAUSED: "true"}
    raw = json.dumps({"metadata": {"name": "web", "annotations": annotations}}).encode()
    kept = decode_service(raw).annotations
    assert (kept[keys.PAUSED], len(kept)) == ("true", 41)
