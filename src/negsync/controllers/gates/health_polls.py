"""Lists zonal NEGs with their health, for as long as a pod waits on them. All pods share one poll a NEG.

Polls are background reads, so they never touch the part of the budget that is kept for real changes. When
many NEGs are polled at once they slow down, so that they also leave room for the other background reads.
"""

import threading
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field

from negsync.compute.api import Compute
from negsync.config.settings import Settings
from negsync.controllers.gates.wait import Reading
from negsync.model.cloud import ENDPOINTS_PER_CALL, Endpoint, Neg, NegRef
from negsync.model.errors import CloudError, Fault
from negsync.model.objects import Key
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.scheduler import Scheduler

_FASTEST, _USUAL = 0.25, 2.0
_BUDGET_SHARE = 0.4
# How long a reading counts after the next one was due.
_GRACE = 10.0


@dataclass
class _Poll:
    # Each pod, and whether it wants to hear of a reading that shows nothing new.
    pods: dict[Key, bool] = field(default_factory=dict)
    reading: Reading | None = None
    pages: int = 1


class HealthPolls:
    def __init__(
        self,
        compute: Compute,
        settings: Settings,
        scheduler: Scheduler,
        clock: Clock,
        wake: Callable[[Key], None],
    ) -> None:
        self._compute = compute
        self._scheduler = scheduler
        self._clock = clock
        self._wake = wake
        # A short --gate-settle would mean little between slow polls.
        self._shortest_period = min(_USUAL, max(_FASTEST, settings.gate_settle / 4))
        self._seconds_per_page = 60 / (settings.compute_reads_per_minute * _BUDGET_SHARE)
        self._lock = threading.Lock()
        self._polls: dict[NegRef, _Poll] = {}
        self._followed: dict[Key, Set[NegRef]] = {}

    def follow(self, pod: Key, refs: Set[NegRef]) -> dict[NegRef, Reading]:
        """Replaces the NEGs that the pod waits on, and returns their readings. Each new one wakes it."""
        with self._lock:
            for ref in self._followed.pop(pod, frozenset()) - refs:
                del self._polls[ref].pods[pod]
            for ref in refs:
                if ref not in self._polls:
                    self._polls[ref] = _Poll()
                    self._schedule(ref, 0.0)
                self._polls[ref].pods[pod] = True
            if refs:
                self._followed[pod] = refs
            return {ref: reading for ref in refs if (reading := self._polls[ref].reading)}

    def doze(self, pod: Key) -> None:
        """Until it next follows, only a reading that differs wakes the pod."""
        with self._lock:
            for ref in self._followed.get(pod, ()):
                self._polls[ref].pods[pod] = False

    def _schedule(self, ref: NegRef, delay: float) -> None:
        self._scheduler.later(delay, lambda: self._poll(ref))

    def _poll(self, ref: NegRef) -> None:
        with self._lock:
            poll = self._polls[ref]
            if not poll.pods:
                del self._polls[ref]
                return
            pages = sum(each.pages for each in self._polls.values())
        period = max(self._shortest_period, pages * self._seconds_per_page)
        # Waiting inside the call would age the reading, and go on after the pods have stopped waiting.
        if delay := self._compute.budget.delay("read", urgent=False):
            self._schedule(ref, delay)
            return
        try:
            self._publish(poll, self._read(ref, poll.reading, period))
        finally:
            self._schedule(ref, period)

    def _read(self, ref: NegRef, before: Reading | None, period: float) -> Reading:
        started = self._clock.now()
        expires = started + period + _GRACE
        try:
            members = self._list(ref)
        except CloudError as error:
            if error.fault is Fault.NOT_FOUND:
                return Reading(started, self._clock.now(), expires)
            if before is None or before.fault is not error.fault:
                log.warning("Gates wait, because a NEG cannot be read", neg=str(ref), error=str(error))
            return Reading(started, self._clock.now(), expires, fault=error.fault)
        return Reading(started, self._clock.now(), expires, members)

    def _list(self, ref: NegRef) -> Mapping[Endpoint, tuple[str, ...]]:
        members = self._compute.list_endpoints(Neg(ref), health=True, urgent=False)
        # Only an endpoint that someone else attached can lack a port, so the NEG is rarely needed.
        if any(not each.port for each in members) and (neg := self._compute.get_neg(ref, urgent=False)):
            return {Endpoint(ip, port or neg.default_port): states for (ip, port), states in members.items()}
        return members

    def _publish(self, poll: _Poll, reading: Reading) -> None:
        before = poll.reading
        differs = before is None or (before.members, before.fault) != (reading.members, reading.fault)
        with self._lock:
            poll.reading, poll.pages = reading, 1 + len(reading.members) // ENDPOINTS_PER_CALL
            woken = [pod for pod, eager in poll.pods.items() if eager or differs]
        for pod in woken:
            self._wake(pod)
