from bisect import bisect_right
from itertools import pairwise
from random import Random

import pytest

from negsync.compute.errors import ResourceThrottledError
from negsync.compute.rate_limiter import RateLimiter
from negsync.model.errors import CloudError, Fault
from tests.support.stepped import SteppedClock, new_metrics

ZONE = "zones/us-central1-a"
WEB = f"{ZONE}/networkEndpointGroups/web"
THROTTLED = CloudError(Fault.THROTTLED, "Rate Limit Exceeded")
LIMITS = [10, 14, 100, 300, 1000, 5000]


@pytest.fixture
def clock():
    return SteppedClock()


@pytest.fixture
def metrics():
    return new_metrics()


@pytest.fixture
def limiter(clock, metrics):
    return RateLimiter(1000, 20, 10, clock, metrics)


def spend_what_is_free(limiter, kind, urgent):
    calls = 0
    while not limiter.delay(kind, urgent):
        limiter.acquire(kind, ZONE, urgent)
        calls += 1
    return calls


def call_for(limiter, clock, seconds, urgent=True):
    """Reads as fast as the limiter allows, and returns when each call started."""
    end, started = clock.now() + seconds, []
    while clock.now() < end:
        limiter.acquire("read", ZONE, urgent)
        started.append(clock.now())
    return started


def most_in_a_minute(started):
    return max(bisect_right(started, time + 60) - index for index, time in enumerate(started))


def test_a_quiet_spell_saves_up_a_burst_of_each_kind(limiter, clock):
    for _ in range(2):
        assert [spend_what_is_free(limiter, kind, True) for kind in ("read", "write")] == [450, 9]
        clock.sleep(61)


@pytest.mark.parametrize("seed", range(2 * len(LIMITS)))
def test_no_60_seconds_hold_more_calls_than_the_limit_and_no_urgent_call_waits_long(clock, metrics, seed):
    random, limit = Random(seed), LIMITS[seed % len(LIMITS)]
    limiter, started = RateLimiter(limit, limit, 10, clock, metrics), []
    for _ in range(30):
        clock.sleep(random.choice([0, 0, 0.3, 5, 40]))
        urgent, gap = random.random() < 0.7, random.choice([0, 0, 60 / limit])
        for _ in range(random.randint(1, limit // 3 + 3)):
            clock.sleep(gap)
            asked = clock.now()
            limiter.acquire("read", ZONE, urgent)
            assert not urgent or clock.now() - asked <= 111 / limit + 0.002
            started.append(clock.now())

    assert 0.7 * limit < most_in_a_minute(started) <= limit


@pytest.mark.parametrize("limit", LIMITS)
def test_under_load_every_minute_has_90_percent_of_the_limit(clock, metrics, limit):
    started = call_for(RateLimiter(limit, limit, 10, clock, metrics), clock, 4 * 60)

    minutes = [sum(1000 + 60 * each <= time < 1060 + 60 * each for time in started) for each in range(4)]
    assert 0.9 * limit <= min(minutes) <= most_in_a_minute(started) <= limit


@pytest.mark.parametrize("limit", LIMITS)
def test_under_load_calls_are_paced_evenly(clock, metrics, limit):
    started = call_for(RateLimiter(limit, limit, 10, clock, metrics), clock, 4 * 60)

    assert max(later - earlier for earlier, later in pairwise(started)) <= 111 / limit + 0.002


@pytest.mark.parametrize("limit", LIMITS)
def test_background_calls_leave_half_of_the_burst_to_urgent_ones(clock, metrics, limit):
    limiter = RateLimiter(limit, limit, 10, clock, metrics)

    assert most_in_a_minute(call_for(limiter, clock, 3 * 60, urgent=False)) >= 0.65 * limit
    assert spend_what_is_free(limiter, "read", True) >= int(0.225 * limit)


def test_steady_calls_just_under_the_limit_never_wait(limiter, clock):
    for _ in range(3 * 960):
        assert limiter.delay("read", True) == 0
        limiter.take("read", ZONE)
        clock.sleep(60 / 960)


def test_background_calls_get_what_urgent_ones_left(limiter):
    for _ in range(125):
        limiter.acquire("read", ZONE)

    assert spend_what_is_free(limiter, "read", False) == 100


@pytest.mark.parametrize(
    ("error", "paused"),
    [
        (THROTTLED, [WEB, f"{ZONE}/networkEndpointGroups/api", "zones/us-central1-b", "regions/us-central1"]),
        (ResourceThrottledError(Fault.THROTTLED, "Operation rate exceeded"), [WEB]),
        (CloudError(Fault.QUOTA, "no room"), []),
    ],
    ids=["a region", "a resource", "another error"],
)
def test_only_what_was_throttled_pauses(limiter, error, paused):
    paths = [WEB, f"{ZONE}/networkEndpointGroups/api", "zones/us-central1-b", "regions/us-central1"]
    paths += ["zones/us-east4-a", "regions/us-east4", "global/backendServices/web"]
    limiter.note("write", WEB, error)

    assert [path for path in paths if limiter.pause("write", path)] == paused
    assert not any(limiter.pause("read", path) for path in paths)


def test_pauses_double_up_to_the_cap_and_start_over_after_a_success(limiter):
    def throttle():
        limiter.acquire("read", WEB)
        limiter.note("read", WEB, THROTTLED)
        limiter.note("read", "zones/us-east4-a", None)
        return limiter.pause("read", ZONE)

    assert [throttle() for _ in range(6)] == pytest.approx([1, 2, 4, 8, 10, 10])
    limiter.acquire("read", WEB)
    limiter.note("read", WEB, None)
    assert throttle() == pytest.approx(1)


def test_calls_that_were_throttled_together_cause_one_pause(limiter):
    for error in (THROTTLED, THROTTLED, THROTTLED, None):
        limiter.note("read", ZONE, error)

    assert limiter.pause("read", ZONE) == 1


def test_after_a_pause_single_calls_probe_until_one_gets_through(limiter, clock):
    limiter.note("read", ZONE, THROTTLED)
    started = call_for(limiter, clock, 2)

    assert [later - earlier for earlier, later in pairwise(started)] == pytest.approx([0.5] * 2, abs=0.01)
    limiter.note("read", ZONE, None)
    assert limiter.pause("read", ZONE) == 0


def test_time_lost_is_counted_once_by_its_cause(limiter, metrics):
    spend_what_is_free(limiter, "write", True)
    limiter.note("read", ZONE, THROTTLED)
    for kind in ("read", "write") * 3:
        limiter.delay(kind, True)
        limiter.pause(kind, ZONE)

    def lost(kind, cause):
        labels = {"kind": kind, "cause": cause}
        return metrics.registry.get_sample_value("negsync_throttled_seconds_total", labels)

    assert (lost("write", "budget"), lost("read", "cloud")) == pytest.approx((61 / 11, 1))
    assert lost("write", "cloud") == lost("read", "budget") == 0
