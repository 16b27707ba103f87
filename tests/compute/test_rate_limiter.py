from bisect import bisect_right
from itertools import pairwise
from random import Random

import pytest

from negsync.compute.rate_limiter import RateLimiter
from tests.support.stepped import SteppedClock, new_metrics


@pytest.fixture
def clock():
    return SteppedClock()


@pytest.fixture
def metrics():
    return new_metrics()


@pytest.fixture
def limiter(clock, metrics):
    return RateLimiter(100, 20, 10, clock, metrics)


def spend_what_is_free(limiter, kind, urgent):
    calls = 0
    while not limiter.delay(kind, urgent):
        limiter.acquire(kind, urgent)
        calls += 1
    return calls


def test_a_minute_of_each_kind_may_be_spent_in_one_burst(limiter, clock):
    for _ in range(2):
        assert [spend_what_is_free(limiter, kind, True) for kind in ("read", "write")] == [100, 20]
        clock.sleep(60)
        assert limiter.delay("read", True)
        clock.sleep(1)


@pytest.mark.parametrize("seed", range(5))
def test_no_60_seconds_hold_more_calls_than_the_limit(limiter, clock, seed):
    random, started = Random(seed), []
    for _ in range(2000):
        clock.sleep(random.choices([0, 0.3, 40], [80, 19, 1])[0])
        limiter.acquire("read", urgent=random.random() < 0.99)
        started.append(clock.now())

    assert max(bisect_right(started, time + 60) - index for index, time in enumerate(started)) == 100


def test_background_calls_leave_30_percent_to_urgent_ones(limiter):
    assert spend_what_is_free(limiter, "read", False) == 70
    assert spend_what_is_free(limiter, "read", True) == 30


def test_background_calls_get_only_what_urgent_ones_left(limiter):
    for _ in range(60):
        limiter.acquire("read", True)

    assert spend_what_is_free(limiter, "read", False) == 10


def test_pauses_double_up_to_the_cap_and_start_over_after_a_success(limiter, clock):
    def throttle():
        limiter.acquire("write", True)
        limiter.note("write", throttled=True)
        return limiter.delay("read", True)

    assert [throttle() for _ in range(6)] == pytest.approx([1, 2, 4, 8, 10, 10])
    limiter.acquire("write", True)
    limiter.note("write", throttled=False)
    assert throttle() == pytest.approx(1)


def test_calls_that_were_throttled_together_cause_one_pause(limiter):
    for throttled in (True, True, True, False):
        limiter.note("read", throttled=throttled)

    assert limiter.delay("read", True) == 1


def test_after_a_pause_single_calls_probe_until_one_gets_through(limiter, clock):
    limiter.note("read", throttled=True)
    started = []
    for _ in range(3):
        limiter.acquire("read", True)
        started.append(clock.now())

    assert all(later - earlier >= 0.5 for earlier, later in pairwise(started))
    limiter.note("read", throttled=False)
    assert spend_what_is_free(limiter, "read", True) == 97


def test_time_lost_is_counted_once_by_its_cause(limiter, metrics):
    spend_what_is_free(limiter, "write", True)
    limiter.note("read", throttled=True)
    for kind in ("read", "write") * 3:
        limiter.delay(kind, True)

    def lost(kind, cause):
        labels = {"kind": kind, "cause": cause}
        return metrics.registry.get_sample_value("negsync_throttled_seconds_total", labels)

    assert (lost("write", "budget"), lost("read", "cloud")) == (60.5, 1)
