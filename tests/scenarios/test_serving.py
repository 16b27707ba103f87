"""The Serving condition, its Warning and its gauge, and what they cost in reads."""

import json

import pytest

from negsync.model import keys
from negsync.model.objects import ServicePort
from tests.harness.base import POD_A, POD_B, A, B, C
from tests.harness.scenes import exposing
from tests.harness.site import Site, joining

TRUE, FALSE, UNKNOWN = "Serving", "NoHealthyEndpoint", "HealthNotShown"


@pytest.fixture
def history(world):
    """The reasons that the condition has had, in order."""
    reasons = []

    def note(before, after):
        reason = after.serving and after.serving.reason
        if reason != (before.serving and before.serving.reason):
            reasons.append(reason)

    world.kube.on_patch = note
    return reasons


def serve(world, **options):
    site = Site(world, **options)
    site.pod("one", POD_A, "a")
    site.pod("two", POD_B, "b")
    site.serve(joined=True)
    return site


def firewall(world, *blocked):
    for ip in (POD_A, POD_B):
        world.by_hand.set_answering(ip, () if ip in blocked else [8080])


def gauge(world):
    return world.timeline.processes[-1].samples("negsync_serving", service="web", port="80")


def test_a_firewall_that_fails_every_health_check_is_reported_until_it_is_opened(world, history):
    serve(world)
    assert (history, gauge(world)) == ([UNKNOWN, TRUE], [1])
    firewall(world, POD_A, POD_B)
    world.advance(30)
    assert history == [UNKNOWN, TRUE]
    world.advance(75)
    assert (history, gauge(world)) == ([UNKNOWN, TRUE, FALSE], [0])
    world.advance(600)
    (event,) = world.cluster.events(type="Warning")
    assert (event["reason"], event["message"]) == (FALSE, world.cluster.service().serving.message)
    assert "port 80 " in event["message"] and world.cluster.condition()["status"] == "True"
    firewall(world, POD_A)
    world.advance(70)
    assert (history, gauge(world)) == ([UNKNOWN, TRUE, FALSE, TRUE], [1])


def test_a_port_that_was_never_healthy_is_reported(world, history):
    site = Site(world)
    site.pod("one", POD_A, answers=False)
    site.create_load_balancer()
    site.create_service(joining("lb"))
    site.start()
    world.advance(90)
    assert history == [UNKNOWN, FALSE]


@pytest.mark.parametrize("blocked", [POD_A, POD_B])
def test_one_healthy_zone_is_enough(world, history, blocked):
    serve(world)
    firewall(world, blocked)
    world.advance(600)
    assert history == [UNKNOWN, TRUE]


@pytest.mark.parametrize("start", range(0, 60, 10))
def test_an_outage_of_under_30_s_is_not_reported(world, history, start):
    serve(world)
    world.advance(start)
    firewall(world, POD_A, POD_B)
    world.advance(25)
    firewall(world)
    world.advance(300)
    assert history == [UNKNOWN, TRUE]


@pytest.mark.parametrize(("shows_health", "reasons"), [(True, [UNKNOWN, TRUE]), (False, [UNKNOWN])])
def test_neither_a_rollout_nor_a_new_leader_changes_it(world, history, shows_health, reasons):
    site = serve(world, shows_health=shows_health, replaces_leader=True)
    site.replace_leader_midway()
    for name, ip, node in (("one", "10.0.0.2", "a"), ("two", "10.0.1.2", "b")):
        site.pod(f"new-{name}", ip, node)
        site.stop(name)
    site.run()
    assert (history, gauge(world)) == (reasons, [1] * shows_health)


def test_a_port_that_loses_its_pods_stays_false_under_a_new_leader_until_one_is_healthy(world, history):
    site = serve(world)
    for name in ("one", "two"):
        site.kill(name)
    world.advance(90)
    assert history == [UNKNOWN, TRUE, FALSE]
    site.start()
    world.advance(90)
    assert gauge(world) == [0]
    site.pod("three", "10.0.0.3")
    world.advance(90)
    assert history == [UNKNOWN, TRUE, FALSE, TRUE]


def test_it_is_unknown_once_no_load_balancer_shows_health(world, history):
    site = Site(world)
    site.pod("one", POD_A)
    site.serve()
    world.eventually(lambda: history == [UNKNOWN, TRUE], timeout=1200)
    world.by_hand.set_backends("lb", [])
    world.advance(200)
    assert (history, gauge(world)) == ([UNKNOWN, TRUE, UNKNOWN], [])


def test_every_exposed_port_counts(world, history):
    site = serve(world)
    ports = (*world.cluster.service().ports, ServicePort(90, "next", target_port="next"))
    site.edit({keys.NEG: {"exposed_ports": {"80": {"name": "web"}, "90": {"name": "next"}}}}, ports=ports)
    world.advance(200)
    assert (history, gauge(world)) == ([UNKNOWN, TRUE, UNKNOWN], [1])
    assert "port 90" in world.cluster.service().serving.message


def test_it_is_unknown_while_paused_and_goes_with_the_annotation(world, history):
    site = serve(world)
    site.edit({keys.PAUSED: "true"})
    world.advance(10)
    assert (history, gauge(world)) == ([UNKNOWN, TRUE, UNKNOWN], [])
    site.edit({keys.PAUSED: None, keys.NEG: None, keys.BACKENDS: None})
    world.advance(600)
    assert (world.cluster.service().serving, gauge(world)) == (None, [])
    assert FALSE not in history


@pytest.mark.parametrize(("shows_health", "reads"), [(True, (9, 10)), (False, (0,))])
def test_a_port_is_read_once_a_minute_if_it_shows_health(world, shows_health, reads):
    serve(world, shows_health=shows_health)
    world.advance(600)
    assert len(world.cloud.requests("listEndpoints")) in reads


@pytest.mark.parametrize("health", ["HEALTHY", "UNHEALTHY"])
def test_those_reads_take_at_most_a_fifth_of_the_limit(world, health):
    world.by_hand.create_backend_service("lb", shows_health=True, initial_health=health)
    names = [f"web-{index}" for index in range(24)]
    for name in names:
        world.web(name, annotations={keys.NEG: exposing(name)})
    first = world.start()
    for name in names:
        world.wait_for_reason("Synced", name)
        for zone in (A, B):
            world.by_hand.put_backend("lb", zone, name)
    first.stop()
    world.start(compute_reads_per_minute=60, resync_period="24h")
    world.advance(1200)
    world.cloud.clear_requests()
    world.advance(1200)
    assert 200 < len(world.cloud.requests("listEndpoints")) <= 20 * 60 / 5


@pytest.mark.parametrize("moved_to", [{"project-id": "other"}, {"neg-zones": [C]}], ids=["project", "zones"])
def test_the_former_negs_of_a_move_count_while_they_carry_the_traffic(world, history, moved_to):
    world.in_project("other")
    site = Site(world)
    site.pod("one", POD_A)
    site.serve(settings={"classes": json.dumps([{"name": "next", "open-to": ["*"], **moved_to}])})
    world.eventually(lambda: history == [UNKNOWN, TRUE], timeout=1200)
    site.edit({keys.CLASS: "next"})
    world.advance(200)
    site.start()
    world.advance(200)
    assert (history, gauge(world)) == ([UNKNOWN, TRUE], [1])
    assert world.cluster.events(reason=FALSE) == []
    firewall(world, POD_A)
    world.advance(200)
    assert (history, gauge(world)) == ([UNKNOWN, TRUE, FALSE], [0])
    assert len(world.cluster.events(reason=FALSE)) == 1


def test_a_new_leader_patches_nothing_if_only_one_of_two_ports_shows_health(world):
    site = serve(world)
    ports = (*world.cluster.service().ports, ServicePort(90, "next", target_port="next"))
    site.edit({keys.NEG: {"exposed_ports": {"80": {"name": "web"}, "90": {"name": "next"}}}}, ports=ports)
    world.advance(200)
    version = world.cluster.service().version
    site.start()
    world.advance(200)
    assert world.cluster.service().version == version
