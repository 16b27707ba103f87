import threading
from collections import Counter

import pytest
from prometheus_client import CollectorRegistry

from negsync.runtime.clock import Backoff, Clock
from negsync.runtime.metrics import Metrics
from negsync.runtime.scheduler import ThreadScheduler
from negsync.runtime.workqueue import WorkQueue
from tests.support.stepped import SteppedClock
from tests.support.waiting import eventually


@pytest.fixture
def clock():
    return SteppedClock()


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
def queue(clock, registry):
    return WorkQueue("test", clock, clock, Metrics(registry), backoff_cap=10, workers=1000)


def drain(queue):
    keys = list(iter(queue.poll, None))
    for key in keys:
        queue.done(key)
    return keys


def test_a_key_is_queued_once_and_keeps_its_place(queue):
    for key in "abab":
        queue.add(key)
    assert drain(queue) == ["a", "b"]


def test_a_key_added_while_it_is_held_comes_again_only_afterwards(queue):
    queue.add("a")
    assert queue.poll() == "a"
    queue.add("a")
    queue.add("a")
    assert queue.poll() is None
    queue.done("a")
    assert drain(queue) == ["a"]
    assert drain(queue) == []


def test_urgent_keys_go_first_and_a_key_is_promoted_but_never_demoted(queue):
    for key in "abc":
        queue.add(key, urgent=False)
    queue.add("d")
    queue.add("c")
    queue.add("d", urgent=False)
    assert drain(queue) == ["d", "c", "a", "b"]


def test_urgent_keys_that_keep_coming_do_not_starve_the_rest(queue):
    queue.add("routine", urgent=False)
    for key in range(100):
        queue.add(key)
    assert drain(queue).index("routine") == 10


def shared_by(workers, clock, keys):
    """A key's first letter is its namespace."""
    queue = WorkQueue("test", clock, clock, Metrics(CollectorRegistry()), 10, lambda key: key[0], workers)
    for key in keys.split():
        queue.add(key)
    return queue


def test_namespaces_take_turns(clock):
    assert drain(shared_by(100, clock, "a1 a2 a3 b1 b2 c1")) == ["a1", "b1", "c1", "a2", "b2", "a3"]


def test_namespaces_that_hang_leave_workers_for_another(clock):
    queue = shared_by(8, clock, "")
    held = []
    for namespace in "abcde":
        for number in range(9):
            queue.add(f"{namespace}{number}")
        held.append(len(list(iter(queue.poll, None))))
    assert held == [3, 2, 1, 1, 1]


def test_a_single_worker_serves_a_slow_namespace_too(clock):
    queue = shared_by(1, clock, "a1 a2")
    queue.poll()
    clock.run_for(30)
    queue.done("a1")
    assert drain(queue) == ["a2"]


def test_a_held_key_keeps_the_highest_urgency_that_it_was_given(queue):
    queue.add("a")
    queue.poll()
    queue.add("b", urgent=False)
    queue.add("a")
    queue.add("a", urgent=False)
    queue.done("a")
    assert drain(queue) == ["a", "b"]


def test_of_several_delays_the_earliest_stands_and_fires_once(queue, clock):
    for delay in (5, 2, 9):
        queue.add_after("a", delay)
    clock.run_for(1.5)
    assert drain(queue) == []
    clock.run_for(0.5)
    assert drain(queue) == ["a"]
    clock.run_for(60)
    assert drain(queue) == []


def test_backoff_is_per_key_doubles_to_the_cap_and_starts_over(queue, clock):
    def wait_of(key):
        queue.retry(key)
        wait = clock.run_next()
        assert drain(queue) == [key]
        return wait

    assert [wait_of("a") for _ in range(8)] == [0.25, 0.5, 1, 2, 4, 8, 10, 10]
    assert wait_of("b") == 0.25
    queue.forget("a")
    assert wait_of("a") == 0.25


def test_real_backoff_has_jitter_and_stays_under_the_cap_for_ever():
    clock = Clock()
    clock.now = lambda: 0.0
    waits = {Backoff(failures).failed(clock, 10).left(clock) for failures in range(7, 5000)}
    assert len(waits) > 1
    assert 8 <= min(waits) <= max(waits) <= 10


def test_a_new_change_does_not_wait_for_the_backoff(queue):
    queue.retry("a")
    queue.add("a")
    assert drain(queue) == ["a"]


def test_a_closed_queue_hands_out_nothing(queue):
    queue.add("a")
    queue.close()
    queue.add("b")
    assert queue.get() is None


def test_its_metrics_show_depth_and_the_work_in_hand(queue, clock, registry):
    def value(name):
        return registry.get_sample_value(f"workqueue_{name}", {"name": "test", "controller": "test"})

    for key in "abca":
        queue.add(key)
    clock.run_for(2)
    queue.poll()
    clock.run_for(3)
    assert (value("adds_total"), value("depth")) == (3, 2)
    assert (value("queue_duration_seconds_sum"), value("longest_running_processor_seconds")) == (2, 3)


def test_with_many_threads_no_key_is_held_twice_and_no_add_is_lost(registry):
    scheduler = ThreadScheduler(Clock())
    queue = WorkQueue("test", scheduler, Clock(), Metrics(registry), backoff_cap=1, workers=18)
    added, seen, overlaps = Counter(), Counter(), []
    locks = [threading.Lock() for _ in range(3)]

    def work():
        while (key := queue.get()) is not None:
            if locks[key].acquire(blocking=False):
                seen[key] = added[key]
                Clock().sleep(0.0001)
                locks[key].release()
            else:
                overlaps.append(key)
            queue.done(key)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(6)]
    for thread in threads:
        thread.start()
    for number in range(600):
        added[number % 3] += 1
        queue.add_after(number % 3, 0.001) if number % 2 else queue.add(number % 3)
        Clock().sleep(0)
    eventually(lambda: seen == added)
    queue.close()
    scheduler.stop()
    eventually(lambda: not any(thread.is_alive() for thread in threads))
    assert overlaps == []


def test_a_delay_lapses_when_the_key_is_handed_out_but_one_set_meanwhile_stands(queue, clock):
    queue.add_after("a", 10)
    queue.add("a")
    assert queue.poll() == "a"
    queue.add_after("a", 20)
    queue.done("a")
    clock.run_for(15)
    assert queue.poll() is None
    clock.run_for(5)
    assert queue.poll() == "a"


def test_delays_that_have_lapsed_do_not_pile_up(queue, clock):
    for _ in range(1000):
        queue.add_after("a", 900)
        queue.add("a")
        queue.done(queue.poll())
        clock.run_for(0.01)
    assert len(clock.jobs) == 1
