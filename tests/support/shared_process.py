"""One controller for a whole module, in which each test has a Service of its own."""

import secrets
from contextlib import contextmanager

from negsync.model import keys
from negsync.sandbox import manifests
from tests.support.cluster import Cluster
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B, World

FILLED = {A: {POD_A}, B: {POD_B}}


@contextmanager
def module_world(access, folder, kubeconfig=None):
    """Like the `world` fixture, for a wider scope or for another control plane."""
    cluster = new_namespace(access.client(), f"test-{secrets.token_hex(4)}")
    try:
        with World(cluster, kubeconfig or access.kubeconfig, folder) as world:
            yield world
    finally:
        cluster.clean_up()


def new_namespace(kube, name):
    kube.request("POST", manifests.path("Namespace"), body=manifests.namespace(name))
    return Cluster(kube, name)


class Subject:
    """A Service, and the NEG of the same name."""

    def __init__(self, world):
        self.world = world
        self.cluster = world.cluster
        self.name = f"web-{secrets.token_hex(3)}"

    def create(self, annotation=None, **options):
        self.world.web(self.name, annotation, **options)
        return self

    def synced(self, annotation=None, endpoints=((POD_A, A), (POD_B, B)), **options):
        self.create(annotation, endpoints=endpoints, **options).wait_for_reason("Synced")
        # The slice has a watch of its own, and may arrive after an empty Service was reported as synced.
        name = self.status()["network_endpoint_groups"]["80"]
        eventually(lambda: set().union(*self.world.ips(name).values()) >= {ip for ip, _ in endpoints})
        return self

    def annotate(self, annotation):
        self.cluster.annotate(self.name, {keys.NEG: annotation})

    def put_slice(self, endpoints, ports=None, *, number=1, **options):
        self.cluster.put_slice(self.name, endpoints, ports, name=f"{self.name}-{number}", **options)

    def delete_slice(self, number=1):
        self.cluster.delete_slice(f"{self.name}-{number}")

    def ips(self, suffix=""):
        return self.world.ips(self.name + suffix)

    def status(self):
        return self.world.status(self.name)

    def requests(self, method=None):
        return [each for each in self.world.cloud.requests(method) if each.name == self.name]

    def wait_for_ips(self, expected, suffix=""):
        self.world.wait_for_ips(expected, self.name + suffix, timeout=60)

    def wait_for_reason(self, reason):
        return self.world.wait_for_reason(reason, self.name, timeout=60)
