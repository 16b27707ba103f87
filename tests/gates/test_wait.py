import pytest

from negsync.controllers.gates.places import Place
from negsync.controllers.gates.wait import Outcome, Reading, Wait, Waiting
from negsync.model.cloud import Endpoint, NegRef
from negsync.model.errors import Fault

A, B, NEXT = NegRef("a", "web"), NegRef("b", "web"), NegRef("a", "next")
POD, OTHER = Endpoint("10.0.0.1", 8080), Endpoint("10.0.0.2", 8080)
BEGAN, SETTLE, LIFETIME = 100, 30, 12
MODES = ["auto", "healthy", "attached"]
HEALTHY = ("HEALTHY",)


class Pod:
    def __init__(self, mode):
        self.places = [Place("web", 80, mode, (A, B), POD)]
        self.wait = Wait(BEGAN, SETTLE, lambda ref, endpoint: False)

    def sees(self, when, a, b=None, *, age=0):
        """Each zone is its members, or a fault. Returns the reason."""
        readings = {}
        for ref, found in ((A, a), (B, b or {})):
            result = {"fault": found} if isinstance(found, Fault) else {"members": found}
            readings[ref] = Reading(when, when, when + LIFETIME, **result)
        return self.wait.decide(self.places, readings, when + age).reason


def test_twenty_seconds_without_health_then_unhealthy_opens_only_at_healthy():
    pod = Pod("auto")
    assert pod.sees(100, {}) is Waiting.ATTACH
    assert pod.sees(102, {POD: ()}) is Waiting.SETTLE
    assert pod.sees(122, {POD: ()}) is Waiting.SETTLE
    assert pod.sees(124, {POD: ("UNHEALTHY",)}) is Waiting.HEALTH
    assert pod.sees(900, {POD: ("UNHEALTHY",)}) is Waiting.HEALTH
    assert pod.sees(902, {POD: HEALTHY}) is Outcome.HEALTHY


@pytest.mark.parametrize(
    ("mode", "states", "elsewhere", "expected"),
    [
        ("auto", (), (), Outcome.ATTACHED),
        ("auto", (), HEALTHY, Waiting.HEALTH),
        ("auto", ("UNKNOWN",), (), Waiting.HEALTH),
        ("auto", ("HEALTHY", "UNHEALTHY"), (), Waiting.HEALTH),
        ("healthy", (), (), Waiting.HEALTH),
        ("healthy", ("HEALTHY", "HEALTHY"), (), Outcome.HEALTHY),
        ("attached", ("UNHEALTHY",), HEALTHY, Outcome.ATTACHED),
        *((mode, ("DRAINING",), (), Waiting.DRAIN) for mode in MODES),
    ],
)
def test_what_each_mode_makes_of_a_long_attachment(mode, states, elsewhere, expected):
    pod = Pod(mode)
    pod.sees(100, {POD: states}, {OTHER: elsewhere})
    assert pod.sees(100 + SETTLE, {POD: states}, {OTHER: elsewhere}) is expected


@pytest.mark.parametrize("mode", ["auto", "attached"])
def test_settling_is_proved_by_a_reading_and_starts_over_after_an_absence(mode):
    pod = Pod(mode)
    pod.sees(100, {POD: ()})
    assert pod.sees(129, {POD: ()}, age=5) is Waiting.SETTLE
    assert pod.sees(135, {}) is Waiting.ATTACH
    assert pod.sees(140, {POD: ()}) is Waiting.SETTLE
    assert pod.sees(169, {POD: ()}) is Waiting.SETTLE
    assert pod.sees(170, {POD: ()}) is Outcome.ATTACHED


def test_time_in_which_health_was_shown_does_not_count_as_settling():
    pod = Pod("auto")
    pod.sees(100, {POD: ()})
    pod.sees(110, {POD: ()}, {OTHER: HEALTHY})
    assert pod.sees(200, {POD: ()}) is Waiting.SETTLE
    assert pod.sees(230, {POD: ()}) is Outcome.ATTACHED


@pytest.mark.parametrize("mode", MODES)
def test_a_failed_or_stale_reading_never_opens_a_gate(mode):
    pod, members = Pod(mode), {POD: HEALTHY}
    pod.sees(100, members)
    assert pod.sees(200, Fault.UNAVAILABLE) is Waiting.UNREADABLE
    assert pod.sees(210, members, age=LIFETIME) is Waiting.ATTACH
    assert isinstance(pod.sees(230, members), Outcome)


def test_a_zone_that_cannot_be_read_holds_up_only_a_verdict_that_depends_on_it():
    pod = Pod("auto")
    pod.sees(100, {POD: ()})
    assert pod.sees(200, {POD: ()}, Fault.DENIED) is Waiting.UNREADABLE
    assert pod.sees(202, {POD: HEALTHY}, Fault.DENIED) is Outcome.HEALTHY


def test_in_a_rename_healthy_mode_needs_health_under_at_least_one_name():
    places = [
        Place("web", 80, "healthy", (A,), POD, (NEXT,)),
        Place("web", 80, "healthy", (NEXT,), POD, (A,)),
    ]
    wait = Wait(BEGAN, SETTLE, lambda ref, endpoint: False)

    def sees(when, old):
        shown = {A: old, NEXT: ()}
        readings = {ref: Reading(when, when, when + LIFETIME, {POD: shown[ref]}) for ref in shown}
        return wait.decide(places, readings, when).reason

    assert sees(100, ()) is sees(900, ()) is Waiting.HEALTH
    assert sees(902, HEALTHY) is Outcome.ATTACHED


@pytest.mark.parametrize("mode", ["auto", "healthy"])
def test_health_that_may_be_an_earlier_pods_must_last_for_the_settle_time(mode):
    pod = Pod(mode)
    assert pod.sees(BEGAN - 1, {POD: HEALTHY}, age=1) is Waiting.ATTACH
    assert pod.sees(101, {POD: HEALTHY}) is Waiting.SETTLE
    assert pod.sees(130, {POD: HEALTHY}) is Waiting.SETTLE
    assert pod.sees(131, {POD: HEALTHY}) is Outcome.HEALTHY


def test_the_wait_for_a_service_starts_over_once_one_has_come_and_gone():
    pod = Pod("auto")
    assert pod.wait.decide([], {}, 100).reason is Waiting.SERVICE
    pod.sees(110, {})
    assert pod.wait.decide([], {}, 140).reason is Waiting.SERVICE
    assert pod.wait.decide([], {}, 170).reason is Outcome.NO_NEG
