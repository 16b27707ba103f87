import json
import re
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
from tests.support.commands import made_by_negsync
from tests.support.google import Federation, certificate_of, serving
from tests.support.scenes import grant
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B

SLICES, LEASES = "discovery.k8s.io", "coordination.k8s.io"
QUOTA = "quota us-central1"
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

    def hinted(self, name):
        """The flags that the check's detail spells out, as settings."""
        flags = re.findall(r"--([-a-z]+)=(\S+)", self.details[name])
        assert flags
        return {flag.replace("-", "_"): value for flag, value in flags}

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
        f"compute.{each}"
        for each in (
            "zoneOperations.get",
            "zoneOperations.list",
            "networks.get",
            "zones.get",
            "zones.list",
            "subnetworks.list",
            "regions.get",
        )
    }
    doctor = Doctor(world, kubeconfig=kubeconfig)
    assert doctor.code == 0
    assert doctor.having("warning") == {
        "rbac services/status",
        "iam zoneOperations.get",
        "iam zoneOperations.list",
    }
    assert doctor.having("unchecked") == {
        *("network", "node zones", "other controllers", "iam writes"),
        *("routing", "address overlap", QUOTA),
    }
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
    webhook = Doctor(world, flag, webhook_bind_address="127.0.0.1:9443")
    assert webhook.failed == {f"rbac namespaces {world.namespace}"}
    assert webhook.having("warning", "webhook") == {"webhook pods", "webhook services"}
    assert world.cluster.list("Pod") == world.cluster.list("Service") == []
    world.cluster.patch("Namespace", world.namespace, {"metadata": {"labels": {keys.INJECT: "false"}}})
    issuing = Doctor(world, flag, webhook_secret="tls", webhook_configuration="hooks")
    assert issuing.failed - webhook.failed == {
        "rbac secrets tls",
        "rbac mutatingwebhookconfigurations hooks",
        "rbac validatingwebhookconfigurations hooks",
    }
    assert issuing.results["webhook pods"] == "unchecked"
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
    followed = Doctor(world, **doctor.hinted("node zones"))
    assert followed.results["node zones"] == "warning"
    assert f"go to {A}: {zone} (1)" in followed.details["node zones"]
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


def test_a_lease_is_offered_only_if_its_holder_serves_the_very_same_services(world, proxy):
    proxy.fail(403, path="/v1/leases")
    put_lease(world.cluster, "other", {"namespaces": world.namespace, "service-selector": "team=shop"})
    wider = Doctor(world, kubeconfig=proxy.kubeconfig)
    assert wider.results["other controllers"] == "failed"
    assert "--leader-election-id" not in wider.details["other controllers"]

    same = {"kubeconfig": proxy.kubeconfig, "service_selector": "team=shop", "leader_elect": False}
    followed = Doctor(world, **same | Doctor(world, **same).hinted("other controllers"))
    assert "a new replica would stand by" in followed.details["other controllers"]


def test_the_network_of_the_negs_in_use_is_offered_and_then_they_are_synced(world):
    world.web()
    made_by_negsync(world, ips=(None, None))
    world.cloud.behaviour.denied_permissions = {"compute.networks.get"}
    doctor = Doctor(world, network="defualt")
    assert (doctor.code, doctor.failed) == (1, {"network"})
    world.start(preflight=True, **doctor.hinted("network"))
    world.wait_for_ips({A: {POD_A}, B: {POD_B}})


def test_an_id_that_starts_like_another_clusters_is_a_warning_with_a_hint_that_renames_nothing(world):
    other = {"managed-by": "negsync", "v": 1, "cluster": "production-eu", "uid": "other", "service": "a/b"}
    world.by_hand.create_neg(A, "theirs", description=json.dumps(other))
    doctor = Doctor(world, cluster_id="production-us")
    assert (doctor.failed, doctor.results["cluster id"]) == (set(), "warning")
    assert re.search("production-eu .* set a --cluster-id", doctor.details["cluster id"])
    assert Doctor(world, cluster_id="us-production").results["cluster id"] == "ok"

    world.by_hand.create_neg(A, "ours", description=json.dumps(other | {"uid": world.uid}))
    assert "--cluster-id" not in Doctor(world, cluster_id="production-us").details["cluster id"]
    world.by_hand.delete_neg(A, "theirs")
    assert Doctor(world, cluster_id="production-us").results["cluster id"] == "ok"


def test_routing_and_subnets_are_those_of_the_shared_vpc_network(world):
    network = world.by_hand.create_network("projects/host/global/networks/shared")
    world.by_hand.create_subnet("us-east4", "vms", "10.128.0.0/20", "10.0.1.0/24", network=network)
    world.by_hand.create_subnet("us-east4", "apart", "10.0.0.0/24", network=f"{network}-not")
    doctor = Doctor(world, network=network)
    assert (doctor.results["routing"], doctor.results["address overlap"]) == ("ok", "unchecked")

    # Before any Service is annotated, every pod counts.
    world.cluster.put_slice("plain", [manifests.endpoint("10.128.0.9", A, pod="plain-0")])
    assert "10.128.0.9 is in 10.128.0.0/20" in Doctor(world, network=network).details["address overlap"]

    world.web()
    world.by_hand.set_routing_mode(network, "REGIONAL")
    doctor = Doctor(world, network=network)
    assert doctor.failed == set()
    assert doctor.having("warning") >= {"routing", "address overlap"}
    assert doctor.details["address overlap"].startswith(f"{POD_B} is in 10.0.1.0/24 of subnet vms, so")

    behind_nat = {"network": network, "address_map": "10.0.0.0/16=100.64.0.0/16"}
    assert Doctor(world, **behind_nat).results["address overlap"] == "ok"
    world.cloud.behaviour.unreachable_regions.add("us-east4")
    assert Doctor(world, network=network).results["address overlap"] == "unchecked"


def test_the_quota_needs_room_for_the_missing_negs_or_else_for_one_more_port(world):
    def quota(limit):
        world.cloud.behaviour.negs_per_region = limit
        doctor = Doctor(world)
        assert doctor.failed == set()
        return doctor.results[QUOTA], doctor.details[QUOTA].partition(";")[0]

    world.web()
    made_by_negsync(world)
    assert quota(3) == ("warning", "2 of 3 NEGs are used, and a new port needs 2")
    assert quota(4) == ("ok", "2 of 4 NEGs are used")
    world.web("api")
    world.web("cart")
    assert quota(5) == ("warning", "2 of 5 NEGs are used, and the annotated Services need 4 more")


def test_it_says_where_it_looked_and_prints_a_line_for_each_check(world):
    result = invoke(world)
    assert f"context sandbox, project {world.cloud.project}, cluster prod1" in result.stderr
    assert ["project", "ok", world.cloud.project] in [line.split() for line in result.stdout.splitlines()]
