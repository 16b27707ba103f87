"""Leaders, standbys, and what passes between them."""

import json

import pytest

from negsync.kube.lease import LeaseTimings
from negsync.model import keys
from negsync.model.errors import NegsyncError
from negsync.sandbox.emulator import Delay, ErrorKind, HttpError
from tests.support.stepped import jump
from tests.support.waiting import consistently, eventually
from tests.support.world import POD_A, POD_B, A, B

# It never lapses by itself, however slow the machine.
STEADY = LeaseTimings(duration=600, renew_deadline=400, retry=0.2)
BRIEF = LeaseTimings(duration=3, renew_deadline=2, retry=0.2)
AT_FIRST = {A: {POD_A}, B: {POD_B}}
NEW_POD = "10.0.0.2"
REPLACED = {A: {NEW_POD}, B: {POD_B}}


def leads(controller):
    return controller.metric("leader_election_master_status") == 1


def replace_pod(world, service="web"):
    world.cluster.put_slice(service, [(NEW_POD, A), (POD_B, B)])


def start_leader(world, **settings):
    world.web()
    leader = world.start(**{"timings": STEADY, **settings})
    world.wait_for_ips(AT_FIRST)
    world.wait_for_reason()
    return leader


def test_a_standby_is_ready_and_warm_and_takes_over_with_no_list(world, proxy):
    leader = start_leader(world)
    standby = world.start(timings=STEADY, kubeconfig=proxy.kubeconfig)
    world.cluster.put_slice("web", [(POD_A, A), (NEW_POD, A), (POD_B, B)])
    eventually(lambda: standby.metric("negsync_watcher_addresses") == 3)
    world.wait_for_ips({A: {POD_A, NEW_POD}, B: {POD_B}})

    assert standby.ready() and leads(leader) and not leads(standby)
    assert 'service="web"' in leader.scrape() and 'service="web"' not in standby.scrape()
    assert standby.metric("negsync_compute_requests_total") == 0
    assert {request.method for request in proxy.requests()} == {"GET"}

    proxy.forget_requests()
    leader.stop()
    replace_pod(world)
    world.wait_for_ips(REPLACED)
    assert leads(standby) and 'service="web"' not in leader.scrape()
    assert not proxy.requests(path="(services|endpointslices)$", watch=False)


def test_a_leader_that_is_told_to_stop_stops_writing_and_then_releases(world, proxy):
    leader = start_leader(world, kubeconfig=proxy.kubeconfig)
    world.cloud.faults.add(HttpError(ErrorKind.UNAVAILABLE), "attach")
    replace_pod(world)
    eventually(lambda: leader.metric("negsync_compute_requests_total", method="attach", result="error"))

    with proxy.delay(
        60, method="PUT", when=lambda request: b'"holderIdentity": ""' in request.body
    ) as release:
        leader.process.stop.set()
        eventually(lambda: release.hits)
        writes = len(world.cloud.writes())
        world.cluster.put_slice("web", [("10.0.0.3", A)])
        consistently(lambda: len(world.cloud.writes()) == writes, 1.2)
    leader.stop()

    assert world.cluster.get("Lease", "negsync")["spec"]["holderIdentity"] == ""


def test_no_write_without_the_lease(world, proxy):
    leader = start_leader(world, timings=BRIEF, kubeconfig=proxy.kubeconfig)

    with proxy.black_hole(path="/leases"):
        eventually(lambda: 'service="web"' not in leader.scrape())
        consistently(lambda: not leads(leader), 0.2)
        world.cloud.clear_requests()
        proxy.forget_requests()
        replace_pod(world)
        world.web("another")
        consistently(
            lambda: not world.cloud.writes() and not proxy.requests(method="PATCH", path="/services")
        )
        assert leader.ready() and not leader.process.health.troubles()

    world.wait_for_ips(REPLACED)
    world.wait_for_ips(AT_FIRST, "another")


def test_no_write_without_the_lease_for_a_leader_frozen_in_the_middle_of_one(world, proxy):
    leader = start_leader(world, kubeconfig=proxy.kubeconfig)
    world.cloud.clear_requests()

    def freeze(request):
        if request.is_write:
            world.cloud.on_request = None
            world.cloud.faults.add(HttpError(ErrorKind.UNAVAILABLE), request.method, times=1)
            jump(leader, STEADY.renew_deadline + 100)

    with proxy.cut_off(path="/leases") as cut:
        eventually(lambda: cut.hits)
        world.cloud.on_request = freeze
        # The retry is already decided on, and only the Lease check stops it.
        replace_pod(world)
        eventually(world.cloud.writes)
        consistently(lambda: len(world.cloud.writes()) == 1)
        assert world.ips() == AT_FIRST

    world.wait_for_ips(REPLACED)


def test_a_leader_that_was_replaced_stands_by_and_can_lead_again(world, proxy):
    first = start_leader(world, timings=BRIEF, kubeconfig=proxy.kubeconfig)
    with proxy.cut_off(path="/leases"):
        second = world.start(timings=STEADY)
        eventually(lambda: leads(second))
        assert not leads(first)
    consistently(lambda: not leads(first), 0.5)

    second.stop()
    replace_pod(world)
    world.wait_for_ips(REPLACED)


def test_a_long_poll_does_not_hold_up_the_release(world):
    leader = start_leader(world)
    world.cloud.clear_requests()
    world.cloud.faults.add(Delay(120), "wait")
    replace_pod(world)
    eventually(lambda: world.cloud.requests("wait"))

    leader.stop()

    assert world.cluster.get("Lease", "negsync")["spec"]["holderIdentity"] == ""


def test_the_lease_has_the_settings_and_nothing_of_the_surroundings(world):
    world.start(allow_adopt="shop=web-*", context="sandbox", log_level="debug")

    annotations = eventually(lambda: world.cluster.get("Lease", "negsync"))["metadata"]["annotations"]

    assert json.loads(annotations[keys.LEASE_SETTINGS]) == {
        "allow-adopt": "shop=web-*",
        "cluster-id": "prod1",
        "gate-settle": "0.5s",
        "namespaces": world.namespace,
        "neg-zones": f"{A},{B}",
        "project-id": world.cloud.project,
        "reconcile-requeue-delay-seconds": "1",
    }


@pytest.mark.parametrize("status", [403, 404])
def test_a_lease_that_can_never_be_had_is_an_error_that_says_what_to_do(world, proxy, status):
    proxy.fail(status, path="/leases")
    controller = world.start(kubeconfig=proxy.kubeconfig, wait=False)

    error = eventually(lambda: controller.error)

    assert isinstance(error, NegsyncError) and "--leader-election-namespace" in str(error)


def test_a_restart_detaches_nothing_until_the_slice_list_is_whole(world, proxy):
    start_leader(world).stop()
    # Slices are listed by name, 250 a page: these push the ready pod of zone B on to the second.
    world.cluster.put_slice("web", [(POD_A, A)], name="a-web")
    for number in range(250):
        world.cluster.put_slice("filler", [], name=f"filler-{number}")
    world.cluster.put_slice("web", [(POD_B, B)])
    world.by_hand.attach(A, "web", [("10.9.9.9", 8080)])
    world.cloud.clear_requests()

    with proxy.fail(500, path="/endpointslices", query={"continue": True}) as second_page:
        with proxy.delay(60, path="/endpointslices", query={"continue": False}) as slow:
            world.start(timings=STEADY, kubeconfig=proxy.kubeconfig, wait=False)
            eventually(lambda: slow.hits)
            consistently(lambda: not world.cloud.writes(), 0.5)
        eventually(lambda: second_page.hits >= 3)
        assert not world.cloud.writes()

    world.wait_for_ips(AT_FIRST)
    assert [write.endpoints for write in world.cloud.writes()] == [(("10.9.9.9", 8080),)]
