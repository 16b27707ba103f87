"""The chart in a real API server, and the real process with what it rendered, through each feature.

Each feature's test ends with the same two checks: RBAC refused nothing, and granted nothing that went unused.
"""

import json
import re
import subprocess
import sys

import pytest

from negsync.kube.client import STRATEGIC_PATCH
from negsync.model import keys
from negsync.model.errors import KubeError
from negsync.sandbox import manifests
from tests.support.installed import *  # noqa: F403
from tests.support.release import Account, Right
from tests.support.tools import HOME_NAMESPACE, ROOT
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, WEB, A, B

pytestmark = pytest.mark.xdist_group("install")

NODE_IP = "172.16.0.1"
UNPROTECTED = {"readinessGates": False, "webhook": {"enabled": False}}
PODS = ((POD_A, "us-east-1a"), (POD_B, "us-east-1b"))


def wait_for_warning(cluster, count):
    """A second one is folded into the first, which takes a patch."""
    eventually(lambda: any(event["count"] >= count for event in cluster.events(type="Warning")))


def end_of_life(world):
    for count in (1, 2):
        # The webhook is not asked about the status subresource, which takes annotations too.
        world.cluster.annotate("web/status", {keys.NEG: "{"})
        world.wait_for_reason("InvalidAnnotation")
        wait_for_warning(world.cluster, count)
        world.cluster.annotate("web", {keys.NEG: WEB})
        world.wait_for_reason("Synced")
    world.cluster.delete_service()
    eventually(lambda: world.cluster.service() is None)
    assert world.by_hand.negs() == []


def assert_least_rights(account, unused=frozenset()):
    def check():
        assert account.unused() == unused

    eventually(check)
    assert account.refused() == set()


def test_the_namespace_refuses_a_pod_that_is_not_restricted(home):
    with pytest.raises(KubeError, match="restricted"):
        home.create_pod("plain")


def test_with_the_least_values(world, install):
    release, cluster, app = install(settings={"gate-settle": "1s"}), world.cluster, {"app": "web"}
    cluster.create_service(selector=app, annotations={keys.NEG: WEB, keys.PROTECTED: "true"})
    world.wait_for_reason("Synced")
    node = cluster.create(manifests.node("node-b", "us-east-1b", NODE_IP))["metadata"]["name"]
    cluster.create_pod("web-1", labels=app, nodeName=node)
    cluster.set_pod_status(
        "web-1", {"ContainersReady": True}, phase="Running", podIP=POD_B, podIPs=[{"ip": POD_B}]
    )
    eventually(lambda: cluster.pod_condition("web-1", keys.GATE)["status"] == "True")
    world.wait_for_ips({A: set(), B: {POD_B}})

    with pytest.raises(KubeError, match=keys.PROTECTED):
        cluster.delete_service()
    cluster.annotate("web", {keys.PROTECTED: None})
    end_of_life(world)
    assert_least_rights(release.account)


def test_with_the_protections_off(world, install, plane):
    release = install(**UNPROTECTED)
    world.web(endpoints=PODS)
    world.wait_for_ips({A: {POD_A}, B: {POD_B}})

    account = f"--service-account={HOME_NAMESPACE}/{release.name}"
    where = [f"--kubeconfig={plane.kubeconfig}", f"--compute-endpoint={world.server.url}"]
    doctor = [sys.executable, "-m", "negsync", "doctor", "--output=json", account, *where]
    checks = json.loads(subprocess.run(doctor, stdout=subprocess.PIPE, check=True).stdout)["checks"]
    assert {check["result"] for check in checks if check["name"].startswith("rbac")} == {"ok"}

    world.cluster.put_slice("web", PODS[1:])
    world.wait_for_ips({A: set(), B: {POD_B}})
    end_of_life(world)
    assert_least_rights(release.account)


def test_with_readiness_gates_and_legacy_endpoints(world, install):
    release = install(webhook={"enabled": False}, endpointSource="endpoints", settings={"gate-settle": "1s"})
    cluster, app = world.cluster, {"app": "web"}
    node = cluster.create(manifests.node("node-b", "us-east-1b", NODE_IP))["metadata"]["name"]
    cluster.create_service(selector=app, annotations={keys.NEG: WEB})
    world.wait_for_ips({A: set(), B: set()})
    world.by_hand.create_backend_service("lb", shows_health=True, initial_health="UNHEALTHY")
    for zone in (A, B):
        world.by_hand.put_backend("lb", zone, "web")

    cluster.create_pod("web-1", ip=POD_B, labels=app, nodeName=node, readiness_gates=[keys.GATE])
    world.wait_for_ips({A: set(), B: {POD_B}})
    eventually(lambda: cluster.pod_condition("web-1", keys.GATE)["status"] == "False")
    world.by_hand.set_health(B, "web", (POD_B, 8080), "HEALTHY")
    eventually(lambda: cluster.pod_condition("web-1", keys.GATE)["status"] == "True")
    cluster.set_pod_status("web-1", {"Ready": True})
    eventually(lambda: cluster.events(reason="UnsafeRollout"))

    world.by_hand.set_backends("lb", [])
    end_of_life(world)
    assert_least_rights(release.account)


def test_with_node_ports_and_host_ports(world, install):
    targets, settings = {"nodePort": True, "hostPort": True}, {"gate-settle": "1s"}
    release = install(targets=targets, clusterId="prod1", settings=settings, **UNPROTECTED)
    cluster, app = world.cluster, {"app": "web"}
    node = cluster.create(manifests.node("node-a", "us-east-1a", NODE_IP))["metadata"]["name"]
    container = {
        "name": "app",
        "image": "app",
        "ports": [{"name": "http", "containerPort": 8080, "hostPort": 81}],
    }
    cluster.create_pod("web-1", ip=POD_A, labels=app, nodeName=node, containers=[container])
    cluster.set_pod_status("web-1", hostIP=NODE_IP, hostIPs=[{"ip": NODE_IP}])

    annotations = {keys.NEG: WEB, keys.TARGET: "node-port"}
    (port,) = cluster.create_service(selector=app, type="NodePort", annotations=annotations)["spec"]["ports"]
    eventually(lambda: world.by_hand.endpoints(A, "web") == {(NODE_IP, port["nodePort"])})
    cluster.annotate("web", {keys.TARGET: "host-port"})
    eventually(lambda: world.by_hand.endpoints(A, "web") == {(NODE_IP, 81)})
    end_of_life(world)
    assert_least_rights(release.account)


def test_as_a_shard_that_is_confined_to_its_namespaces(world, install):
    release = install(
        namespaces=[world.namespace], confineToNamespaces=True, serviceSelector="shard=a", **UNPROTECTED
    )
    world.web("theirs", endpoints=PODS, labels={"shard": "b"})
    world.web(endpoints=PODS, labels={"shard": "a"})
    world.wait_for_ips({A: {POD_A}, B: {POD_B}})
    end_of_life(world)
    # For a namespace that is being deleted. It loses the shard's Role too, so a test of that would race.
    at_home = {Right(verb, "events", HOME_NAMESPACE) for verb in ("create", "patch")}
    assert_least_rights(release.account, unused=at_home)


def test_a_shard_does_not_hold_up_the_deletion_of_its_namespace(world, install):
    install(namespaces=[world.namespace])
    world.web(endpoints=PODS)
    world.wait_for_reason("Synced")
    world.cluster.delete("Namespace", world.namespace)
    eventually(lambda: world.cluster.service() is None, timeout=90)
    assert world.by_hand.negs() == []


def test_as_a_reflector_and_its_hub(world, install, home, new_cluster):
    edge = new_cluster()
    hub = install(hub={"reflectors": ["edge"]}, **UNPROTECTED)
    (name,) = [key.partition("/")[2] for key in hub.objects if key.endswith("-from-edge")]
    in_the_hub = Account(hub, name)
    secret = {"kubeconfig": in_the_hub.kubeconfig.read_text()}
    home.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hub"}, "stringData": secret})
    reflector = install(
        clusterId="edge",
        reflector={"enabled": True, "hubSecret": "hub"},
        settings={"namespace-map": {edge.namespace: world.namespace}},
    )

    world.cluster.create_service(annotations={keys.NEG: WEB, keys.ACCEPT_FROM: "edge"})
    edge.put_slice("web", PODS)
    edge.create_service(annotations={keys.REFLECT: "true"})
    for count in (1, 2):
        world.cluster.annotate("web", {keys.ACCEPT_FROM: "edge"})
        eventually(world.cluster.slice_endpoints)
        world.wait_for_ips({A: {POD_A}, B: {POD_B}})
        world.cluster.annotate("web", {keys.ACCEPT_FROM: "other"})
        eventually(lambda: world.cluster.slice_endpoints() == [])
        wait_for_warning(edge, count)
    end_of_life(world)
    for account in (hub.account, in_the_hub, reflector.account):
        assert_least_rights(account)


def test_the_manuals_patch_drops_negsyncs_finalizer_alone(cluster):
    patch = re.search(r"kubectl patch service web --patch '(.*)'", (ROOT / "docs/install.md").read_text())[1]
    cluster.create_service()
    cluster.patch_service("web", {"metadata": {"finalizers": [keys.FINALIZER, "example.com/other"]}})
    patched = cluster.patch("Service", "web", json.loads(patch), STRATEGIC_PATCH)
    assert patched["metadata"]["finalizers"] == ["example.com/other"]
