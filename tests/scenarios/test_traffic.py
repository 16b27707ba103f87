"""Changes are judged by the requests that they lose and the connections that they cut.

`site.run` fails on either. Each test runs with health shown and not shown, and with the leader kept and
replaced midway, unless it says why not.
"""

import pytest
from msgspec.structs import replace

from negsync.model import keys
from negsync.model.objects import ServicePort
from negsync.sandbox.emulator import (
    Delay,
    Drain,
    ErrorKind,
    HttpError,
    Lists,
    NotJson,
    ReplyLost,
    SlowOperation,
    Timing,
)
from tests.harness import gated
from tests.harness.base import POD_A, POD_B, A, B, C
from tests.harness.scenes import (
    A_LONG_WHILE,
    EMPTY,
    FULL,
    OTHER_UID,
    SLOW_RETRY,
    STRANGER,
    exposing,
    make_negs,
    on_8080,
    status_of,
    warning,
)
from tests.harness.site import DRAIN, MOVE, NODE_PORT, PRE_STOP, THEIR_POD, Site, joining

NEW_A, NEW_B = "10.0.0.2", "10.0.1.2"
PATCH = "patchBackendService"
SETTLE = 30
# Several times the default of --handover-timeout.
STALL = 150
LONG_DRAIN = 3600

# Where no health is shown, negsync cannot see that an endpoint fails its health check.
only_with_health = pytest.mark.parametrize("health", ["shown"])
# For tests that time one reaction, or in which a change of leader would make no difference.
only_one_leader = pytest.mark.parametrize("leader", ["kept"])
either_owner = pytest.mark.parametrize("joined", [True, False], ids=["joined", "terraform"])


@pytest.fixture(params=["shown", "hidden"])
def health(request):
    return request.param


@pytest.fixture(params=["kept", "replaced"])
def leader(request):
    return request.param


@pytest.fixture
def site(world, health, leader):
    return Site(world, shows_health=health == "shown", replaces_leader=leader == "replaced")


def serve_two_pods(site, **options):
    site.pod("old-a", POD_A, labels={"tier": "web"})
    site.pod("old-b", POD_B, "b", labels={"tier": "web"})
    site.serve(**options)


def serve_pods(site, count, **options):
    """Spreads them over both zones, and returns their addresses by zone."""
    ips = {A: set(), B: set()}
    for number in range(count):
        zone, node = ((A, "a"), (B, "b"))[number % 2]
        ips[zone].add(ip := f"10.0.{number % 2}.{number + 1}")
        site.pod(f"pod-{number}", ip, node)
    site.serve(**options)
    return ips


def backends_of(name, zones=(A, B)):
    return {(zone, name) for zone in zones}


def http(port=80, target="http"):
    return (ServicePort(port, "http", target_port=target),)


# Everyday changes. Each makes its change, and returns the endpoints that should get the requests in the end.


def rolling_update(site, settings):
    serve_two_pods(site, settings=settings)
    for node, ip in (("a", NEW_A), ("b", NEW_B)):
        site.pod(f"new-{node}", ip, node)
        site.stop(f"old-{node}")
        site.world.advance(1)
    return on_8080(NEW_A, NEW_B)


def selector_swap(site, settings):
    serve_two_pods(site, settings=settings)
    site.pod("green", NEW_A, app="green")
    site.edit(selector={"app": "green"})
    return on_8080(NEW_A)


def target_port_change(site, settings):
    serve_two_pods(site, settings=settings)
    site.edit(ports=http(target="next"))
    return {(POD_A, 9090), (POD_B, 9090)}


def change_of_target(site, settings):
    serve_two_pods(site, settings=settings, type="NodePort")
    site.edit({keys.TARGET: "node-port"})
    return {("172.16.0.1", NODE_PORT), ("172.16.1.1", NODE_PORT)}


def nodes_are_consolidated(site, settings):
    serve_two_pods(site, settings=settings, type="NodePort", annotations={keys.TARGET: "node-port"})
    site.node("large", A, "172.16.0.2")
    site.scale_in("a", zone=A, ip="172.16.0.1")
    site.scale_in("b", zone=B, ip="172.16.1.1")
    return {("172.16.0.2", NODE_PORT)}


CHANGES = [rolling_update, selector_swap, target_port_change, change_of_target, nodes_are_consolidated]


@pytest.mark.parametrize("change", CHANGES)
def test_an_everyday_change_loses_no_request(site, change):
    expected = change(site, {})
    site.replace_leader_midway()
    site.run(STALL)
    assert site.serving() == expected


@only_with_health
@only_one_leader
@pytest.mark.parametrize("change", CHANGES)
def test_the_same_change_loses_requests_with_the_handover_turned_off(world, site, change):
    expected = change(site, {"handover_timeout": "0s"})
    world.advance(STALL)
    assert site.serving() == expected
    assert site.traffic().lost_seconds > 2


@only_one_leader
@pytest.mark.parametrize("health", ["hidden"])
@pytest.mark.parametrize("change", [selector_swap, target_port_change])
def test_with_no_health_shown_the_old_endpoints_stay_until_the_new_ones_have_settled(site, change):
    change(site, {})
    site.run(SETTLE - 1)
    assert site.detached() == set()
    site.run(10)
    assert site.detached() == on_8080(POD_A, POD_B)


@only_with_health
@only_one_leader
@pytest.mark.parametrize(("taint", "loses"), [("ToBeDeletedByClusterAutoscaler", False), ("unknown", True)])
def test_a_node_that_is_scaled_in_is_detached_in_time_only_because_of_its_taint(world, site, taint, loses):
    serve_two_pods(site, type="NodePort", annotations={keys.TARGET: "node-port"})
    site.scale_in("b", taint, zone=B, ip="172.16.1.1")
    world.advance(STALL)
    assert site.serving() == {("172.16.0.1", NODE_PORT)}
    assert bool(site.traffic().losses) == loses


def test_pods_that_are_all_unready_for_a_second_are_not_detached(site):
    serve_two_pods(site)
    site.set_ready(["old-a", "old-b"], False)
    site.replace_leader_midway(after=[0.5])
    site.run(1)
    site.set_ready(["old-a", "old-b"], True)
    site.world.advance(STALL)
    assert site.detached() == set()
    site.run(0)


@only_with_health
@only_one_leader
def test_a_replacement_is_waited_for_until_every_load_balancer_has_checked_it(world, site):
    serve_two_pods(site)
    world.by_hand.create_backend_service("slow", shows_health=True, traffic=Timing(health_check=20))
    for zone in (A, B):
        world.by_hand.put_backend("slow", zone, "web")
    site.run(STALL)
    world.by_hand.clear_traffic("slow")
    site.pod("green", NEW_A, app="green")
    site.edit(selector={"app": "green"})
    site.run(STALL)
    assert (world.by_hand.serving("slow"), world.by_hand.traffic("slow").losses) == (on_8080(NEW_A), ())


@only_with_health
@only_one_leader
@pytest.mark.parametrize("change", [{"neg_zones": B}, {"zone_mapping": f"{A}={B},{B}={B}"}], ids=str)
def test_a_change_of_zone_does_not_rely_on_the_health_of_a_backend_service_just_joined(world, site, change):
    site.pod("only", POD_A)
    site.serve()
    world.by_hand.create_backend_service("lb-quick", shows_health=True, traffic=Timing(health_check=1))
    world.by_hand.create_backend_service("slow", shows_health=True, traffic=Timing(health_check=20))
    for zone in (A, B):
        world.by_hand.remove_backend("lb", zone, "web")
        world.by_hand.put_backend("slow", zone, "web")
    world.advance(STALL)
    world.by_hand.clear_traffic("slow")
    site.edit(joining("lb-quick"))
    site.start(**change)
    world.advance(STALL)
    assert (world.ips()[B], world.by_hand.traffic("slow").losses) == ({POD_A}, ())


# Replacements that do not work.


def swap_to_a_failing_pod(site):
    site.pod("green", NEW_A, app="green", answers=False)
    site.edit(selector={"app": "green"})
    return [(NEW_A, 8080)]


def mistype_the_target_port(site):
    site.edit(ports=http(target=8008))
    return [(POD_A, 8008), (POD_B, 8008)]


@only_with_health
@pytest.mark.parametrize("mistake", [swap_to_a_failing_pod, mistype_the_target_port])
def test_healthy_endpoints_stay_for_as_long_as_their_replacements_fail(world, site, mistake):
    serve_two_pods(site)
    replacements = mistake(site)
    site.replace_leader_midway()
    site.run(A_LONG_WHILE)
    assert site.serving() == on_8080(POD_A, POD_B)
    assert world.wait_for_reason("HandoverStalled")["status"] == "False"

    for ip, port in replacements:
        site.by_hand.set_answering(ip, [8080, port])
    site.run(STALL)
    assert site.serving() == set(replacements)
    world.wait_for_reason("Synced")


@only_with_health
@only_one_leader
def test_a_stalled_handover_costs_one_reading_and_one_plan_in_30_seconds(world, site):
    serve_two_pods(site)
    swap_to_a_failing_pod(site)
    controller = site.start()
    site.run(STALL)
    world.cloud.clear_requests()
    plans = controller.metric("controller_runtime_reconcile_total", controller="service")
    site.run(300)
    assert len(world.cloud.requests("listEndpoints")) == 10
    assert controller.metric("controller_runtime_reconcile_total", controller="service") - plans == 10


@only_with_health
def test_an_endpoint_that_has_long_been_unhealthy_is_no_replacement(world, site):
    serve_two_pods(site)
    site.pod("green", NEW_A, app="green", labels={"tier": "web"}, answers=False)
    site.edit(selector={"tier": "web"})
    site.run(35)
    assert world.ips() == {A: {POD_A, NEW_A}, B: {POD_B}}
    site.edit(selector={"app": "green"})
    site.replace_leader_midway()
    site.run(STALL)
    assert site.detached() == set()
    world.wait_for_reason("HandoverStalled")


@pytest.mark.parametrize(("health", "proof"), [("shown", "health"), ("hidden", "pods"), ("hidden", "slices")])
def test_working_endpoints_stay_while_google_refuses_their_replacement(world, site, proof):
    serve_two_pods(site, settings={"readiness_gates": proof == "pods"})
    if proof == "slices":
        site.cluster.create_service("blue", selector={"app": "blue"})
    world.cloud.behaviour.refused_ips = {NEW_A}
    site.pod("green", NEW_A, app="green")
    site.edit(selector={"app": "green"})
    site.replace_leader_midway()
    site.run(STALL)
    assert world.ips() == FULL
    warning(world, "HandoverStalled")

    world.cloud.behaviour.refused_ips = set()
    site.run(A_LONG_WHILE)
    assert site.serving() == on_8080(NEW_A)


@only_with_health
def test_a_held_endpoint_that_dies_leaves_at_the_next_reading_of_its_health(world, site):
    serve_two_pods(site)
    swap_to_a_failing_pod(site)
    site.replace_leader_midway()
    site.run(STALL)
    site.kill("old-a")
    # The health check takes 5 s, and a stalled handover reads one of the two zones every 30 s.
    world.advance(70)
    assert site.detached() == on_8080(POD_A)


@only_with_health
def test_a_held_endpoint_whose_pod_turns_unready_leaves_at_once(site):
    serve_two_pods(site)
    mistype_the_target_port(site)
    site.replace_leader_midway()
    site.run(STALL)
    site.set_ready(["old-a"], False)
    site.run(2)
    assert site.detached() & on_8080(POD_A, POD_B) == on_8080(POD_A)
    site.run(STALL)
    assert site.serving() == on_8080(POD_B)


@only_with_health
def test_held_endpoints_stay_when_all_their_pods_are_unready_for_a_second(world, site):
    serve_two_pods(site)
    mistype_the_target_port(site)
    site.replace_leader_midway()
    site.run(STALL)
    site.set_ready(["old-a", "old-b"], False)
    site.run(1)
    site.set_ready(["old-a", "old-b"], True)
    site.run(STALL)
    assert site.serving() == on_8080(POD_A, POD_B)
    assert "stop the old pods" not in world.wait_for_reason("HandoverStalled")["message"]


@only_with_health
def test_a_held_pod_serves_until_it_stops_and_then_leaves_at_once(site):
    serve_two_pods(site, settings={"readiness_gates": True})
    swap_to_a_failing_pod(site)
    site.replace_leader_midway()
    site.run(STALL)
    site.stop("old-a")
    site.run(PRE_STOP - 1)
    assert site.detached() == set()
    site.world.advance(2)
    assert site.detached() == on_8080(POD_A)


@pytest.mark.parametrize("proof", ["pods", "slices"])
def test_old_pods_that_terminate_right_after_a_selector_swap_are_handed_over(site, proof):
    site.cluster.create_service("blue", selector={"app": "blue"})
    expected = selector_swap(site, {"readiness_gates": proof == "pods"})
    site.run(0.5)
    site.stop("old-a")
    site.stop("old-b")
    site.replace_leader_midway(after=[3])
    site.run(STALL)
    assert site.serving() == expected


def test_a_terminating_pod_does_not_wait_for_a_join_that_it_lacks_itself(site):
    serve_two_pods(site, joined=True)
    site.edit(joining("lb", "lb-mistyped"))
    site.replace_leader_midway()
    site.run(STALL)
    site.stop("old-a")
    site.run(STALL)
    assert site.serving() == on_8080(POD_B)


@only_with_health
def test_a_rename_whose_only_endpoint_fails_in_the_new_neg_is_reported(world, site):
    serve_pods(site, 1, joined=True)
    site.edit({keys.NEG: exposing("next")})
    site.run(3)
    site.by_hand.set_health(A, "next", (POD_A, 8080), "UNHEALTHY")
    site.replace_leader_midway()
    site.run(STALL + SETTLE)
    assert world.wait_for_reason("HandoverStalled")["status"] == "False"
    assert world.ips("web")[A] == {POD_A}


@only_with_health
def test_a_held_address_that_another_pod_takes_leaves_at_once(site):
    serve_two_pods(site)
    site.cluster.create_service("other", selector={"app": "other"})
    swap_to_a_failing_pod(site)
    site.replace_leader_midway()
    site.run(STALL)
    site.kill("old-a")
    site.pod("stranger", POD_A, app="other")
    site.run(2)
    assert site.detached() == on_8080(POD_A)


@only_one_leader
def test_a_port_with_no_replacement_in_sight_is_emptied_after_five_seconds(world, site):
    serve_two_pods(site)
    site.edit(selector={"app": "nothing"})
    site.run(4.5)
    assert site.detached() == set()
    site.run(1.5)
    assert site.detached() == on_8080(POD_A, POD_B)
    world.wait_for_ips(EMPTY, timeout=DRAIN + 5)


def test_a_gate_waits_until_its_zones_neg_has_joined(world, site):
    site.pod("old-a", POD_A)
    site.serve(joined=True, settings={"neg_zones": A, "readiness_gates": True})
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), PATCH)
    site.start(neg_zones=f"{A},{B}")
    site.pod("new", NEW_B, "b", readiness_gates=[keys.GATE])
    site.replace_leader_midway()
    gated.stays_closed(world)
    assert (world.ips()[B], site.backends()) == ({NEW_B}, {(A, "web")})

    world.cloud.faults.clear()
    world.eventually(lambda: gated.gate(world).get("status") == "True", timeout=SLOW_RETRY + STALL)
    assert (NEW_B, 8080) in site.serving()
    site.cluster.edit_pod("new", ready=True)
    site.stop("old-a")
    site.run(STALL)
    assert site.serving() == on_8080(NEW_B)


# Moves to another NEG.


@pytest.mark.parametrize(("pods", "at_a_time"), [(1, 1), (2, 1), (5, 2)])
def test_a_joined_neg_is_renamed_half_at_a_time(world, site, pods, at_a_time):
    ips = serve_pods(site, pods, joined=True)
    site.edit({keys.NEG: exposing("next")})
    site.replace_leader_midway()
    site.run()
    assert site.traffic().most_duplicated <= at_a_time
    assert (world.ips("next"), world.ips("web")) == (ips, {})
    assert (site.backends(), world.status()) == (backends_of("next"), status_of("next"))


@pytest.mark.parametrize(
    ("pods", "after", "last"), [(1, 20, "last"), (4, 8, "last"), (4, 45, "last"), (5, 20, "web")]
)
def test_a_second_rename_during_a_joined_rename_ends(world, site, pods, after, last):
    ips = serve_pods(site, pods, joined=True)
    site.edit({keys.NEG: exposing("next")})
    site.run(after)
    assert site.backends() == backends_of("web") | backends_of("next")
    site.edit({keys.NEG: exposing(last)})
    site.replace_leader_midway()
    site.run()
    assert (world.ips(last), world.ips("next")) == (ips, {})
    assert (site.backends(), world.status()) == (backends_of(last), status_of(last))


def test_a_second_rename_during_the_first_ones_drain_waits_for_its_own_endpoints_to_work(world, site):
    ips = serve_pods(site, 1, joined=True, drain_seconds=LONG_DRAIN)
    site.edit({keys.NEG: exposing("next")})
    site.run(200)
    backends = site.by_hand.backend_service("lb")["backends"]
    assert [each["capacityScaler"] for each in backends if each["group"].endswith("/web")] == [0, 0]
    site.edit({keys.NEG: exposing("last")})
    site.replace_leader_midway()
    site.run()
    assert world.ips("last") == ips


@only_one_leader
@pytest.mark.parametrize("backend_service", ["lb", "lb-next"])
def test_new_pods_are_not_all_in_two_former_names_while_a_third_cannot_join(world, site, backend_service):
    serve_two_pods(site, joined=True)
    site.create_load_balancer("lb-next")
    site.edit({keys.NEG: exposing("next")})
    site.run(8)
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), PATCH)
    site.edit({keys.NEG: exposing("last"), **joining(backend_service)})
    new = [f"10.0.0.{host}" for host in range(10, 14)]
    for ip in new:
        site.pod(f"new-{ip}", ip)
    site.run(STALL)
    assert site.backends() == backends_of("web") | backends_of("next")
    assert site.serving() == on_8080(POD_A, POD_B, *new)
    assert site.traffic().most_duplicated <= 3


@only_one_leader
def test_pods_that_return_during_their_drain_do_not_all_go_back_into_two_names(world, site):
    serve_pods(site, 4, joined=True)
    site.edit({keys.NEG: exposing("next")})
    site.run(8)
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), PATCH)
    site.edit({keys.NEG: exposing("last")})
    site.run(60)
    pods = [f"pod-{number}" for number in range(4)]
    for name in ("web", "next"):
        for number in range(4):
            world.by_hand.attach((A, B)[number % 2], name, on_8080(f"10.0.{number % 2}.{number + 1}"))
    site.start()
    site.set_ready(pods, False)
    world.advance(10)

    site.set_ready(pods, True)
    world.advance(MOVE)

    web, following = (set().union(*world.ips(name).values()) for name in ("web", "next"))
    assert (len(web | following), len(web & following)) == (4, 2)


@only_one_leader
def test_an_attach_with_an_unknown_result_counts_towards_the_half_that_moves(world, site):
    serve_pods(site, 4, joined=True)
    world.cloud.behaviour.lists = Lists.STALE
    world.cloud.behaviour.operation_latency = 0.0
    # The zone whose endpoints would otherwise go first gets its NEG later.
    world.cloud.faults.add(SlowOperation(2), "insert", zone=A)
    world.cloud.faults.add(NotJson(applied=True), "attach", name="next", zone=B, times=10)
    site.edit({keys.NEG: exposing("next")})
    site.run()
    assert site.traffic().most_duplicated <= 2
    assert site.backends() == backends_of("next")


@only_one_leader
def test_an_attach_that_failed_is_the_one_that_moves_when_it_is_tried_again(world, site):
    serve_pods(site, 3, joined=True)
    world.cloud.faults.add(HttpError(ErrorKind.NOT_READY), "attach", name="next", times=3)

    site.edit({keys.NEG: exposing("next")})
    site.run()

    assert (site.traffic().most_duplicated, site.backends()) == (1, backends_of("next"))


@only_one_leader
def test_a_former_name_that_is_a_backend_only_where_it_is_empty_does_not_stall_a_rename(world, site):
    site.pod("old-b", POD_B, "b")
    site.pod("also-b", "10.0.1.3", "b")
    site.serve(joined=True)
    site.edit({keys.NEG: exposing("next")})
    world.eventually(lambda: site.backends() >= backends_of("next"))
    world.by_hand.remove_backend("lb", B, "web")
    site.start()
    world.advance(MOVE)

    assert world.ips("next")[B] == {POD_B, "10.0.1.3"}
    assert world.cluster.condition()["reason"] == "Synced"


def test_a_rename_moves_nothing_until_the_new_neg_has_joined(world, site):
    serve_two_pods(site, joined=True)
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), PATCH)
    site.edit({keys.NEG: exposing("next")})
    site.replace_leader_midway()
    site.run(STALL)
    assert world.ips() == FULL

    world.cloud.faults.clear()
    site.run()
    assert site.traffic().most_duplicated <= 1
    assert (world.ips("next"), site.backends()) == (FULL, backends_of("next"))


@either_owner
def test_pods_that_are_mapped_to_another_zone_move_half_at_a_time(world, site, joined):
    ips = serve_pods(site, 4, joined=joined, settings={"neg_zones": f"{A},{B},{C}"})
    site.start(zone_mapping=f"{A}={C},{B}={C}")
    site.replace_leader_midway()
    site.run()
    assert site.traffic().most_duplicated <= 2
    assert world.ips() == {A: set(), B: set(), C: ips[A] | ips[B]}


@only_one_leader
def test_a_move_ends_if_the_zones_change_again_during_it(world, site):
    site.pod("only", POD_A)
    site.serve(joined=True, settings={"neg_zones": f"{A},{B},{C}"})
    site.start(zone_mapping=f"{A}={C}")
    site.run(4)
    assert world.ips() == {A: {POD_A}, B: set(), C: {POD_A}}
    site.start(zone_mapping=f"{A}={B}")
    site.run()
    assert world.ips() == {A: set(), B: {POD_A}, C: set()}


@only_one_leader
def test_an_endpoint_whose_new_neg_is_missing_counts_towards_the_half_that_moves(world, site):
    serve_two_pods(site, joined=True)
    site.start(zone_mapping=f"{A}={B},{B}={A}")
    site.run(3)
    assert world.ips() == {A: {POD_A}, B: {POD_A, POD_B}}
    world.cloud.faults.add(HttpError(ErrorKind.QUOTA), "insert")
    site.start(neg_zones=f"{A},{B},{C}", zone_mapping=f"{A}={C},{B}={A}")
    site.run(STALL)
    world.cloud.faults.clear()
    site.run()
    assert site.traffic().most_duplicated == 1
    assert world.ips() == {A: {POD_B}, B: set(), C: {POD_A}}


def test_pods_leave_their_zones_neg_only_once_the_new_one_is_a_backend(world, site):
    serve_two_pods(site)
    site.start(neg_zones=f"{A},{B},{C}", zone_mapping=f"{A}={C},{B}={C}")
    site.replace_leader_midway()
    site.run(STALL)
    assert site.serving() == on_8080(POD_A, POD_B)

    site.by_hand.put_backend("lb", C, "web")
    site.run()
    assert site.traffic().most_duplicated <= 1
    assert world.ips() == {**EMPTY, C: {POD_A, POD_B}}


@only_one_leader
@pytest.mark.parametrize("health", ["hidden"])
def test_pods_do_not_move_blindly_if_the_backend_services_may_not_be_listed(world, site):
    serve_two_pods(site, settings={"neg_zones": f"{A},{B},{C}"})
    world.cloud.behaviour.denied_permissions = {"compute.backendServices.list"}
    site.start(zone_mapping=f"{A}={C},{B}={C}")
    site.run(STALL)
    assert site.detached() == set()
    assert "compute.backendServices.list" in world.wait_for_reason("PermissionDenied")["message"]

    site.edit({keys.READINESS: "attached"})
    site.run()
    assert world.ips() == {**EMPTY, C: {POD_A, POD_B}}


@pytest.mark.parametrize("green", ["unready", "lacks the port"])
@only_with_health
def test_healthy_endpoints_stay_while_their_replacements_cannot_be_attached_yet(world, site, green):
    serve_two_pods(site)
    if green == "unready":
        site.pod("green", NEW_A, app="green", ready=False)
        site.edit(selector={"app": "green"})
    else:
        site.edit(ports=http(target="htpp"))
    site.replace_leader_midway()
    site.run(STALL)
    assert "none is ready" in world.wait_for_reason("HandoverStalled")["message"]


@pytest.mark.parametrize("change", [selector_swap, target_port_change])
def test_a_new_leader_that_watches_pods_does_not_take_the_old_ones_for_strangers(site, change):
    expected = change(site, {"readiness_gates": True})
    site.replace_leader_midway()
    site.run(STALL)
    assert site.serving() == expected


def test_a_joined_rename_never_empties_the_old_neg_for_another_load_balancer(world, site):
    serve_pods(site, 4, joined=True)
    site.create_load_balancer("terraform")
    for zone in (A, B):
        site.by_hand.put_backend("terraform", zone, "web")
    site.count_requests()
    site.by_hand.clear_traffic("terraform")
    site.edit({keys.NEG: exposing("next")})
    site.replace_leader_midway()
    site.run()
    assert not site.by_hand.traffic("terraform").losses
    assert (site.backends(), world.ips("web")) == (backends_of("next"), world.ips("next"))


def test_a_backend_that_is_listed_again_during_its_drain_gets_its_capacity_back(world, site):
    serve_two_pods(site, joined=True, drain_seconds=LONG_DRAIN)
    site.add_another_clusters_backend()
    site.by_hand.put_backend("lb", A, "web", capacityScaler=0.5)
    before = site.by_hand.backend_service("lb")["backends"]
    site.edit({keys.BACKENDS: None})
    site.replace_leader_midway()
    site.run(STALL)
    assert site.serving() == on_8080(THEIR_POD)
    site.edit(joining("lb"))
    site.run(STALL)
    assert site.by_hand.backend_service("lb")["backends"] == before


def test_pods_with_no_zone_stay_when_a_zone_that_sorts_first_is_added(world, site):
    site.node("nowhere", None, "172.16.9.1")
    site.pod("old", POD_A, "nowhere")
    site.serve(settings={"neg_zones": f"{B},{C}"})
    assert world.ips() == {B: {POD_A}, C: set()}
    site.start(neg_zones=f"{A},{B},{C}")
    site.replace_leader_midway()
    site.run(STALL)
    site.pod("new", NEW_A, "nowhere")
    site.run(STALL)
    assert world.ips() == {A: set(), B: {POD_A, NEW_A}, C: set()}


@either_owner
def test_endpoints_leave_a_retired_zone_once_they_work_elsewhere(world, site, joined):
    for number, ip in enumerate((POD_B, NEW_B)):
        site.pod(f"pod-{number}", ip, "b")
    site.serve(joined=joined)
    site.start(neg_zones=A)
    site.replace_leader_midway()
    site.run()
    assert world.ips() == {A: {POD_B, NEW_B}} | ({} if joined else {B: set()})
    assert site.backends() == backends_of("web", [A] if joined else [A, B])
    assert site.traffic().most_duplicated <= 1


def test_a_port_that_is_exposed_while_a_retired_neg_is_held_is_listed(world, site):
    serve_two_pods(site, ports={"http": 80, "next": 90})
    site.start(neg_zones=A)
    world.wait_for_reason("ZoneRetired", timeout=MOVE)
    site.edit({keys.NEG: {"exposed_ports": {"80": {"name": "web"}, "90": {"name": "next"}}}})
    site.replace_leader_midway()
    site.run(STALL)
    assert world.ips("next") == {A: {POD_A, POD_B}}
    assert world.status()["network_endpoint_groups"] == {"80": "web", "90": "next"}


def test_a_neg_follows_a_port_that_was_renumbered_only_in_the_spec(world, site):
    serve_two_pods(site)
    site.edit(ports=http(8000))
    site.replace_leader_midway()
    site.run(STALL)
    world.wait_for_reason("PortNotFound")
    site.pod("new-a", NEW_A)
    site.stop("old-a")
    site.run(STALL)
    assert world.ips() == {A: {NEW_A}, B: {POD_B}}


@only_one_leader
def test_a_renumbered_port_is_recognised_although_its_former_name_only_drains(world, site):
    serve_two_pods(site, drain_seconds=LONG_DRAIN)
    site.edit(ports=http(8000))
    site.kill("old-a")
    site.kill("old-b")
    site.start()
    world.advance(20)

    site.pod("new-a", NEW_A)
    make_negs(world, "next", {A: {NEW_A}, B: set()}, description=world.marker())
    site.edit({keys.NEG: exposing("next")})
    world.advance(STALL)
    assert world.ips("next") == {A: {NEW_A}, B: set()}


@either_owner
def test_a_renumbered_port_keeps_the_neg_of_its_given_name(world, site, joined):
    serve_two_pods(site, joined=joined)
    exposed = {keys.NEG: {"exposed_ports": {"8000": {"name": "web"}}}}
    site.edit(exposed | (joining("lb", port=8000) if joined else {}), ports=http(8000))
    site.replace_leader_midway()
    site.run(STALL)
    assert (world.ips(), site.detached()) == (FULL, set())
    assert world.status()["network_endpoint_groups"] == {"8000": "web"}


def test_a_renumbered_port_moves_to_its_new_generated_name(world, site):
    ips = serve_pods(site, 4, joined=True, annotations={keys.NEG: {"exposed_ports": {"80": {}}}})
    site.edit({keys.NEG: {"exposed_ports": {"8000": {}}}, **joining("lb", port=8000)}, ports=http(8000))
    site.replace_leader_midway()
    site.run()
    old, new = world.generated_name(), world.generated_name(port=8000)
    assert site.traffic().most_duplicated <= 2
    assert (world.ips(new), world.ips(old), site.backends()) == (ips, {}, backends_of(new))
    assert world.status()["network_endpoint_groups"] == {"8000": new}


def test_a_renumbered_ports_former_neg_follows_its_pods_while_terraform_holds_it(world, site):
    serve_two_pods(site, annotations={keys.NEG: {"exposed_ports": {"80": {}}}})
    site.edit({keys.NEG: {"exposed_ports": {"8000": {}}}}, ports=http(8000))
    site.replace_leader_midway()
    site.run(STALL)
    site.pod("new-a", NEW_A)
    site.stop("old-a")
    site.run(STALL)
    old, new = world.generated_name(), world.generated_name(port=8000)
    assert world.ips(old) == world.ips(new) == {A: {NEW_A}, B: {POD_B}}


# Ways out of a backend service.


@pytest.mark.parametrize(
    ("drain_seconds", "annotations"),
    [(DRAIN, joining("lb2")), (DRAIN, {keys.BACKENDS: None}), (LONG_DRAIN, joining("lb2"))],
    ids=["entry", "annotation", "long-drain"],
)
def test_a_backend_service_that_is_no_longer_listed_is_drained_first(world, site, drain_seconds, annotations):
    site.create_load_balancer("lb2")
    serve_two_pods(site, joined=True, drain_seconds=drain_seconds, annotations=joining("lb", "lb2"))
    site.add_another_clusters_backend()
    site.edit(annotations)
    site.replace_leader_midway()
    site.run(drain_seconds + STALL)
    assert (site.backends(), site.serving()) == ({(A, "theirs")}, on_8080(THEIR_POD))
    assert (world.ips(), site.detached()) == (FULL, set())


def test_negs_that_are_all_of_a_backend_services_backends_are_drained_first(world, site):
    serve_two_pods(site, joined=True)
    site.edit({keys.BACKENDS: None})
    site.replace_leader_midway()
    world.advance(STALL)
    assert (site.traffic().cuts, site.backends()) == ((), set())


def test_a_sole_backend_cannot_be_drained_and_stays(world, site):
    site.pod("old-a", POD_A)
    site.serve(joined=True, settings={"neg_zones": A})
    site.edit({keys.BACKENDS: None})
    site.replace_leader_midway()
    site.run(STALL)
    assert "lb" in warning(world, "BackendServiceError")

    site.add_another_clusters_backend()
    site.run(STALL)
    assert site.backends() == {(A, "theirs")}


@only_with_health
@pytest.mark.parametrize("drain", Drain)
@pytest.mark.parametrize("release", ["withdrawn", "deleted"])
def test_a_released_neg_stays_a_backend_for_the_whole_of_a_long_drain(world, site, release, drain):
    """It runs only with health shown because it is slow, and a release does not depend on health."""
    world.cloud.behaviour.drain = drain
    serve_two_pods(site, joined=True, drain_seconds=LONG_DRAIN, settings={"drift_period": "2m"})
    site.add_another_clusters_backend()
    if release == "deleted":
        site.cluster.delete_service()
    else:
        site.edit({keys.NEG: None, keys.BACKENDS: None})
    # The second falls after a deleted Service has gone.
    site.replace_leader_midway(after=[3, 800])
    site.run(LONG_DRAIN - 1)
    assert (site.cluster.service() is None) == (release == "deleted")
    assert site.backends() == backends_of("web") | {(A, "theirs")}

    # A new leader may have to start the draining timeout again.
    site.run(2 * A_LONG_WHILE)
    assert (site.backends(), world.ips()) == ({(A, "theirs")}, {})


# Taking over from a former cluster.


def serve_from_a_former_cluster(site, service):
    make_negs(site.world, ips={A: {STRANGER}, B: set()}, description=site.world.marker(service, OTHER_UID))
    site.by_hand.set_answering(STRANGER, [8080])
    site.create_load_balancer()
    for zone in (A, B):
        site.by_hand.put_backend("lb", zone, "web")
    site.count_requests()


@pytest.mark.parametrize("pod", ["starting", "absent"])
def test_a_former_clusters_endpoints_stay_until_one_of_this_clusters_works(world, site, pod):
    serve_from_a_former_cluster(site, "web")
    site.create_service()
    if pod == "starting":
        site.pod("new", NEW_B, "b", ready=False, answers=False)
    site.start(take_over=OTHER_UID)
    site.replace_leader_midway()
    site.run(STALL)

    site.pod("new", NEW_B, "b")
    site.replace_leader_midway()
    site.run(STALL)
    assert world.ips() == {A: set(), B: {NEW_B}}


def test_a_former_clusters_neg_that_no_service_wants_is_deleted_only_once_it_is_no_backend(world, site):
    serve_from_a_former_cluster(site, "not-restored-yet")
    site.start(take_over=OTHER_UID)
    site.replace_leader_midway()
    site.run(2 * A_LONG_WHILE)

    site.by_hand.set_backends("lb", [])
    world.wait_for_ips({}, timeout=A_LONG_WHILE)


@only_one_leader
def test_a_neg_that_looks_empty_after_an_unanswered_attach_is_drained_before_it_leaves(world, site):
    site.pod("old-a", POD_A)
    site.serve(joined=True)
    world.cloud.behaviour.operation_latency = 8.0
    world.cloud.faults.add(NotJson(applied=True), "attach")
    site.pod("new-b", NEW_B, "b")
    world.advance(2)
    site.cluster.delete_pod("new-b")
    world.advance(7)

    site.edit({keys.NEG: None})
    world.advance(MOVE)

    assert (site.backends(), site.traffic().cuts) == (set(), ())


@only_with_health
@only_one_leader
def test_an_endpoint_that_left_before_its_first_health_check_stays_once_it_has_passed(world, site):
    site.pod("old-a", POD_A)
    site.serve()
    site.pod("brief", NEW_B, "b")
    site.kill("old-a")
    world.advance(3)
    site.pod("green", NEW_A, app="green", ready=False)

    site.edit(selector={"app": "green"})
    world.advance(STALL)

    assert site.serving() == on_8080(NEW_B)


@only_one_leader
def test_a_change_of_zones_moves_half_at_a_time_although_the_retired_neg_is_found_late(world, site):
    for number in range(4):
        site.pod(f"pod-{number}", f"10.0.1.{number + 1}", "b")
    site.serve()
    world.cloud.faults.add(Delay(3), "aggregatedList", times=1)

    site.start(neg_zones=A)
    site.run()

    assert (site.traffic().most_duplicated, len(world.ips()[A])) == (2, 4)


@only_one_leader
def test_endpoints_that_are_also_in_a_neg_that_is_no_backend_move_half_at_a_time(world, site):
    ips = [f"10.0.0.{host}" for host in range(1, 5)]
    for ip in ips:
        site.pod(f"pod-{ip}", ip)
    site.serve(settings={"neg_zones": f"{A},{B},{C}"})
    site.by_hand.remove_backend("lb", C, "web")
    site.by_hand.attach(C, "web", on_8080(*ips))

    site.start(zone_mapping=f"{A}={B}")
    site.run()

    assert (site.traffic().most_duplicated, world.ips()[B]) == (2, set(ips))


@only_with_health
@only_one_leader
def test_a_rename_ends_although_the_former_names_new_zone_is_no_backend(world, site):
    site.pod("old-a", POD_A)
    site.serve(joined=True, settings={"neg_zones": f"{A},{B}"})
    site.edit({keys.NEG: exposing("next")})
    world.eventually(lambda: site.backends() >= backends_of("next"))
    site.by_hand.remove_backend("lb", B, "web")
    site.start()
    site.pod("green", NEW_B, "b", app="green")

    site.edit(selector={"app": "green"})
    site.run()

    assert (site.backends(), site.serving()) == (backends_of("next"), on_8080(NEW_B))


@only_one_leader
def test_a_former_name_that_someone_has_just_emptied_is_drained_before_it_leaves(world, site):
    site.pod("old-a", POD_A)
    site.serve(joined=True, drain_seconds=200)
    site.run(200)
    site.edit({keys.NEG: exposing("next")})
    site.run(50)

    site.by_hand.detach(A, "web", on_8080(POD_A))
    site.run()

    assert site.backends() == backends_of("next")


@only_one_leader
def test_a_lost_ports_neg_does_not_follow_the_port_from_which_its_new_name_comes(world, site):
    serve_two_pods(
        site,
        ports={"next": 90, "http": 80},
        annotations={keys.NEG: {"exposed_ports": {"80": {"name": "web"}, "90": {"name": "next"}}}},
    )
    ports = [replace(each, port=8000) if each.port == 80 else each for each in site.cluster.service().ports]
    site.edit({keys.NEG: exposing("next")}, ports=tuple(ports))
    world.advance(0.5)

    site.start()
    site.run(STALL)

    assert site.serving() == on_8080(POD_A, POD_B)


@only_with_health
@only_one_leader
def test_a_replacement_whose_attach_got_no_answer_is_soon_found_to_work(world, site):
    site.pod("old-a", POD_A)
    site.serve()
    world.cloud.behaviour.operation_latency = 0.0
    world.cloud.faults.add(ReplyLost(), "attach", times=10)
    site.pod("new-a", NEW_A)
    site.run(25)

    site.stop("old-a")
    site.run(3)

    assert site.detached() == on_8080(POD_A)


@only_with_health
@only_one_leader
def test_an_endpoint_that_has_recovered_since_its_last_reading_stays(world, site):
    site.pod("old-a", POD_A)
    site.serve()
    site.by_hand.set_answering(POD_A, [])
    world.eventually(lambda: not site.cluster.service().serving.holds, timeout=STALL)
    site.by_hand.set_answering(POD_A, [8080])
    world.advance(8)
    site.by_hand.clear_traffic("lb")
    site.pod("green", NEW_A, app="green", ready=False)

    site.edit(selector={"app": "green"})
    site.run(STALL)

    assert site.serving() == on_8080(POD_A)


@only_with_health
@only_one_leader
def test_another_load_balancers_health_does_not_end_a_joined_rename(world, site):
    site.pod("old-a", POD_A)
    make_negs(world, "next", {A: {POD_A}, B: set()})
    site.create_load_balancer("other")
    site.by_hand.put_backend("other", A, "next")
    site.serve(joined=True, settings={"allow_adopt": "*=next"})

    site.edit({keys.NEG: exposing("next")})
    site.run()

    assert site.backends() == backends_of("next")


@only_one_leader
def test_a_released_negs_drain_is_counted_from_the_detach_that_was_taken(world, site):
    world.cloud.behaviour.drain = Drain.UNLISTED_AT_ONCE
    site.pod("old-a", POD_A)
    site.serve(joined=True, drain_seconds=200)
    world.cloud.faults.add(HttpError(ErrorKind.INVALID), "detach")
    site.edit({keys.NEG: None})
    world.advance(300)

    world.cloud.faults.clear()
    world.eventually(lambda: not world.ips()[A], timeout=STALL)

    world.advance(190)
    assert (A, "web") in site.backends()
    world.advance(MOVE)
    assert site.backends() == set()


@only_one_leader
def test_a_retired_neg_is_not_filled_while_a_configured_zone_has_yet_to_answer(world, site):
    site.pod("old-a", POD_A)
    site.serve()
    world.cloud.faults.add(Delay(3), "list", zone=A, times=1)

    site.start(neg_zones=A)
    site.run()

    assert world.cloud.requests("attach") == []


@only_one_leader
def test_a_retired_zone_that_hangs_holds_up_no_attach_in_another(world, site):
    site.pod("old-a", POD_A)
    site.serve()
    world.cloud.faults.add(Delay(3600), "aggregatedList")
    site.start(neg_zones=A)

    site.pod("new-a", NEW_A)
    site.run(5)

    assert [each.endpoints for each in world.cloud.requests("attach")] == [((NEW_A, 8080),)]
