"""Runs jobs in the background, now or later, on a bounded number of threads.

A job that gets no thread, because all are busy or a new one cannot be started, waits and is never lost.
Jobs may run in any order. One that raises is logged and disturbs no other. Idle threads end.
"""

import heapq
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Generic, Protocol, TypeVar

from negsync.runtime.clock import Clock
from negsync.runtime.logs import log

Job = Callable[[], object]
K = TypeVar("K", bound=Hashable)

# The dispatcher keeps the jobs that call the cloud to fewer than this, so the others always find a thread.
MAX_THREADS = 68
_IDLE_SECONDS = 60.0
_THREAD_RETRY = 0.5


class Scheduler(Protocol):
    def spawn(self, job: Job) -> None: ...

    def later(self, delay: float, job: Job) -> None: ...


class ThreadScheduler:
    """Its threads are daemons, unlike the standard pool's, so that a long poll does not delay an exit."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._timers: list[tuple[float, int, Job]] = []
        self._order = itertools.count()
        self._backlog: deque[Job] = deque()
        self._threads = 0
        # The inboxes of idle threads. The last one in is used first, so that the others can time out.
        self._idle: list[SimpleQueue[Job | None]] = []
        self._stopped = False
        threading.Thread(target=self._fire_timers, name="timers", daemon=True).start()

    def spawn(self, job: Job) -> None:
        inbox: SimpleQueue[Job | None] = SimpleQueue()
        with self._changed:
            if self._stopped:
                return
            if self._idle:
                self._idle.pop().put(job)
            elif self._threads >= MAX_THREADS:
                self._backlog.append(job)
            else:
                inbox.put(job)
                try:
                    threading.Thread(target=self._work, args=(inbox,), name="job", daemon=True).start()
                    self._threads += 1
                except RuntimeError as error:
                    log.warning("A thread could not be started, so its job has to wait", error=str(error))
                    self.later(_THREAD_RETRY, job)

    def later(self, delay: float, job: Job) -> None:
        with self._changed:
            heapq.heappush(self._timers, timer := (self._clock.now() + delay, next(self._order), job))
            if self._timers[0] is timer:
                self._changed.notify()

    def stop(self) -> None:
        """No job starts after this. Those that are running are left to end."""
        with self._changed:
            self._stopped = True
            self._timers.clear()
            while self._idle:
                self._idle.pop().put(None)
            self._changed.notify()

    def _work(self, inbox: SimpleQueue[Job | None]) -> None:
        while job := self._next(inbox):
            try:
                job()
            except Exception:
                log.exception("A background job failed")
            # An idle thread must not keep the last job's objects alive.
            del job
            with self._changed:
                if self._stopped:
                    return
                if self._backlog:
                    inbox.put(self._backlog.popleft())
                else:
                    self._idle.append(inbox)

    def _next(self, inbox: SimpleQueue[Job | None]) -> Job | None:
        try:
            return inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with self._changed:
                if inbox in self._idle:
                    self._idle.remove(inbox)
                    self._threads -= 1
                    return None
            return inbox.get()

    def _fire_timers(self) -> None:
        with self._changed:
            while not self._stopped:
                delay = self._timers[0][0] - self._clock.now() if self._timers else None
                if delay is not None and delay <= 0:
                    self.spawn(heapq.heappop(self._timers)[2])
                else:
                    self._changed.wait(delay)


class Timers(Generic[K]):
    """One timer for each key. Setting a timer again and again leaves only a few jobs in the scheduler."""

    def __init__(self, scheduler: Scheduler, clock: Clock, fire: Callable[[K], object]) -> None:
        self._scheduler = scheduler
        self._clock = clock
        self._fire = fire
        self._lock = threading.Lock()
        self._due: dict[K, float] = {}
        # The times of each key's jobs in the scheduler. A job that runs before its timer is due adds another.
        self._jobs: dict[K, list[float]] = {}

    def set(self, key: K, delay: float) -> None:
        """If the key's timer is set already, the earlier time applies."""
        with self._lock:
            self._due[key] = min(self._clock.now() + delay, self._due.get(key, math.inf))
            self._schedule(key)

    def cancel(self, key: K) -> None:
        with self._lock:
            self._due.pop(key, None)

    def _schedule(self, key: K) -> None:
        due, jobs = self._due[key], self._jobs.setdefault(key, [])
        if due < min(jobs, default=math.inf):
            jobs.append(due)
            self._scheduler.later(due - self._clock.now(), partial(self._run, key, due))

    def _run(self, key: K, time: float) -> None:
        with self._lock:
            self._jobs[key].remove(time)
            if not self._jobs[key]:
                del self._jobs[key]
            if key not in self._due:
                return
            if self._due[key] > time:
                self._schedule(key)
                return
            del self._due[key]
        self._fire(key)


def repeat(scheduler: Scheduler, period: float, job: Job) -> None:
    """Runs `job` after each period, whether or not the last run failed."""

    def run() -> None:
        try:
            job()
        finally:
            scheduler.later(period, run)

    scheduler.later(period, run)
