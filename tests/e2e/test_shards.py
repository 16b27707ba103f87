"""Shards, where they depend on Leases and RBAC."""

import pytest

from tests.harness.scenes import FULL, STRANGERS, delete_and_wait, make_negs, written
from tests.support.cluster import Cluster
from tests.support.scenes import BRISK, grant, let_rounds_pass, wait_for_access
from tests.support.world import World


@pytest.fixture
def other(world, new_cluster, control_plane, tmp_path):
    """Another namespace, with the same cloud."""
    with World(new_cluster(), control_plane.kubeconfig, tmp_path, world.server) as made:
        yield made


def test_each_shard_holds_a_lease_of_its_own(world):
    for name in ("one", "two"):
        world.web(name, labels={"shard": name})
        world.start(service_selector=f"shard={name}", leader_election_id=name)
        world.wait_for_reason("Synced", name)
    assert len({lease["spec"]["holderIdentity"] for lease in world.cluster.list("Lease")}) == 2


def start_with_namespaced_roles(world, control_plane):
    account, cluster = (world.namespace, "negsync"), world.cluster
    rules = [
        ("", "services", "get list watch patch"),
        ("", "services/status", "patch"),
        ("", "events", "create patch"),
        ("discovery.k8s.io", "endpointslices", "list watch"),
        ("coordination.k8s.io", "leases", "get list watch create update"),
    ]
    grant(cluster, "Role", "negsync", account, *rules)
    default = Cluster(cluster.kube, "default")
    grant(default, "Role", world.namespace, account, ("", "services", "get", "kubernetes"))
    kubeconfig = control_plane.write_kubeconfig(token=control_plane.service_account_token(*account))
    wait_for_access(kubeconfig, default.path("Service", "kubernetes"), cluster.path("Service"))
    return world.start(**BRISK, kubeconfig=kubeconfig, cluster_id=None)


def test_shards_by_namespace_need_only_roles_and_sweep_only_their_own(world, other, control_plane):
    world.web()
    other.web("shop")
    make_negs(world, "orphan", STRANGERS, description=other.marker("gone"))
    start_with_namespaced_roles(world, control_plane)
    world.wait_for_reason("Synced")
    let_rounds_pass(world, 8)
    assert {request.name for request in world.cloud.writes()} == {"web"}

    start_with_namespaced_roles(other, control_plane)
    other.wait_for_reason("Synced", "shop")
    world.wait_for_ips({}, "orphan")
    let_rounds_pass(world, 16)
    assert world.ips() == world.ips("shop") == FULL
    assert written(world, "web").count("insert") == written(world, "shop").count("insert") == 2
    delete_and_wait(other, "shop")
    assert {neg.name for neg in world.by_hand.negs()} == {"web"}
