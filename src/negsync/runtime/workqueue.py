"""A queue of keys.

It guarantees that a key is queued at most once, that one worker holds it at a time, and that a key added
while it is held is handed out again afterwards. Urgent keys go first, but the rest get a turn now and then.
Namespaces take turns, and a namespace's keys of one priority are first in, first out.

A worker cannot be taken back from a reconcile that hangs. So the last free worker is kept for a namespace
that holds no other, and whose reconciles have not been slow lately.
"""

import heapq
import itertools
import math
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from negsync.runtime.clock import Clock
from negsync.runtime.fair_queue import FairQueue, Path
from negsync.runtime.metrics import Metrics

K = TypeVar("K", bound=Hashable)

_MOST_URGENT_IN_A_ROW = 10
# A reconcile that takes this long marks its namespace as slow, for a while.
_SLOW_SECONDS, _SLOW_FOR = 1.0, 60.0


class WorkQueue(Generic[K]):
    def __init__(
        self,
        name: str,
        clock: Clock,
        metrics: Metrics,
        backoff_cap: float,
        namespace_of: Callable[[K], str] = lambda key: "",
        workers: float = math.inf,
    ) -> None:
        """At most `workers` keys are held at a time."""
        self.name = name
        self._namespace_of = namespace_of
        self._workers = workers
        self._clock = clock
        self._metrics = metrics.queue(name)
        self._backoff_cap = backoff_cap
        self._changed = threading.Condition()
        # By urgency, each key with the time it was queued. A key is in at most one, and then is not held.
        self._waiting = {urgent: FairQueue[tuple[K, float]](clock) for urgent in (True, False)}
        self._urgent_in_a_row = 0
        self._held_since: dict[K, float] = {}
        self._slow_until: dict[Hashable, float] = {}
        # Held keys that were added again, and whether urgently.
        self._again: dict[K, bool] = {}
        # Only the entry of `_timers` that matches `_due` counts; the others were superseded.
        self._timers: list[tuple[float, int, K, bool]] = []
        self._due: dict[K, float] = {}
        self._order = itertools.count()
        self._failures: dict[K, int] = {}
        self._closed = False
        # When each idle worker will wake by itself. Waking a thread costs as much as a small reconcile.
        self._wake_times: list[float] = []
        self._metrics.depth.set_function(self.__len__)
        self._metrics.unfinished.set_function(lambda: sum(self.held_for()))
        self._metrics.longest.set_function(lambda: max(self.held_for(), default=0.0))

    def __len__(self) -> int:
        return len(self._waiting[True]) + len(self._waiting[False])

    def add(self, key: K, *, urgent: bool = True) -> None:
        path = (self._namespace_of(key), key)
        with self._changed:
            if key in self._held_since:
                self._again[key] = urgent or self._again.get(key, False)
            elif path in self._waiting[False]:
                if urgent:
                    self._waiting[True].put(path, self._waiting[False].remove(path))
            elif path not in self._waiting[True] and not self._closed:
                self._waiting[urgent].put(path, (key, self._clock.now()))
                self._metrics.adds.inc()
                self._changed.notify()

    def add_after(self, key: K, delay: float, *, urgent: bool = True) -> None:
        """Of several delays for one key, the earliest stands. All lapse when the key is handed out."""
        due = self._clock.now() + delay
        with self._changed:
            if due < self._due.get(key, float("inf")):
                self._due[key] = due
                if len(self._timers) > 2 * len(self._due) + 100:
                    self._timers = sorted(each for each in self._timers if self._due.get(each[2]) == each[0])
                heapq.heappush(self._timers, (due, next(self._order), key, urgent))
                self._watch_timers()

    def retry(self, key: K) -> None:
        """Adds the key after its own backoff, which grows until `forget`."""
        with self._changed:
            self._failures[key] = failures = self._failures.get(key, 0) + 1
        self._metrics.retries.inc()
        self.add_after(key, self._clock.backoff(failures, self._backoff_cap))

    def forget(self, key: K) -> None:
        with self._changed:
            self._failures.pop(key, None)

    def poll(self) -> K | None:
        """The next key, if one is ready. The caller holds it until `done`."""
        with self._changed:
            now = self._clock.now()
            while self._timers and self._timers[0][0] <= now:
                due, _, key, urgent = heapq.heappop(self._timers)
                if self._due.get(key) == due:
                    del self._due[key]
                    self.add(key, urgent=urgent)
            if self._closed or len(self._held_since) >= self._workers or not (found := self._pop()):
                return None
            key, queued_at = found
            self._held_since[key] = now
            self._due.pop(key, None)
            self._metrics.waited.observe(now - queued_at)
            return key

    def get(self) -> K | None:
        """Like `poll`, but waits. None means that the queue is closed."""
        with self._changed:
            while (key := self.poll()) is None and not self._closed:
                due = self._timers[0][0] if self._timers else math.inf
                self._wake_times.append(due)
                self._changed.wait(due - self._clock.now() if self._timers else None)
                self._wake_times.remove(due)
            if len(self):
                # This thread may have been the only one to hear that the last worker is no longer kept free.
                self._changed.notify()
            self._watch_timers()
            return key

    def next_due(self) -> float | None:
        with self._changed:
            return self._timers[0][0] if self._timers else None

    def done(self, key: K) -> None:
        with self._changed:
            now = self._clock.now()
            self._metrics.worked.observe(took := now - self._held_since.pop(key))
            if took > _SLOW_SECONDS:
                self._slow_until = {each: until for each, until in self._slow_until.items() if until > now}
                self._slow_until[self._namespace_of(key)] = now + _SLOW_FOR
            if key in self._again:
                self.add(key, urgent=self._again.pop(key))

    def held_for(self) -> list[float]:
        with self._changed:
            return [self._clock.now() - since for since in self._held_since.values()]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _watch_timers(self) -> None:
        """Makes sure that an idle worker wakes for the earliest timer."""
        if self._timers and self._timers[0][0] < min(self._wake_times, default=-math.inf):
            self._changed.notify()

    def _pop(self) -> tuple[K, float] | None:
        first = self._urgent_in_a_row < _MOST_URGENT_IN_A_ROW
        for urgent in (first, not first):
            if self._waiting[urgent] and (found := self._waiting[urgent].pop(self._admits)):
                self._urgent_in_a_row = self._urgent_in_a_row + 1 if urgent and self._waiting[False] else 0
                return found
        return None

    def _admits(self, path: Path) -> bool:
        held, namespace = self._held_since, path[0]
        if not held or len(held) < self._workers - 1:
            return True
        slow = self._clock.now() < self._slow_until.get(namespace, -math.inf)
        return not slow and all(self._namespace_of(key) != namespace for key in held)
