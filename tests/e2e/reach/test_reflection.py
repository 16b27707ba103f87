import sys

import pytest
import requests

from negsync.model import keys
from negsync.sandbox import manifests
from negsync.sandbox.processes import Child, reserved_port
from tests.support.subscribers import grant, wait_for_endpoints
from tests.support.waiting import eventually
from tests.support.world import WEB, A, B

pytestmark = pytest.mark.xdist_group("second-control-plane")

# What docs/networks.md says that it needs.
IN_THE_SOURCE = [
    ("", "services", "list watch"),
    ("discovery.k8s.io", "endpointslices", "list watch"),
    ("", "events", "create patch"),
    ("coordination.k8s.io", "leases", "get create update"),
]
IN_THE_HUB = [
    ("", "services", "list watch"),
    ("discovery.k8s.io", "endpointslices", "get list watch create patch delete"),
]


def test_an_edge_pod_goes_through_nat_and_reflection_into_the_hubs_neg_and_out_again(
    cluster, control_plane, second_plane, second_world, tmp_path
):
    edge, hub = cluster, second_world
    node = edge.create(manifests.node(f"{edge.namespace}-node", "rack-2", "172.16.0.1"))["metadata"]["name"]
    edge.create_service(selector={"app": "web"}, annotations={keys.REFLECT: "true"})
    hub.cluster.create_service(annotations={keys.NEG: WEB, keys.ACCEPT_FROM: "edge1"})

    with reserved_port() as port:
        flags = {
            "cluster-id": "edge1",
            "source-kubeconfig": grant(edge, control_plane, IN_THE_SOURCE),
            "target-kubeconfig": grant(hub.cluster, second_plane, IN_THE_HUB),
            "namespaces": edge.namespace,
            "namespace-map": f"{edge.namespace}={hub.namespace}",
            "address-map": "10.244.0.0/16=100.64.0.0/16",
            "leader-election-id": "reflect",
            "leader-election-namespace": edge.namespace,
            "metrics-bind-address": f"127.0.0.1:{port}",
            "health-probe-bind-address": f"127.0.0.1:{port}",
        }
        command = [sys.executable, "-m", "negsync", "reflect", *(f"--{k}={v}" for k, v in flags.items())]
        with Child(command, tmp_path / "reflect.log") as reflector:
            hub.start(zone_mapping=f"rack-1={A},rack-2={B}")
            eventually(lambda: edge.events("web", reason="Reflected") or not reflector.running, timeout=90)
            assert reflector.running, reflector.log.read_text()

            edge.create_pod("web", ip="10.244.3.7", labels={"app": "web"}, nodeName=node)
            wait_for_endpoints(hub, {A: set(), B: {("100.64.3.7", 8080)}})
            edge.delete("Pod", "web", gracePeriodSeconds=0)
            wait_for_endpoints(hub, {A: set(), B: set()})

            edge.annotate("web", {keys.REFLECT: None})
            eventually(lambda: hub.cluster.list("EndpointSlice") == [])

            for probe in ("healthz", "readyz"):
                assert requests.get(f"http://127.0.0.1:{port}/{probe}", timeout=30).status_code == 200
            metrics = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=30).text
            assert 'workqueue_adds_total{controller="reflect",name="reflect"}' in metrics
            assert 'negsync_watch_age_seconds{resource="hub-endpointslices"}' in metrics
            reflector.terminate()
            eventually(lambda: not reflector.running)
    assert not edge.get("Lease", "reflect")["spec"].get("holderIdentity")
