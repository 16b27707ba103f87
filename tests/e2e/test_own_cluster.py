"""What needs a control plane of its own: no slice controller, compaction, and cluster-wide objects."""

import json

import pytest

from negsync.kube.client import KubeClient
from negsync.kube.identity import read_cluster_id
from negsync.model import keys
from negsync.model.errors import KubeError, NegsyncError
from negsync.sandbox.control_plane import ControlPlane
from negsync.sandbox.proxy import Proxy
from tests.harness.scenes import exposing
from tests.support import gated
from tests.support.cluster import Cluster
from tests.support.shared_process import FILLED, Subject, module_world, new_namespace
from tests.support.waiting import consistently, eventually
from tests.support.world import POD_A, POD_B, WEB, A, B

pytestmark = pytest.mark.xdist_group("e2e-own-cluster")

INGRESS_UID = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ingress-uid"}}


@pytest.fixture(scope="module")
def plane():
    with ControlPlane(controller_manager=False) as made:
        yield made


class Account:
    """A ServiceAccount whose token is in a file. Each token is tied to a Secret, and is revoked with it."""

    def __init__(self, cluster, token_file):
        self.token_file = token_file
        self._cluster = cluster
        self._tokens = 0
        cluster.create({"kind": "ServiceAccount", "metadata": {"name": "negsync"}})
        binding = {
            "kind": "ClusterRoleBinding",
            "metadata": {"name": cluster.namespace},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "negsync", "namespace": cluster.namespace}],
        }
        cluster.create(binding)
        self.rotate()

    def rotate(self):
        self._tokens += 1
        secret = {"apiVersion": "v1", "kind": "Secret", "name": f"token-{self._tokens}"}
        self._cluster.create({"kind": "Secret", "metadata": {"name": secret["name"]}})
        path = self._cluster.path("ServiceAccount", "negsync/token")
        reply = self._cluster.kube.request("POST", path, body={"spec": {"boundObjectRef": secret}})
        draft = self.token_file.with_suffix(".new")
        draft.write_text(json.loads(reply)["status"]["token"])
        draft.replace(self.token_file)
        if self._tokens > 1:
            self._cluster.delete("Secret", f"token-{self._tokens - 1}")


@pytest.fixture(scope="module")
def running(plane, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own-cluster")
    with Proxy(plane.access) as proxy, module_world(plane.access, folder) as world:
        Cluster(world.cluster.kube, "kube-system").put(INGRESS_UID | {"data": {"uid": "0f3c9a7e-51b2"}})
        account = Account(world.cluster, folder / "token")
        kubeconfig = plane.access.write_kubeconfig(token_file=account.token_file, server=proxy.url)
        process = world.start_process(kubeconfig=kubeconfig, namespaces=None, cluster_id=None)
        yield world, proxy, account, process


@pytest.fixture
def world(running):
    return running[0]


def test_generated_names_have_the_cluster_id_from_the_config_map(world):
    cluster = new_namespace(world.cluster.kube, "payments-settlement-europe")
    annotations = {keys.NEG: {"exposed_ports": {"8443": {}}}}
    cluster.put_slice("ledger-reconciliation-api", [(POD_A, A), (POD_B, B)])
    cluster.create_service("ledger-reconciliation-api", {"http": 8443}, annotations=annotations)

    name = "k8s1-0f3c9a7e-payments-settlement-europe-ledger-reconc-9b1da71d"
    world.wait_for_ips(FILLED, name)
    marker = json.loads(world.by_hand.neg(A, name).description)
    assert (marker["cluster"], marker["uid"]) == ("0f3c9a7e-51b2", world.uid)


def test_the_cluster_id_is_never_invented(running):
    world, proxy, *_ = running
    kube, system = world.cluster.kube, Cluster(world.cluster.kube, "kube-system")
    proxied = KubeClient(str(proxy.kubeconfig))
    for status in (403, 404):
        with proxy.fail(status, path="ingress-uid"):
            assert read_cluster_id(proxied, world.uid) == world.uid
    with proxy.fail(500, path="ingress-uid"), pytest.raises(KubeError, match="--cluster-id"):
        read_cluster_id(proxied, world.uid)

    system.put(INGRESS_UID | {"data": {"provider-uid": "abc"}})
    with pytest.raises(NegsyncError, match="--cluster-id"):
        read_cluster_id(kube, world.uid)


def test_a_service_in_a_system_namespace_is_skipped_and_told_why(world):
    cluster = new_namespace(world.cluster.kube, "mesh-system")
    cluster.put_slice("web", [(POD_A, A), (POD_B, B)])
    cluster.create_service("web", annotations={keys.NEG: WEB})

    eventually(lambda: cluster.condition()["reason"] == "NamespaceExcluded")
    assert (
        "--exclude-system-namespaces=false"
        in eventually(lambda: cluster.events("web", type="Warning"))[0]["message"]
    )
    assert world.ips() == {}
    assert "finalizers" not in cluster.service()["metadata"]


def test_a_service_in_a_system_namespace_holds_no_pod_at_its_gate(world):
    cluster = new_namespace(world.cluster.kube, "gated-system")
    cluster.create_service("web", annotations={keys.NEG: WEB}, selector={"app": "web"})
    cluster.create_pod("new", ip=POD_A, labels={"app": "web"}, readiness_gates=[keys.GATE])
    # It sees every namespace, and leaves every Service to this module's process.
    gates = gated.start(world, namespaces=None, service_selector="shard=none", leader_election_id="gates")
    try:
        eventually(lambda: cluster.pod_condition("new", keys.GATE).get("reason") == "NoNeg")
    finally:
        gates.stop()


@pytest.mark.parametrize("named", [True, False])
def test_a_system_namespace_is_served_on_request(control_plane, tmp_path, namespace, named):
    # On the shared control plane, out of sight of this module's process.
    name = f"{namespace}-system"
    cluster = new_namespace(control_plane.client(), name)
    with module_world(control_plane, tmp_path) as world:
        settings = {"namespaces": name} if named else {"namespaces": None, "exclude_system_namespaces": False}
        world.start(**settings, service_selector=f"test={name}")
        cluster.put_slice("web", [(POD_A, A), (POD_B, B)])
        # The controller may see other tests' Services, and the oldest one that wants a name would get it.
        cluster.create_service("web", annotations={keys.NEG: exposing(name)}, labels={"test": name})
        world.wait_for_ips(FILLED, name)
    cluster.clean_up()


def test_nothing_is_removed_on_partial_knowledge_when_a_selector_has_no_slice(world):
    web = Subject(world).synced(selector={"app": "web"})
    web.delete_slice()
    # Slices arrive in order, so once another Service is filled the deletion has been seen.
    Subject(world).create().wait_for_ips(FILLED)
    consistently(lambda: web.requests("detach") == [], 0.5)

    web.put_slice([])
    web.wait_for_ips({A: set(), B: set()})


def test_a_slice_deleted_in_history_that_was_compacted_goes(running, plane):
    world, proxy, *_ = running
    web = Subject(world)
    web.put_slice([("10.0.0.2", A)], number=2)
    web.create().wait_for_ips({A: {POD_A, "10.0.0.2"}, B: {POD_B}})

    with proxy.cut_off(path="endpointslices"):
        web.delete_slice(2)
        plane.compact()
        assert "10.0.0.2" in web.ips()[A]

    web.wait_for_ips(FILLED)


def test_a_swapped_token_is_read_again_for_the_watches_and_the_lease(running):
    world, proxy, account, process = running
    web = Subject(world).synced()
    holder = world.cluster.get("Lease", "negsync")["spec"]["holderIdentity"]
    proxy.forget_requests()

    account.rotate()

    # The API server remembers a good token for ten seconds.
    refused = eventually(lambda: proxy.requests(when=lambda each: each.status == 401), timeout=60)[0]
    renewals = eventually(
        lambda: proxy.requests(
            method="PUT", path="leases", when=lambda each: each.time > refused.time and each.status == 200
        )
    )
    proxy.drop_watches()
    web.put_slice([("10.0.0.2", A), (POD_B, B)])
    web.wait_for_ips({A: {"10.0.0.2"}, B: {POD_B}})
    assert proxy.requests(when=lambda each: each.status == 401 and each.time > renewals[0].time) == []
    assert world.cluster.get("Lease", "negsync")["spec"]["holderIdentity"] == holder
    assert account.token_file.read_text() not in process.child.log.read_text()
