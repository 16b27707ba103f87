import time
from collections import Counter

import pytest

from negsync.sandbox import manifests
from negsync.sandbox.kubelet import NODE_LABEL, Kubelet
from negsync.sandbox.pod_status import status_changes
from tests.support.waiting import consistently, eventually

GATE = "example.com/gate"


@pytest.fixture
def kubelet(kube, namespace):
    with Kubelet(kube, namespace) as kubelet:
        yield kubelet


def wait_for_ready(cluster, name, status="True", reason=None):
    def condition():
        found = cluster.pod_condition(name)
        assert (found["status"], found.get("reason")) == (status, reason)

    eventually(condition)
    return cluster.get("Pod", name)["status"]


def test_a_deployment_starts_and_rolls_evenly_over_the_zones(kubelet, cluster):
    def six_ready_pods_other_than(old):
        endpoints = cluster.slice_endpoints("web")
        addresses = {each["addresses"][0] for each in endpoints if each["conditions"]["ready"]}
        assert Counter(each["zone"] for each in endpoints) == dict.fromkeys(manifests.ZONES, 2)
        assert len(addresses - old) == 6
        assert addresses == kubelet.alive_ips()
        return addresses

    cluster.create_service("web", selector={"app": "web"})
    cluster.create(manifests.deployment("web", 6))
    first = eventually(lambda: six_ready_pods_other_than(set()))

    cluster.put(manifests.deployment("web", 6, image="example.invalid/app:2"))
    eventually(lambda: six_ready_pods_other_than(first))
    eventually(lambda: len(cluster.list("Pod")) == 6)


def test_a_gate_holds_ready_back_and_its_condition_is_left_alone(kubelet, cluster):
    cluster.create_pod("gated", readiness_gates=[GATE])
    status = wait_for_ready(cluster, "gated", "False", "ReadinessGatesNotReady")
    assert [each["ready"] for each in status["containerStatuses"]] == [True]
    settled = cluster.get("Pod", "gated")
    assert status_changes(settled, "Running", True, status["podIP"], status["hostIP"]) == {}
    containers_ready = cluster.pod_condition("gated", "ContainersReady")
    assert containers_ready["status"] == "True"
    assert kubelet.alive_ips() == {status["podIP"]}

    cluster.set_pod_status("gated", {GATE: True})
    wait_for_ready(cluster, "gated")
    assert cluster.pod_condition("gated", GATE)["status"] == "True"
    assert cluster.pod_condition("gated", "ContainersReady") == containers_ready


def test_a_pod_is_not_alive_before_its_start_delay_or_while_it_is_failing(kubelet, cluster):
    kubelet.start_delay = 0.5
    start = time.monotonic()
    cluster.create_pod("slow")
    eventually(kubelet.alive_ips)
    assert time.monotonic() - start >= 0.5
    assert wait_for_ready(cluster, "slow")["phase"] == "Running"

    kubelet.set_containers_ready("slow", False)
    assert not kubelet.alive_ips()
    wait_for_ready(cluster, "slow", "False", "ContainersNotReady")

    kubelet.set_containers_ready("slow", True)
    wait_for_ready(cluster, "slow")


def test_a_deleted_pod_serves_through_its_pre_stop_sleep(kubelet, cluster):
    cluster.create_pod("leaving", pre_stop_seconds=1)
    wait_for_ready(cluster, "leaving")

    start = time.monotonic()
    cluster.delete("Pod", "leaving")
    eventually(lambda: not kubelet.alive_ips())
    assert time.monotonic() - start >= 1
    eventually(lambda: cluster.get("Pod", "leaving") is None)


def test_a_pod_can_choose_its_zone_and_use_the_hosts_network(kubelet, cluster):
    node = kubelet.nodes[-1]
    cluster.create_pod("host", hostNetwork=True, nodeSelector={manifests.ZONE_LABEL: node.zone})

    status = wait_for_ready(cluster, "host")
    assert status["podIP"] == status["hostIP"] == node.address


def test_other_namespaces_and_other_nodes_are_left_alone(kubelet, cluster, new_cluster):
    other = new_cluster()
    other.create_pod("foreign")
    cluster.create_pod("elsewhere", nodeName="another-node")
    cluster.create_pod("ours")
    wait_for_ready(cluster, "ours")

    consistently(lambda: not other.pod_condition("foreign") and not cluster.pod_condition("elsewhere"), 0.2)


def test_it_reports_the_ports_at_which_each_address_answers(kube, cluster):
    ports = {}
    with Kubelet(kube, cluster.namespace, on_answering=ports.__setitem__) as kubelet:
        assert ports == {node.address: [range(30000, 32768)] for node in kubelet.nodes}
        cluster.create_pod("web")
        ip = wait_for_ready(cluster, "web")["podIP"]
        assert ports[ip] == [range(8080, 8081)]
        kubelet.set_containers_ready("web", False)
        eventually(lambda: ports[ip] == [])
        kubelet.set_containers_ready("web", True)
        eventually(lambda: ports[ip])
        cluster.delete("Pod", "web")
        eventually(lambda: ports[ip] == [])


def test_its_nodes_go_with_it(kube, cluster):
    selector = f"{NODE_LABEL}={cluster.namespace}"
    with Kubelet(kube, cluster.namespace, ["a", "b"], nodes_per_zone=2):
        nodes = cluster.list("Node", labelSelector=selector)
        assert Counter(node["metadata"]["labels"][manifests.ZONE_LABEL] for node in nodes) == {"a": 2, "b": 2}
    assert cluster.list("Node", labelSelector=selector) == []
