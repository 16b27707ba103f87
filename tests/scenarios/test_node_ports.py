"""Which Nodes the node-port target attaches."""

import pytest

from negsync.model import keys
from negsync.sandbox import manifests
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import SETTLE, warning

ADDRESSES = {"a": "172.16.0.1", "b": "172.16.0.2", "c": "172.16.0.3"}
LEAVING = {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}
EXCLUDED = {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": ""}}


def put(world, names, **options):
    for name in names:
        world.cluster.put_node(name, A, ADDRESSES[name], **options)


def holding(names):
    return {A: {ADDRESSES[name] for name in names}, B: set()}


def start(world, attached="ab", annotations=None, **options):
    put(world, "ab")
    world.start()
    world.web(type="NodePort", annotations={keys.TARGET: "node-port", **(annotations or {})}, **options)
    world.wait_for_ips(holding(attached))


def stays(world, names):
    world.consistently(lambda: world.ips() == holding(names), 60)


def test_a_node_that_is_about_to_be_removed_is_detached_unless_all_are(world):
    start(world)
    world.advance(SETTLE)
    put(world, "a", **LEAVING)
    world.wait_for_ips(holding("b"), timeout=10)
    put(world, "b", **LEAVING)
    world.consistently(lambda: ADDRESSES["b"] in world.ips()[A], 60)
    assert world.ips() == holding("ab")

    world.cloud.behaviour.refused_ips.add(ADDRESSES["c"])
    put(world, "c")
    world.advance(5)
    assert world.ips() == holding("ab")
    world.cloud.behaviour.refused_ips.clear()
    world.wait_for_ips(holding("c"), timeout=120)


@pytest.mark.parametrize("change", [LEAVING, EXCLUDED], ids=["leaving", "excluded"])
def test_with_local_traffic_the_only_node_with_a_ready_pod_stays(world, change):
    old, new = manifests.endpoint(POD_A, node="a"), manifests.endpoint(POD_B, node="b")
    start(world, "a", endpoints=[old], externalTrafficPolicy="Local")
    put(world, "a", **change)
    stays(world, "a")
    world.cluster.put_slice("web", [old, new])
    world.wait_for_ips(holding("b"), timeout=60)


def test_the_node_selector_follows_labels_and_freezes_the_neg_while_in_error(world):
    put(world, "c", labels={"pool": "edge"})
    start(world, "c", {keys.NODE_SELECTOR: "pool in (edge)"})
    put(world, "a", labels={"pool": "edge"})
    world.wait_for_ips(holding("ac"))

    world.cluster.annotate("web", {keys.NODE_SELECTOR: "pool: edge"})
    put(world, "b", labels={"pool": "edge"})
    put(world, "c", ready=False)
    stays(world, "ac")
    assert keys.NODE_SELECTOR in world.wait_for_reason("InvalidAnnotation")["message"]

    world.cluster.annotate("web", {keys.NODE_SELECTOR: None})
    world.wait_for_ips(holding("ab"))


def test_when_no_node_is_eligible_the_service_is_told_why_and_loses_nothing(world):
    start(world)
    put(world, "c", labels={"eks.amazonaws.com/compute-type": "fargate"})
    world.cluster.annotate("web", {keys.NODE_SELECTOR: "pool=egde"})
    assert warning(world, "NoEndpoints") == (
        "port 80: no Node is eligible: 1 is virtual (Fargate or virtual-kubelet),"
        " 2 are not matched by negsync.dev/node-selector"
    )
    stays(world, "ab")
    world.wait_for_reason("EndpointsUnknown")


def test_when_every_node_is_lost_those_that_failed_together_are_attached_again(world):
    put(world, "c")
    start(world, "abc")
    put(world, "a", ready=False)
    world.advance(60)
    put(world, "b", ready=False)
    world.wait_for_ips(holding("c"))
    put(world, "c", ready=False)
    world.wait_for_ips(holding("bc"))
    stays(world, "bc")
