"""A queue of keys.

It guarantees that a key is queued at most once, that one worker holds it at a time, and that a key added
while it is held is handed out again afterwards. Urgent keys go first, but the rest get a turn now and then.
Namespaces take turns, and a namespace's keys of one priority are first in, first out.

A worker cannot be taken back from a reconcile that hangs, so no namespace gets more than its share of them.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from negsync.runtime.clock import Backoff, Clock
from negsync.runtime.fair_queue import FairQueue, Path, Priority
from negsync.runtime.metrics import Metrics
from negsync.runtime.scheduler import Scheduler, Timers
from negsync.runtime.slots import Slots

K = TypeVar("K", bound=Hashable)

# A namespace leaves two workers free for each one that it holds.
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
        """At most `workers` keys are held at a time."""
        self.name = name
        self._namespace_of = namespace_of
        self.workers = workers
        self._slots = Slots(workers, _NAMESPACE_RESERVE)
        self._clock = clock
        self._metrics = metrics.queue(name)
        self._backoff_cap = backoff_cap
        self._changed = threading.Condition()
        # Each key with the time it was queued. A key has one priority at most, and then is not held.
        self._waiting = FairQueue[tuple[K, float]](clock)
        self._held_since: dict[K, float] = {}
        # Held keys that were added again, and whether urgently.
        self._again: dict[K, bool] = {}
        self._timers = Timers[tuple[K, bool]](scheduler, clock, lambda due: self.add(due[0], urgent=due[1]))
        self._backoffs: dict[K, Backoff] = {}
        self._closed = False
        self._metrics.depth.set_function(self.__len__)
        self._metrics.unfinished.set_function(lambda: sum(self.held_for()))
        self._metrics.longest.set_function(lambda: max(self.held_for(), default=0.0))

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: K, *, urgent: bool = True) -> None:
        high, low = ((each, self._namespace_of(key), key) for each in (Priority.URGENT, Priority.BACKGROUND))
        with self._changed:
            if key in self._held_since:
                self._again[key] = urgent or self._again.get(key, False)
            elif low in self._waiting:
                if urgent:
                    self._waiting.put(high, self._waiting.remove(low))
            elif high not in self._waiting and not self._closed:
                self._waiting.put(high if urgent else low, (key, self._clock.now()))
                self._metrics.adds.inc()
                self._changed.notify()

    def add_after(self, key: K, delay: float, *, urgent: bool = True) -> None:
        """Of several delays for one key, the earliest stands. All lapse when the key is handed out."""
        self._timers.set((key, urgent), delay)

    def retry(self, key: K) -> None:
        """Adds the key after its own backoff, which grows until `forget`."""
        backoff = self._backoffs[key] = self._backoffs.get(key, Backoff()).failed(
            self._clock, self._backoff_cap
        )
        self._metrics.retries.inc()
        self.add_after(key, backoff.left(self._clock))

    def forget(self, key: K) -> None:
        self._backoffs.pop(key, None)

    def poll(self) -> K | None:
        """The next key, if one is ready. The caller holds it until `done`."""
        with self._changed:
            if self._closed or not self._waiting or not (found := self._waiting.pop(self._admits)):
                return None
            (key, queued_at), now = found, self._clock.now()
            self._held_since[key] = now
            self._slots.take((self._namespace_of(key),))
            for urgent in (True, False):
                self._timers.cancel((key, urgent))
            self._metrics.waited.observe(now - queued_at)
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
            self._metrics.worked.observe(self._clock.now() - self._held_since.pop(key))
            self._slots.give_back((self._namespace_of(key),))
            if key in self._again:
                self.add(key, urgent=self._again.pop(key))

    def held_for(self) -> list[float]:
        with self._changed:
            return [self._clock.now() - since for since in self._held_since.values()]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _admits(self, path: Path) -> bool:
        return self._slots.has_room(path[1:2])
