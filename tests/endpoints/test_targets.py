from types import SimpleNamespace

import pytest

from negsync.endpoints.watcher import Watcher
from negsync.model import keys
from negsync.model.address_map import AddressMap
from negsync.model.objects import Key, Service, ServicePort, Slice, SliceEndpoint, SlicePort
from negsync.runtime.store import Store
from negsync.sandbox.manifests import endpoint
from tests.support.subscribers import wait_for_endpoints, with_host_port
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B

HOST_A, HOST_B = "172.16.0.1", "172.16.1.1"


def test_the_address_map_translates_what_is_attached(world):
    world.start(address_map="10.0.0.0/24=100.64.7.0/24")
    world.web()
    world.wait_for_ips({A: {"100.64.7.1"}, B: {POD_B}})


def test_host_port_attaches_each_ready_pods_host_and_host_port(world):
    cluster = world.cluster
    cluster.create_pod("a", ip=POD_A, **with_host_port(30080))
    cluster.create_pod("b", ip=HOST_B, hostNetwork=True)
    cluster.set_pod_status("a", hostIP=HOST_A)
    cluster.set_pod_status("b", hostIP=HOST_B)
    world.start(address_map="172.16.0.0/24=100.64.0.0/24")
    pods = [endpoint(POD_A, A, pod="a"), endpoint(HOST_B, B, pod="b")]
    world.web(endpoints=pods, annotations={keys.TARGET: "host-port"})
    wait_for_endpoints(world, {A: {("100.64.0.1", 30080)}, B: {(HOST_B, 8080)}})

    cluster.put_slice("web", [endpoint(POD_A, A, pod="a", ready=False), pods[1]])
    wait_for_endpoints(world, {A: set(), B: {(HOST_B, 8080)}})


def test_a_service_that_cannot_use_its_target_is_told_why_and_loses_nothing(world):
    world.cluster.create_pod("a", ip=POD_A)
    world.start()
    world.web(endpoints=[endpoint(POD_A, A, pod="a")])
    world.wait_for_ips({A: {POD_A}, B: set()})
    for target, advice in (("host-port", "hostPort"), ("node-port", "NodePort")):
        world.cluster.annotate("web", {keys.TARGET: target})
        eventually(lambda advice=advice: advice in world.wait_for_reason("UnsupportedService")["message"])
    assert world.cloud.requests("detach") == []


def test_nodes_and_pods_are_watched_only_once_a_service_needs_them(proxy, world):
    world.start(kubeconfig=proxy.kubeconfig)
    world.web()
    world.wait_for_reason("Synced")
    assert proxy.requests(path="/(pods|nodes)") == []
    world.cluster.annotate("web", {keys.TARGET: "host-port"})
    eventually(lambda: proxy.open_watches(path="/pods"))
    assert proxy.requests(path="/nodes") == []
    world.cluster.annotate("web", {keys.TARGET: "node-port"})
    eventually(lambda: proxy.open_watches(path="/nodes"))


@pytest.mark.parametrize(("target", "kind"), [("host-port", "Pods"), ("node-port", "Nodes")])
def test_a_target_whose_objects_cannot_be_read_is_partial_knowledge(target, kind):
    sources = SimpleNamespace(services=Store(), slices=Store(), pods=Store, nodes=Store)
    service = Service(Key("shop", "web"), ports=(ServicePort(80, node_port=30080),))
    listed = Slice(service.key, "web", ports=(SlicePort("", 8080),), endpoints=(SliceEndpoint((POD_A,)),))
    sources.slices.replace("", [listed])
    found = Watcher(sources, AddressMap()).snapshot(service, target).port(service.ports[0])
    assert f"the {kind} cannot be read" in found.unknown
    assert not found.unusable


def test_host_port_leaves_out_a_terminating_pod_whose_address_another_pod_has(world):
    for name, host in (("new", HOST_A), ("old", HOST_B)):
        world.cluster.create_pod(name, ip=POD_A, **with_host_port(30080))
        world.cluster.set_pod_status(name, hostIP=host)
    pods = [endpoint(POD_A, A, pod="new"), endpoint(POD_A, B, pod="old", ready=False, terminating=True)]
    world.web(endpoints=pods, annotations={keys.TARGET: "host-port"})
    world.start()
    world.wait_for_reason("Synced")
    wait_for_endpoints(world, {A: {(HOST_A, 30080)}, B: set()})
