"""The controller when Google Cloud is down, slow, throttling, or will not show its operations."""

import pytest

from negsync.cloudcache import writer
from negsync.sandbox.emulator import ErrorKind, HttpError, OperationError, SlowOperation
from tests.support.stepped import jump
from tests.support.waiting import consistently, eventually
from tests.support.world import POD_A, POD_B, A, B

AT_FIRST = {A: {POD_A}, B: {POD_B}}
NEW_POD = "10.0.0.2"
GROWN = {A: {POD_A, NEW_POD}, B: {POD_B}}


def start_in_sync(world, names=("web",), **settings):
    for name in names:
        world.web(name)
    controller = world.start(leader_elect=False, **settings)
    for name in names:
        world.wait_for_ips(AT_FIRST, name)
        world.wait_for_reason(service=name)
    eventually(lambda: controller.metric("negsync_operations_in_flight") == 0)
    world.cloud.clear_requests()
    return controller


def add_pod(world, service="web"):
    world.cluster.put_slice(service, [(POD_A, A), (NEW_POD, A), (POD_B, B)])


def skip(world, controller, seconds):
    """Workers see that their timers are due once something wakes them, such as the Service `idle`."""
    jump(controller, seconds)
    world.cluster.patch_service(
        "idle", {"metadata": {"labels": {"woken": str(controller.process.clock.now())}}}
    )


def pass_a_minute(world, controller):
    skip(world, controller, 60)
    lists = len(world.cloud.requests("list"))
    eventually(lambda: len(world.cloud.requests("list")) > lists + 2)


def drain_for_an_hour(world, names):
    world.by_hand.create_backend_service("lb", drain_seconds=3600)
    for name in names:
        for zone in (A, B):
            world.by_hand.put_backend("lb", zone, name)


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
    eventually(lambda: controller.metric("negsync_compute_requests_total", method="list", result="error") > 6)
    world.cloud.behaviour.down = False
    world.wait_for_ips(AT_FIRST)


def test_it_never_gives_up(world):
    controller = start_in_sync(world)
    clock, pauses = controller.process.clock, []
    backoff = clock.backoff

    def hurried(*arguments, **options):
        pauses.append(backoff(*arguments, **options))
        return pauses[-1] / 100

    clock.backoff = hurried
    world.cloud.faults.add(OperationError(), "insert", zone=A, times=40)
    world.web("another")

    world.wait_for_ips(AT_FIRST, "another", timeout=90)
    world.wait_for_reason(service="another")
    assert len(pauses) >= 40 and min(pauses) <= 0.25 and 0.8 <= max(pauses) <= 1
    assert len(set(pauses)) > 30


@pytest.mark.parametrize(
    ("effect", "reason"),
    [
        (HttpError(ErrorKind.FORBIDDEN), "PermissionDenied"),
        (OperationError(ErrorKind.QUOTA), "QuotaExceeded"),
    ],
)
def test_it_never_gives_up_on_errors_that_need_a_person_but_tries_once_a_minute(world, effect, reason):
    controller = start_in_sync(world, ["web", "idle"])
    fault = world.cloud.faults.add(effect, "attach")
    add_pod(world)
    world.wait_for_reason(reason)
    skip(world, controller, 10)
    consistently(lambda: fault.hits == 1, 0.5)

    world.cloud.faults.clear()
    skip(world, controller, 50)

    world.wait_for_ips(GROWN)


def test_a_new_change_is_acted_on_at_once_whatever_the_backoff(world):
    start_in_sync(world)
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "attach", times=1)
    world.cluster.put_slice("web", [(POD_A, A), ("10.0.0.9", A), (POD_B, B)])
    world.wait_for_reason("PermissionDenied")

    add_pod(world)

    world.wait_for_ips(GROWN)


@pytest.mark.parametrize("kind", [ErrorKind.RATE_LIMITED, ErrorKind.TOO_MANY_REQUESTS])
def test_throttling_is_waited_out_and_is_no_missing_permission(world, kind):
    controller = start_in_sync(world)
    world.cloud.faults.add(HttpError(kind), "attach", times=1)
    add_pod(world)

    world.wait_for_ips(GROWN)

    throttled, following, *_ = world.cloud.requests()
    assert following.time - throttled.time >= 0.8
    assert controller.metric("negsync_compute_requests_total", result="throttled") == 1
    assert not world.cluster.events("web", reason="PermissionDenied")


def test_the_caps_fit_googles_limit_and_leave_room_for_attaches():
    assert writer.MAX_DETACHES + 100 <= writer.MAX_IN_FLIGHT <= 500


def test_no_more_operations_are_in_flight_than_the_cap(world, monkeypatch):
    names = [f"web-{number}" for number in range(5)]
    controller = start_in_sync(world, names)
    monkeypatch.setattr(writer, "MAX_IN_FLIGHT", 3)
    world.cloud.faults.add(SlowOperation(3600), "attach")
    for name in names:
        add_pod(world, name)

    eventually(lambda: len(world.cloud.writes()) == 3)
    consistently(lambda: len(world.cloud.writes()) == 3, 1.2)
    assert controller.metric("negsync_operations_in_flight") == 3

    world.cloud.faults.clear()
    monkeypatch.setattr(writer, "MAX_IN_FLIGHT", 4)
    eventually(lambda: sum(world.ips(name) == GROWN for name in names) == 2)


def test_long_drains_never_take_the_slots_that_attaches_need(world, monkeypatch):
    names = [f"web-{number}" for number in range(4)]
    controller = start_in_sync(world, [*names, "web"])
    monkeypatch.setattr(writer, "MAX_IN_FLIGHT", 6)
    monkeypatch.setattr(writer, "MAX_DETACHES", 5)
    drain_for_an_hour(world, names)
    for name in names:
        world.cluster.put_slice(name, [])
    eventually(lambda: len(world.cloud.requests("wait")) >= 5)

    add_pod(world)

    world.wait_for_ips(GROWN)
    eventually(lambda: controller.metric("negsync_endpoints", service="web", state="attached") == 3)
    assert len(world.cloud.requests("detach")) == 5


@pytest.mark.parametrize("denied", [set(), {"compute.zoneOperations.get"}], ids=["readable", "unreadable"])
def test_a_detach_that_drains_past_the_timeout_is_no_failure(world, denied):
    controller = start_in_sync(world, ["web", "idle"], drift_period="100ms")
    world.cloud.behaviour.denied_permissions = denied
    world.cloud.behaviour.wait_returns_at_once = True
    drain_for_an_hour(world, ["web"])
    world.cluster.put_slice("web", [(POD_A, A)])
    eventually(lambda: controller.metric("negsync_endpoints", state="detaching") == 1)
    eventually(lambda: controller.metric("negsync_out_of_sync_seconds") == 0)

    for _ in range(12):
        pass_a_minute(world, controller)
        assert world.cluster.condition()["status"] == "True", world.cluster.condition()

    assert not world.cluster.events("web", type="Warning")


def test_with_unreadable_operations_a_write_is_repeated_only_after_the_timeout(world):
    world.cloud.behaviour.denied_permissions = {"compute.zoneOperations.get"}
    controller = start_in_sync(world, ["web", "idle"], drift_period="100ms")
    world.cloud.faults.add(OperationError(), "attach", times=1)
    add_pod(world)
    eventually(lambda: len(world.cloud.requests("listEndpoints")) >= 3)
    assert len(world.cloud.writes()) == 1

    minutes = 0
    while len(world.cloud.writes()) == 1 and minutes < 60:
        pass_a_minute(world, controller)
        minutes += 1

    world.wait_for_ips(GROWN)
    assert minutes >= 4
