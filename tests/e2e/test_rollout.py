"""A real Deployment rolls behind an emulated load balancer that takes seconds to learn of a pod."""

import pytest

from negsync.model import keys
from negsync.sandbox import manifests
from negsync.sandbox.kubelet import Kubelet
from negsync.sandbox.traffic import Traffic
from tests.support import gated
from tests.support.waiting import eventually

REPLICAS = 12


@pytest.fixture
def kubelet(world):
    with Kubelet(world.cluster.kube, world.namespace) as kubelet:
        yield kubelet


def deploy(world, kubelet, *, gate, health_delay):
    """Returns the traffic, once every pod is Ready and gets some."""
    gated.service(world, readiness="healthy")
    world.start_process(readiness_gates=gate, gate_settle="2s", neg_zones=",".join(manifests.ZONES))
    gated.load_balancer(world, health_delay=health_delay)
    gates = [keys.GATE] if gate else []
    deployment = manifests.deployment(
        "web", REPLICAS, max_surge=4, readiness_gates=gates, pre_stop_seconds=15
    )
    world.cluster.create(deployment)
    eventually(lambda: [len(ips) for ips in world.ips().values()] == [4, 4, 4], timeout=60)
    for neg in world.by_hand.negs():
        for endpoint in neg.endpoints:
            world.by_hand.set_health(neg.zone, neg.name, endpoint, "HEALTHY")
    eventually(lambda: available(world) == REPLICAS, timeout=60)
    world.cloud.behaviour.operation_latency = 2
    traffic = Traffic(world.cloud, kubelet.alive_ips, "web")
    assert traffic.faults(REPLICAS) == []
    return traffic


def available(world):
    return world.cluster.get("Deployment", "web")["status"].get("availableReplicas")


def roll(world):
    world.cluster.patch("Deployment", "web", {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})


def test_a_gated_rollout_always_has_twelve_live_pods_and_never_a_dead_one(world, kubelet):
    with deploy(world, kubelet, gate=True, health_delay=2) as traffic:
        old = kubelet.alive_ips()
        roll(world)
        eventually(lambda: old.isdisjoint(kubelet.alive_ips()), timeout=150)
        eventually(lambda: traffic.samples[-1].live == kubelet.alive_ips())
    assert traffic.faults(REPLICAS) == []
    assert len(traffic.samples[-1].live - old) == REPLICAS
    assert set().union(*world.ips().values()) == kubelet.alive_ips()


def test_the_same_rollout_without_the_gate_drops_traffic(world, kubelet):
    # A busy machine can be slow enough to hide a gap of two seconds, so this load balancer takes longer.
    with deploy(world, kubelet, gate=False, health_delay=120) as traffic:
        roll(world)
        [fault, *_] = eventually(lambda: traffic.faults(REPLICAS), timeout=90)
    assert "live pods to send to" in fault
