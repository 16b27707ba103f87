"""Each role in deploy/iam does its job against the emulator, with every other permission denied."""

import pytest
import yaml

from negsync.model import keys
from tests.support.tools import ROOT
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B


class AllBut:
    def __init__(self, *roles):
        files = (yaml.safe_load((ROOT / f"deploy/iam/{role}.yaml").read_text()) for role in roles)
        self.granted = {permission for file in files for permission in file["includedPermissions"]}

    def __contains__(self, permission):
        return permission not in self.granted


def live_and_die(world, **options):
    world.web(**options)
    world.wait_for_reason("Synced")
    world.wait_for_ips({A: {POD_A}, B: {POD_B}})
    world.cluster.put_slice("web", [(POD_B, B)])
    world.wait_for_ips({A: set(), B: {POD_B}})
    world.cluster.delete_service()
    eventually(lambda: world.cluster.service() is None)
    assert [request for request in world.cloud.requests() if request.status == 403] == []


def test_the_endpoints_role_is_enough_for_borrowed_negs(world):
    world.cloud.behaviour.denied_permissions = AllBut("endpoints")
    for zone in (A, B):
        world.by_hand.create_neg(zone, "web")
    world.start(allow_adopt="*=web")
    live_and_die(world)
    world.wait_for_ips({A: set(), B: set()})


def test_the_endpoints_role_creates_no_neg(world):
    world.cloud.behaviour.denied_permissions = AllBut("endpoints")
    world.start()
    world.web()
    assert "compute.networkEndpointGroups.create" in world.wait_for_reason("PermissionDenied")["message"]


def test_the_host_projects_role_has_what_the_others_need_of_the_network():
    def on_networks(*roles):
        return {each for each in AllBut(*roles).granted if each.startswith("compute.networks.")}

    assert (
        on_networks("shared-vpc") == on_networks("endpoints", "negs", "backends") >= {"compute.networks.use"}
    )


def test_with_the_negs_role_it_creates_and_deletes_them(world):
    world.cloud.behaviour.denied_permissions = AllBut("endpoints", "negs")
    world.start(preflight=True)
    live_and_die(world)
    assert world.by_hand.negs() == []


@pytest.mark.parametrize("scope", [{}, {"region": "us-central1"}], ids=["global", "regional"])
def test_with_the_backends_role_it_joins_and_leaves_a_backend_service(world, scope):
    world.cloud.behaviour.denied_permissions = AllBut("endpoints", "negs", "backends")
    world.by_hand.create_backend_service("lb", **scope)
    world.start(allow_backend_service="*=lb")
    wish = {"backend_services": {"80": [{"name": "lb", "max_rate_per_endpoint": 100, **scope}]}}
    live_and_die(world, annotations={keys.BACKENDS: wish})
    assert world.cloud.requests("patchBackendService")
    assert world.by_hand.negs() == []
