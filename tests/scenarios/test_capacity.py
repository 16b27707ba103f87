"""Moving traffic between two clusters, blue and green, that have joined one backend service."""

import pytest

from negsync.model import keys
from negsync.sandbox.emulator import ErrorKind, HttpError
from tests.harness.base import POD_A, POD_B, A, B, C
from tests.harness.scenes import OTHER_UID, SETTLE, delete_and_wait, exposing, on_8080, warning
from tests.harness.site import Site
from tests.harness.site import joining as joining_each

GREEN_POD = "10.1.0.1"
BLUE, GREEN = on_8080(POD_A, POD_B), on_8080(GREEN_POD)
PATCH = "patchBackendService"

with_health = pytest.mark.parametrize("shows_health", [True], ids=["shown"])
either_way = pytest.mark.parametrize("way", ["setting", "annotation"])


@pytest.fixture(params=[True, False], ids=["shown", "hidden"])
def shows_health(request):
    return request.param


def joining(**fields):
    entry = {"name": "lb", "max_rate_per_endpoint": 100, **fields}
    return {keys.BACKENDS: {"backend_services": {"80": [entry]}}}


@pytest.fixture
def blue(world, shows_health):
    site = Site(world, shows_health=shows_health)
    site.pod("a", POD_A)
    site.pod("b", POD_B, "b")
    site.serve(joined=True)
    return site


def start_green(blue, *, pod=True, answers=True, **settings):
    site = Site(blue.world.in_cluster(OTHER_UID))
    if pod:
        site.pod("a", GREEN_POD, answers=answers)
    site.create_service({keys.NEG: exposing("green"), **joining()})
    site.start(cluster_id="green", **settings)
    blue.run(60)
    return site


def drain(site, way):
    if way == "setting":
        site.start(capacity=0)
    else:
        site.edit(joining(capacity_scaler=0))


def capacities(site, name="web"):
    backends = site.by_hand.backend_service("lb")["backends"]
    return [round(each["capacityScaler"], 3) for each in backends if each["group"].endswith(f"/{name}")]


def reason(site, service="web"):
    return site.cluster.condition(service)["reason"]


def warnings(site):
    return {event["reason"] for event in site.cluster.events("web", type="Warning")}


@either_way
def test_traffic_moves_to_green_and_blue_is_deleted(blue, way):
    green = start_green(blue, capacity=0)
    assert (capacities(blue, "green"), reason(green), blue.serving()) == ([0, 0], "Synced", BLUE)
    green.start(capacity=10)
    blue.run(10)
    assert (capacities(blue, "green"), blue.serving()) == ([0.1, 0.1], BLUE | GREEN)
    green.start(capacity=100)
    drain(blue, way)
    blue.run(30)
    assert (capacities(blue), capacities(blue, "green"), blue.serving()) == ([0, 0], [1, 1], GREEN)
    assert reason(blue) == "Synced" and not warnings(blue) | warnings(green)
    delete_and_wait(blue.world, timeout=120)
    blue.run(30)
    assert blue.backends() == {(A, "green"), (B, "green")}


@with_health
def test_each_backend_gets_back_what_it_had_or_was_given_meanwhile(blue):
    start_green(blue)
    blue.by_hand.put_backend("lb", A, "web", capacityScaler=0.3)
    for percent, expected in (
        (50, [0.3, 0.5]),
        (0, [0, 0]),
        (20, [0.2, 0.2]),
        (100, [0.3, 1]),
        (50, [0.3, 0.5]),
    ):
        blue.start(capacity=percent)
        blue.run(20)
        assert capacities(blue) == expected
    blue.by_hand.put_backend("lb", B, "web", capacityScaler=0)
    blue.run(120)
    blue.start(capacity=100)
    blue.run(20)
    assert capacities(blue) == [0.3, 0]
    descriptions = [each["description"] for each in blue.by_hand.backend_service("lb")["backends"]]
    assert descriptions[:2] == [blue.world.marker()] * 2


@with_health
def test_the_lower_of_the_setting_and_capacity_scaler_applies_with_no_warning(blue):
    blue.edit(joining(capacity_scaler=80))
    blue.run(10)
    for percent, expected in ((50, 0.5), (90, 0.8)):
        blue.start(capacity=percent)
        blue.run(30)
        assert capacities(blue) == [expected] * 2
    assert not warnings(blue)


@with_health
def test_the_setting_reaches_a_service_whose_annotation_is_in_error(blue):
    blue.edit({keys.BACKENDS: "{"})
    blue.start(capacity=20)
    blue.run(20)
    assert capacities(blue) == [0.2, 0.2]


@either_way
def test_blue_stays_until_green_has_a_pod_that_works(blue, way):
    green = start_green(blue, pod=False)
    drain(blue, way)
    blue.run(200)
    assert (capacities(blue), reason(blue)) == ([1, 1], "LastBackend")
    assert "NEG green has no endpoint that works" in warning(blue.world, "LastBackend")
    green.pod("a", GREEN_POD)
    blue.run(70)
    assert (blue.serving(), reason(blue)) == (GREEN, "Synced")


@pytest.mark.parametrize("shows_health", [False], ids=["hidden"])
def test_an_endpoint_that_has_only_just_been_attached_is_not_relied_on(blue):
    green = start_green(blue, pod=False)
    drain(blue, "annotation")
    blue.run(30)
    green.pod("a", GREEN_POD)
    blue.run(SETTLE)
    assert capacities(blue) == [1, 1]
    blue.run(40)
    assert blue.serving() == GREEN


@pytest.mark.parametrize("shows_health", [False], ids=["hidden"])
def test_a_backend_that_has_only_just_joined_is_not_relied_on(blue):
    blue.by_hand.create_neg(A, "theirs", endpoints=GREEN)
    blue.by_hand.set_answering(GREEN_POD, [8080])
    drain(blue, "annotation")
    blue.run(19)
    blue.by_hand.put_backend("lb", A, "theirs")
    blue.run(40)
    assert blue.serving() == GREEN


@pytest.mark.parametrize("shows_health", [False], ids=["hidden"])
@pytest.mark.parametrize("gap", [4.5, 6])
def test_a_drain_that_is_applied_together_with_green_loses_nothing(blue, gap):
    blue.world.timeline.later(gap, lambda: drain(blue, "setting"))
    start_green(blue)
    blue.run(30)
    assert blue.serving() == GREEN


@with_health
def test_a_last_backend_follows_the_setting_down_and_up(blue):
    drain(blue, "annotation")
    for percent in (50, 100):
        blue.start(capacity=percent)
        blue.run(30)
        assert (capacities(blue), reason(blue)) == ([percent / 100] * 2, "LastBackend")


@with_health
def test_pods_that_keep_changing_cause_no_more_reads_of_the_other_backends(blue):
    for number in range(48):
        blue.by_hand.create_neg(A, f"theirs-{number}")
        blue.by_hand.put_backend("lb", A, f"theirs-{number}")
    drain(blue, "setting")
    blue.run(30)
    blue.world.cloud.clear_requests()
    for number in range(10):
        blue.pod(f"new-{number}", f"10.0.5.{number + 1}")
        blue.run(2)
    assert len(blue.world.cloud.requests("listEndpoints")) < 2 * 48


@with_health
def test_blue_looks_again_within_30_seconds_and_reads_little_meanwhile(blue):
    start_green(blue, answers=False)
    drain(blue, "setting")
    blue.run(60)
    blue.world.cloud.clear_requests()
    blue.run(100)
    assert reason(blue) == "LastBackend"
    assert len(blue.world.cloud.requests("listEndpoints")) <= 20
    blue.by_hand.set_answering(GREEN_POD, [8080])
    blue.run(30)
    assert blue.serving() == GREEN


@with_health
def test_blue_notices_that_green_has_been_raised(blue):
    green = start_green(blue, capacity=0)
    drain(blue, "setting")
    blue.run(20)
    assert "no other backend would have any capacity" in warning(blue.world, "LastBackend")
    green.start(capacity=100)
    blue.run(30)
    assert blue.serving() == GREEN


@either_way
@pytest.mark.parametrize("gap", [0, 1, 2.5])
def test_of_two_clusters_that_are_drained_at_once_one_stays(blue, way, gap):
    green = start_green(blue)
    drain(blue, way)
    blue.run(gap)
    drain(green, way)
    blue.run(120)
    assert sorted([capacities(blue), capacities(blue, "green")]) == [[0, 0], [1, 1]]
    assert {reason(blue), reason(green)} == {"Synced", "LastBackend"}


@pytest.mark.parametrize(("way", "kept"), [("setting", 2), ("annotation", 1)])
def test_services_of_one_cluster_do_not_rely_on_each_other_to_go_to_zero(blue, way, kept):
    blue.pod("api", "10.0.0.9", app="api")
    annotations = {keys.NEG: exposing("api"), **joining()}
    blue.cluster.create_service("api", selector={"app": "api"}, annotations=annotations)
    blue.run(60)
    if way == "annotation":
        blue.cluster.annotate("api", joining(capacity_scaler=0))
    drain(blue, way)
    blue.run(120)
    assert [capacities(blue), capacities(blue, "api")].count([1, 1]) == kept
    start_green(blue)
    blue.run(60)
    assert blue.serving() == GREEN


@with_health
def test_a_patch_that_was_held_up_does_not_go_by_an_old_reading(blue):
    green = start_green(blue)
    blue.world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), method=PATCH)
    drain(blue, "annotation")
    blue.run(20)
    green.by_hand.set_health(A, "green", (GREEN_POD, 8080), "UNHEALTHY")
    blue.run(10)
    blue.world.cloud.faults.clear()
    blue.run(120)
    assert (capacities(blue), reason(blue)) == ([1, 1], "LastBackend")


def test_blue_stays_while_green_cannot_be_read(blue):
    start_green(blue)
    blue.world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), method="listEndpoints", name="green")
    drain(blue, "setting")
    blue.run(120)
    assert (capacities(blue), reason(blue)) == ([1, 1], "LastBackend")
    assert "cannot be read" in warning(blue.world, "LastBackend")
    blue.world.cloud.faults.clear()
    blue.run(30)
    assert blue.serving() == GREEN


def test_a_backend_of_another_owner_in_another_zone_counts(blue):
    blue.by_hand.create_neg(C, "theirs", endpoints=GREEN)
    blue.by_hand.set_answering(GREEN_POD, [8080])
    blue.by_hand.put_backend("lb", C, "theirs")
    blue.run(10)
    drain(blue, "annotation")
    blue.run(15)
    assert blue.serving() == GREEN and not warnings(blue)


@either_way
def test_a_sole_backend_is_never_sent_capacity_0(world, way):
    site = Site(world)
    site.pod("a", POD_A)
    site.serve(joined=True, settings={"neg_zones": A})
    drain(site, way)
    site.run(120)
    assert reason(site) == "LastBackend" and not world.cloud.requests(PATCH)


@either_way
def test_a_last_backend_that_is_renamed_keeps_its_capacity(blue, way):
    drain(blue, way)
    blue.run(30)
    blue.edit({keys.NEG: exposing("next")})
    blue.run()
    assert (capacities(blue), capacities(blue, "next"), reason(blue)) == ([], [1, 1], "LastBackend")


@with_health
@pytest.mark.parametrize("percent", [0, 50])
def test_a_ceiling_is_not_taken_for_the_drain_that_ends_a_rename(blue, percent):
    start_green(blue)
    blue.start(capacity=percent)
    blue.run(20)
    blue.edit({keys.NEG: exposing("next")})
    blue.world.eventually(lambda: capacities(blue, "next") == [percent / 100] * 2)
    blue.start(capacity=100)
    blue.world.eventually(lambda: capacities(blue, "next") == [1, 1])
    assert capacities(blue) == [1, 1]
    blue.run()
    assert blue.serving() == BLUE | GREEN


def wipe(site, restart=False):
    """Removes every backend, as Terraform does. After a restart, no leader has seen them go."""
    site.by_hand.set_backends("lb", [])
    if restart:
        site.start()
    site.world.advance(120)


@with_health
@either_way
@pytest.mark.parametrize("restart", [False, True])
def test_a_last_backend_that_was_wiped_comes_back_with_its_capacity(blue, way, restart):
    start_green(blue, answers=False)
    drain(blue, way)
    blue.run(60)
    wipe(blue, restart)
    assert (capacities(blue), blue.serving(), reason(blue)) == ([1, 1], BLUE, "LastBackend")
    blue.by_hand.set_answering(GREEN_POD, [8080])
    blue.world.advance(40)
    assert blue.serving() == GREEN


@with_health
@pytest.mark.parametrize("restart", [False, True])
def test_a_drained_backend_that_was_wiped_gets_no_request(blue, restart):
    start_green(blue)
    drain(blue, "setting")
    blue.run(60)
    blue.world.cloud.clear_requests()
    wipe(blue, restart)
    assert (capacities(blue), blue.serving()) == ([0, 0], GREEN)
    assert len(blue.world.cloud.requests(PATCH)) == 2


@with_health
def test_a_wiped_backend_gets_back_what_it_was_given_by_hand(blue):
    blue.edit(joining(initial_capacity=0))
    blue.by_hand.put_backend("lb", A, "web", capacityScaler=0.3)
    blue.start(capacity=50)
    blue.run(60)
    wipe(blue)
    assert capacities(blue) == [0.3, 0.5]
    blue.start(capacity=100)
    blue.world.advance(20)
    assert capacities(blue) == [0.3, 1]


@with_health
def test_a_join_that_an_earlier_leader_was_refused_is_no_restoration(blue):
    blue.create_load_balancer("lb2")
    blue.world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), method=PATCH)
    blue.edit(joining_each("lb", "lb2"))
    blue.run(30)
    blue.world.cloud.faults.clear()
    blue.start()
    blue.run(30)
    assert blue.backends("lb2") and "BackendsRestored" not in warnings(blue)


@with_health
@pytest.mark.parametrize("restart", [False, True])
def test_backends_that_terraform_wiped_come_back_with_a_warning(blue, restart):
    wipe(blue, restart)
    assert (blue.serving(), reason(blue)) == (BLUE, "Synced")
    (event,) = blue.cluster.events("web", reason="BackendsRestored", type="Warning")
    assert "ignore_changes" in event["message"]


@with_health
def test_leaving_and_joining_again_is_no_restoration(blue):
    start_green(blue)
    for annotations in ({keys.BACKENDS: None}, joining()):
        blue.edit(annotations)
        blue.run(120)
    assert capacities(blue) == [1, 1] and not warnings(blue)
