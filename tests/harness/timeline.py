"""A fake clock, and everything that is due on it, in a repeatable order.

Each job runs in a greenlet of its own, so any number of jobs can be asleep at once on the one thread.
"""

import heapq
import itertools
from random import Random

from greenlet import GreenletExit, getcurrent, greenlet

from negsync.runtime.clock import Clock

# A reconcile takes a little time, so that a deadline which it finds almost due does arrive.
_RECONCILE_SECONDS = 0.0002
_MOST_STEPS, _STEP_WINDOW = 200_000, 120.0


class Crashed(GreenletExit):
    """Unwinds a job whose process has died in the meantime."""


class Timeline(Clock):
    def __init__(self, random=None):
        """Given a `random`, jobs, replies and watch events are sometimes late. Without one, never."""
        self._calm = random is None
        self.random = random or Random(0)
        # Each has `next_reconcile()`, which returns a job or None.
        self.processes = []
        self._now = 1000.0
        # Each holds a function that is yet to start, or the greenlet of a job that is asleep.
        self._timers = []
        self._order = itertools.count()
        self._steps, self._counted_since = 0, self._now

    def now(self):
        return self._now

    def wall(self):
        return 1_800_000_000 + self._now

    def jitter(self, seconds):
        return seconds * self.random.uniform(0.8, 1.0)

    def lateness(self, draw):
        """The seconds that `draw(random)` picks, or 0 on a calm timeline."""
        return 0.0 if self._calm else draw(self.random)

    def later(self, delay, job):
        heapq.heappush(self._timers, (self._now + delay, next(self._order), job))

    def sleep(self, seconds):
        """Suspends the calling job. Others go on meanwhile, which is how a reply comes to race events."""
        job = getcurrent()
        assert job.parent, "only a job can sleep; a test calls advance()"
        heapq.heappush(self._timers, (self._now + seconds, next(self._order), job))
        job.parent.switch()

    def advance(self, seconds):
        for _ in self.moments(seconds):
            pass

    def moments(self, seconds):
        """Advances the clock, and yields each time that nothing more can happen without it moving on."""
        until = self._now + seconds
        while True:
            self._run_what_is_due()
            yield
            if self._now >= until:
                return
            self._now = max(self._now, min([until, *(timer[0] for timer in self._timers[:1])]))

    def close(self):
        """Ends the sleeping jobs, which the garbage collector cannot free."""
        timers, self._timers = self._timers, []
        for _, _, job in timers:
            if isinstance(job, greenlet):
                job.throw()

    def _run_what_is_due(self):
        while True:
            if reconcile := next(filter(None, (each.next_reconcile() for each in self.processes)), None):
                greenlet(reconcile).switch()
                self._now += _RECONCILE_SECONDS
            elif self._timers and self._timers[0][0] <= self._now:
                job = heapq.heappop(self._timers)[2]
                (job if isinstance(job, greenlet) else greenlet(job)).switch()
            else:
                return
            self._count_step()

    def _count_step(self):
        if self._now > self._counted_since + _STEP_WINDOW:
            self._steps, self._counted_since = 0, self._now
        self._steps += 1
        assert self._steps < _MOST_STEPS, "the controller is spinning"


class Jobs:
    """One process's scheduler. No job starts after a crash."""

    def __init__(self, timeline):
        self.alive = True
        self._timeline = timeline

    def spawn(self, job):
        self.later(self._timeline.lateness(_late_start), job)

    def later(self, delay, job):
        self._timeline.later(delay, lambda: self.alive and job())


def _late_start(random):
    return random.uniform(0, 2 if random.random() < 0.05 else 0.002)
