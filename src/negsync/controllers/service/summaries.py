"""The Attached and Detached Events. A write that ends only adds to a count, and a timer records the Event."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from negsync.kube.events import Events
from negsync.model.cloud import Change, NegRef, Verb, Write
from negsync.model.objects import Key, Service
from negsync.runtime.scheduler import Scheduler

# The time that one Event covers. It doubles while a Service keeps changing.
_FIRST_PERIOD = 5.0
_LONGEST_PERIOD = 120.0
_WORDS = {Verb.ATTACH: ("Attached", "to"), Verb.DETACH: ("Detached", "from")}


@dataclass(slots=True)
class _Summary:
    service: Service
    counts: Counter[NegRef] = field(default_factory=Counter)


class Summaries:
    def __init__(self, events: Events, scheduler: Scheduler) -> None:
        self._events = events
        self._scheduler = scheduler
        self._lock = threading.Lock()
        # Each entry has one timer. It is removed when a whole period has passed with nothing to count.
        self._open: dict[tuple[Key, Verb], _Summary] = {}

    def count(self, service: Service, write: Write) -> None:
        if not isinstance(write, Change):
            return
        key = (service.key, write.verb)
        with self._lock:
            if (summary := self._open.get(key)) is None:
                summary = self._open[key] = _Summary(service)
                self._scheduler.later(_FIRST_PERIOD, partial(self._end_period, key, _FIRST_PERIOD))
            summary.service = service
            summary.counts[write.resource] += len(write.endpoints)

    def _end_period(self, key: tuple[Key, Verb], period: float) -> None:
        with self._lock:
            summary = self._open.pop(key)
            if not summary.counts:
                return
            self._open[key] = _Summary(summary.service)
            period = min(2 * period, _LONGEST_PERIOD)
            self._scheduler.later(period, partial(self._end_period, key, period))
        (reason, direction), total = _WORDS[key[1]], summary.counts.total()
        where = ", ".join(f"{count} {direction} {ref}" for ref, count in sorted(summary.counts.items()))
        message = f"{reason.lower()} {total} endpoint{'s' * (total != 1)}: {where}"
        self._events.record(summary.service, reason, message)
