import json
import tracemalloc
from types import SimpleNamespace

import pytest

from negsync.endpoints.nodes import EXCLUSION_LABEL, LeftOut, why_left_out
from negsync.endpoints.watcher import Watcher
from negsync.kube.decode.objects import decode_node
from negsync.model import keys
from negsync.model.address_map import AddressMap
from negsync.model.objects import Key, Service, ServicePort
from negsync.model.selector import Selector, parse_node_selector
from negsync.runtime.store import Store
from negsync.sandbox import manifests

PORT = ServicePort(80, node_port=30080)


def node(name="n", address="172.16.0.1", metadata=None, **options):
    manifest = manifests.node(name, "a", address, **options)
    manifest["metadata"] |= metadata or {}
    return decode_node(json.dumps(manifest).encode())


def tainted(key):
    return {"taints": [{"key": key, "effect": "NoSchedule"}]}


def watching(*nodes, selector="", address_map=()):
    sources = SimpleNamespace(services=Store(), slices=Store(), nodes=Store)
    watcher = Watcher(sources, AddressMap.of(address_map))
    annotations = {keys.TARGET: "node-port", keys.NODE_SELECTOR: selector}
    service = Service(Key("shop", "web"), annotations=annotations, ports=(PORT,))
    watcher.services.replace("", [service])
    watcher.nodes.replace("", nodes)
    return watcher, service


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, None),
        (tainted("ToBeDeletedByClusterAutoscaler"), LeftOut.LEAVING),
        (tainted("karpenter.sh/disrupted"), LeftOut.LEAVING),
        (tainted("karpenter.sh/disruption"), LeftOut.LEAVING),
        (tainted("cloud.google.com/impending-node-termination"), LeftOut.LEAVING),
        (tainted("aws-node-termination-handler/spot-itn"), LeftOut.LEAVING),
        (tainted("aws-node-termination-handler/asg-lifecycle-termination"), LeftOut.LEAVING),
        (tainted("aws-node-termination-handler/scheduled-maintenance"), LeftOut.LEAVING),
        ({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, LeftOut.LEAVING),
        (tainted("DeletionCandidateOfClusterAutoscaler"), None),
        (tainted("aws-node-termination-handler/rebalance-recommendation"), None),
        (tainted("node.kubernetes.io/unschedulable") | {"unschedulable": True}, None),
        (tainted("karpenter.sh/disrupted") | {"ready": False}, LeftOut.NOT_READY),
        ({"labels": {"eks.amazonaws.com/compute-type": "fargate"}}, LeftOut.VIRTUAL),
        ({"labels": {"eks.amazonaws.com/compute-type": "hybrid"}}, None),
        ({"labels": {"type": "virtual-kubelet"}}, LeftOut.VIRTUAL),
        (tainted("virtual-kubelet.io/provider"), LeftOut.VIRTUAL),
        *(({"labels": {EXCLUSION_LABEL: text}}, None) for text in ("false", "False", "0", "f")),
        *(({"labels": {EXCLUSION_LABEL: text}}, LeftOut.EXCLUDED) for text in ("", "true", "no", "fAlse")),
        ({"labels": {"pool": "batch"}}, LeftOut.NOT_SELECTED),
        ({"address": "fd00::1"}, LeftOut.NO_ADDRESS),
    ],
    ids=str,
)
def test_why_a_node_is_left_out(options, cause):
    assert why_left_out(node(**options), Selector.parse("pool!=batch")) is cause


def test_only_a_change_that_matters_to_a_service_wakes_it():
    watcher, service = watching(node(), selector="pool!=batch")
    woken = []
    watcher.subscribe(woken.append)
    watcher.nodes.put(node(metadata={"resourceVersion": "2"}))
    watcher.nodes.put(node(labels={"pool": "edge", "scanned-at": "1700000000"}))
    watcher.nodes.put(node(**tainted("node.kubernetes.io/unschedulable")))
    assert woken == []
    watcher.nodes.put(node(labels={"pool": "batch"}))
    assert woken == [service.key]


def test_a_label_that_the_nodes_share_costs_a_few_bytes_on_each():
    labels = {f"feature.node.kubernetes.io/cpu-{index}": f"value-{index}" for index in range(200)}
    node(labels=labels)
    tracemalloc.start()
    try:
        nodes = [node(f"n{index}", labels=labels) for index in range(50)]
        blocks = sorted(trace.size for trace in tracemalloc.take_snapshot().traces)
    finally:
        tracemalloc.stop()
    assert labels.items() <= nodes[0].labels.items()
    # The largest block is left out, because the table of interned strings may happen to grow meanwhile.
    assert sum(blocks[:-1]) / len(nodes) / len(labels) < 16


def test_each_address_leads_to_its_node_and_why_that_is_left_out():
    watcher, service = watching(
        node("new"),
        node("replaced", ready=False),
        node("leaving", "172.16.0.2", **tainted("karpenter.sh/disrupted")),
        node("lost", "172.16.0.3", ready=False),
        address_map=[("172.16.0.0/24", "100.64.0.0/24")],
    )
    assert watcher.snapshot(service, "node-port").node_members(PORT) == {
        ("100.64.0.1", 30080): ("new", None),
        ("100.64.0.2", 30080): ("leaving", LeftOut.LEAVING),
        ("100.64.0.3", 30080): ("lost", LeftOut.NOT_READY),
    }


@pytest.mark.parametrize("text", ["," * 250_000, ",".join(f"!k{index}" for index in range(21))], ids=len)
def test_a_costly_node_selector_is_refused(text):
    with pytest.raises(ValueError, match="it has more than"):
        parse_node_selector(text)
