"""`negsync.dev/protected`."""

import pytest

from negsync.model import keys
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import FULL, SLOW_RETRY, delete_and_wait, exposing, start_synced, wipe, written

SHORT_GRACE = {"orphan_grace": "1s"}


@pytest.fixture
def controller(world):
    started = start_synced(world, **SHORT_GRACE)
    world.cluster.annotate("web", {keys.PROTECTED: "true"})
    return started


@pytest.mark.parametrize("wiped", [False, True])
@pytest.mark.parametrize("down", [False, True])
def test_without_the_annotation_the_negs_keep_following(world, controller, down, wiped):
    if down:
        controller.stop()
    world.cluster.annotate("web", {keys.NEG: None})
    if wiped:
        wipe(world)
    if down:
        world.start(**SHORT_GRACE)
    world.consistently(lambda: world.ips() == FULL, SLOW_RETRY)
    assert world.wait_for_reason("Protected")["status"] == "False"
    assert world.cluster.finalizers() == [keys.FINALIZER]
    world.cluster.put_slice("web", [("10.0.0.2", A), (POD_B, B)])
    world.wait_for_ips({A: {"10.0.0.2"}, B: {POD_B}})


def test_each_way_out_in_the_message_works(world, controller):
    world.cloud.clear_requests()
    for way_out in ({keys.NEG: exposing("web")}, {keys.PROTECTED: None}):
        assert written(world) == []
        world.cluster.annotate("web", {keys.NEG: {}})
        world.wait_for_reason("Protected")
        world.cluster.annotate("web", way_out)
        world.eventually(lambda: world.cluster.condition().get("status") != "False")
    world.wait_for_ips({})


def test_deleting_the_service_releases(world, controller):
    delete_and_wait(world)
    assert world.ips() == {}


def test_a_port_that_the_service_has_lost_keeps_the_pods_that_are_still_ready(world):
    world.start()
    both = {"http": 8080, "admin": 9090}
    world.web(ports={"http": 80, "admin": 90}, annotations={keys.PROTECTED: "true"})
    world.cluster.put_slice("web", [(POD_A, A), (POD_B, B)], both)
    world.wait_for_ips(FULL)

    world.cluster.annotate("web", {keys.NEG: None})
    world.cluster.edit_service("web", ports=world.cluster.service().ports[1:])
    world.cluster.put_slice("web", [(POD_A, A), (POD_B, B)], {"admin": 9090})
    world.consistently(lambda: world.ips() == FULL, SLOW_RETRY)
    world.cluster.put_slice("web", [(POD_A, A)], {"admin": 9090})
    world.wait_for_ips({A: {POD_A}, B: set()})
