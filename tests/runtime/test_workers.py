import threading

import pytest
from prometheus_client import CollectorRegistry

from negsync.model.errors import NegsyncError
from negsync.runtime.metrics import Metrics
from negsync.runtime.probes import Checks
from negsync.runtime.workers import Workers
from negsync.runtime.workqueue import WorkQueue
from tests.support.stepped import SteppedClock
from tests.support.waiting import eventually


class Rig:
    def __init__(self, reconcile):
        self.clock, self.metrics = SteppedClock(), Metrics(CollectorRegistry())
        self.queue = WorkQueue("test", self.clock, self.clock, self.metrics, backoff_cap=10, workers=4)
        self.workers = Workers(self.queue, reconcile, self.clock, self.metrics)

    def one_pass(self, key):
        """Returns how long the key then waited to come again."""
        self.queue.add(key)
        self.workers.process(self.queue.poll())
        return self.clock.run_next()

    def passes(self, result):
        labels = {"controller": "test", "result": result}
        return self.metrics.registry.get_sample_value("controller_runtime_reconcile_total", labels)


@pytest.mark.parametrize("error", [NegsyncError("refused"), KeyError("a bug")])
def test_each_outcome_becomes_a_requeue_and_a_metric(error):
    outcomes = iter([error, error, 7, error, None])

    def reconcile(key):
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    rig = Rig(reconcile)
    assert [rig.one_pass("a") for _ in range(5)] == [0.25, 0.5, 7, 0.25, None]
    assert [rig.passes(result) for result in ("error", "requeue_after", "success")] == [3, 1, 1]


@pytest.mark.parametrize(("delay", "first"), [(1, "timed"), (900, "waiting")])
def test_a_long_delay_is_routine_and_jumps_no_queue(delay, first):
    rig = Rig(lambda key: delay)
    rig.queue.add("timed")
    rig.workers.process(rig.queue.poll())
    rig.queue.add("waiting", urgent=False)
    rig.clock.run_for(delay)
    assert rig.queue.poll() == first


def test_a_stuck_worker_fails_the_health_check_and_holds_up_no_other_key():
    release, done, health = threading.Event(), [], Checks()
    rig = Rig(lambda key: (release.wait(60) and None) if key == "stuck" else done.append(key))
    with rig.workers.running(health):
        rig.queue.add("stuck")
        rig.queue.add("other")
        eventually(lambda: done == ["other"])
        assert health.troubles() == []
        rig.clock.sleep(301)
        assert health.troubles() == ["test workers: a worker is stuck"]
        release.set()
        eventually(lambda: health.troubles() == [])
    assert (rig.queue.get(), health.troubles()) == (None, [])
