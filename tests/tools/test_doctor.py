import json
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from negsync.cli import negsync
from negsync.config.settings import DEFAULT_LEASE
from negsync.kube.access import is_allowed
from negsync.model import keys
from negsync.model.objects import Key
from negsync.sandbox import manifests
from negsync.sandbox.emulator import EmulatorServer
from tests.support.google import Federation, certificate_of, serving
from tests.support.scenes import grant
from tests.support.waiting import eventually
from tests.support.world import A, B

SLICES, LEASES = "discovery.k8s.io", "coordination.k8s.io"
# What the Go controller has.
LEAST = (
    ("", "services", "get list watch patch"),
    (SLICES, "endpointslices", "list watch"),
    ("", "events", "create patch"),
    (LEASES, "leases", "get create update"),
)


def invoke(world, *args, **settings):
    flags = [f"--{name}={value}" for name, value in world.flags(**settings).items()]
    return CliRunner().invoke(negsync, ["doctor", *flags, *args], catch_exceptions=False)


class Doctor:
    def __init__(self, world, *args, **settings):
        result = invoke(world, "-o", "json", *args, **settings)
        self.code = result.exit_code
        checks = json.loads(result.stdout)["checks"]
        self.results = {check["name"]: check["result"] for check in checks}
        self.details = {check["name"]: check["detail"] for check in checks}
        assert len(self.results) == len(checks)

    def having(self, result, prefix=""):
        return {name for name, each in self.results.items() if each == result and name.startswith(prefix)}

    @property
    def failed(self):
        """Without the two checks that see other tests' Nodes and Leases."""
        return self.having("failed") - {"node zones", "other controllers"}


def account_with(world, *rules):
    """Its rights in the world's namespace, and the one that names the cluster."""
    cluster, account = world.cluster, Key(world.namespace, "negsync")
    grant(cluster, "Role", "negsync", account, *rules)
    grant(cluster, "ClusterRole", world.namespace, account, ("", "services", "get", "kubernetes"))
    eventually(lambda: is_allowed(cluster.kube, account, "list", "services", Key(world.namespace, "")))
    eventually(lambda: is_allowed(cluster.kube, account, "get", "services", Key("default", "kubernetes")))
    return account


def put_lease(cluster, name, settings=None, holder="rival", age=0):
    renewed = f"{datetime.now(UTC) - timedelta(seconds=age):%Y-%m-%dT%H:%M:%S.%fZ}"
    annotations = {keys.LEASE_SETTINGS: json.dumps(settings)} if settings else {}
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 600, "renewTime": renewed}
    cluster.create({"kind": "Lease", "metadata": {"name": name, "annotations": annotations}, "spec": spec})


def test_the_least_rights_pass_with_warnings_and_nothing_is_written(world, control_plane):
    account = account_with(world, *LEAST)
    kubeconfig = control_plane.write_kubeconfig(token=control_plane.service_account_token(*account))
    world.cloud.behaviour.denied_permissions = {
        f"compute.{each}" for each in ("zoneOperations.get", "networks.get", "zones.get", "zones.list")
    }
    doctor = Doctor(world, kubeconfig=kubeconfig)
    assert doctor.code == 0
    assert doctor.having("warning") == {"rbac services/status", "iam zoneOperations.get"}
    assert doctor.having("unchecked") == {"network", "node zones", "other controllers", "iam writes"}
    assert f"your own rights, as system:serviceaccount:{world.namespace}:negsync" in doctor.details["rbac"]
    assert "attachNetworkEndpoints" in doctor.details["iam writes"]
    assert (world.cloud.writes(), world.cluster.list("Lease")) == ([], [])

    # Asking about another account is a right of its own.
    doctor = Doctor(world, f"--service-account={account}", kubeconfig=kubeconfig)
    assert doctor.code == 1
    assert "subjectaccessreviews" in doctor.details["rbac services"]


def test_each_verb_that_a_service_account_lacks_is_named(world):
    account = account_with(world, ("", "services", "list watch"), LEAST[1], (LEASES, "leases", "get create"))
    doctor = Doctor(world, f"--service-account={account}")
    assert (doctor.code, doctor.failed) == (1, {"rbac services", "rbac leases negsync"})
    assert f"ServiceAccount {account}" in doctor.details["rbac"]
    assert doctor.details["rbac services"].startswith(f"may not patch in {world.namespace}, so")
    assert doctor.details["rbac leases negsync"].startswith("may not update")
    assert Doctor(world, f"--service-account={account}", dry_run=True).failed == set()


def test_a_feature_needs_its_rights_only_once_it_is_in_use(world):
    flag = f"--service-account={account_with(world, *LEAST)}"
    assert Doctor(world, flag).failed == set()
    assert Doctor(world, flag, readiness_gates=True).failed == {"rbac pods", "rbac pods/status"}
    assert Doctor(world, flag, endpoint_source="endpoints").failed >= {"rbac endpoints"}
    assert Doctor(world, flag, cluster_id=None).results["rbac configmaps ingress-uid"] == "warning"
    world.web("nodes", annotations={keys.TARGET: "node-port"})
    world.web("hosts", annotations={keys.TARGET: "host-port"})
    assert Doctor(world, flag).failed == {"rbac nodes", "rbac pods"}


@pytest.mark.parametrize(
    ("settings", "denied", "failed"),
    [
        ({}, [], []),
        ({"project_id": "no-such-project"}, [], ["project"]),
        ({"project_id": None}, [], ["project"]),
        ({"neg_zones": None}, [], ["zones"]),
        ({"network": "absent", "neg_zones": f"asia-none1-a,{A}"}, [], ["network", "zone asia-none1-a"]),
        ({}, ["networkEndpointGroups.get"], ["iam networkEndpointGroups.get"]),
        (
            {"network": "absent"},
            ["networkEndpointGroups.list"],
            ["network", "iam networkEndpointGroups.list"],
        ),
        ({}, ["backendServices.get", "regionBackendServices.get"], []),
        ({"allow_backend_service": "*=*"}, ["regionBackendServices.get", "globalOperations.get"], []),
        (
            {"allow_backend_service": "*=*"},
            ["backendServices.get", "regionBackendServices.get"],
            ["iam backendServices.get", "iam regionBackendServices.get"],
        ),
    ],
)
def test_a_fault_in_the_cloud_fails_its_own_check(world, monkeypatch, settings, denied, failed):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)
    world.cloud.behaviour.denied_permissions = {f"compute.{each}" for each in denied}
    doctor = Doctor(world, **settings)
    assert doctor.failed == set(failed)
    assert doctor.results["rbac services"] == "ok"
    if "project" in failed:
        assert doctor.having("ok", "iam") == set()


def test_a_cloud_that_is_down_grants_nothing(world):
    world.cloud.behaviour.down = True
    doctor = Doctor(world, neg_zones=A)
    assert doctor.failed == {"project", "network", f"zone {A}"}
    assert doctor.having("ok", "iam") == set()


def test_with_no_google_credentials_the_cluster_is_still_checked(world):
    doctor = Doctor(world, compute_endpoint="https://127.0.0.1:1")
    assert (doctor.code, doctor.failed) == (1, {"credentials"})
    assert doctor.results["rbac services"] == "ok"


def test_credentials_pass_only_if_they_give_a_token(world, control_plane, tmp_path, monkeypatch):
    tls, federation = certificate_of(control_plane), Federation(tmp_path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(control_plane.ca_file))
    with (
        serving(federation.answer, tls) as url,
        EmulatorServer(tls=tls, check_token=federation.accepts) as server,
    ):
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", federation.write_credentials(url))
        doctor = Doctor(world, compute_endpoint=server.url)
        assert doctor.having("ok") >= {"credentials", "project", "network", "iam networkEndpointGroups.get"}

        federation.subject = "another"
        doctor = Doctor(world, compute_endpoint=server.url)
        assert doctor.failed == {"credentials"}
        assert "invalid_grant" in doctor.details["credentials"]
        assert "SECRET" not in str(doctor.details)


@pytest.mark.parametrize("broken", ["no file", "no server", "bad token"])
def test_with_no_cluster_the_cloud_is_still_checked(world, control_plane, tmp_path, broken):
    options = {"server": "https://127.0.0.1:1"} if broken == "no server" else {"token": "wrong"}
    kubeconfig = tmp_path / "absent" if broken == "no file" else control_plane.write_kubeconfig(**options)
    doctor = Doctor(world, kubeconfig=kubeconfig)
    assert (doctor.code, doctor.having("failed")) == (1, {"cluster"})
    assert doctor.results[f"zone {B}"] == "ok"


def test_a_node_zone_with_no_mapping_fails_unless_a_default_was_chosen(world):
    # It sorts first, so it is shown however many zones other tests' Nodes are in.
    zone = f"0-{world.namespace}"
    world.cluster.create(manifests.node(world.namespace, zone, "10.8.0.1", ready=False))
    doctor = Doctor(world)
    assert doctor.results["node zones"] == "failed"
    assert f"go to {A}: {zone} (1)" in doctor.details["node zones"]
    doctor = Doctor(world, default_neg_zone=B)
    assert doctor.results["node zones"] == "warning"
    assert f"go to {B}" in doctor.details["node zones"]
    assert f"{zone} (1)" not in Doctor(world, zone_mapping=f"{zone}={A}").details["node zones"]


def test_the_go_controller_is_a_rival_only_on_another_lease(world, new_cluster):
    elsewhere = new_cluster()
    put_lease(elsewhere, DEFAULT_LEASE)
    lease = f"{elsewhere.namespace}/{DEFAULT_LEASE} (held by rival)"
    doctor = Doctor(world)
    assert doctor.results["other controllers"] == "failed"
    assert lease in doctor.details["other controllers"]
    same = {"leader_election_id": DEFAULT_LEASE, "leader_election_namespace": elsewhere.namespace}
    assert lease not in Doctor(world, **same).details["other controllers"]
    assert lease in Doctor(world, **same, leader_elect=False).details["other controllers"]


@pytest.mark.parametrize(
    ("theirs", "lease", "result"),
    [
        ({}, {}, "failed"),
        ({}, {"holder": ""}, "unchecked"),
        ({}, {"age": 3600}, "unchecked"),
        ({"namespaces": "elsewhere"}, {}, "unchecked"),
        ({"service-selector": "team=shop"}, {}, "failed"),
        ({"service-selector": "team in (pay,ads)"}, {}, "unchecked"),
        ({"service-selector": "team!=shop"}, {}, "unchecked"),
        ({"service-selector": "tier=web"}, {}, "warning"),
    ],
)
def test_a_shard_is_a_rival_only_if_it_is_live_and_serves_the_same_services(
    world, proxy, theirs, lease, result
):
    """Only this namespace's Leases can be listed, so where no rival is found the check stays open."""
    proxy.fail(403, path="/v1/leases")
    put_lease(world.cluster, "other", {"namespaces": world.namespace, **theirs}, **lease)
    doctor = Doctor(world, kubeconfig=proxy.kubeconfig, service_selector="team=shop")
    assert doctor.results["other controllers"] == result


def test_it_says_where_it_looked_and_prints_a_line_for_each_check(world):
    result = invoke(world)
    assert f"context sandbox, project {world.cloud.project}, cluster prod1" in result.stderr
    assert ["project", "ok", world.cloud.project] in [line.split() for line in result.stdout.splitlines()]
