"""Takes keys off a queue, and turns each outcome into a requeue, a metric and a log line."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from negsync.model.errors import NegsyncError
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.metrics import Metrics
from negsync.runtime.probes import Checks
from negsync.runtime.workqueue import WorkQueue

K = TypeVar("K", bound=Hashable)

# Every call that a worker makes has a deadline, and a whole reconcile fits well within this.
_STUCK_SECONDS = 300.0
# A reconcile that can wait this long is a routine check, and real changes go ahead of it.
_ROUTINE_DELAY = 20.0


class Workers(Generic[K]):
    def __init__(
        self, queue: WorkQueue[K], reconcile: Callable[[K], float | None], clock: Clock, metrics: Metrics
    ) -> None:
        """`reconcile` returns the seconds after which it wants the key again, or None."""
        self.queue = queue
        self._reconcile = reconcile
        self._clock = clock
        self._metrics = metrics
        self._errors = metrics.reconcile_errors.labels(queue.name)
        self._seconds = metrics.reconcile_seconds.labels(queue.name)

    @contextmanager
    def running(self, health: Checks) -> Iterator[None]:
        name = f"{self.queue.name} workers"
        for _ in range(self.queue.workers):
            threading.Thread(target=self._work, name=name, daemon=True).start()
        health.set(name, self.trouble)
        try:
            yield
        finally:
            health.remove(name)
            self.queue.close()

    def trouble(self) -> str | None:
        return "a worker is stuck" if max(self.queue.processing_times(), default=0) > _STUCK_SECONDS else None

    def process(self, key: K) -> None:
        started = self._clock.now()
        try:
            delay = self._reconcile(key)
        except Exception as error:
            result = "error"
            self._errors.inc()
            self.queue.retry(key)
            if isinstance(error, NegsyncError):
                log.warning("A reconcile failed, and will be retried", key=str(key), error=str(error))
            else:
                log.exception("A reconcile failed unexpectedly, and will be retried", key=str(key))
        else:
            result = "success" if delay is None else "requeue_after"
            self.queue.forget(key)
            if delay is not None:
                self.queue.add_after(key, delay, urgent=delay < _ROUTINE_DELAY)
        finally:
            self.queue.done(key)
        self._metrics.reconciles.labels(self.queue.name, result).inc()
        self._seconds.observe(self._clock.now() - started)

    def _work(self) -> None:
        while (key := self.queue.get()) is not None:
            self.process(key)
