"""Lists zonal NEGs with their health, for as long as a pod waits on them. All pods share one poll a NEG.

Polls are background reads, so they never touch the part of the rate limit that is kept for real changes. When
many NEGs are polled at once they slow down, so that they also leave room for the other background reads.
"""

import threading
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from functools import partial

from negsync.cloudcache.dispatcher import EVERYONE, Dispatcher
from negsync.compute.api import Compute
from negsync.compute.client import scope_of
from negsync.config.settings import Settings
from negsync.controllers.gates.wait import Reading
from negsync.model.cloud import ENDPOINTS_PER_CALL, Endpoint, Neg, NegRef
from negsync.model.errors import CloudError, Fault
from negsync.model.objects import Key
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.scheduler import Scheduler

_FASTEST, _USUAL = 0.25, 2.0
_SHARE_OF_READS = 0.4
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
        dispatcher: Dispatcher,
        settings: Settings,
        scheduler: Scheduler,
        clock: Clock,
        wake: Callable[[Key], None],
    ) -> None:
        self._dispatcher = dispatcher
        self._scheduler = scheduler
        self._clock = clock
        self._wake = wake
        # A short --gate-settle would mean little between slow polls.
        self._shortest_period = min(_USUAL, max(_FASTEST, settings.gate_settle / 4))
        self._seconds_per_page = 60 / (settings.compute_reads_per_minute * _SHARE_OF_READS)
        self._lock = threading.Lock()
        self._polls: dict[NegRef, _Poll] = {}
        self._waited_on: dict[Key, Set[NegRef]] = {}

    def wait_on(self, pod: Key, refs: Set[NegRef]) -> dict[NegRef, Reading]:
        """Replaces the NEGs that the pod waits on, and returns their readings. Each new one wakes it."""
        with self._lock:
            for ref in self._waited_on.pop(pod, frozenset()) - refs:
                del self._polls[ref].pods[pod]
            for ref in refs:
                if ref not in self._polls:
                    self._polls[ref] = _Poll()
                    self._schedule(ref, 0.0)
                self._polls[ref].pods[pod] = True
            if refs:
                self._waited_on[pod] = refs
            return {ref: reading for ref in refs if (reading := self._polls[ref].reading)}

    def wake_only_on_change(self, pod: Key) -> None:
        """Until its next `wait_on`, only a reading that differs wakes the pod."""
        with self._lock:
            for ref in self._waited_on.get(pod, ()):
                self._polls[ref].pods[pod] = False

    def _schedule(self, ref: NegRef, delay: float) -> None:
        self._scheduler.later(delay, partial(self._queue, ref))

    def _queue(self, ref: NegRef) -> None:
        with self._lock:
            poll = self._polls[ref]
            if not poll.pods:
                del self._polls[ref]
                return
            pages = sum(each.pages for each in self._polls.values())
        work = partial(self._poll, ref, poll, max(self._shortest_period, pages * self._seconds_per_page))
        self._dispatcher.submit_read((self, ref), EVERYONE, scope_of(ref), work, urgent=False)

    def _poll(self, ref: NegRef, poll: _Poll, period: float, compute: Compute) -> None:
        started, fault = self._clock.now(), None
        members: Mapping[Endpoint, tuple[str, ...]] = {}
        try:
            members = _list_with_health(compute, ref)
        except CloudError as error:
            fault = None if error.fault is Fault.NOT_FOUND else error.fault
            if fault and (poll.reading is None or poll.reading.fault is not fault):
                log.warning("Gates wait, because a NEG cannot be read", neg=str(ref), error=str(error))
        finally:
            self._schedule(ref, period)
        self._publish(poll, Reading(started, self._clock.now(), started + period + _GRACE, members, fault))

    def _publish(self, poll: _Poll, reading: Reading) -> None:
        before = poll.reading
        differs = before is None or (before.members, before.fault) != (reading.members, reading.fault)
        with self._lock:
            poll.reading, poll.pages = reading, 1 + len(reading.members) // ENDPOINTS_PER_CALL
            woken = [pod for pod, eager in poll.pods.items() if eager or differs]
        for pod in woken:
            self._wake(pod)


def _list_with_health(compute: Compute, ref: NegRef) -> Mapping[Endpoint, tuple[str, ...]]:
    members = compute.list_endpoints(Neg(ref), health=True)
    # Only an endpoint that someone else attached can lack a port, so the NEG's default is rarely needed.
    if any(not each.port for each in members) and (neg := compute.get_neg(ref)):
        return {Endpoint(ip, port or neg.default_port): states for (ip, port), states in members.items()}
    return members
