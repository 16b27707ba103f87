"""Which endpoints negsync attaches, and in which zone."""

import pytest

from negsync.sandbox.manifests import endpoint, endpoint_slice
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import warning

EAST, EAST_2, WEST = "dc-east", "dc-east-2", "dc-west"
PODS = [(POD_A, EAST), (POD_B, WEST)]


def start(world):
    world.start(zone_mapping=f"{EAST}={A},{EAST_2}={A},{WEST}={B}", neg_zones=None, default_neg_zone=B)


def start_with_pods(world):
    start(world)
    world.web(endpoints=PODS)
    world.wait_for_reason("Synced")
    assert world.ips() == {A: {POD_A}, B: {POD_B}}


def test_an_endpoint_with_no_zone_or_an_unmapped_one_goes_to_the_default_zone(world):
    start_with_pods(world)
    before = len(world.cloud.writes())
    # With a mapping, even a NEG zone's own name is unmapped.
    world.cluster.put_slice("web", [*PODS, ("10.0.2.1", None), ("10.0.2.2", "dc-north"), ("10.0.2.3", A)])

    world.wait_for_ips({A: {POD_A}, B: {POD_B, "10.0.2.1", "10.0.2.2", "10.0.2.3"}})
    assert [(each.method, each.zone) for each in world.cloud.writes()[before:]] == [("attach", B)]


def test_with_no_mapping_each_zone_is_its_own_and_the_first_is_the_default(world):
    world.start(neg_zones=f"{B},{A}")
    world.web(endpoints=[(POD_A, A), (POD_B, B), ("10.0.2.1", None), ("10.0.2.2", WEST)])
    world.wait_for_ips({A: {POD_A, "10.0.2.1", "10.0.2.2"}, B: {POD_B}})


def test_several_zones_may_share_a_target(world):
    start_with_pods(world)
    world.cluster.put_slice("web", [*PODS, ("10.0.0.2", EAST_2)])
    world.wait_for_ips({A: {POD_A, "10.0.0.2"}, B: {POD_B}})


def test_the_negs_equal_the_union_of_the_ipv4_slices(world):
    start_with_pods(world)
    world.cluster.put_slice("web", [(POD_A, EAST), ("10.0.0.2", EAST)], name="web-2")
    world.wait_for_ips({A: {POD_A, "10.0.0.2"}, B: {POD_B}})

    world.cluster.delete_slice("web-2")
    world.wait_for_ips({A: {POD_A}, B: {POD_B}})
    assert [each.endpoints for each in world.cloud.requests("detach")] == [(("10.0.0.2", 8080),)]

    world.cluster.put_slice("web", [("fd00::1", EAST)], name="web-3", address_type="IPv6")
    world.cluster.put_slice("web", [("web.example.invalid", EAST)], name="web-4", address_type="FQDN")
    world.cluster.put_slice("web", [("10.0.0.3", EAST)], name="web-5")
    world.wait_for_ips({A: {POD_A, "10.0.0.3"}, B: {POD_B}})

    world.cluster.delete_slice("web-1")
    world.wait_for_ips({A: {"10.0.0.3"}, B: set()})
    assert world.cluster.events("web", type="Warning") == []


def test_every_address_of_a_ready_endpoint_counts_and_an_absent_ready_means_ready(world):
    start_with_pods(world)
    world.cluster.put_slice(
        "web",
        [
            endpoint(POD_A, EAST) | {"addresses": [POD_A, "10.0.0.2"]},
            endpoint("10.0.0.3", EAST, ready=None),
            endpoint("10.0.0.4", EAST, ready=False),
            endpoint(POD_B, WEST, ready=False),
        ],
    )
    world.wait_for_ips({A: {POD_A, "10.0.0.2", "10.0.0.3"}, B: set()})


def test_each_slice_gives_its_own_port_for_the_name(world):
    start_with_pods(world)
    world.cluster.put_slice("web", [("10.0.0.2", EAST)], {"admin": 9000, "http": 9090}, name="web-2")
    world.eventually(lambda: world.by_hand.endpoints(A, "web") == {(POD_A, 8080), ("10.0.0.2", 9090)})


def test_an_address_in_two_zones_is_attached_in_one(world):
    start_with_pods(world)
    world.cluster.put_slice("web", [(POD_A, WEST), ("10.0.1.2", WEST)], name="web-2")
    world.wait_for_ips({A: {POD_A}, B: {POD_B, "10.0.1.2"}})

    world.cluster.put_slice("web", [(POD_B, WEST)])
    world.wait_for_ips({A: set(), B: {POD_A, POD_B, "10.0.1.2"}})


def test_leading_zeros_are_decimal(world):
    start_with_pods(world)
    world.cluster.put_slice("web", [("10.0.0.010", EAST)], name="web-2")
    world.wait_for_ips({A: {POD_A, "10.0.0.10"}, B: {POD_B}})


@pytest.mark.parametrize(
    ("address", "port", "report"),
    [
        ("239.1.1.1", 8080, "239.1.1.1 (multicast)"),
        ("0.1.2.3", 8080, "0.1.2.3 (in 0.0.0.0/8)"),
        ("10.0.0.9", 0, "port 0"),
        ("10.0.0.9", 99999, "port 99999"),
    ],
)
def test_what_the_cloud_cannot_take_is_skipped_and_reported(world, address, port, report):
    """The API server itself refuses malformed, loopback and link-local addresses: see test_decode.py."""
    start_with_pods(world)
    world.cluster.put_slice("web", [(address, EAST)], {"http": port}, name="web-2")
    world.cluster.put_slice("web", [*PODS, ("10.0.0.2", EAST)])

    assert report in warning(world, "EndpointsSkipped")
    world.wait_for_ips({A: {POD_A, "10.0.0.2"}, B: {POD_B}})
    assert world.cluster.condition("web")["status"] == "True"


def test_a_slice_with_no_label_belongs_to_the_service_that_owns_it(world):
    start_with_pods(world)
    owned = endpoint_slice("web-owned", None, [("10.0.0.2", EAST)])
    uid = world.cluster.service().uid
    owned["metadata"]["ownerReferences"] = [
        {"apiVersion": "v1", "kind": "Service", "name": "web", "uid": uid}
    ]
    world.cluster.put_slice_manifest(owned)
    world.wait_for_ips({A: {POD_A, "10.0.0.2"}, B: {POD_B}})


def test_a_neg_of_1200_endpoints_is_filled_and_emptied_in_batches_of_500(world):
    ips = [f"10.1.{number // 250}.{number % 250 + 1}" for number in range(1200)]
    world.cluster.put_slice("web", [(ip, EAST) for ip in ips[:600]], name="web-2")
    world.cluster.put_slice("web", [(ip, EAST) for ip in ips[600:]], name="web-3")
    world.web(endpoints=[])
    start(world)

    world.wait_for_reason("Synced")
    world.wait_for_ips({A: set(ips), B: set()})
    assert sorted(len(each.endpoints) for each in world.cloud.requests("attach")) == [200, 500, 500]

    world.cluster.delete_slice("web-2")
    world.cluster.delete_slice("web-3")
    world.wait_for_ips({A: set(), B: set()})
    detached = [len(each.endpoints) for each in world.cloud.requests("detach")]
    assert (sum(detached), max(detached)) == (1200, 500)
