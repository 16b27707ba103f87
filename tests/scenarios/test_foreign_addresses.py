"""A tenant lists the address of another namespace's pod in an EndpointSlice, and pods are watched."""

import pytest

from negsync.model import keys
from negsync.sandbox import manifests
from tests.harness.base import POD_A, A
from tests.harness.namespace import Namespace
from tests.harness.scenes import SLOW_RETRY, exposing
from tests.harness.site import Site

OUTSIDE = "192.0.2.7"


@pytest.fixture
def tenant(world):
    tenant = Namespace(world.kube, world.timeline, "tenant")
    tenant.create_service(annotations={keys.NEG: exposing("theirs")})
    return tenant


def claim(world, tenant, *ips):
    """Returns the addresses that end up in the tenant's NEG."""
    tenant.put_slice("web", [manifests.endpoint(ip, A, pod="made-up") for ip in ips])
    world.advance(SLOW_RETRY)
    return set().union(*world.ips("theirs").values())


@pytest.mark.parametrize("terminating", [False, True])
@pytest.mark.parametrize(
    ("listed", "settings"),
    [
        (POD_A, {}),
        (POD_A.replace(".0.", ".00."), {}),
        (POD_A, {"address_map": "10.0.0.0/16=10.9.0.0/16"}),
        (POD_A.replace("10.0.", "10.9."), {"address_map": "10.0.0.0/16=10.9.0.0/16"}),
    ],
)
def test_it_is_not_attached_however_it_is_written(world, tenant, listed, settings, terminating):
    world.cluster.create_pod("victim", ip=POD_A)
    world.cluster.edit_pod("victim", terminating=terminating)
    world.start(readiness_gates=True, **settings)
    assert claim(world, tenant, listed, OUTSIDE) == {OUTSIDE}
    (event,) = tenant.events(reason="EndpointsSkipped")
    assert "list no pod of another namespace" in event["message"]


def test_a_range_permits_it(world, tenant):
    world.cluster.create_pod("shared", ip=POD_A)
    world.start(readiness_gates=True, allow_address_range="tenant=10.0.0.0/24")
    assert claim(world, tenant, POD_A) == {POD_A}


def test_a_pod_on_the_hosts_network_does_not_own_its_nodes_address(world, tenant):
    world.cluster.create_pod("agent", ip=OUTSIDE, hostNetwork=True)
    world.start(readiness_gates=True)
    assert claim(world, tenant, OUTSIDE) == {OUTSIDE}


def test_a_reused_address_is_attached_as_soon_as_its_new_pod_is_seen(world, tenant):
    world.cluster.create_pod("former", ip=POD_A)
    world.start(readiness_gates=True)
    assert claim(world, tenant, POD_A) == set()
    world.cluster.delete_pod("former")
    tenant.create_pod("made-up", ip=POD_A)
    world.advance(2)
    assert world.ips("theirs")[A] == {POD_A}


def test_it_does_not_end_the_others_handover(world, tenant):
    site = Site(world)
    site.pod("blue", POD_A)
    site.pod("green", "10.0.0.2", app="green", answers=False)
    site.serve(settings={"readiness_gates": True})
    site.edit(selector={"app": "green"})
    site.run(5)
    assert claim(world, tenant, POD_A) == set()
    site.run()


@pytest.mark.parametrize(
    "conditions", [{}, {"ready": False}, {"ready": False, "serving": True, "terminating": True}]
)
@pytest.mark.parametrize(
    ("listed", "settings"),
    [(POD_A, {}), (POD_A.replace("10.0.", "10.9."), {"address_map": "10.0.0.0/16=10.9.0.0/16"})],
)
def test_an_attached_address_goes_once_another_namespaces_pod_gets_it(
    world, tenant, listed, settings, conditions
):
    tenant.annotate("web", {keys.FAIL_OPEN: "true"})
    world.start(readiness_gates=True, **settings)
    assert claim(world, tenant, listed) == {listed}
    tenant.put_slice("web", [manifests.endpoint(listed, A, pod="made-up", **conditions)])
    world.advance(SLOW_RETRY)
    assert world.ips("theirs")[A] == {listed}
    world.cluster.create_pod("victim", ip=POD_A)
    world.advance(2)
    assert world.ips("theirs")[A] == set()
    assert claim(world, tenant, listed) == set()
    world.cluster.delete_pod("victim")
    world.advance(2)
    assert world.ips("theirs")[A] == {listed}


@pytest.mark.parametrize("settings", [{"allow_address_range": "tenant=10.0.0.0/24"}, {}])
def test_an_attached_address_stays_if_a_range_permits_it_or_the_tenant_has_a_pod_there(
    world, tenant, settings
):
    world.start(readiness_gates=True, **settings)
    assert claim(world, tenant, POD_A) == {POD_A}
    if not settings:
        tenant.create_pod("made-up", ip=POD_A)
    world.cluster.create_pod("other", ip=POD_A)
    world.advance(SLOW_RETRY)
    assert world.cloud.requests("detach") == []
