"""The controller when Google Cloud is down, slow, throttling, or will not show its operations."""

import itertools

import pytest

from negsync.sandbox.emulator import Delay, ErrorKind, HttpError, OperationError, SlowOperation
from tests.harness.base import POD_A, POD_B, A, B, C
from tests.harness.scenes import hold, make_negs

AT_FIRST = {A: {POD_A}, B: {POD_B}}
NEW_POD = "10.0.0.2"
GROWN = {A: {POD_A, NEW_POD}, B: {POD_B}}


def start_in_sync(world, names=("web",), **settings):
    for name in names:
        world.web(name)
    controller = world.start(**settings)
    for name in names:
        world.wait_for_ips(AT_FIRST, name)
        world.wait_for_reason(service=name)
    world.eventually(lambda: controller.metric("negsync_operations_in_flight") == 0)
    world.cloud.clear_requests()
    return controller


def add_pod(world, service="web"):
    world.cluster.put_slice(service, [(POD_A, A), (NEW_POD, A), (POD_B, B)])


def drain_for_an_hour(world, names, zones=(A, B)):
    for name in names:
        hold(world, name, zones, backend_service=name, drain_seconds=3600)


def test_after_an_outage_everything_that_changed_meanwhile_is_caught_up_with(world):
    controller = start_in_sync(world)
    world.cloud.behaviour.down = True
    world.cluster.put_slice("web", [(NEW_POD, A)])
    world.web("another")
    world.wait_for_reason("CloudError")
    assert world.ips() == AT_FIRST
    assert controller.metric("negsync_out_of_sync_seconds", service="web") > 0

    world.cloud.behaviour.down = False

    world.wait_for_ips({A: {NEW_POD}, B: set()})
    world.wait_for_ips(AT_FIRST, "another")
    world.wait_for_reason()


def test_a_controller_that_starts_during_an_outage_waits_it_out(world):
    world.cloud.behaviour.down = True
    world.web()
    controller = world.start()
    world.eventually(
        lambda: controller.metric("negsync_compute_requests_total", method="list", result="error") > 6
    )
    world.cloud.behaviour.down = False
    world.wait_for_ips(AT_FIRST)


def test_it_never_gives_up(world):
    start_in_sync(world)
    world.cloud.faults.add(OperationError(), "insert", zone=A, times=40)
    world.web("another")

    world.wait_for_ips(AT_FIRST, "another", timeout=600)
    world.wait_for_reason(service="another")
    times = [each.time for each in world.cloud.requests("insert") if each.zone == A]
    pauses = [round(later - earlier, 2) for earlier, later in itertools.pairwise(times)]
    # They grow to the default of --reconcile-requeue-delay-seconds, with jitter.
    assert len(pauses) >= 40 and min(pauses) <= 0.25 and 8 <= max(pauses) <= 10
    assert len(set(pauses)) > 30


@pytest.mark.parametrize(
    ("effect", "reason"),
    [
        (HttpError(ErrorKind.FORBIDDEN), "PermissionDenied"),
        (OperationError(ErrorKind.QUOTA), "QuotaExceeded"),
    ],
)
def test_it_never_gives_up_on_errors_that_need_a_person_but_tries_once_a_minute(world, effect, reason):
    start_in_sync(world)
    fault = world.cloud.faults.add(effect, "attach")
    add_pod(world)
    world.wait_for_reason(reason)
    world.consistently(lambda: fault.hits == 1, 45)

    world.cloud.faults.clear()

    world.wait_for_ips(GROWN, timeout=15)


def test_a_new_change_is_acted_on_at_once_whatever_the_backoff(world):
    start_in_sync(world)
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "attach", times=1)
    world.cluster.put_slice("web", [(POD_A, A), ("10.0.0.9", A), (POD_B, B)])
    world.wait_for_reason("PermissionDenied")

    add_pod(world)

    world.wait_for_ips(GROWN, timeout=1)


@pytest.mark.parametrize("kind", [ErrorKind.RATE_LIMITED, ErrorKind.TOO_MANY_REQUESTS])
def test_throttling_is_waited_out_and_is_no_missing_permission(world, kind):
    controller = start_in_sync(world)
    world.cloud.faults.add(HttpError(kind), "attach", times=1)
    add_pod(world)

    world.wait_for_ips(GROWN)

    throttled, following, *_ = world.cloud.writes()
    assert following.time - throttled.time >= 0.8
    assert controller.metric("negsync_compute_requests_total", result="throttled") == 1
    assert not world.cluster.events("web", reason="PermissionDenied")


MOST_OPERATIONS, MOST_DETACHES = 480, 360
IN_FLIGHT = "negsync_operations_in_flight"
THREE_ZONES = {A: {POD_A}, B: {POD_B}, C: {"10.0.2.1"}}
THREE_GROWN = {A: {POD_A, NEW_POD}, B: {POD_B, "10.0.1.2"}, C: {"10.0.2.1", "10.0.2.2"}}


def pods(ips):
    return [(ip, zone) for zone in ips for ip in sorted(ips[zone])]


def start_many(world, count):
    """Each Service has three zonal NEGs, and the rate limits are out of the way."""
    names = [f"web-{number}" for number in range(count)]
    for name in names:
        make_negs(world, name, THREE_ZONES, description=world.marker(name))
        world.web(name, endpoints=pods(THREE_ZONES))
    unlimited = {"compute_reads_per_minute": 100_000, "compute_writes_per_minute": 100_000}
    controller = world.start(neg_zones=f"{A},{B},{C}", **unlimited)
    world.advance(5)
    assert controller.samples("negsync_service_synced") == [1] * count
    return controller, names


def test_no_more_operations_are_in_flight_than_the_cap(world):
    controller, names = start_many(world, 165)
    world.cloud.faults.add(SlowOperation(10), "attach")
    for name in names:
        world.cluster.put_slice(name, pods(THREE_GROWN))

    world.advance(9)
    assert 0 < controller.metric(IN_FLIGHT) == len(world.cloud.writes()) <= MOST_OPERATIONS

    # The first operations end, and the writes that were waiting take their place.
    world.advance(4)
    assert len(world.cloud.writes()) == 3 * len(names)
    world.advance(10)
    assert {len(neg.endpoints) for neg in world.by_hand.negs()} == {2}


def test_long_drains_never_take_the_slots_that_attaches_need(world):
    """The drains alone would pass their cap, and still a hundred attaches can be in flight beside them."""
    controller, names = start_many(world, 145)
    draining, growing = names[:110], names[110:]
    drain_for_an_hour(world, draining, THREE_ZONES)
    for name in draining:
        world.cluster.put_slice(name, [])
    world.advance(2)

    world.cloud.faults.add(SlowOperation(2), "attach")
    for name in growing:
        world.cluster.put_slice(name, pods(THREE_GROWN))
    world.advance(1)
    assert len(world.cloud.requests("attach")) == 3 * len(growing) >= 100

    world.advance(2)
    assert world.ips(growing[0]) == THREE_GROWN
    assert controller.metric("negsync_endpoints", service=growing[0], state="attached") == 6
    assert 0 < len(world.cloud.requests("detach")) <= MOST_DETACHES


@pytest.mark.parametrize("denied", [set(), {"compute.zoneOperations.get"}], ids=["readable", "unreadable"])
def test_a_detach_that_drains_past_the_timeout_is_no_failure(world, denied):
    controller = start_in_sync(world)
    world.cloud.behaviour.denied_permissions = denied
    world.cloud.behaviour.wait_returns_at_once = True
    drain_for_an_hour(world, ["web"])
    world.cluster.put_slice("web", [(POD_A, A)])
    world.eventually(lambda: controller.metric("negsync_endpoints", state="detaching") == 1)
    world.eventually(lambda: controller.metric("negsync_out_of_sync_seconds") == 0)

    world.consistently(lambda: world.cluster.condition()["status"] == "True", 12 * 60)

    assert not world.cluster.events("web", type="Warning")


def test_with_unreadable_operations_a_write_is_repeated_only_after_the_timeout(world):
    world.cloud.behaviour.denied_permissions = {"compute.zoneOperations.get"}
    start_in_sync(world)
    world.cloud.faults.add(OperationError(), "attach", times=1)
    add_pod(world)
    world.eventually(lambda: len(world.cloud.requests("listEndpoints")) >= 3)
    assert len(world.cloud.writes()) == 1

    world.consistently(lambda: len(world.cloud.writes()) == 1, 4 * 60)

    world.wait_for_ips(GROWN, timeout=3 * 60)


def test_creates_that_wait_leave_a_thread_for_the_endpoints_of_their_namespace(world):
    start_in_sync(world)
    world.cloud.faults.add(Delay(20), "insert")
    for index in range(30):
        world.web(f"new-{index}")
    world.advance(2)
    world.cluster.put_slice("web", [(POD_A, A), (NEW_POD, A), (POD_B, B)])
    world.wait_for_ips(GROWN, timeout=1)
