"""A queue of keys.

As in client-go, a key is queued at most once, one worker processes it at a time, and a key that is added
while it is being processed is handed out again afterwards. Urgent keys go first, but the rest get a turn now
and then. Namespaces take turns, and a namespace's keys of one priority are first in, first out.

A worker cannot be taken back from a reconcile that hangs, so no namespace gets more than its share of them.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from negsync.runtime.clock import Backoff, Clock
from negsync.runtime.fair_queue import FairQueue, Path, Priority
from negsync.runtime.metrics import Metrics
from negsync.runtime.scheduler import Scheduler, Timers
from negsync.runtime.slots import HANG_SECONDS, Slots

K = TypeVar("K", bound=Hashable)

# A namespace leaves two workers free for each one that it uses.
_NAMESPACE_RESERVE = 2


class WorkQueue(Generic[K]):
    def __init__(
        self,
        name: str,
        scheduler: Scheduler,
        clock: Clock,
        metrics: Metrics,
        backoff_cap: float,
        namespace_of: Callable[[K], str] = lambda key: "",
        workers: int = 1,
    ) -> None:
        """At most `workers` keys are processed at a time."""
        self.name = name
        self._namespace_of = namespace_of
        self.workers = workers
        self._slots = Slots(workers, _NAMESPACE_RESERVE)
        self._clock = clock
        self._backoff_cap = backoff_cap
        self._changed = threading.Condition()
        # The keys that wait for a worker, each under one priority and with the time when it was queued.
        self._waiting = FairQueue[tuple[K, float]](clock)
        self._processing_since: dict[K, float] = {}
        # The keys that were added while being processed, and whether urgently.
        self._dirty: dict[K, bool] = {}
        self._timers = Timers[tuple[K, bool]](scheduler, clock, lambda due: self.add(due[0], urgent=due[1]))
        self._backoffs: dict[K, Backoff] = {}
        self._closed = False
        self._adds = metrics.queue_adds.labels(name, name)
        self._retries = metrics.queue_retries.labels(name, name)
        self._wait_seconds = metrics.queue_wait.labels(name, name)
        self._work_seconds = metrics.queue_work.labels(name, name)
        metrics.queue_depth.labels(name, name).set_function(self.__len__)
        metrics.queue_unfinished.labels(name, name).set_function(lambda: sum(self.processing_times()))
        metrics.queue_longest.labels(name, name).set_function(lambda: max(self.processing_times(), default=0))

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: K, *, urgent: bool = True) -> None:
        high, low = ((each, self._namespace_of(key), key) for each in (Priority.URGENT, Priority.BACKGROUND))
        with self._changed:
            if key in self._processing_since:
                self._dirty[key] = urgent or self._dirty.get(key, False)
            elif low in self._waiting:
                if urgent:
                    self._waiting.put(high, self._waiting.remove(low))
            elif high not in self._waiting and not self._closed:
                self._waiting.put(high if urgent else low, (key, self._clock.now()))
                self._adds.inc()
                self._changed.notify()

    def add_after(self, key: K, delay: float, *, urgent: bool = True) -> None:
        """Of several delays for one key, the shortest applies. Handing the key out cancels them all."""
        self._timers.set((key, urgent), delay)

    def retry(self, key: K) -> None:
        """Adds the key after its own backoff, which grows until `forget`."""
        backoff = self._backoffs.get(key, Backoff()).failed(self._clock, self._backoff_cap)
        self._backoffs[key] = backoff
        self._retries.inc()
        self.add_after(key, backoff.left(self._clock))

    def forget(self, key: K) -> None:
        self._backoffs.pop(key, None)

    def poll(self) -> K | None:
        """The next key, if one is ready. The caller must pass it to `done` afterwards."""
        with self._changed:
            if self._closed or not self._waiting or not (found := self._waiting.pop(self._admits)):
                return None
            (key, queued_at), now = found, self._clock.now()
            self._processing_since[key] = now
            self._slots.take((self._namespace_of(key),))
            for urgent in (True, False):
                self._timers.cancel((key, urgent))
            self._wait_seconds.observe(now - queued_at)
            return key

    def get(self) -> K | None:
        """Like `poll`, but waits. None means that the queue is closed."""
        with self._changed:
            while (key := self.poll()) is None and not self._closed:
                self._changed.wait()
            if self._waiting:
                # This thread may have been the only one to hear that a namespace has room again.
                self._changed.notify()
            return key

    def done(self, key: K) -> None:
        with self._changed:
            seconds = self._clock.now() - self._processing_since.pop(key)
            self._work_seconds.observe(seconds)
            self._slots.give_back((self._namespace_of(key),), hung=seconds > HANG_SECONDS)
            if key in self._dirty:
                self.add(key, urgent=self._dirty.pop(key))

    def processing_times(self) -> list[float]:
        with self._changed:
            return [self._clock.now() - since for since in self._processing_since.values()]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _admits(self, path: Path) -> bool:
        return self._slots.has_room(path[1:2])
