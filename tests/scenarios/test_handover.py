"""Make before break: how long endpoints stay attached after they have stopped being wanted."""

import pytest

from negsync.model import keys
from negsync.sandbox.emulator import Delay, ErrorKind, HttpError, Lists, Redundant, ReplyLost
from negsync.sandbox.manifests import endpoint
from tests.harness import gated
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import EMPTY, FULL, hold

GREEN_A, GREEN_B = "10.0.0.2", "10.0.1.2"
GREEN = {A: {GREEN_A}, B: {GREEN_B}}
BOTH = {A: {POD_A, GREEN_A}, B: {POD_B, GREEN_B}}
NEVER_HEALTHY = 3600


def pods(*ips, **state):
    return [endpoint(ip, B if ip.startswith("10.0.1.") else A, pod=f"pod-{ip}", **state) for ip in ips]


def terminating(*ips, serving=True):
    return pods(*ips, ready=False, serving=serving, terminating=True)


def start(world, health_delay=10, shows_health=True, annotations=None, **settings):
    """The usual Service behind a load balancer, at rest and healthy. Operations take a second."""
    controller = world.start(**settings)
    world.web(endpoints=pods(POD_A, POD_B), annotations=annotations)
    world.wait_for_ips(FULL)
    hold(world, shows_health=shows_health, health_delay=health_delay)
    if shows_health:
        world.by_hand.set_health(A, "web", (POD_A, 8080), "HEALTHY")
        world.by_hand.set_health(B, "web", (POD_B, 8080), "HEALTHY")
    world.advance(60)
    world.cloud.behaviour.operation_latency = 1.0
    world.cloud.clear_requests()
    return controller


def no_detach_for(world, seconds):
    world.consistently(lambda: not world.cloud.requests("detach"), seconds)


def detach_within(world, seconds):
    world.eventually(lambda: world.cloud.requests("detach"), seconds)


def calls(world):
    """Without the periodic lists of each zone."""
    return sorted(str(each.method) for each in world.cloud.requests() if each.method != "list")


def test_the_last_working_endpoints_leave_only_after_their_replacement_works(world):
    start(world)
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    no_detach_for(world, 10.9)
    assert world.ips() == BOTH
    world.wait_for_ips(GREEN, timeout=4)
    assert world.cluster.condition()["reason"] == "Synced"


def test_where_no_health_is_shown_they_leave_when_their_replacement_has_settled(world):
    start(world, shows_health=False)
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    no_detach_for(world, 30.9)
    detach_within(world, 0.2)
    world.wait_for_ips(GREEN)
    assert len(world.cloud.requests("listEndpoints")) <= 4


def _fail_health_check(world):
    for zone, (ip,) in FULL.items():
        world.by_hand.set_health(zone, "web", (ip, 8080), "UNKNOWN")


def _attaches_fail(world):
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "attach")


def test_the_wait_of_endpoints_that_are_not_known_to_work_ends_at_the_timeout(world):
    start(world, NEVER_HEALTHY, handover_timeout="20s")
    _fail_health_check(world)
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    no_detach_for(world, 19.9)
    detach_within(world, 0.2)


def test_that_wait_ends_even_if_no_replacement_can_be_attached(world):
    start(world, shows_health=False)
    _attaches_fail(world)
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    no_detach_for(world, 29.9)
    world.wait_for_ips(EMPTY, timeout=2)


def test_endpoints_that_were_last_seen_healthy_stay_while_health_is_unreadable(world):
    start(world)
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "listEndpoints")
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    no_detach_for(world, 600)
    assert "their health cannot be read" in world.cluster.condition()["message"]


def test_a_stall_is_reported_after_the_timeout_and_costs_one_reading_in_thirty_seconds(world):
    controller = start(world, NEVER_HEALTHY)
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    world.consistently(lambda: world.cluster.condition()["reason"] == "Synced", 29.9)
    assert "shows none as HEALTHY" in world.wait_for_reason("HandoverStalled", timeout=0.2)["message"]
    world.advance(10)
    world.cloud.clear_requests()
    plans = controller.metric("controller_runtime_reconcile_total")
    world.advance(300)
    assert calls(world).count("listEndpoints") == 10
    assert controller.metric("controller_runtime_reconcile_total") - plans <= 21

    _leader_changes(world, controller)
    world.consistently(lambda: world.cluster.condition()["reason"] == "HandoverStalled", 120)


def test_a_timeout_of_zero_turns_the_wait_off(world):
    start(world, handover_timeout="0s")
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    detach_within(world, 0.1)
    world.wait_for_ips(GREEN)
    assert calls(world) == ["attach"] * 2 + ["detach"] * 2 + ["wait"] * 4


@pytest.mark.parametrize("leaving", [[], terminating(POD_A), pods(POD_A, ready=False)])
def test_an_ordinary_change_is_made_at_once_and_costs_two_calls(world, leaving):
    start(world)
    world.cluster.put_slice("web", [*leaving, *pods(POD_B)])
    detach_within(world, 0.1)
    world.advance(10)
    assert calls(world) == ["detach", "wait"]


def test_a_pod_leaves_at_once_while_one_that_is_as_new_stays(world):
    start(world, NEVER_HEALTHY)
    world.cluster.put_slice("web", pods(POD_A, POD_B, GREEN_A))
    world.advance(2)
    world.cluster.put_slice("web", pods(POD_B, GREEN_A))
    detach_within(world, 0.1)
    assert not world.cloud.requests("listEndpoints")


def test_a_pod_that_is_attached_but_still_new_does_not_let_the_last_old_one_go(world):
    start(world)
    world.cluster.put_slice("web", pods(POD_B, GREEN_A))
    world.advance(3)
    world.cloud.clear_requests()
    world.cluster.put_slice("web", pods(GREEN_A))
    no_detach_for(world, 7.9)
    detach_within(world, 3)


def test_a_swap_that_is_undone_detaches_only_the_new_pods(world):
    start(world)
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    world.advance(3)
    world.cluster.put_slice("web", pods(POD_A, POD_B))
    world.wait_for_ips(FULL, timeout=1.5)
    assert {ip for each in world.cloud.requests("detach") for ip, _ in each.endpoints} == {GREEN_A, GREEN_B}


def test_a_new_leader_goes_on_with_the_wait(world):
    first = start(world)
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    world.advance(3)
    first.stop()
    world.start()
    no_detach_for(world, 7.9)
    world.wait_for_ips(GREEN, timeout=4)


def test_the_old_name_of_a_rename_waits_for_its_own_load_balancer(world):
    start(world)
    world.cluster.annotate("web", {keys.NEG: {"exposed_ports": {"80": {"name": "new"}}}})
    world.wait_for_ips(FULL, "new")
    world.advance(60)
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    world.advance(10)
    assert world.ips("web") == world.ips("new") == BOTH
    world.wait_for_ips(GREEN, timeout=5)
    assert world.ips("new") == BOTH
    world.wait_for_ips(GREEN, "new", timeout=20)


def test_terminating_pods_that_serve_stay_however_late_the_replacement_comes(world):
    start(world)
    world.cluster.put_slice("web", terminating(POD_A, POD_B))
    no_detach_for(world, 300)
    world.cluster.put_slice("web", [*terminating(POD_A, POD_B), *pods(GREEN_A)])
    no_detach_for(world, 10.9)
    world.wait_for_ips({A: {GREEN_A}, B: set()}, timeout=4)


@pytest.mark.parametrize(
    "steps",
    [
        [terminating(POD_A, POD_B, serving=False)],
        [terminating(POD_A, POD_B), []],
    ],
    ids=["no longer serving", "stopped"],
)
def test_endpoints_that_do_not_work_are_not_waited_with(world, steps):
    start(world)
    for listed in steps:
        world.advance(1)
        world.cluster.put_slice("web", [*listed, *pods(GREEN_A) * (listed is steps[-1])])
    detach_within(world, 0.1)


def test_last_endpoints_that_turn_unready_get_five_seconds_and_do_not_wait_for_their_replacement(world):
    start(world)
    world.cloud.behaviour.refused_ips = {GREEN_A}
    world.cluster.put_slice("web", [*pods(POD_A, POD_B, ready=False), *pods(GREEN_A)])
    no_detach_for(world, 4.9)
    detach_within(world, 0.2)


@pytest.mark.parametrize("namespace", ["shop", "other"])
@pytest.mark.parametrize("taken_after", [None, 3])
def test_an_address_that_another_pod_has_taken_is_detached_at_once(world, namespace, taken_after):
    start(world, NEVER_HEALTHY)
    stranger = endpoint(POD_A, A, pod="stranger", ready=False)
    if taken_after is None:
        world.in_namespace(namespace).cluster.put_slice("db", [stranger])
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    if taken_after:
        no_detach_for(world, taken_after)
        world.in_namespace(namespace).cluster.put_slice("db", [stranger])
    detach_within(world, 1.01 if taken_after else 0.1)
    world.advance(5)
    assert world.ips() == {A: {GREEN_A}, B: {POD_B, GREEN_B}}


def test_an_address_of_a_pod_in_no_service_is_detached_at_once_where_pods_are_watched(world):
    start(world, NEVER_HEALTHY, readiness_gates=True)
    world.cluster.create_pod("job", ip=POD_A)
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    world.wait_for_ips({A: {GREEN_A}, B: {POD_B, GREEN_B}}, timeout=2)


def test_the_same_pods_in_a_preview_service_are_no_strangers(world):
    start(world)
    world.cluster.put_slice("preview", pods(POD_A, POD_B))
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    no_detach_for(world, 10)


def test_slices_that_are_deleted_and_written_again_cause_no_write(world):
    slices = {f"web-{n}": [(f"10.1.{n}.{host}", A) for host in range(1, 101)] for n in (1, 2, 3)}
    start(world)
    for name, listed in slices.items():
        world.cluster.put_slice("web", listed, name=name)
    world.advance(60)
    world.cloud.clear_requests()
    for name in slices:
        world.cluster.delete_slice(name)
        world.advance(0.2)
    for name, listed in slices.items():
        world.cluster.put_slice("web", listed, name=f"{name}-again")
        world.advance(0.2)
    world.advance(60)
    assert not world.cloud.writes()


def test_the_endpoints_of_a_deleted_slice_leave_after_five_seconds(world):
    start(world)
    world.cluster.put_slice("web", pods(GREEN_A), name="web-2")
    world.advance(60)
    world.cluster.delete_slice("web-2")
    no_detach_for(world, 4.9)
    world.wait_for_ips(FULL, timeout=1.2)


def test_the_last_endpoints_leave_after_five_seconds_if_no_replacement_appears(world):
    start(world)
    world.cluster.put_slice("web", [])
    no_detach_for(world, 4.9)
    world.wait_for_ips(EMPTY, timeout=1.2)


def test_a_replacement_that_appears_within_five_seconds_is_waited_for(world):
    start(world)
    world.cluster.put_slice("web", [])
    no_detach_for(world, 4)
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    no_detach_for(world, 10.9)
    world.wait_for_ips(GREEN, timeout=4)


def test_a_stranger_in_an_empty_neg_is_not_waited_with(world):
    start(world)
    world.cluster.put_slice("web", [])
    world.wait_for_ips(EMPTY)
    world.advance(60)
    world.cloud.clear_requests()
    world.by_hand.attach(A, "web", [("10.9.9.9", 80)])
    world.eventually(lambda: world.cloud.requests("listEndpoints"), 60)
    detach_within(world, 0.1)


def test_failing_open_keeps_the_listed_endpoints_until_one_is_ready(world):
    start(world, annotations={keys.FAIL_OPEN: "true"})
    world.cluster.put_slice("web", pods(POD_A, POD_B, GREEN_A, ready=False))
    world.consistently(lambda: not world.cloud.writes(), 600)

    world.cluster.put_slice("web", pods(POD_A, GREEN_A, ready=False))
    world.wait_for_ips({A: {POD_A}, B: set()}, timeout=7)
    world.advance(120)
    world.cluster.put_slice("web", [*pods(POD_A, ready=False), *pods(GREEN_A)])
    world.consistently(lambda: POD_A in world.ips()[A], 10)
    world.wait_for_ips({A: {GREEN_A}, B: set()}, timeout=5)


def test_failing_open_changes_nothing_while_an_endpoint_is_ready(world):
    start(world, annotations={keys.FAIL_OPEN: "true"})
    world.cluster.put_slice("web", [*pods(POD_A, ready=False), *pods(POD_B)])
    detach_within(world, 0.1)


def test_failing_open_survives_a_restart_but_not_a_new_pod_at_the_address(world):
    first = start(world, annotations={keys.FAIL_OPEN: "true"})
    world.cluster.put_slice("web", pods(POD_A, POD_B, ready=False))
    first.stop()
    world.start()
    no_detach_for(world, 120)
    world.cluster.put_slice(
        "web", [endpoint(POD_A, A, pod="another", ready=False), *pods(POD_B, ready=False)]
    )
    world.wait_for_ips({A: set(), B: {POD_B}}, timeout=1.2)


def test_an_excluded_zone_is_emptied_unless_the_port_would_have_nothing_left(world):
    start(world).stop()
    world.start(exclude_zones=A)
    world.wait_for_ips({A: set(), B: {POD_B}}, timeout=2)

    world.cluster.put_slice("web", [*pods(POD_A), *pods(POD_B, ready=False)])
    world.wait_for_ips({A: {POD_A}, B: {POD_B}}, timeout=2)
    world.wait_for_ips({A: {POD_A}, B: set()}, timeout=6)
    world.advance(60)

    world.cloud.clear_requests()
    world.cluster.put_slice("web", pods(POD_A, POD_B))
    no_detach_for(world, 10.9)
    world.wait_for_ips({A: set(), B: {POD_B}}, timeout=4)


def test_a_new_pod_in_an_excluded_zone_keeps_waiting_at_its_gate(world):
    gated.start(world, exclude_zones=A)
    gated.service(world)
    world.cluster.put_slice("web", pods(POD_B))
    gated.pod(world)
    gated.stays_closed(world)
    assert world.ips() == {A: set(), B: {POD_B}}


def test_a_watch_that_keeps_breaking_does_not_prolong_the_wait(world):
    start(world, NEVER_HEALTHY)
    _fail_health_check(world)
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    for readiness in ("auto", "healthy", "auto"):
        world.advance(8)
        world.kube.slices.break_watch()
        world.cluster.annotate("web", {keys.READINESS: readiness})
        world.advance(1)
        world.kube.slices.relist()
    detach_within(world, 3.1)


def test_an_endpoint_whose_attach_got_no_answer_is_not_taken_for_a_stranger(world):
    start(world)
    world.cloud.behaviour.operation_latency = 0.0
    world.cloud.faults.add(ReplyLost(), "attach", times=3)
    world.cloud.faults.add(Delay(3), "listEndpoints", times=1)
    world.cluster.put_slice("web", pods(GREEN_A, POD_A, POD_B))
    world.advance(2)
    world.cluster.put_slice("web", [])
    no_detach_for(world, 4.9)
    world.wait_for_ips(EMPTY)


def _leader_changes(world, first, **settings):
    first.stop()
    return world.start(**settings)


def test_a_new_leader_goes_on_waiting_with_a_terminating_pod(world):
    first = start(world)
    world.cluster.put_slice("web", [*terminating(POD_A, POD_B), *pods(GREEN_A, GREEN_B)])
    world.advance(3)
    _leader_changes(world, first)
    no_detach_for(world, 7.9)
    world.wait_for_ips(GREEN, timeout=4)


def test_a_new_leader_goes_on_waiting_if_it_reads_the_slices_after_the_negs(world):
    first = start(world)
    world.cluster.put_slice("web", pods(GREEN_A, GREEN_B))
    world.advance(2)
    world.kube.slices.break_watch()
    _leader_changes(world, first)
    world.advance(2)
    world.kube.slices.relist()
    no_detach_for(world, 6.9)
    world.wait_for_ips(GREEN, timeout=4)


def test_a_new_leader_goes_on_waiting_with_the_old_target_port(world):
    first = start(world)
    world.cluster.put_slice("web", pods(POD_A, POD_B), {"http": 9090})
    world.advance(3)
    _leader_changes(world, first)
    no_detach_for(world, 7.9)
    detach_within(world, 3)


def test_an_excluded_zone_that_is_needed_again_must_work_before_the_last_pod_leaves(world):
    _leader_changes(world, start(world), exclude_zones=A)
    world.advance(60)
    world.cloud.clear_requests()
    world.cluster.put_slice("web", [*pods(POD_A), *terminating(POD_B)])
    no_detach_for(world, 10.9)
    world.wait_for_ips({A: {POD_A}, B: set()}, timeout=4)


def test_moving_the_exclusion_to_another_zone_waits_for_the_zone_that_returns(world):
    first = _leader_changes(world, start(world), exclude_zones=A)
    world.advance(60)
    world.cloud.clear_requests()
    _leader_changes(world, first, exclude_zones=B)
    no_detach_for(world, 10.9)
    world.wait_for_ips({A: {POD_A}, B: set()}, timeout=4)


OUT_OF_RANGE = "10.0.1.200"
IN_RANGE = "shop=10.0.0.0/24,shop=10.0.1.0/25"


def test_a_pod_that_may_not_be_attached_does_not_let_an_excluded_zone_go(world):
    first = start(world)
    world.cluster.put_slice("web", pods(POD_A))
    world.advance(60)
    first.stop()
    world.cluster.put_slice("web", pods(POD_A, OUT_OF_RANGE))
    world.start(exclude_zones=A, allow_address_range=IN_RANGE)
    world.consistently(lambda: world.ips() == {A: {POD_A}, B: set()}, 120)


def test_a_pod_that_may_not_be_attached_does_not_end_failing_open(world):
    start(world, annotations={keys.FAIL_OPEN: "true"}, allow_address_range=IN_RANGE)
    world.cluster.put_slice("web", [*pods(POD_A, POD_B, ready=False), *pods(OUT_OF_RANGE)])
    world.consistently(lambda: world.ips() == FULL, 120)


@pytest.mark.parametrize("listed", [pods(POD_A, POD_B, ready=False), terminating(POD_A, POD_B)])
@pytest.mark.parametrize("written_again", [True, False])
def test_held_endpoints_outlast_their_slice_by_five_seconds(world, listed, written_again):
    start(world, annotations={keys.FAIL_OPEN: "true"})
    world.cluster.put_slice("web", listed)
    world.advance(60)
    world.cluster.delete_slice("web-1")
    no_detach_for(world, 4.9)
    if written_again:
        world.cluster.put_slice("web", listed, name="web-2")
        no_detach_for(world, 120)
    else:
        world.wait_for_ips(EMPTY, timeout=1.2)


def test_a_terminating_pod_whose_slice_is_deleted_leaves_once_its_address_is_taken(world):
    start(world)
    world.cluster.put_slice("web", terminating(POD_A, POD_B))
    world.advance(60)
    world.cluster.delete_slice("web-1")
    world.cluster.put_slice("db", [endpoint(POD_A, A, pod="stranger")])
    world.wait_for_ips({A: set(), B: {POD_B}}, timeout=2.1)


def test_a_port_whose_endpoints_are_unknown_is_not_planned_every_second(world):
    first = start(world)
    world.kube.slices.break_watch()
    controller = _leader_changes(world, first)
    world.advance(60)
    before = controller.metric("controller_runtime_reconcile_total")
    world.advance(60)
    assert before > 0
    assert controller.metric("controller_runtime_reconcile_total") - before < 10


@pytest.mark.parametrize(("retired", "home"), [(A, B), (B, A)])
def test_health_counts_in_whichever_of_an_addresses_zones_shows_it(world, retired, home):
    first = world.start()
    world.web(endpoints=[endpoint(POD_A, retired, pod="blue")])
    world.wait_for_ips({retired: {POD_A}, home: set()})
    hold(world, zones=[home], shows_health=True, health_delay=19)
    hold(world, zones=[retired, home], backend_service="shows-no-health")
    first.stop()
    world.start(neg_zones=home)
    world.advance(400)
    assert world.ips() == {home: {POD_A}, retired: set()}

    world.cloud.clear_requests()
    world.cluster.put_slice("web", [endpoint(GREEN_A, home, pod="green")])
    no_detach_for(world, 18.9)
    detach_within(world, 5)


def test_a_copy_that_drains_in_another_zone_does_not_use_up_the_time_for_a_handover(world):
    world.start()
    world.web(endpoints=pods(POD_A))
    world.wait_for_ips({A: {POD_A}, B: set()})
    hold(world, drain_seconds=3600, shows_health=True, health_delay=30)
    world.by_hand.attach(B, "web", [(POD_A, 8080)])
    detach_within(world, 60)
    world.advance(400)

    world.cloud.clear_requests()
    world.cluster.put_slice("web", pods(POD_A, GREEN_A))
    world.advance(2)
    world.cluster.put_slice("web", [*terminating(POD_A), *pods(GREEN_A)])
    no_detach_for(world, 27)
    detach_within(world, 6)


def test_a_pod_is_not_taken_for_the_one_that_had_its_address_in_another_zone(world):
    world.start()
    world.web(endpoints=[endpoint(POD_A, A, pod="first"), *pods(GREEN_A)])
    world.wait_for_ips({A: {POD_A, GREEN_A}, B: set()})
    hold(world, drain_seconds=600)
    for others in (
        pods(GREEN_A),
        [*pods(GREEN_A), endpoint(POD_A, B, pod="second", ready=False, serving=False)],
        [*pods(GREEN_A), endpoint(POD_A, B, pod="second")],
        [endpoint(POD_A, B, pod="second")],
    ):
        world.cluster.put_slice("web", others)
        world.advance(40)

    world.cloud.clear_requests()
    ending = endpoint(POD_A, B, pod="second", ready=False, serving=True, terminating=True)
    world.cluster.put_slice("web", [ending])
    no_detach_for(world, 100)
    assert world.ips()[B] == {POD_A}


@pytest.mark.parametrize("redundant", Redundant)
def test_a_lagging_list_does_not_make_a_replacement_of_an_endpoint_that_was_detached(world, redundant):
    start(world, shows_health=False)
    behaviour = world.cloud.behaviour
    behaviour.operation_latency, behaviour.lists, behaviour.stale_seconds = 8.0, Lists.STALE, 2.0
    behaviour.redundant = redundant
    world.cluster.put_slice("web", pods(POD_B))
    world.advance(7)
    world.cluster.put_slice("web", pods(POD_A))
    world.consistently(lambda: any(world.ips().values()), 40)
    world.wait_for_ips({A: {POD_A}, B: set()})


def test_a_lagging_list_does_not_make_a_replacement_of_an_endpoint_whose_detach_got_no_answer(world):
    start(world, shows_health=False)
    behaviour = world.cloud.behaviour
    behaviour.operation_latency, behaviour.lists, behaviour.stale_seconds = 0.0, Lists.STALE, 2.0
    world.cloud.faults.add(ReplyLost(), "detach", times=3)
    world.cluster.put_slice("web", [*pods(POD_A, ready=False, serving=False), *pods(POD_B)])
    world.advance(0.9)
    world.cluster.put_slice("web", pods(POD_A))
    world.consistently(lambda: any(world.ips().values()), 40)
    assert world.ips() == {A: {POD_A}, B: set()}
