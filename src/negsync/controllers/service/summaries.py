"""The Attached and Detached Events. A write that ends only adds to a count, and a timer records the Event."""

import math
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial

from negsync.kube.events import Events
from negsync.model.cloud import Change, NegRef, Verb, Write
from negsync.model.objects import Key, Service
from negsync.runtime.clock import Clock
from negsync.runtime.scheduler import Scheduler

# The time that one Event covers. It doubles while a Service keeps changing.
_FIRST_PERIOD = 5.0
_LONGEST_PERIOD = 120.0
_WORDS = {Verb.ATTACH: ("Attached", "to"), Verb.DETACH: ("Detached", "from")}


@dataclass(slots=True)
class _Summary:
    service: Service
    period: float
    counts: Counter[NegRef] = field(default_factory=Counter)


class Summaries:
    def __init__(self, events: Events, scheduler: Scheduler, clock: Clock) -> None:
        self._events = events
        self._scheduler = scheduler
        self._clock = clock
        self._lock = threading.Lock()
        # An entry is removed when a whole period has passed with nothing to count.
        self._open: dict[tuple[Key, Verb], _Summary] = {}
        self._ending = defaultdict[int, list[tuple[Key, Verb]]](list)

    def count(self, service: Service, write: Write) -> None:
        if not isinstance(write, Change):
            return
        key = (service.key, write.verb)
        with self._lock:
            if key not in self._open:
                self._begin_period(key, service, _FIRST_PERIOD)
            self._open[key].service = service
            self._open[key].counts[write.resource] += len(write.endpoints)

    def _begin_period(self, key: tuple[Key, Verb], service: Service, period: float) -> None:
        """Periods end on a whole second, because Events that are posted together take much less CPU."""
        self._open[key], now = _Summary(service, period), self._clock.now()
        if (second := math.floor(now + period)) not in self._ending:
            self._scheduler.later(second - now, partial(self._end_periods, second))
        self._ending[second].append(key)

    def _end_periods(self, second: int) -> None:
        with self._lock:
            ended = [(key, each) for key in self._ending.pop(second) if (each := self._open.pop(key)).counts]
            for key, summary in ended:
                self._begin_period(key, summary.service, min(2 * summary.period, _LONGEST_PERIOD))
        for (_, verb), summary in ended:
            self._record(verb, summary)

    def _record(self, verb: Verb, summary: _Summary) -> None:
        (reason, direction), total = _WORDS[verb], summary.counts.total()
        where = ", ".join(f"{count} {direction} {ref}" for ref, count in sorted(summary.counts.items()))
        message = f"{reason.lower()} {total} endpoint{'s' * (total != 1)}: {where}"
        self._events.record(summary.service, reason, message)
