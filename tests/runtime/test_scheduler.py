import threading
from functools import partial

import pytest

from negsync.runtime.process import Process
from negsync.runtime.scheduler import MAX_THREADS, ThreadScheduler, repeat
from tests.support.manual_clock import ManualClock
from tests.support.waiting import consistently, eventually


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def scheduler(clock):
    made = ThreadScheduler(clock)
    yield made
    made.stop()


def advance(scheduler, clock, seconds):
    """Moves the clock, and returns once the timers have been looked at."""
    clock.sleep(seconds)
    looked = threading.Event()
    # Only a timer that is earlier than all others wakes the thread.
    scheduler.later(-seconds - 1, looked.set)
    assert looked.wait(30)


def test_jobs_run_side_by_side(scheduler):
    together = threading.Barrier(21)
    for _ in range(2):
        for _ in range(20):
            scheduler.spawn(together.wait)
        assert together.wait(30) in range(21)


def test_jobs_beyond_the_bound_wait_for_a_thread(scheduler):
    go, threads = threading.Event(), []

    def job():
        threads.append(threading.current_thread())
        go.wait(30)

    for _ in range(MAX_THREADS + 50):
        scheduler.spawn(job)
    go.set()
    eventually(lambda: len(threads) == MAX_THREADS + 50)
    assert len(set(threads)) == MAX_THREADS


@pytest.mark.parametrize("delay", [None, 0], ids=["spawned", "from a timer"])
def test_a_job_whose_thread_cannot_be_started_runs_later(scheduler, clock, monkeypatch, delay):
    refusals, ran, start = [], threading.Event(), threading.Thread.start

    def fail_once(thread):
        if not refusals:
            refusals.append(thread)
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", fail_once)
    scheduler.spawn(ran.set) if delay is None else scheduler.later(delay, ran.set)
    eventually(lambda: refusals)
    assert not ran.is_set()
    eventually(lambda: advance(scheduler, clock, 1) or ran.is_set())


def test_a_timer_thread_that_dies_is_trouble(scheduler, monkeypatch):
    process = Process()
    monkeypatch.setattr(threading, "excepthook", process.on_thread_death)
    monkeypatch.setattr(scheduler, "spawn", lambda job: 1 / 0)
    scheduler.later(0, print)
    assert eventually(process.health.troubles) == ["timers: its thread has died"]


def test_a_timer_fires_once_when_it_is_due(scheduler, clock):
    fired = []
    scheduler.later(600, partial(fired.append, "late"))
    scheduler.later(300, partial(fired.append, "early"))
    advance(scheduler, clock, 299)
    assert fired == []
    advance(scheduler, clock, 1)
    eventually(lambda: fired == ["early"])
    advance(scheduler, clock, 300)
    eventually(lambda: fired == ["early", "late"])


def test_a_repeated_job_goes_on_after_it_fails(scheduler, clock):
    runs = []

    def job():
        runs.append(len(runs))
        raise ValueError("expected")

    repeat(scheduler, 600, job)

    def has_run_three_times():
        if len(runs) < 3:
            advance(scheduler, clock, 600)
        return runs[:3] == [0, 1, 2]

    eventually(has_run_three_times)


def test_no_job_starts_after_a_stop(scheduler, clock):
    ran = []
    scheduler.later(1, partial(ran.append, "timer"))
    scheduler.stop()
    clock.sleep(2)
    scheduler.spawn(partial(ran.append, "job"))
    scheduler.later(0, partial(ran.append, "new timer"))
    consistently(lambda: ran == [], 0.2)
