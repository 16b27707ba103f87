"""The traffic model, with its default times. Operations take a second."""

import pytest

from negsync.sandbox.emulator import AttachDuringDrain, Cut, Drain, Loss, Timing

A, B, C = ("10.0.0.1", 80), ("10.0.0.2", 80), ("10.0.0.3", 80)
OTHER_ZONE = "us-central1-b"


def serve(cloud, *endpoints, timing=None, **options):
    """The count starts at 100 s, when these endpoints of NEG `web` get requests."""
    for ip, port in (A, B, C):
        cloud.by_hand.set_answering(ip, [port])
    cloud.by_hand.attach(cloud.zone, "web", endpoints)
    cloud.hold(**{"shows_health": True, "traffic": timing or Timing(), **options})
    cloud.now = 100
    cloud.by_hand.clear_traffic("lb")


def add_backend(cloud, *endpoints, **fields):
    cloud.by_hand.create_neg(OTHER_ZONE, "other", endpoints=endpoints)
    cloud.by_hand.put_backend("lb", OTHER_ZONE, "other", **fields)


def traffic_at(cloud, time):
    cloud.now = time
    return cloud.by_hand.traffic("lb")


def state_at(cloud, time):
    """The health that a list of NEG `web` shows, and the endpoints that get requests."""
    cloud.now = time
    reply = cloud.call("POST", f"{cloud.negs}/web/listNetworkEndpoints", {"healthStatus": "SHOW"})
    shown = [each["healthState"] for item in reply.body.get("items", ()) for each in item.get("healths", ())]
    return shown, cloud.by_hand.serving("lb")


@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize(
    ("timing", "wait"), [(Timing(), 8), (Timing(propagation=0.5, health_check=20), 21.5)]
)
def test_a_new_endpoint_waits_for_its_operation_the_proxies_and_the_health_check(cloud, shown, timing, wait):
    serve(cloud, timing=timing, shows_health=shown)
    cloud.attach(A)
    assert state_at(cloud, 100 + wait - 0.01) == ([], set())
    assert state_at(cloud, 100 + wait) == (["HEALTHY"] if shown else [], {A})
    traffic = traffic_at(cloud, 200)
    assert traffic.losses == (Loss(100, 100 + wait, 1.0, frozenset()),)
    assert (traffic.seconds, traffic.lost_seconds, traffic.fewest_live) == (100, wait, 0)


def test_an_endpoint_that_stops_answering_loses_its_share_until_the_verdict(cloud):
    serve(cloud, A, B)
    cloud.by_hand.set_answering(B[0], [])
    assert state_at(cloud, 104.9) == (["HEALTHY", "HEALTHY"], {A, B})
    assert state_at(cloud, 105) == (["HEALTHY", "UNHEALTHY"], {A})
    cloud.by_hand.set_answering(B[0], [range(1, 100)])
    assert state_at(cloud, 109.9)[1] == {A}
    assert state_at(cloud, 110)[1] == {A, B}
    traffic = traffic_at(cloud, 200)
    assert traffic.losses == (Loss(100, 105, 0.5, frozenset({B})),)
    assert (traffic.lost_seconds, traffic.fewest_live) == (2.5, 1)


def test_a_short_outage_loses_requests_and_changes_no_verdict(cloud):
    serve(cloud, A)
    for time, ports in ((100, []), (101, [80]), (104, []), (106, [80])):
        assert state_at(cloud, time) == (["HEALTHY"], {A})
        cloud.by_hand.set_answering(A[0], ports)
    assert traffic_at(cloud, 200).lost_seconds == 3


def test_an_endpoint_on_a_closed_port_never_gets_a_request(cloud):
    serve(cloud, A)
    cloud.attach((B[0], 81))
    assert state_at(cloud, 108) == (["HEALTHY", "UNHEALTHY"], {A})
    assert traffic_at(cloud, 200).losses == ()


@pytest.mark.parametrize("drain", Drain)
def test_a_detached_endpoint_gets_requests_until_the_proxies_know(cloud, drain):
    cloud.behaviour.drain = drain
    serve(cloud, A, B, drain_seconds=30)
    cloud.detach(B)
    cloud.by_hand.set_answering(B[0], [])
    assert traffic_at(cloud, 200).losses == (Loss(100, 103, 0.5, frozenset({B})),)


@pytest.mark.parametrize("drain", [Drain.LISTED_UNTIL_DRAINED, Drain.UNLISTED_OPERATION_OPEN])
@pytest.mark.parametrize(
    ("attach", "lost"), [(AttachDuringDrain.CANCELS_DRAIN, 6), (AttachDuringDrain.STILL_REMOVED, 97)]
)
def test_an_endpoint_that_is_attached_again_is_checked_again(cloud, drain, attach, lost):
    cloud.behaviour.drain, cloud.behaviour.attach_during_drain = drain, attach
    serve(cloud, A, drain_seconds=30)
    cloud.detach(A)
    cloud.now = 101
    cloud.attach(A)
    assert "HEALTHY" not in state_at(cloud, 102.5)[0]
    assert traffic_at(cloud, 200).lost_seconds == lost


def test_health_is_kept_for_each_neg_and_only_while_it_is_a_backend(cloud):
    serve(cloud, A)
    add_backend(cloud, A)
    cloud.by_hand.remove_backend("lb", cloud.zone, "web")
    assert traffic_at(cloud, 150).losses == (Loss(102, 107, 1.0, frozenset()),)
    cloud.by_hand.put_backend("lb", cloud.zone, "web")
    assert state_at(cloud, 156.9)[0] == []
    assert state_at(cloud, 157)[0] == ["HEALTHY"]


@pytest.mark.parametrize(
    ("fields", "share"),
    [
        ({}, 1 / 3),
        ({"capacityScaler": 0.5}, 1 / 5),
        ({"maxRatePerEndpoint": 600}, 3 / 4),
        ({"capacityScaler": 0}, 0),
    ],
)
def test_requests_are_shared_by_capacity(cloud, fields, share):
    serve(cloud, A, B)
    add_backend(cloud, C, **fields)
    cloud.now = 150
    cloud.by_hand.set_answering(C[0], [])
    assert traffic_at(cloud, 200).lost_seconds == pytest.approx(5 * share)


@pytest.mark.parametrize(("idle", "cut"), [(0, True), (29, True), (30, False)])
def test_a_neg_that_leaves_before_the_draining_timeout_cuts_connections(cloud, idle, cut):
    serve(cloud, A, drain_seconds=30)
    add_backend(cloud, B)
    cloud.now = 150
    cloud.by_hand.put_backend("lb", cloud.zone, "web", capacityScaler=0)
    cloud.now += idle
    cloud.by_hand.remove_backend("lb", cloud.zone, "web")
    traffic = traffic_at(cloud, 300)
    assert traffic.cuts == ((Cut(152 + idle, f"projects/p/{cloud.negs}/web", idle),) if cut else ())
    assert traffic.losses == ()


@pytest.mark.parametrize("drain", [Drain.LISTED_UNTIL_DRAINED, Drain.UNLISTED_OPERATION_OPEN])
@pytest.mark.parametrize(("time", "cuts"), [(130, 1), (131, 0)])
def test_a_neg_cuts_connections_until_its_last_endpoint_has_drained(cloud, drain, time, cuts):
    cloud.behaviour.drain = drain
    serve(cloud, A, drain_seconds=30)
    cloud.detach(A)
    cloud.now = time
    cloud.by_hand.remove_backend("lb", cloud.zone, "web")
    assert len(traffic_at(cloud, 200).cuts) == cuts


def test_endpoints_in_two_backends_are_counted(cloud):
    serve(cloud, A, B)
    assert traffic_at(cloud, 110).most_duplicated == 0
    add_backend(cloud, B, C)
    cloud.detach(B)
    assert traffic_at(cloud, 200).most_duplicated == 1


def test_forced_health_overrides_the_verdict_at_once(cloud):
    serve(cloud, A)
    cloud.by_hand.set_health(cloud.zone, "web", A, "UNHEALTHY")
    assert state_at(cloud, 103) == (["UNHEALTHY"], set())
    cloud.by_hand.set_health(cloud.zone, "web", A, None)
    assert traffic_at(cloud, 200).lost_seconds == 3


def test_the_model_and_a_plain_health_delay_do_not_mix(cloud):
    with pytest.raises(ValueError, match="health follows set_answering"):
        cloud.hold(traffic=Timing(), health_delay=5)
    cloud.hold(health_delay=5)
    with pytest.raises(ValueError, match="counts no requests"):
        cloud.by_hand.traffic("lb")
