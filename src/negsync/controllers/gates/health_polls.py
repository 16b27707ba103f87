"""Lists zonal NEGs with their health, for as long as a pod waits on them.

A namespace's pods share one poll of each NEG, and a reading wakes only the pods that it has news for. Polls
have their own queue in the dispatcher, so no amount of other reads shuts them out. In return they keep to a
share of the rate limit: the polls of a namespace that wants more than its part of that share slow down.
"""

import math
import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial

from negsync.cloudcache.dispatcher import Dispatcher, Task
from negsync.cloudcache.slots import Slots
from negsync.compute.api import Compute
from negsync.compute.client import scope_of
from negsync.config.settings import Settings
from negsync.controllers.gates.places import Place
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


@dataclass(eq=False)
class _Poll:
    ref: NegRef
    # The Service whose turn the reads take.
    service: Key
    # The waiting pods, by the endpoint that each looks for.
    pods: dict[Endpoint | None, set[Key]] = field(default_factory=dict)
    # Those that also want to hear of a reading that shows nothing new.
    eager: set[Key] = field(default_factory=set)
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
        self._pages_per_second = settings.compute_reads_per_minute * _SHARE_OF_READS / 60
        # Polls leave half of the threads for reads to others.
        self._threads = (dispatcher.readers, Slots(dispatcher.readers.size // 2))
        self._lock = threading.Lock()
        # Any Service's status can name any NEG. If namespaces shared a poll, one could slow it for another.
        self._polls: dict[tuple[str, NegRef], _Poll] = {}
        # By namespace, the pages that one round of its polls reads.
        self._pages = Counter[str]()
        self._waited_on: dict[Key, Set[tuple[_Poll, Endpoint | None]]] = {}

    def wait_on(self, pod: Key, places: Sequence[Place]) -> dict[NegRef, Reading]:
        """Replaces the NEGs that the pod waits on, and returns their readings. Each new one wakes it."""
        with self._lock:
            for poll, endpoint in self._waited_on.pop(pod, ()):
                poll.eager.discard(pod)
                poll.pods[endpoint].remove(pod)
                if not poll.pods[endpoint]:
                    del poll.pods[endpoint]
            wanted = {
                (self._poll_of(ref, Key(pod.namespace, place.service)), place.endpoint)
                for place in places
                for ref in place.negs
            }
            for poll, endpoint in wanted:
                poll.pods.setdefault(endpoint, set()).add(pod)
                poll.eager.add(pod)
            if wanted:
                self._waited_on[pod] = wanted
            return {poll.ref: poll.reading for poll, _ in wanted if poll.reading}

    def wake_only_on_change(self, pod: Key) -> None:
        """Until its next `wait_on`, only a reading that has news for the pod wakes it."""
        with self._lock:
            for poll, _ in self._waited_on.get(pod, ()):
                poll.eager.discard(pod)

    def _poll_of(self, ref: NegRef, service: Key) -> _Poll:
        if (poll := self._polls.get((service.namespace, ref))) is None:
            poll = self._polls[service.namespace, ref] = _Poll(ref, service)
            self._pages[service.namespace] += poll.pages
            self._scheduler.spawn(partial(self._queue, poll))
        return poll

    def _queue(self, poll: _Poll) -> None:
        namespace = poll.service.namespace
        with self._lock:
            if not poll.pods:
                del self._polls[namespace, poll.ref]
                self._pages -= {namespace: poll.pages}
                return
            rates = [pages / self._shortest_period for pages in self._pages.values()]
            period = self._pages[namespace] / _fair_share(self._pages_per_second, rates)
        work = partial(self._poll, poll, max(self._shortest_period, period))
        task = Task(
            None, poll.service, scope_of(poll.ref), "read", True, lambda: work, self._threads, for_gates=True
        )
        self._dispatcher.submit(poll, [task])

    def _poll(self, poll: _Poll, period: float, compute: Compute) -> None:
        started, fault = self._clock.now(), None
        members: Mapping[Endpoint, tuple[str, ...]] = {}
        try:
            try:
                members = _list_with_health(compute, poll.ref)
            except CloudError as error:
                fault = None if error.fault is Fault.NOT_FOUND else error.fault
                if fault and (poll.reading is None or poll.reading.fault is not fault):
                    log.warning(
                        "Gates wait, because a NEG cannot be read", neg=str(poll.ref), error=str(error)
                    )
            self._publish(
                poll, Reading(started, self._clock.now(), started + period + _GRACE, members, fault)
            )
        finally:
            self._scheduler.later(period, partial(self._queue, poll))

    def _publish(self, poll: _Poll, reading: Reading) -> None:
        changed = _changed(poll.reading, reading)
        pages = 1 + len(reading.members) // ENDPOINTS_PER_CALL
        with self._lock:
            self._pages[poll.service.namespace] += pages - poll.pages
            poll.reading, poll.pages = reading, pages
            endpoints = poll.pods if changed is None else changed
            woken = poll.eager.union(*(poll.pods.get(each, ()) for each in endpoints))
        for pod in sorted(woken):
            self._wake(pod)


def _fair_share(supply: float, demands: Collection[float]) -> float:
    """The most that any one may have, when those that want less than an equal part leave the rest."""
    for satisfied, demand in enumerate(sorted(demands)):
        if demand > (share := supply / (len(demands) - satisfied)):
            return share
        supply -= demand
    return math.inf


def _changed(before: Reading | None, after: Reading) -> set[Endpoint] | None:
    """The endpoints that differ, or None if the difference concerns every pod."""
    if before is None or (before.fault, before.shows_health) != (after.fault, after.shows_health):
        return None
    if before.members == after.members:
        return set()
    return {endpoint for endpoint, _ in before.members.items() ^ after.members.items()}


def _list_with_health(compute: Compute, ref: NegRef) -> Mapping[Endpoint, tuple[str, ...]]:
    members = compute.list_endpoints(Neg(ref), health=True)
    # Only an endpoint that someone else attached can lack a port, so the NEG's default is rarely needed.
    if any(not each.port for each in members) and (neg := compute.get_neg(ref)):
        return {Endpoint(ip, port or neg.default_port): states for (ip, port), states in members.items()}
    return members
