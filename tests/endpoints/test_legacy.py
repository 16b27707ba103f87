from types import SimpleNamespace

import msgspec
import pytest

from negsync.endpoints import Update
from negsync.endpoints.legacy import LegacySlices
from negsync.endpoints.watcher import Watcher
from negsync.kube.decode.legacy import Endpoints, decode_endpoints
from negsync.model import keys
from negsync.model.address_map import AddressMap
from negsync.model.objects import Key, Node, Service, ServicePort, Slice
from negsync.runtime.store import Store
from negsync.sandbox import manifests
from negsync.sandbox.kubelet import Kubelet
from tests.support.subscribers import Subscriber, legacy_endpoints, subset
from tests.support.waiting import consistently, eventually
from tests.support.world import POD_A, POD_B, WEB, A, B

TRUNCATED = {"endpoints.kubernetes.io/over-capacity": "truncated"}
SERVICE = Service(Key("shop", "web"), selector={"app": "web"}, ports=(ServicePort(80, "http"),))


def decoded(*subsets, **options):
    manifest = legacy_endpoints("web", *subsets, **options)
    manifest["metadata"]["namespace"] = "shop"
    return decode_endpoints(msgspec.json.encode(manifest))


class Caches:
    def __init__(self):
        self.endpoints, self.nodes = Store(), Store()
        sources = SimpleNamespace(services=Store(), slices=LegacySlices(self.endpoints, self.nodes))
        self.watcher = Watcher(sources, AddressMap())

    def view(self):
        """The ready IPs by zone, and whether that is all of them."""
        found = self.watcher.snapshot(SERVICE).port(SERVICE.ports[0])
        return {zone: {ip for ip, _ in each} for zone, each in found.ready.items()}, not found.unknown


@pytest.fixture
def caches():
    made = Caches()
    made.nodes.replace("", [Node(Key("", "n1"), A)])
    made.endpoints.replace("", [decoded(subset([(POD_A, "n1")]))])
    return made


def test_there_is_one_slice_for_each_family_and_set_of_ports():
    slices = decoded(
        subset(["10.0.0.1", "fd00::1"], ["10.0.0.2"], {"http": 80, "admin": 81}),
        subset(["10.0.0.3"], ports={"admin": 81, "http": 80}),
        subset(["10.0.0.4"], ports={"http": 82}),
    ).slices
    assert len({each.key for each in slices}) == 3
    assert [
        (
            each.address_type,
            [port.port for port in each.ports],
            {e.addresses[0]: e.ready for e in each.endpoints},
        )
        for each in slices
    ] == [
        ("IPv4", [81, 80], {"10.0.0.1": True, "10.0.0.2": False, "10.0.0.3": True}),
        ("IPv6", [81, 80], {"fd00::1": True}),
        ("IPv4", [82], {"10.0.0.4": True}),
    ]


def test_an_object_with_no_subsets_is_empty_and_a_missing_one_is_unknown(caches):
    caches.endpoints.put(decoded())
    assert caches.view() == ({}, True)
    caches.endpoints.remove(SERVICE.key)
    assert caches.view() == ({}, False)


@pytest.mark.parametrize(
    "stored", [decoded(annotations=TRUNCATED), decoded({"addresses": "odd"})], ids=["truncated", "unreadable"]
)
def test_an_incomplete_object_is_partial_knowledge(caches, stored):
    caches.endpoints.put(stored)
    assert caches.view() == ({}, False)


def test_a_broken_watch_is_partial_knowledge(caches):
    caches.endpoints.set_synced("", False)
    assert caches.view() == ({A: {POD_A}}, False)
    caches.endpoints.replace("", [decoded(subset([(POD_B, "n1")]))])
    assert caches.view() == ({A: {POD_B}}, True)


def test_a_list_that_is_still_being_applied_does_not_vouch_for_the_slices_from_before_it(caches):
    applied_first = Endpoints(Key("shop", "a"), (Slice(Key("shop", "a-1"), "a"),))
    caches.endpoints.remove(SERVICE.key)
    caches.endpoints.update({applied_first.key: applied_first, SERVICE.key: decoded(subset([(POD_A, "n1")]))})
    caches.endpoints.set_synced("", False)
    views = []
    caches.watcher.subscribe(lambda key: views.append(caches.view()))
    caches.endpoints.replace("", [decoded(subset([(POD_B, "n1")]))])
    assert views[0] == views[-1] == ({A: {POD_B}}, True)


def test_nothing_is_known_until_the_nodes_are_listed():
    caches = Caches()
    caches.endpoints.replace("", [decoded(subset([(POD_A, "n1")]))])
    assert caches.view() == ({}, False)
    caches.nodes.replace("", [Node(Key("", "n1"), A)])
    assert caches.view() == ({A: {POD_A}}, True)


def test_an_address_on_a_node_that_cannot_be_read_yet_waits_for_its_zone(caches):
    caches.nodes.set_synced("", False)
    caches.endpoints.put(decoded(subset([(POD_A, "n1"), (POD_B, "n2")])))
    assert caches.view() == ({A: {POD_A}}, False)
    caches.nodes.replace("", [Node(Key("", "n1"), A), Node(Key("", "n2"), B)])
    assert caches.view() == ({A: {POD_A}, B: {POD_B}}, True)


def test_the_zone_follows_the_nodes_label_and_outlives_the_node(caches):
    caches.nodes.put(Node(Key("", "n1"), B))
    assert caches.view() == ({B: {POD_A}}, True)
    caches.nodes.remove(Key("", "n1"))
    caches.endpoints.put(decoded(subset([(POD_A, "n1"), (POD_B, "never-seen")])))
    assert caches.view() == ({B: {POD_A}, "": {POD_B}}, True)


def test_endpoints_agree_with_the_slices_that_kubernetes_writes_for_the_same_pods(cluster, namespace, watch):
    sources = watch(), watch(endpoint_source="endpoints")
    pairs = [[Subscriber(each.subscribe(f"{namespace}/web", port)) for each in sources] for port in (80, 81)]

    def agree_on(*counts):
        def check():
            for (modern, legacy), count in zip(pairs, counts, strict=True):
                assert len(modern.read()) == len(legacy.read()) == count
                assert modern.addresses == legacy.addresses
                assert all(each.zone and each.pod for each in legacy.addresses.values())

        eventually(check)

    with Kubelet(cluster.kube, namespace) as kubelet:
        cluster.create_service(ports={"http": 80, "admin": 81}, selector={"app": "web"})
        cluster.create(manifests.deployment("web", 3, {"http": 8080, "admin": 9000}))
        cluster.create_pod("odd", {"http": 8081}, labels={"app": "web"}, hostname="odd", subdomain="web")
        agree_on(4, 3)
        kubelet.set_containers_ready("odd", False)
        agree_on(3, 3)
        cluster.patch("Deployment", "web", {"spec": {"replicas": 0}})
        agree_on(0, 0)
        pairs[0][1].wait_for_last(Update("no-endpoints"))


def test_the_controller_keeps_negs_from_legacy_endpoints(proxy, world):
    cluster, nodes = world.cluster, [f"{world.namespace}-{zone}" for zone in (A, B)]
    for name, zone in zip(nodes, (A, B), strict=True):
        cluster.create(manifests.node(name, zone, "172.16.0.1"))
    cluster.create_service(annotations={keys.NEG: WEB})
    cluster.put(legacy_endpoints("web", subset([(POD_A, nodes[0]), (POD_B, nodes[1])], ["10.0.0.9"])))
    with proxy.fail(500, path="/nodes", times=1):
        world.start(kubeconfig=proxy.kubeconfig, endpoint_source="endpoints")
        world.wait_for_ips({A: {POD_A}, B: {POD_B}})

    added = subset([("10.0.1.2", nodes[1])])
    cluster.put(legacy_endpoints("web", added, annotations=TRUNCATED))
    world.wait_for_ips({A: {POD_A}, B: {POD_B, "10.0.1.2"}})
    consistently(lambda: not world.cloud.requests("detach"), 0.5)

    cluster.put(legacy_endpoints("web", added))
    world.wait_for_ips({A: set(), B: {"10.0.1.2"}})
    assert proxy.requests(path="endpointslices") == []
