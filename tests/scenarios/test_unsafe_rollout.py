"""The UnsafeRollout Warning, for pods that the webhook did not protect."""

import pytest

from negsync.model import keys
from tests.harness.scenes import SLOW_RETRY, exposing, warning

GATE, HOOK = {"readiness_gates": [keys.GATE]}, {"pre_stop_seconds": 5}


def start(world, annotations=None, settings=None, **options):
    annotations = {keys.NEG: exposing("web"), **(annotations or {})}
    world.cluster.create_service(selector={"app": "web"}, annotations=annotations, **options)
    world.start(**{"readiness_gates": True, **(settings or {})})


def pod(world, number=1, labels=None, ready=True, **options):
    labels = {"app": "web", **(labels or {})}
    world.cluster.create_pod(f"web-{number}", ip=f"10.0.0.{number}", labels=labels, **options)
    world.cluster.edit_pod(f"web-{number}", ready=ready)


def warnings(world):
    world.advance(SLOW_RETRY)
    return world.cluster.events(reason="UnsafeRollout")


@pytest.mark.parametrize("older_than_the_service", [True, False])
@pytest.mark.parametrize(("has", "lacks"), [({}, ["gate", "hook"]), (GATE, ["hook"]), (HOOK, ["gate"])])
def test_it_names_the_pods_and_what_they_lack(world, has, lacks, older_than_the_service):
    if not older_than_the_service:
        start(world)
        assert not warnings(world)
    pod(world, 1, **has)
    pod(world, 2, **GATE, **HOOK)
    if older_than_the_service:
        start(world)
    message = warning(world, "UnsafeRollout")
    assert [each for each in ("gate", "hook") if f"{each} is missing from web-1;" in message] == lacks
    assert "restart the workload" in message
    world.wait_for_reason("Synced")


def test_a_restart_causes_no_further_warning_but_a_relapse_does(world):
    for number in (1, 2, 3):
        pod(world, number)
    start(world)
    for number in (1, 2, 3):
        assert len(warnings(world)) == 1
        pod(world, 10 + number, **GATE, **HOOK)
        world.cluster.delete_pod(f"web-{number}")
    assert len(warnings(world)) == 1
    pod(world, 4)
    assert "web-4" in warnings(world)[1]["message"]


@pytest.mark.parametrize(
    ("service", "options"),
    [
        ({}, {"labels": {keys.INJECT: "false"}}),
        ({}, {"ready": False}),
        ({"annotations": {keys.PRESTOP_SECONDS: "0"}}, GATE),
        ({"settings": {"prestop_seconds": "0"}}, GATE),
        ({"annotations": {keys.TARGET: "node-port"}, "type": "NodePort"}, {}),
        ({"annotations": {keys.NEG: {}}}, {}),
        ({"settings": {"service_selector": "shard=other"}}, {}),
    ],
)
def test_pods_that_need_or_want_no_protection_are_not_reported(world, service, options):
    pod(world, **options)
    start(world, **service)
    assert not warnings(world)


def test_nor_is_a_namespace_that_has_opted_out(world):
    world.kube.opted_out.add(world.cluster.namespace)
    pod(world)
    start(world)
    assert not warnings(world)
