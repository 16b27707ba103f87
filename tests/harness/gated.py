"""Gated pods with no kubelet: the test sets their status."""

from negsync.model import keys
from tests.harness.base import A

IP = "10.0.0.7"
# Several times the default of --gate-settle.
_LONG_ENOUGH_TO_OPEN = 120


def start(world, **settings):
    return world.start(readiness_gates=True, **settings)


def service(world, name="web", *, readiness=None, annotations=None, ports=None, **options):
    """It selects the gated pods, and its NEG has its name."""
    annotations = {keys.NEG: {"exposed_ports": {"80": {"name": name}}}, **(annotations or {})}
    if readiness:
        annotations[keys.READINESS] = readiness
    return world.cluster.create_service(
        name, ports, annotations=annotations, selector={"app": "web"}, **options
    )


def pod(world, name="new", ip=IP, **options):
    """Running in the first zone, with its containers ready."""
    options = {"readiness_gates": [keys.GATE], "labels": {"app": "web"}, **options}
    world.cluster.put_node("node-a", A, "172.16.0.9")
    return world.cluster.create_pod(name, ip=ip, nodeName="node-a", **options)


def load_balancer(world, neg="web", **options):
    """Puts the NEGs, once they exist, behind a backend service that shows no health until a test sets it."""
    world.by_hand.create_backend_service(neg, **{"shows_health": True, "health_delay": 3600, **options})
    for zone in world.eventually(lambda: world.status(neg))["zones"]:
        world.by_hand.put_backend(neg, zone, neg)


def gate(world, name="new"):
    return world.cluster.pod_condition(name, keys.GATE)


def wait_for(world, reason, name="new", saying=""):
    def check():
        found = gate(world, name)
        assert found.get("reason") == reason and saying in found["message"], found
        return found

    return world.eventually(check, timeout=60)


def opens(world, reason, name="new"):
    assert wait_for(world, reason, name)["status"] == "True"


def stays_closed(world, name="new", seconds=_LONG_ENOUGH_TO_OPEN):
    world.consistently(lambda: gate(world, name).get("status") != "True", seconds)
