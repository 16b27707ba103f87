import json

import pytest

from negsync.annotations.backends import Autoneg, BackendAnnotation, Membership, parse_backend_annotation
from negsync.model.cloud import BackendServiceRef

GOOD = {"name": "web", "max_rate_per_endpoint": 100}


def parse(*entries):
    return parse_backend_annotation(json.dumps({"backend_services": {"80": entries}}))


def test_it_reads_gke_autoneg_controllers_form_with_quoted_numbers():
    text = """{"backend_services": {
        "80": [{"name": "web", "max_rate_per_endpoint": "12.5", "initial_capacity": "50"},],
        "grpc": [{"name": "rpc", "region": "us-central1", "max_rate_per_endpoint": 0,
                  "max_connections_per_endpoint": 7, "capacity_scaler": 0}]}}"""
    assert parse_backend_annotation(text) == BackendAnnotation(
        (
            Membership(80, BackendServiceRef("web"), 12.5, None, 0.5, None),
            Membership("grpc", BackendServiceRef("rpc", "us-central1"), None, 7, None, 0.0),
        )
    )


@pytest.mark.parametrize("text", ["{}", "null", '{"backend_services":{}}', '{"backend_services":{"80":[]}}'])
def test_an_empty_annotation_joins_nothing(text):
    assert parse_backend_annotation(text) == BackendAnnotation()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"max_rate_per_endpoint": 1}, 'no "name"'),
        ({"name": "api"}, "needs either"),
        ({**GOOD, "name": "api", "max_connections_per_endpoint": 1}, "needs either"),
        ({"name": "api", "max_connections_per_endpoint": 1.5}, "whole number"),
        ({**GOOD, "name": "../zones/a"}, "invalid name"),
        ({**GOOD, "name": ["api"]}, "invalid name"),
        ({**GOOD, "region": "us/central"}, "invalid name"),
        ({**GOOD, "capacity": 5}, "unknown key 'capacity'"),
        *(({**GOOD, "capacity_scaler": value}, "percentage") for value in (0.5, 9, 101)),
        *(
            ({**GOOD, "max_rate_per_endpoint": value}, "a number")
            for value in (-1, "nan", "inf", "x", [1], True)
        ),
        (GOOD, "listed twice"),
        ("api", "must be an object"),
    ],
)
def test_a_bad_entry_names_its_cause_and_the_good_ones_still_count(bad, cause):
    parsed = parse(GOOD, bad)
    assert parsed.memberships == parse(GOOD).memberships != ()
    (error,) = parsed.errors
    assert cause in error


@pytest.mark.parametrize(
    "text", ["", "[]", '{"backend_service":{}}', '{"backend_services":[]}', '{"backend_services":{"80":""}}']
)
def test_a_wrong_shape_is_an_error_and_not_a_wish_to_leave(text):
    assert parse_backend_annotation(text).errors


def autoneg(entry, service="web", sync=None):
    return parse_backend_annotation(json.dumps({"backend_services": {"80": [entry]}}), Autoneg(service, sync))


@pytest.mark.parametrize(
    ("length", "name"), [(60, "a" * 60 + "-80"), (61, "a" * 61 + "-8"), (63, "a" * 61 + "-8")]
)
def test_autonegs_default_name_is_shortened_as_autoneg_does(length, name):
    assert autoneg({"max_rate_per_endpoint": 1}, "a" * length).memberships[0].service.name == name


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"custom_metrics": {"name": "a"}}, "must be a list"),
        ({"custom_metrics": [{}]}, "invalid metric name"),
        ({"custom_metrics": [{"name": "a", "max_utilization": 80}]}, "from 0 to 1"),
        ({"custom_metrics": [{"name": "a", "dry_run": "yes"}]}, "true or false"),
        ({"custom_metrics": [{"name": "a", "colour": 1}]}, "unknown key 'colour'"),
        ({"custom_metrics": [{"name": "a"}] * 2}, "twice"),
        ({"custom_metrics": [{"name": name} for name in "abc"]}, "two that are not dry runs"),
        ({"preference": "first"}, "PREFERRED or DEFAULT"),
        ({"preferred_region": "us-central1-a"}, "is a region"),
        ({"capacity_scaler": 50}, "controller.autoneg.dev/sync: it does not parse"),
    ],
)
def test_a_mistake_in_autonegs_entry_is_named(fields, cause):
    (error,) = autoneg({"max_rate_per_endpoint": 1, **fields}, sync="{" if "sync" in cause else None).errors
    assert cause in error


@pytest.mark.parametrize("name", ["orca.named_metrics.queueDepthA", "QueueDepth"])
def test_a_metrics_name_keeps_its_capitals(name):
    [membership] = autoneg({"custom_metrics": [{"name": name}]}).memberships
    assert [metric.name for metric in membership.custom_metrics] == [name]
