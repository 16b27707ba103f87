"""Set-ups that need a real API server."""

from contextlib import contextmanager, suppress

from negsync.kube.client import KubeClient
from negsync.model.errors import KubeError
from negsync.sandbox import manifests
from negsync.sandbox.control_plane import ControlPlane
from tests.support.cluster import Cluster
from tests.support.waiting import eventually
from tests.support.world import A, World

# Settings under which drift checks and the sweep come round many times a second.
BRISK = {"drift_period": "100ms", "orphan_grace": "200ms"}


def let_rounds_pass(world, rounds=5, zone=A):
    """Waits for more drift checks, so that "nothing happened" is said of a controller that was running."""

    def seen():
        return sum(request.zone == zone for request in world.cloud.requests("list"))

    goal = seen() + rounds
    eventually(lambda: seen() >= goal)


def grant(cluster, kind, name, account, *rules):
    """Binds a new Role or ClusterRole to a (namespace, name). A rule is (group, resource, verbs, *names)."""
    api = "rbac.authorization.k8s.io"
    head = {"apiVersion": f"{api}/v1", "metadata": {"name": name}}
    listed = [
        {"apiGroups": [group], "resources": [resource], "verbs": verbs.split(), "resourceNames": names}
        for group, resource, verbs, *names in rules
    ]
    cluster.create({**head, "kind": kind, "rules": listed})
    subject = {"kind": "ServiceAccount", "namespace": account[0], "name": account[1]}
    role = {"apiGroup": api, "kind": kind, "name": name}
    cluster.create({**head, "kind": f"{kind}Binding", "subjects": [subject], "roleRef": role})


@contextmanager
def world_in_own_cluster(folder, namespace):
    """For a controller that serves every namespace. Yields its access too."""
    with ControlPlane(controller_manager=False) as plane:
        cluster = Cluster(plane.access.client(), namespace)
        cluster.create(manifests.namespace(namespace))
        eventually(lambda: Cluster(cluster.kube, "default").service("kubernetes"))
        with World(cluster, plane.kubeconfig, folder) as world:
            yield world, plane.access


def wait_for_access(kubeconfig, *paths):
    """The API server takes a moment to honour a new binding."""
    client = KubeClient(str(kubeconfig))

    def allowed():
        with suppress(KubeError):
            return all(client.get(path) for path in paths)
        return False

    eventually(allowed)
