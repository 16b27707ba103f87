"""Everyday changes lose no request, although a new endpoint needs 10 s to pass its health check."""

import pytest

from negsync.model import keys
from negsync.model.objects import Key, ServicePort
from negsync.sandbox.emulator import Timing
from tests.harness.base import A, B
from tests.harness.scenes import exposing, hold

SHUTDOWN = 45


class Site:
    """A Service behind a load balancer. Its pods have no readiness gate, and are ready at once."""

    def __init__(self, world, **settings):
        self.world, self.cluster = world, world.cluster
        world.start(**settings)
        world.cloud.behaviour.operation_latency = 2.0

    def serve(self, annotations=None, **options):
        annotations = {keys.NEG: exposing("web"), **(annotations or {})}
        self.cluster.create_service("web", selector={"app": "blue"}, annotations=annotations, **options)
        self.world.eventually(self.world.status)
        hold(self.world, shows_health=True, traffic=Timing(health_check=10))
        self.world.advance(60)
        self.world.by_hand.clear_traffic("lb")

    def node(self, name, zone, ip, **options):
        self.world.by_hand.set_answering(ip, [30000])
        self.cluster.put_node(name, zone, ip, **options)

    def pod(self, name, ip, node="a", app="blue"):
        self.world.by_hand.set_answering(ip, [8080, 9090])
        self.cluster.create_pod(name, {"http": 8080, "next": 9090}, ip=ip, labels={"app": app}, nodeName=node)

    def stop(self, name):
        """The pod goes on answering during its preStop sleep."""
        (ip,) = self.cluster.edit_pod(name, terminating=True).ips
        self.world.timeline.later(
            SHUTDOWN, lambda: (self.world.by_hand.set_answering(ip, []), self.cluster.delete_pod(name))
        )

    def run(self, seconds):
        self.world.advance(seconds)


def with_two_pods(site, **options):
    site.node("a", A, "172.16.0.1")
    site.node("b", B, "172.16.1.1")
    site.pod("old-a", "10.0.0.1")
    site.pod("old-b", "10.0.1.1", "b")
    site.serve(**options)


def rolling_update(site):
    with_two_pods(site)
    for node, ip in (("a", "10.0.0.2"), ("b", "10.0.1.2")):
        site.pod(f"new-{node}", ip, node)
        site.stop(f"old-{node}")
        site.run(3)
    return {("10.0.0.2", 8080), ("10.0.1.2", 8080)}


def selector_swap(site):
    with_two_pods(site)
    site.pod("green", "10.0.0.2", app="green")
    site.cluster.edit_service("web", selector={"app": "green"})
    return {("10.0.0.2", 8080)}


def target_port_change(site):
    with_two_pods(site)
    site.cluster.edit_service("web", ports=(ServicePort(80, "http", target_port="next"),))
    return {("10.0.0.1", 9090), ("10.0.1.1", 9090)}


def change_of_target(site):
    with_two_pods(site, type="NodePort")
    site.cluster.annotate("web", {keys.TARGET: "node-port"})
    return {("172.16.0.1", 30000), ("172.16.1.1", 30000)}


def scale_in(site, *leaving, taint="ToBeDeletedByClusterAutoscaler"):
    for name, zone, ip in leaving:
        site.node(name, zone, ip, taints=[{"key": taint, "effect": "NoSchedule"}])
        site.world.timeline.later(SHUTDOWN, lambda ip=ip: site.world.by_hand.set_answering(ip, []))
        site.world.timeline.later(SHUTDOWN + 5, lambda name=name: site.world.kube.nodes.remove(Key("", name)))


def nodes_are_consolidated(site):
    with_two_pods(site, type="NodePort", annotations={keys.TARGET: "node-port"})
    site.node("large", A, "172.16.0.2")
    scale_in(site, ("a", A, "172.16.0.1"), ("b", B, "172.16.1.1"))
    return {("172.16.0.2", 30000)}


def failed_requests(site, expected):
    site.run(SHUTDOWN + 15)
    assert site.world.by_hand.serving("lb") == expected
    return site.world.by_hand.traffic("lb").lost_seconds


CHANGES = [rolling_update, selector_swap, target_port_change, change_of_target, nodes_are_consolidated]


@pytest.mark.parametrize("change", CHANGES)
def test_no_request_fails(world, change):
    site = Site(world)
    assert failed_requests(site, change(site)) == 0


@pytest.mark.parametrize("change", CHANGES)
def test_requests_fail_with_the_handover_turned_off(world, change):
    site = Site(world, handover_timeout="0s")
    assert failed_requests(site, change(site)) > 5


@pytest.mark.parametrize(("taint", "fails"), [("ToBeDeletedByClusterAutoscaler", False), ("unknown", True)])
def test_a_node_that_is_scaled_in_is_detached_in_time_only_because_of_its_taint(world, taint, fails):
    site = Site(world)
    with_two_pods(site, type="NodePort", annotations={keys.TARGET: "node-port"})
    scale_in(site, ("b", B, "172.16.1.1"), taint=taint)
    assert (failed_requests(site, {("172.16.0.1", 30000)}) > 0) == fails
