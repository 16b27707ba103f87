"""A real Deployment rolls behind an emulated load balancer that takes seconds to learn of a pod."""

import pytest

from negsync.model import keys
from negsync.sandbox import manifests
from negsync.sandbox.emulator import Timing
from negsync.sandbox.kubelet import Kubelet
from tests.support import gated
from tests.support.waiting import eventually

REPLICAS = 12


@pytest.fixture
def kubelet(world):
    with Kubelet(world.cluster.kube, world.namespace, on_answering=world.by_hand.set_answering) as kubelet:
        yield kubelet


def deploy(world, *, gate, health_check):
    """Starts to count requests once every pod is Ready and gets some."""
    gated.service(world, readiness="healthy")
    world.start_process(readiness_gates=gate, gate_settle="2s", neg_zones=",".join(manifests.ZONES))
    gated.load_balancer(world, health_delay=0, traffic=Timing(health_check=health_check))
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
    eventually(lambda: len(world.by_hand.serving("web")) == REPLICAS)
    world.cloud.behaviour.operation_latency = 2
    world.by_hand.clear_traffic("web")


def available(world):
    return world.cluster.get("Deployment", "web")["status"].get("availableReplicas")


def roll(world):
    world.cluster.patch("Deployment", "web", {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})


def test_a_gated_rollout_always_has_twelve_live_pods_and_loses_no_request(world, kubelet):
    deploy(world, gate=True, health_check=2)
    old = kubelet.alive_ips()
    roll(world)
    eventually(lambda: old.isdisjoint(kubelet.alive_ips()), timeout=150)
    eventually(lambda: {ip for ip, _ in world.by_hand.serving("web")} == kubelet.alive_ips())
    traffic = world.by_hand.traffic("web")
    assert (traffic.losses, traffic.fewest_live) == ((), REPLICAS)
    assert len(kubelet.alive_ips()) == REPLICAS
    assert set().union(*world.ips().values()) == kubelet.alive_ips()


def test_the_same_rollout_without_the_gate_loses_requests(world, kubelet):
    # A busy machine can be slow enough to hide a gap of two seconds, so this load balancer takes longer.
    deploy(world, gate=False, health_check=120)
    roll(world)
    eventually(lambda: world.by_hand.traffic("web").losses, timeout=90)
