"""The real process in the Go controller's place: its NEGs, flags, variables, RBAC and IAM role.

It serves every namespace, as that controller does, so it gets a cluster of its own.
"""

import os
import sys
from contextlib import contextmanager

import pytest

from negsync.model import keys
from negsync.sandbox.processes import Child, reserved_port
from tests.harness.scenes import (
    EMPTY,
    FULL,
    delete_and_wait,
    exposing,
    hold,
    make_go_negs,
    on_8080,
    status_of,
    wait_for_event,
    wipe,
    written,
)
from tests.support.cluster import Cluster
from tests.support.scenes import grant, wait_for_access, world_in_own_cluster
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B, ProcessController

ACCOUNT = ("hybrid-neg-system", "hybrid-neg-controller-manager")
PODS = [(POD_A, "eu-1a"), (POD_B, "eu-1b")]
NOT_IN_ITS_ROLE = {
    f"compute.{name}"
    for name in (
        *("zoneOperations.get", "regionOperations.get", "globalOperations.get"),
        "zoneOperations.list",
        *("backendServices.get", "regionBackendServices.get", "zones.get", "networks.get"),
    )
}
# File modes do not stop root, so the interpreter itself refuses to write, and says so.
ON_A_READ_ONLY_DISK = """
import errno, json, os, runpy, sys

def refuse(event, args):
    writing = os.O_WRONLY | os.O_RDWR | os.O_CREAT
    opens = event == "open" and not isinstance(args[0], int) and args[2] & writing
    if (opens and args[0] != os.devnull) or event in ("os.mkdir", "os.rename", "os.symlink", "os.link"):
        print(json.dumps({"tried to write": str(args[0])}), flush=True)
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

sys.addaudithook(refuse)
runpy.run_module("negsync", run_name="__main__")
"""


class Swapped(ProcessController):
    def __init__(self, address, child):
        self.address, self.child = address, child


def grant_its_rbac(world, access):
    home = Cluster(world.cluster.kube, ACCOUNT[0])
    home.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home.namespace}})
    rules = [
        ("", "services", "get list watch update patch"),
        ("discovery.k8s.io", "endpointslices", "get list watch"),
        ("", "events", "create patch"),
    ]
    grant(home, "ClusterRole", "hybrid-neg", ACCOUNT, *rules)
    grant(home, "Role", "hybrid-neg", ACCOUNT, ("coordination.k8s.io", "leases", "get create update"))
    kubeconfig = access.write_kubeconfig(token=access.service_account_token(*ACCOUNT))
    wait_for_access(kubeconfig, "/api/v1/services")
    return kubeconfig


def leave_behind(world, name, annotation=None):
    """A Service as the Go controller keeps it, with its NEGs in a backend service."""
    make_go_negs(world, name, service=name)
    hold(world, name, backend_service=name)
    world.web(name, annotation, PODS, annotations={keys.NEG_STATUS: status_of(name)})
    world.cluster.patch_service(name, {"metadata": {"finalizers": [keys.FINALIZER]}})


@contextmanager
def swapped_in(world, kubeconfig, log):
    with reserved_port() as port:
        address = f"127.0.0.1:{port}"
        flags = [
            *(f"--metrics-bind-address={address}", f"--health-probe-bind-address={address}"),
            *("--add_dir_header", "--logtostderr=true", "-v=2", "--exclude-system-namespaces=true"),
            *("--timeout-sync-zonal-neg-seconds=120", f"--compute-endpoint={world.server.url}"),
        ]
        variables = {
            "PROJECT_ID": world.cloud.project,
            "NETWORK": "default",
            "ZONE_MAPPING": f"eu-1a={A},eu-1b={B}",
            "KUBECONFIG": str(kubeconfig),
        }
        command = [sys.executable, "-B", "-c", ON_A_READ_ONLY_DISK, "run", *flags]
        with Child(command, log, os.environ | variables) as child:
            controller = Swapped(address, child)
            try:
                eventually(controller.ready, timeout=90)
                yield controller
            finally:
                print(log.read_text())


def wait_until_read(controller, *services):
    """With no right to the condition, the metric is what says that a Service has been judged."""
    for name in services:
        eventually(lambda name=name: controller.metric("negsync_service_synced", service=name) == 1)


def test_negsync_replaces_the_go_controller_with_no_cloud_write_and_no_new_permission(tmp_path):
    with world_in_own_cluster(tmp_path, "shop") as (world, access):
        world.cloud.behaviour.denied_permissions = NOT_IN_ITS_ROLE
        kubeconfig = grant_its_rbac(world, access)
        leave_behind(world, "web", '{\n  "exposed_ports": {\n    "80": {"name": "web"},\n  },\n}')
        leave_behind(world, "wiped")
        wipe(world, "wiped")
        left = world.cluster.annotations()

        with swapped_in(world, kubeconfig, tmp_path / "negsync.log") as controller:
            wait_until_read(controller, "web", "wiped")
            eventually(lambda: world.status("wiped") == status_of("wiped"))
            assert written(world) == []
            eventually(lambda: world.uid in world.cluster.annotations().get(keys.UNLISTED_STATUS, ""))
            added = {keys.UNLISTED_STATUS: "", keys.PROJECT_STATUS: ""}
            assert world.cluster.annotations() | added == left | added
            version = world.cluster.service()["metadata"]["resourceVersion"]

            for ip in ("10.0.0.2", "10.0.0.3"):
                world.cluster.put_slice("web", [(ip, "eu-1a"), PODS[1]])
                world.wait_for_ips({A: {ip}, B: {POD_B}})
            eventually(lambda: controller.metric("negsync_operations_in_flight") == 0)
            assert sorted(written(world)) == ["attach", "attach", "detach", "detach"]
            assert world.cluster.service()["metadata"]["resourceVersion"] == version

            world.web("new", endpoints=PODS)
            world.wait_for_ips(FULL, "new")
            delete_and_wait(world, "new")
            assert world.ips("new") == {}
            assert Cluster(world.cluster.kube, ACCOUNT[0]).get("Lease", ACCOUNT[1])["spec"]["holderIdentity"]
            controller.stop()

        logs = controller.logs()
        assert [line for line in logs if "tried to write" in line] == []
        warnings = [str(line) for line in logs if line["level"] not in ("info", "debug")]
        refusals = [line for line in warnings if "forbidden" in line or "permission" in line]
        missing = {"services/status": 1, "zoneOperations.get": 1, "zoneOperations.list": len([A, B])}
        assert {name: sum(name in line for line in refusals) for name in missing} == missing
        assert len(refusals) == sum(missing.values()), refusals
        assert world.cluster.events(type="Warning") == []


@pytest.fixture
def swap(world):
    """The same start, in this process, for what does not depend on flags, RBAC or files."""
    world.cloud.behaviour.denied_permissions = NOT_IN_ITS_ROLE
    return lambda: world.start(zone_mapping=f"eu-1a={A},eu-1b={B}")


@pytest.mark.parametrize("named", [True, False], ids=["named", "name only in the status"])
@pytest.mark.parametrize("running", [True, False], ids=["while running", "while down"])
def test_its_negs_survive_a_sync_that_wipes_the_status(world, swap, running, named):
    leave_behind(world, "web", None if named else {"exposed_ports": {"80": {}}})
    if running:
        swap()
        world.wait_for_reason("Synced")
    wipe(world)
    if not running:
        swap()
    eventually(lambda: world.status() == status_of("web"))
    world.wait_for_reason("Synced")
    assert written(world) == []


def test_its_negs_survive_a_service_that_is_deleted_and_made_again(world, swap):
    leave_behind(world, "web")
    swap()
    delete_and_wait(world)
    assert world.ips() == EMPTY
    world.web(endpoints=[("10.0.0.2", "eu-1a")])
    eventually(lambda: world.by_hand.serving("web") == on_8080("10.0.0.2"))
    world.wait_for_reason("Synced")
    assert "insert" not in written(world)


@pytest.mark.parametrize("wiped", [False, True], ids=["status kept", "status wiped"])
def test_a_service_in_the_middle_of_a_rename_gets_its_new_neg_and_no_traffic_drops(world, swap, wiped):
    leave_behind(world, "web", exposing("next"))
    if wiped:
        wipe(world)
    swap()
    world.wait_for_ips(FULL, "next")
    wait_for_event(world, "RenamePending", "global/web")
    assert "detach" not in written(world)
    assert world.by_hand.serving("web") == on_8080(POD_A, POD_B)

    world.cluster.put_slice("web", [("10.0.0.2", "eu-1a"), PODS[1]])
    eventually(lambda: world.by_hand.serving("web") == on_8080("10.0.0.2", POD_B))
    world.wait_for_ips({A: {"10.0.0.2"}, B: {POD_B}}, "next")
