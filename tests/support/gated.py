"""Gated pods on the real API server, where the real slice controller lists them."""

from negsync.model import keys
from negsync.sandbox import manifests
from tests.harness.gated import IP, gate, load_balancer, opens, service, wait_for
from tests.support.waiting import consistently

__all__ = ["IP", "gate", "load_balancer", "opens", "pod", "service", "start", "stays_closed", "wait_for"]


def start(world, **settings):
    """Create the Services first: one that the controller sees late would not hold the pod back."""
    return world.start(**{"readiness_gates": True, "gate_settle": "300ms", **settings})


def pod(world, name="new", ip=IP, **options):
    """Running in the first zone, with its containers ready."""
    options = {"readiness_gates": [keys.GATE], "labels": {"app": "web"}, **options}
    return world.cluster.create_pod(name, ip=ip, nodeName=node(world), **options)


def node(world):
    """Not Ready, which the slice controller does not mind, so that no other test's node ports use it."""
    name = f"{world.namespace}-node"
    if not world.cluster.get("Node", name):
        world.cluster.create(manifests.node(name, manifests.ZONES[0], "172.16.0.9", ready=False))
    return name


def stays_closed(world, name="new", seconds=1):
    consistently(lambda: gate(world, name).get("status") != "True", seconds)
