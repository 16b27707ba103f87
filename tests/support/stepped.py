"""Time that moves only when a test says so, and the Compute adapter on it."""

import heapq
import itertools
import time

from prometheus_client import CollectorRegistry

from negsync.compute.api import Compute
from negsync.compute.client import ComputeClient, Transport
from negsync.compute.rate_limiter import RateLimiter
from negsync.runtime.clock import Clock
from negsync.runtime.metrics import Metrics

PROJECT = "demo-project"


class SteppedClock(Clock):
    """A clock with no jitter, and a scheduler whose jobs run on the thread that calls `run_for`."""

    def __init__(self):
        self.time = 1000.0
        self._wall_offset = time.time() - self.time
        self.jobs = []
        self._order = itertools.count()

    def now(self):
        return self.time

    def wall(self):
        return self.time + self._wall_offset

    def sleep(self, seconds):
        self.time += seconds

    def jitter(self, seconds):
        return seconds

    def spawn(self, job):
        self.later(0, job)

    def later(self, delay, job):
        heapq.heappush(self.jobs, (self.time + delay, next(self._order), job))

    def run_for(self, seconds):
        end = self.time + seconds
        while self.jobs and self.jobs[0][0] <= end:
            due, _, job = heapq.heappop(self.jobs)
            self.time = max(self.time, due)
            job()
        self.time = max(self.time, end)

    def run_next(self):
        """Runs the next job, and returns how long that took to come. None if there is no job."""
        if not self.jobs:
            return None
        self.run_for(seconds := self.jobs[0][0] - self.time)
        return seconds


def new_metrics():
    return Metrics(CollectorRegistry())


def compute_on(url, clock, *, credentials=None, metrics=None, reads=1000, writes=1000):
    metrics = metrics or new_metrics()
    budget = RateLimiter(reads, writes, 10, clock, metrics)
    return Compute(ComputeClient(Transport(url), PROJECT, credentials), budget, clock, metrics)


def jump(controller, seconds):
    """Moves a running controller's clock on, which is what a process sees after it was frozen."""
    clock = controller.process.clock
    before = clock.now
    clock.now = lambda: before() + seconds
