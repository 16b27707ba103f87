"""A change is undone while the endpoints that it detached still drain.

Where no health is shown, a list does not tell a draining endpoint from one that gets traffic.
"""

from itertools import pairwise

import pytest

from negsync.model import keys
from negsync.sandbox.emulator import AttachDuringDrain, Delay, Drain, ErrorKind, HttpError, NotJson, Overlap
from tests.harness import gated
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import FULL, exposing, on_8080
from tests.harness.site import MOVE, NODE_PORT, PRE_STOP, Site, joining

GREEN, NEW = "10.0.0.50", "10.0.0.9"
LONG_DRAIN = 300


@pytest.fixture(params=["shown", "hidden"])
def site(world, request):
    return Site(world, shows_health=request.param == "shown")


@pytest.fixture(params=[30, LONG_DRAIN])
def drain(request):
    return request.param


def serve(site, drain, **options):
    site.pod("blue-a", POD_A)
    site.pod("blue-b", POD_B, "b")
    site.pod("green", GREEN, app="green")
    site.serve(drain_seconds=drain, **options)


def run_until_draining(site, count=2, seconds=4):
    def check():
        assert len(site.detached()) >= count

    site.world.eventually(check, timeout=MOVE)
    site.run(seconds)


def swap_to_green(site, count=2, seconds=4):
    site.edit(selector={"app": "green"})
    run_until_draining(site, count, seconds)


def undo_the_swap_with_a_new_leader(site, drain=LONG_DRAIN):
    serve(site, drain, settings={"readiness_gates": True})
    swap_to_green(site)
    site.edit(selector={"app": "blue"})
    site.start()


def assert_both_pods_keep_serving(site):
    for _ in range(LONG_DRAIN // 2):
        site.run(4)
        assert site.serving() == on_8080(POD_A, POD_B)


def assert_back_to_blue(site):
    # First the blue pods drain, and then the green one.
    site.run(2 * LONG_DRAIN + 120)
    assert (site.serving(), site.world.ips()) == (on_8080(POD_A, POD_B), FULL)
    assert site.cluster.condition()["reason"] == "Synced"


@pytest.mark.parametrize("gates", [False, True], ids=["pods unknown", "pods known"])
@pytest.mark.parametrize("first", ["the undo", "the new leader"])
def test_a_selector_swap_is_undone(site, drain, gates, first):
    serve(site, drain, settings={"readiness_gates": gates})
    swap_to_green(site)
    if first == "the new leader":
        site.start()
        site.run(5)
    site.edit(selector={"app": "blue"})
    if first == "the undo":
        site.start()
    assert_back_to_blue(site)


@pytest.mark.parametrize("undo_after", [0.05, 4], ids=["between attempts", "after the attempts"])
def test_a_selector_swap_is_undone_after_a_detach_that_got_no_answer(site, drain, undo_after):
    serve(site, drain)
    site.world.cloud.faults.add(NotJson(applied=True), "detach", times=100)
    swap_to_green(site, seconds=undo_after)
    site.edit(selector={"app": "blue"})
    site.world.cloud.faults.clear()
    assert_back_to_blue(site)


@pytest.mark.parametrize("attach", list(AttachDuringDrain))
@pytest.mark.parametrize("listing", list(Drain))
@pytest.mark.parametrize("leader", ["kept", "replaced"])
def test_a_selector_swap_is_undone_however_google_treats_a_drain(world, attach, listing, leader):
    site = Site(world, shows_health=False)
    world.cloud.behaviour.attach_during_drain, world.cloud.behaviour.drain = attach, listing
    serve(site, LONG_DRAIN, settings={"readiness_gates": True})
    swap_to_green(site)
    site.edit(selector={"app": "blue"})
    if leader == "replaced":
        site.start()
    assert_back_to_blue(site)


@pytest.mark.parametrize("joined", [True, False], ids=["joined", "terraform"])
def test_a_change_of_zones_is_undone(site, drain, joined):
    serve(site, drain, joined=joined)
    site.start(zone_mapping=f"{A}={B},{B}={A}")
    run_until_draining(site)
    site.start(zone_mapping=f"{A}={A},{B}={B}")
    assert_both_pods_keep_serving(site)
    assert_back_to_blue(site)


def test_a_rename_is_undone(site, drain):
    serve(site, drain, joined=True)
    site.edit({keys.NEG: exposing("next")})
    run_until_draining(site, 1)
    site.edit({keys.NEG: exposing("web")})
    site.start()
    assert_both_pods_keep_serving(site)
    assert_back_to_blue(site)
    assert site.world.ips("next") == {}


@pytest.mark.parametrize("failed_lists", [0, 3])
def test_a_new_leader_takes_no_endpoint_back_that_another_neg_holds(world, site, failed_lists):
    for number in range(1, 7):
        site.pod(f"pod-{number}", f"10.0.0.{number}")
    site.serve(drain_seconds=LONG_DRAIN, joined=True)
    site.edit({keys.NEG: exposing("next")})
    run_until_draining(site, 3, seconds=10)
    moved = site.detached()
    world.cloud.faults.add(Delay(5), "getBackendService", times=1)
    if failed_lists:
        error = HttpError(ErrorKind.UNAVAILABLE)
        world.cloud.faults.add(error, "listEndpoints", name="next", zone=A, times=failed_lists)
    site.start()
    site.run(LONG_DRAIN)
    to_old_name = (each for each in site.world.cloud.requests("attach") if each.name == "web")
    assert all(moved.isdisjoint(each.endpoints) for each in to_old_name)
    site.run(3 * LONG_DRAIN)
    assert (len(site.world.ips("next")[A]), site.world.ips()) == (6, {})


def undo_a_swap_with_a_new_leader_during_a_move(site, move):
    """The blue pod is in two NEGs when the selector is swapped."""
    site.pod("blue", POD_A)
    site.pod("green", GREEN, app="green")
    site.serve(drain_seconds=LONG_DRAIN, settings={"readiness_gates": True})
    if move == "rename":
        site.edit({keys.NEG: exposing("next")})
        site.run(60)
    else:
        site.start(zone_mapping=f"{A}={B},{B}={A}")
        run_until_draining(site, 1)
    site.edit(selector={"app": "green"})
    site.run(45)
    assert site.serving() == on_8080(GREEN)
    site.edit(selector={"app": "blue"})
    site.start()
    site.run(60)


@pytest.mark.parametrize("move", ["rename", "zone change"])
def test_an_endpoint_is_taken_back_although_it_is_in_a_neg_that_gives_it_no_traffic(site, move):
    undo_a_swap_with_a_new_leader_during_a_move(site, move)
    site.stop("green")
    site.run(2 * LONG_DRAIN)
    assert site.serving() == on_8080(POD_A)


def test_an_endpoint_that_is_in_one_neg_is_taken_back_before_the_backend_services_are_read(world, site):
    serve(site, LONG_DRAIN, joined=True, settings={"readiness_gates": True})
    swap_to_green(site)
    site.edit({keys.NEG: exposing("next")})
    site.run(10)
    site.edit(selector={"app": "blue"})
    world.cloud.faults.add(Delay(100), "getBackendService", times=3)
    site.start()
    site.run(45)
    assert on_8080(POD_A, POD_B) <= site.serving()


def test_a_hold_that_has_ended_does_not_begin_again_while_the_detach_is_retried(world):
    site = Site(world, shows_health=False)
    world.cloud.behaviour.attach_during_drain = AttachDuringDrain.STILL_REMOVED
    undo_a_swap_with_a_new_leader_during_a_move(site, "zone change")
    world.cloud.faults.add(HttpError(ErrorKind.UNAVAILABLE), "detach", times=1)
    site.stop("green")
    world.advance(2 * LONG_DRAIN)
    assert site.serving() == on_8080(POD_A)


def test_a_terminating_pod_does_not_wait_for_the_draining_timeout(site):
    site.pod("blue-c", "10.0.0.3")
    serve(site, LONG_DRAIN, settings={"readiness_gates": True})
    site.edit(selector={"app": "green"})
    site.run(3)
    site.start()
    site.run(1)
    site.stop("blue-c")
    site.run(PRE_STOP + 20)


def test_a_replacement_that_the_new_leader_attaches_waits_for_no_drain(site):
    serve(site, LONG_DRAIN)
    site.start()
    site.edit(selector={"app": "green"})
    site.run(45)
    assert site.serving() == on_8080(GREEN)


@pytest.mark.parametrize("after", [0.1, 1.9])
def test_a_selector_swap_is_undone_before_the_earlier_leaders_detach_has_landed(site, after):
    serve(site, LONG_DRAIN)
    swap_to_green(site, seconds=after)
    site.edit(selector={"app": "blue"})
    site.start()
    assert_back_to_blue(site)


def test_a_selector_swap_is_undone_in_two_steps(site):
    site.pod("blue", POD_A, labels={"tier": "web"})
    site.pod("green", GREEN, app="green", labels={"tier": "web"})
    site.serve(drain_seconds=LONG_DRAIN)
    swap_to_green(site, 1)
    site.edit(selector={"tier": "web"})
    site.start()
    site.run(40)
    site.edit(selector={"app": "blue"})
    site.run(2 * LONG_DRAIN + 120)
    assert site.serving() == on_8080(POD_A)


@pytest.mark.parametrize(
    ("fault", "method", "times"),
    [
        (Delay(35), "listEndpoints", 1),
        (Delay(35), "listOperations", 1),
        (HttpError(ErrorKind.UNAVAILABLE), "listOperations", 20),
    ],
)
def test_a_selector_swap_is_undone_while_the_new_leader_cannot_read(site, fault, method, times):
    serve(site, LONG_DRAIN)
    swap_to_green(site)
    site.world.cloud.faults.add(fault, method, zone=B, times=times)
    site.edit(selector={"app": "blue"})
    site.start()
    assert_back_to_blue(site)


@pytest.mark.parametrize("denied", [set(), {"compute.zoneOperations.list"}], ids=["listed", "denied"])
def test_a_new_leader_that_finds_no_open_detach_waits_for_no_drain(site, denied):
    serve(site, LONG_DRAIN)
    site.world.cloud.behaviour.denied_permissions = denied
    site.edit(selector={"app": "green"})
    site.run(3)
    site.start()
    site.run(45)
    assert (site.serving(), site.cluster.condition()["reason"]) == (on_8080(GREEN), "Synced")
    assert len(site.world.cloud.requests("listOperations")) == len([A, B])


@pytest.mark.parametrize(("gates", "others_drain"), [(False, False), (True, False), (True, True)])
def test_a_pod_that_is_deleted_during_a_failover_does_not_wait_for_a_drain(site, gates, others_drain):
    site.pod("blue-c", "10.0.0.3")
    serve(site, LONG_DRAIN, settings={"readiness_gates": gates})
    if others_drain:
        site.stop("blue-c")
        run_until_draining(site, 1)
    site.kill("blue-b")
    site.start()
    site.world.advance(65)
    assert on_8080(POD_B) <= site.detached()
    assert site.cluster.condition()["reason"] == "Synced"


def test_a_node_that_is_scaled_in_does_not_wait_for_an_earlier_leaders_drain(site):
    site.node("c", A, "172.16.0.2")
    serve(site, LONG_DRAIN, type="NodePort", annotations={keys.TARGET: "node-port"})
    site.scale_in("c", zone=A, ip="172.16.0.2")
    run_until_draining(site, 1)
    site.start()
    site.run(5)
    site.scale_in("b", zone=B, ip="172.16.1.1")
    site.run(2 * LONG_DRAIN)
    assert site.serving() == {("172.16.0.1", NODE_PORT)}


@pytest.mark.parametrize("paused", ["true", "false"])
def test_operations_are_listed_only_until_the_earlier_leaders_drains_end(site, paused):
    serve(site, LONG_DRAIN)
    swap_to_green(site)
    site.start()
    site.run(10)
    site.edit({keys.PAUSED: paused})
    site.run(LONG_DRAIN + 60)
    site.world.cloud.clear_requests()
    site.run(LONG_DRAIN)
    assert not site.world.cloud.requests("listOperations")


def test_a_new_leader_takes_draining_endpoints_back(site):
    undo_the_swap_with_a_new_leader(site)
    site.run(45)
    assert on_8080(POD_A, POD_B) <= site.serving()
    site.stop("green")
    assert_back_to_blue(site)


@pytest.mark.parametrize("attach", list(AttachDuringDrain))
def test_a_new_leader_asks_only_once_to_take_an_endpoint_back(world, site, attach):
    world.cloud.behaviour.attach_during_drain = attach
    undo_the_swap_with_a_new_leader(site)
    world.cloud.clear_requests()
    site.run(LONG_DRAIN - 30)
    assert sorted(each.endpoints for each in world.cloud.requests("attach")) == [
        ((POD_A, 8080),),
        ((POD_B, 8080),),
    ]
    assert_back_to_blue(site)


@pytest.mark.parametrize("kind", [ErrorKind.UNAUTHENTICATED, ErrorKind.FORBIDDEN])
def test_a_refused_list_of_operations_does_not_end_a_known_drain(world, site, kind):
    world.cloud.behaviour.attach_during_drain = AttachDuringDrain.REFUSED
    undo_the_swap_with_a_new_leader(site)
    site.run(10)
    world.cloud.faults.add(HttpError(kind), "listOperations", times=6)
    assert_back_to_blue(site)


@pytest.mark.parametrize("drain", [48, 50, 51])
def test_a_drain_ends_just_before_the_first_list_of_operations(world, site, drain):
    world.cloud.faults.add(Delay(0.5), "listEndpoints")
    fault = world.cloud.faults.add(HttpError(ErrorKind.UNAVAILABLE), "listOperations")
    undo_the_swap_with_a_new_leader(site, drain)
    site.run(40)
    world.cloud.faults.clear(fault)
    assert_back_to_blue(site)


def test_a_handover_ends_although_operations_can_never_be_listed(world, site):
    serve(site, LONG_DRAIN)
    world.cloud.faults.add(NotJson(403), "listOperations")
    site.edit(selector={"app": "green"})
    site.run(3)
    site.start()
    site.run(400)
    assert (site.serving(), site.cluster.condition()["reason"]) == (on_8080(GREEN), "Synced")


@pytest.mark.parametrize("kind", [ErrorKind.UNAVAILABLE, ErrorKind.NOT_READY])
@pytest.mark.parametrize("leader", ["kept", "replaced"])
def test_an_attach_that_takes_an_endpoint_back_is_repeated_after_a_passing_error(world, site, leader, kind):
    serve(site, LONG_DRAIN, settings={"readiness_gates": True})
    swap_to_green(site)
    fault = world.cloud.faults.add(HttpError(kind), "attach")
    site.edit(selector={"app": "blue"})
    if leader == "replaced":
        site.start()
    site.run(15)
    world.cloud.faults.clear(fault)
    site.run(60)
    site.stop("green")
    assert_back_to_blue(site)


def test_endpoints_are_taken_back_after_a_second_undo_too(site):
    undo_the_swap_with_a_new_leader(site)
    for app in ("green", "blue"):
        site.run(60)
        site.edit(selector={"app": app})
    site.run(60)
    site.stop("green")
    assert_back_to_blue(site)


@pytest.mark.parametrize("leader", ["kept", "replaced"])
def test_a_neg_that_is_busy_with_the_drain_is_asked_again_only_after_a_backoff(world, site, leader):
    serve(site, LONG_DRAIN, settings={"readiness_gates": True})
    world.cloud.behaviour.overlap = Overlap.NOT_READY
    swap_to_green(site)
    site.edit(selector={"app": "blue"})
    if leader == "replaced":
        site.start()
    site.run(30)
    world.cloud.clear_requests()
    site.run(LONG_DRAIN - 60)
    times = [each.time for each in world.cloud.requests("attach") if each.zone == A]
    assert min(later - earlier for earlier, later in pairwise(times)) > 5
    assert_back_to_blue(site)


def test_the_longest_drain_is_waited_out_although_operations_fail_to_be_listed(world, site):
    world.cloud.behaviour.attach_during_drain = AttachDuringDrain.STILL_REMOVED
    serve(site, 3600, settings={"readiness_gates": True})
    swap_to_green(site, seconds=0.1)
    site.edit(selector={"app": "blue"})
    site.start()
    site.run(3570)
    world.cloud.faults.add(HttpError(ErrorKind.UNAVAILABLE), "listOperations")
    site.run(300)
    assert site.serving() == on_8080(POD_A, POD_B)


def scale_down(site, drain, extra="10.0.0.3"):
    site.pod("last", POD_A)
    site.pod("extra", extra)
    site.serve(drain_seconds=drain, settings={"readiness_gates": True})
    site.cluster.edit_pod("extra", terminating=True)
    run_until_draining(site, 1, seconds=6)


def scale_down_with_a_new_leader(site, drain):
    scale_down(site, drain)
    site.start()
    site.run(2)


def start_a_gated_pod(site, timeout):
    site.pod("new", NEW, readiness_gates=[keys.GATE])
    ready_once_the_gate_opens(site, timeout)


def ready_once_the_gate_opens(site, timeout):
    """Does what a kubelet does."""

    def check():
        assert gated.gate(site.world, "new").get("status") == "True"

    site.world.eventually(check, timeout=timeout)
    site.set_ready(["new"], True)


@pytest.mark.parametrize("startup", [5, 15])
def test_the_last_pod_is_evicted_during_an_earlier_leaders_drain(site, drain, startup):
    scale_down_with_a_new_leader(site, drain)
    site.stop("last")
    site.run(startup)
    start_a_gated_pod(site, timeout=drain + 60)
    site.run(PRE_STOP + drain)
    assert site.serving() == on_8080(NEW)


@pytest.mark.parametrize("attach", [AttachDuringDrain.REFUSED, AttachDuringDrain.STILL_REMOVED])
@pytest.mark.parametrize("leader", ["kept", "replaced", "replaced earlier"])
def test_the_last_pod_does_not_leave_for_one_whose_address_still_drains(world, attach, leader):
    site = Site(world, shows_health=False)
    world.cloud.behaviour.attach_during_drain = attach
    scale_down(site, LONG_DRAIN, extra=NEW)
    site.kill("extra")
    if leader != "kept":
        site.start()
    if leader == "replaced earlier":
        site.run(5)
    site.stop("last")
    site.pod("new", NEW, readiness_gates=[keys.GATE])
    site.run(40)
    # This pod has had no time to settle, so it must not vouch for the first.
    site.pod("newer", "10.0.0.77", readiness_gates=[keys.GATE])
    world.advance(PRE_STOP - 41)
    assert on_8080(POD_A) <= site.serving()


def test_the_last_pod_leaves_in_time_for_an_earlier_leaders_replacement_that_awaits_a_join(site):
    site.pod("last", POD_A)
    site.serve(joined=True, settings={"readiness_gates": True})
    site.edit(joining("lb", "lb-later"))
    site.run(10)
    site.stop("last")
    site.pod("new", NEW, readiness_gates=[keys.GATE])
    site.run(4)
    site.start()
    site.run(2 * PRE_STOP)
    assert site.serving() == on_8080(NEW)


def test_the_last_pod_leaves_in_time_for_an_earlier_leaders_replacement_that_was_taken_back(site):
    scale_down(site, LONG_DRAIN)
    site.pod("new", NEW, readiness_gates=[keys.GATE])
    site.run(20)
    site.start()
    site.run(30)
    site.stop("last")
    ready_once_the_gate_opens(site, timeout=LONG_DRAIN + 60)
    site.run(PRE_STOP + LONG_DRAIN)
    assert site.serving() == on_8080(NEW)


def test_gates_open_in_the_end_although_a_known_drain_can_no_longer_be_followed(world, site):
    scale_down_with_a_new_leader(site, 60)
    world.cloud.behaviour.denied_permissions = {"compute.zoneOperations.list"}
    site.run(3660)
    start_a_gated_pod(site, timeout=120)
    site.run(10)
    assert site.serving() == on_8080(POD_A, NEW)
