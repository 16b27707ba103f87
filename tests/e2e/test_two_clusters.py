"""Two API servers and their controllers share one backend service, and its traffic moves between them."""

import pytest

from negsync.kube.client import KubeClient
from negsync.sandbox import manifests
from negsync.sandbox.control_plane import ControlPlane
from negsync.sandbox.emulator import Timing
from tests.harness.scenes import delete_and_wait, exposing, on_8080
from tests.harness.site import joining
from tests.support.cluster import Cluster
from tests.support.commands import negsync
from tests.support.waiting import eventually
from tests.support.world import A, World

PODS = {"blue": "10.0.0.1", "green": "10.1.0.1"}


@pytest.fixture
def green(world, tmp_path):
    with ControlPlane() as plane:
        kube = KubeClient(str(plane.kubeconfig))
        kube.request("POST", manifests.path("Namespace"), body=manifests.namespace(world.namespace))
        with World(Cluster(kube, world.namespace), plane.kubeconfig, tmp_path, world.server) as made:
            yield made


def test_blue_stays_while_green_is_broken_and_then_hands_over_with_no_loss(world, green):
    cloud, clusters, running = world.by_hand, {"blue": world, "green": green}, {}

    def start(name, capacity):
        if name in running:
            running[name].stop()
        running[name] = clusters[name].start(cluster_id=name, capacity=capacity, allow_backend_service="*=lb")

    def shares():
        backends = negsync(world, "traffic", "lb", "-o", "json").json["backends"]
        return {each["cluster"]: (each["capacity"], each["share"]) for each in backends if each["zone"] == A}

    cloud.create_backend_service("lb", drain_seconds=1, shows_health=True, traffic=Timing(0.2, 0.5))
    cloud.set_answering(PODS["blue"], [8080])
    for name, capacity in (("blue", 100), ("green", 0)):
        clusters[name].web("web", exposing("web-{cluster}"), [(PODS[name], A)], joining("lb"))
        start(name, capacity)
        eventually(lambda: cloud.serving("lb"))
        clusters[name].wait_for_reason("Synced")
        if name == "blue":
            cloud.clear_traffic("lb")
    assert shares() == {"blue": (100, 100), "green": (0, 0)}

    start("green", 100)
    eventually(lambda: shares()["green"] == (100, 0))
    start("blue", 0)
    assert "NEG web-green has no endpoint that works" in world.wait_for_reason("LastBackend")["message"]
    assert shares()["blue"] == (100, 100)

    cloud.set_answering(PODS["green"], [8080])
    eventually(lambda: cloud.serving("lb") == on_8080(PODS["green"]), timeout=40)
    delete_and_wait(world, timeout=60)
    assert shares() == {"green": (100, 100)}
    traffic = cloud.traffic("lb")
    assert (traffic.losses, traffic.cuts) == ((), ())
