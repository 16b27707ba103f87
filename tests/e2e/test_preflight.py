"""`--preflight`: what stops a replica, what never does, and how it goes on."""

import json

import pytest

from negsync.controllers.preflight import wait
from negsync.model import keys
from negsync.sandbox.emulator import Delay, EmulatorServer, ErrorKind, HttpError, NotJson
from tests.support.commands import made_by_negsync
from tests.support.google import Federation, certificate_of, serving
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B

NO_NETWORK_READ = {"compute.networks.get"}


def held_back(world, cause, **settings):
    replica = world.start(preflight=True, wait=False, **settings)
    eventually(lambda: not replica.ready() and cause in str(replica.process.readiness.troubles()))
    assert (world.cluster.list("Lease"), world.cloud.writes()) == ([], [])
    return replica


def holder(world):
    return world.cluster.get("Lease", "negsync")["spec"]["holderIdentity"]


def test_an_upgrade_to_a_misspelt_network_stops_and_the_old_leader_goes_on(world):
    world.cloud.behaviour.denied_permissions = NO_NETWORK_READ
    old = world.start()
    world.web()
    world.wait_for_reason("Synced")

    new = world.start_process(preflight=True, network="defualt", wait=False)
    failures = eventually(lambda: [line for line in new.logs() if line["level"] == "error"], timeout=90)
    assert "networks/default, not projects/demo-project/global/networks/defualt" in failures[0]["detail"]
    world.cluster.put_slice("web", [(POD_B, B)])
    world.wait_for_ips({A: set(), B: {POD_B}})

    # Not even with the Lease free, and no answer to its checks, does it go on.
    old.stop()
    world.cloud.behaviour.down = True
    eventually(lambda: any(line.get("check") == "iam networkEndpointGroups.list" for line in new.logs()))
    world.cloud.faults.add(Delay(60))
    world.cloud.clear_requests()
    eventually(world.cloud.requests)
    assert (new.probe("/healthz"), new.probe("/readyz"), holder(world)) == (200, 503, "")

    # A process that hung until its shutdown alarm would not log this.
    new.stop()
    assert "Stopped" in new.child.log.read_text()


@pytest.mark.parametrize(
    ("settings", "denied", "cause"),
    [
        ({"project_id": "no-such-project"}, set(), "check --project-id"),
        ({"neg_zones": f"{A},asia-none1-a"}, set(), "zone asia-none1-a"),
        ({}, {"compute.networkEndpointGroups.list"}, "no NEG can be found"),
    ],
)
def test_a_setting_that_cannot_work_keeps_the_replica_unready(world, settings, denied, cause):
    world.cloud.behaviour.denied_permissions = denied
    held_back(world, cause, **settings)


def test_the_checks_do_not_page_through_the_whole_project(world):
    for number in range(501):
        world.by_hand.create_neg(A, f"other-{number}")
    held_back(world, "check --network", network="vpc", reconcile_requeue_delay_seconds=600)
    assert len(world.cloud.requests("aggregatedList")) == 1


def test_it_goes_on_once_the_network_exists(world):
    held_back(world, "check --network", network="vpc")
    world.web()
    world.by_hand.create_network("vpc")
    world.wait_for_ips({A: {POD_A}, B: {POD_B}})


@pytest.mark.parametrize("annotations", [{}, {"created-by": "k8s-hybrid-neg-controller"}], ids=["lent", "Go"])
def test_negs_without_a_marker_show_that_a_real_network_is_the_wrong_one(world, annotations):
    world.by_hand.create_network("vpc")
    world.by_hand.create_neg(A, "web", annotations=annotations | {"k8s-service": f"{world.namespace}/web"})
    world.web(annotations={keys.NEG_STATUS: {"network_endpoint_groups": {"80": "web"}, "zones": [A]}})
    held_back(world, "set --network=", network="vpc", allow_adopt=None if annotations else "*=web")


def test_it_goes_on_once_there_are_credentials_that_give_a_token(world, control_plane, tmp_path, monkeypatch):
    tls, federation = certificate_of(control_plane), Federation(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(control_plane.ca_file))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "credentials.json"))
    with (
        serving(federation.answer, tls) as url,
        EmulatorServer(tls=tls, check_token=federation.accepts) as server,
    ):
        replica = held_back(world, "no Google credentials", compute_endpoint=server.url)
        federation.subject = "another"
        federation.write_credentials(url)
        eventually(lambda: "invalid_grant" in str(replica.process.readiness.troubles()))
        federation.rotate_subject()
        eventually(replica.ready)
        replica.stop()


@pytest.mark.parametrize(
    "fault", [HttpError(ErrorKind.UNAVAILABLE), HttpError(ErrorKind.RATE_LIMITED), NotJson(404), Delay(60)]
)
def test_trouble_in_the_cloud_never_stops_a_replica(world, monkeypatch, fault):
    monkeypatch.setattr(wait, "_FIRST_ROUND_TIMEOUT", 0.5)
    world.cloud.faults.add(fault)
    world.start(preflight=True)
    eventually(lambda: world.cluster.list("Lease"))


def test_negs_that_this_shard_does_not_use_may_be_in_any_network(world):
    def elsewhere(name, **marker):
        description = json.dumps(json.loads(world.marker(name)) | marker)
        world.by_hand.create_neg(A, name, description=description, network="old")

    world.cloud.behaviour.denied_permissions = NO_NETWORK_READ
    elsewhere("orphan")
    elsewhere("renamed", service=f"{world.namespace}/theirs")
    elsewhere("theirs", uid="another-cluster")
    elsewhere("other-shard")
    world.by_hand.create_neg(A, "claimed", network="old")
    world.web("theirs")
    world.web("other-shard", labels={"shard": "other"})
    status = {"network_endpoint_groups": {"80": "claimed"}, "zones": [A]}
    world.web("claimed", annotations={keys.NEG_STATUS: status})
    world.start(preflight=True, service_selector="!shard").stop()

    # One NEG that works is enough, whatever became of the rest.
    made_by_negsync(world)
    world.web()
    world.start(preflight=True)
