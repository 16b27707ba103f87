"""A reflector between two namespaces, whose names are fixed because a slice's name is made from them."""

import sys
from contextlib import contextmanager

from negsync.model import keys
from negsync.sandbox import manifests
from negsync.sandbox.processes import Child
from tests.compat.stored import portable
from tests.support.cluster import Cluster
from tests.support.waiting import eventually


class Reflection:
    def __init__(self, access, release, folder):
        self._kubeconfig, self._folder = access.kubeconfig, folder
        names = (f"{side}-{release.name.replace('.', '-')}" for side in ("edge", "hub"))
        self.edge, self.hub = (Cluster(access.client(), name) for name in names)
        for cluster in (self.edge, self.hub):
            cluster.kube.request(
                "POST", manifests.path("Namespace"), body=manifests.namespace(cluster.namespace)
            )
        self.edge.create_service(annotations={keys.REFLECT: "true"})
        self.hub.create_service(annotations={keys.ACCEPT_FROM: "edge1"})
        self.set_pods("10.244.0.1")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.edge.clean_up()
        self.hub.clean_up()

    def set_pods(self, *ips):
        entries = [manifests.endpoint(ip, "rack-1", hostname="web-0", pod="web-0") for ip in ips]
        self.edge.put_slice("web", entries, labels={"team": "shop"})

    def wait_for_addresses(self, *ips):
        """Returns the hub's slices."""

        def check():
            assert [each["addresses"][0] for each in self.hub.slice_endpoints()] == list(ips)

        eventually(check, timeout=90)
        return self.hub.list("EndpointSlice")

    def snapshot(self):
        slices = [portable(each) for each in self.wait_for_addresses("100.64.0.1")]
        for each in slices:
            # It covers the UID of the hub's Service, which differs from run to run.
            each["metadata"]["annotations"]["negsync.dev/metadata-hash"] = "$HASH"
        return slices

    @contextmanager
    def running(self):
        flags = {
            "cluster-id": "edge1",
            "source-kubeconfig": self._kubeconfig,
            "target-kubeconfig": self._kubeconfig,
            "namespaces": self.edge.namespace,
            "namespace-map": f"{self.edge.namespace}={self.hub.namespace}",
            "address-map": "10.244.0.0/16=100.64.0.0/16",
            "leader-elect": "false",
            "metrics-bind-address": "0",
            "health-probe-bind-address": "0",
        }
        command = [sys.executable, "-m", "negsync", "reflect", *(f"--{k}={v}" for k, v in flags.items())]
        with Child(command, self._folder / "reflect.log") as child:
            try:
                yield
            finally:
                # Shown when a test fails.
                print(child.log.read_text(), end="")
