"""With the chart's defaults and one annotation, no everyday change loses a request.

Two Deployments go through each change together. One's load balancer shows health, and the other's does not.
Only `--gate-settle` and the load balancers' times are shortened.
"""

import json

import pytest

from negsync.model import keys
from negsync.sandbox import manifests
from negsync.sandbox.emulator import Timing
from negsync.sandbox.kubelet import Kubelet
from tests.support.installed import *  # noqa: F403
from tests.support.installed import ZONE_MAPPING
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("no-lost-request")

SHOWS_HEALTH = {"shown": True, "hidden": False}
TIMING = Timing(propagation=0.5, health_check=1.0)
SETTINGS = {"gate-settle": "3s"}


class Shop:
    def __init__(self, world, release):
        self.world, self.cluster, self.release, self.replicas = world, world.cluster, release, 4

    def deploy(self):
        for name, shows_health in SHOWS_HEALTH.items():
            annotations = {keys.NEG: json.dumps({"exposed_ports": {"80": {"name": name}}})}
            self.cluster.create_service(name, selector={"app": name}, annotations=annotations)
            self.world.by_hand.create_backend_service(name, shows_health=shows_health, traffic=TIMING)
        for name in SHOWS_HEALTH:
            self.world.wait_for_reason("Synced", name)
            for zone in ZONE_MAPPING.values():
                self.world.by_hand.put_backend(name, zone, name)
            deployment = manifests.deployment(name, self.replicas)
            del deployment["spec"]["strategy"]
            self.cluster.create(deployment)
        self.lost_by(lambda: None)
        self.world.cloud.behaviour.operation_latency = 0.5

    def roll(self):
        restart = {"template": {"metadata": {"annotations": {"restarted": manifests.timestamp()}}}}
        for name in SHOWS_HEALTH:
            self.cluster.patch("Deployment", name, {"spec": restart})

    def scale_down(self):
        self.replicas -= 1
        for name in SHOWS_HEALTH:
            self.cluster.patch("Deployment", name, {"spec": {"replicas": self.replicas}})

    def evict(self):
        for name in SHOWS_HEALTH:
            pod = self._pods(name)[0]["metadata"]["name"]
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
            self.cluster.kube.request("POST", self.cluster.path("Pod", f"{pod}/eviction"), body=eviction)

    def roll_and_kill_the_leader(self):
        leader = self.release.leader()
        self.roll()
        leader.child.kill()

    def lost_by(self, change):
        """The seconds' worth of requests that each load balancer has lost once the change is over."""
        for name in SHOWS_HEALTH:
            self.world.by_hand.clear_traffic(name)
        change()
        eventually(lambda: all(map(self._has_settled, SHOWS_HEALTH)), timeout=100, interval=0.2)
        return [self.world.by_hand.traffic(name).lost_seconds for name in SHOWS_HEALTH]

    def _has_settled(self, name):
        """A pod that is still in its preStop sleep can lose nothing once it gets no more requests."""
        deployment, pods = self.cluster.get("Deployment", name), self._pods(name)
        status = deployment["status"]
        assert status.get("observedGeneration") == deployment["metadata"]["generation"]
        for count in ("replicas", "updatedReplicas", "availableReplicas"):
            assert status.get(count) == len(pods) == self.replicas, count
        assert {ip for ip, _ in self.world.by_hand.serving(name)} == {p["status"].get("podIP") for p in pods}
        return True

    def _pods(self, name):
        pods = self.cluster.list("Pod", labelSelector=f"app={name}")
        return [each for each in pods if "deletionTimestamp" not in each["metadata"]]


@pytest.fixture
def kubelet(world):
    on_answering = world.by_hand.set_answering
    with Kubelet(world.cluster.kube, world.namespace, list(ZONE_MAPPING), on_answering=on_answering):
        yield


@pytest.mark.timeout(300)
def test_no_change_loses_a_request(world, install, kubelet):
    shop = Shop(world, install(running=2, settings=SETTINGS))
    shop.deploy()
    for change in (shop.roll, shop.scale_down, shop.evict):
        assert shop.lost_by(change) == [0, 0], change.__name__
    # This holds only so far, because the webhook fails open for a request that the leader dies with.
    assert world.cluster.events(reason="UnsafeRollout") == []
    assert shop.lost_by(shop.roll_and_kill_the_leader) == [0, 0]
    assert shop.release.leader().child.running
    assert shop.release.account.refused() == set()


def test_with_the_protections_off_each_change_loses_requests(world, install, kubelet):
    shop = Shop(world, install(settings=SETTINGS, readinessGates=False, webhook={"enabled": False}))
    shop.deploy()
    for change in (shop.roll, shop.scale_down, shop.evict):
        assert all(shop.lost_by(change)), change.__name__
