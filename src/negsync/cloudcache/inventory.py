"""Lists each zone's NEGs again and again. One call shows the existence, marker and size of 500 NEGs."""

import threading
from collections.abc import Callable, Collection, Mapping
from functools import partial

from negsync.annotations.marker import own_marker
from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.dispatcher import EVERYONE, Caller, Dispatcher
from negsync.cloudcache.failures import SLOW_RETRY
from negsync.compute.api import Compute
from negsync.model.cloud import HYBRID
from negsync.model.errors import CloudError, Fault
from negsync.model.problems import Problem
from negsync.plan.calls import cloud_problem
from negsync.runtime.clock import Backoff, Clock
from negsync.runtime.fair_queue import Priority
from negsync.runtime.logs import log
from negsync.runtime.metrics import Samples
from negsync.runtime.scheduler import Scheduler

# The whole project is listed this much less often.
# That list only finds NEGs in zones that are not configured.
_PERIODS_PER_PROJECT_LIST = 12
# At the start, Services are woken once every zone has been listed, or after this long. Waking them all
# together lets the most recently changed go first.
_FIRST_ANSWERS = 2.0
# A zone's drift checks count as stopped once a list is late by a whole period, and by at least this long.
_LEAST_LATENESS = 10.0
_NO_ANSWER = CloudError(
    Fault.UNAVAILABLE, "Google Cloud is slow or throttling, or negsync is at its rate limit"
)
PROJECT = ""


def list_negs(
    cache: CloudCache, compute: Compute, clock: Clock, zone: str, skip: Collection[str]
) -> CloudError | None:
    """Lists one zone into the cache, or for `PROJECT` all but those in `skip`. Returns any failure."""
    started = clock.now()
    try:
        if zone == PROJECT:
            negs, complete = compute.list_all_negs()
            cache.project_listed((neg for neg in negs if neg.type == HYBRID), complete, skip, started)
        else:
            cache.zone_listed(zone, compute.list_negs(zone), started)
            _list_detaches(cache, compute, clock, zone)
    except CloudError as error:
        if zone == PROJECT:
            cache.project_listed((), False, skip, started)
        return error
    return None


def _list_detaches(cache: CloudCache, compute: Compute, clock: Clock, zone: str) -> None:
    if not cache.awaiting_operations(zone):
        return
    started = clock.now()
    try:
        cache.detaches_listed(zone, compute.list_open_detaches(zone), started)
    except CloudError as error:
        log.warning("Operations could not be listed, so a drain may go unseen", zone=zone, error=str(error))
        cache.detaches_not_listed(zone, error)


class Inventory:
    def __init__(
        self,
        cache: CloudCache,
        dispatcher: Dispatcher,
        compute_for: Callable[[str], Compute],
        scheduler: Scheduler,
        clock: Clock,
        wake_all: Callable[[], None],
    ) -> None:
        """`compute_for` returns the client that lists a zone. `wake_all` wakes the project's Services."""
        self._cache = cache
        self._compute_for = compute_for
        self._dispatcher = dispatcher
        self._scheduler = scheduler
        self._clock = clock
        self._wake_all = wake_all
        self._lock = threading.Lock()
        self._polled = {PROJECT, *cache.config.zones}
        self._unanswered = set(self._polled)
        period = cache.config.settings.drift_period
        self._stalled_after = period + max(period, _LEAST_LATENESS)
        # For each polled zone: when it was last listed, or else when polling began, and any failure since.
        self._listed: dict[str, tuple[float, CloudError | None]] = {}
        self._stalled: Mapping[str, Problem] = {}
        self._first_periods: dict[str, float] = {}

    def start(self, first_period: float = 1.0) -> None:
        """Each zone is listed at once, and again after that share of the period."""
        self._first_periods = dict.fromkeys(self._polled, first_period)
        self._scheduler.later(_FIRST_ANSWERS, partial(self._answered, set(self._polled), news=False))
        for zone in sorted(self._polled):
            self._begin(zone)

    def ages(self) -> Samples:
        with self._lock:
            project, now = self._cache.config.project, self._clock.now()
            return [((project, zone), now - time) for zone, (time, _) in self._listed.items()]

    def failing(self) -> set[str]:
        """The zones whose latest list has failed, or is overdue."""
        with self._lock:
            return {zone for zone, (_, error) in self._listed.items() if error or zone in self._stalled}

    def stalled(self) -> Mapping[str, Problem]:
        """The zones whose drift checks have stopped. Every Service is woken when this changes."""
        return self._stalled

    def _begin(self, zone: str) -> None:
        self._note_list(zone, None)
        self._queue(zone, Backoff())

    def _note_list(self, zone: str, error: CloudError | None) -> None:
        if zone == PROJECT:
            return
        with self._lock:
            self._listed[zone] = (self._listed[zone][0] if error else self._clock.now(), error)
        if error is None:
            self._scheduler.later(self._stalled_after, self._find_stalled)

    def _find_stalled(self) -> None:
        with self._lock:
            before, now = self._stalled, self._clock.now()
            # A zone keeps its first message, because each new one would be a patch of every Service.
            self._stalled = stalled = {
                zone: before.get(zone)
                or cloud_problem(f"check the NEGs in {zone} for drift", error or _NO_ANSWER)
                for zone, (time, error) in self._listed.items()
                if time + self._stalled_after <= now
            }
        if stalled != before:
            self._wake_all()

    def _queue(self, zone: str, backoff: Backoff) -> None:
        scope = f"zones/{zone}" if zone else "global"
        caller, work = Caller(self._compute_for(zone), EVERYONE), partial(self._poll, zone, backoff)
        task = self._dispatcher.read(None, caller, scope, Priority.URGENT, lambda: work)
        self._dispatcher.submit((self, zone), [task])

    def _poll(self, zone: str, backoff: Backoff, compute: Compute) -> None:
        settings, before, started = self._cache.config.settings, self._coverage_of(zone), self._clock.now()
        delay = settings.drift_period * (_PERIODS_PER_PROJECT_LIST if zone == PROJECT else 1)
        delay *= self._first_periods.pop(zone, 1.0)
        try:
            error = list_negs(self._cache, compute, self._clock, zone, self._polled)
            self._note_list(zone, error)
            if error:
                log.warning(
                    "NEGs could not be listed",
                    project=compute.client.project,
                    zone=zone or "all",
                    error=str(error),
                )
                if zone != PROJECT:
                    self._cache.zone_list_failed(zone, error)
                cap = SLOW_RETRY if error.fault is Fault.DENIED else settings.reconcile_requeue_delay_seconds
                backoff = backoff.failed(self._clock, cap, first=1.0)
                delay = backoff.left(self._clock)
            else:
                backoff, delay = Backoff(), max(0.0, started + delay - self._clock.now())
        finally:
            if self._keep_polling(zone):
                self._scheduler.later(delay, partial(self._queue, zone, backoff))
        self._find_stalled()
        self._answered({zone}, news=self._coverage_of(zone) != before)

    def _keep_polling(self, zone: str) -> bool:
        """A zone that is not configured is polled only while it has a NEG that concerns this cluster."""
        cache = self._cache
        if zone in cache.config.zones:
            return True
        with self._lock:
            occupied = {
                state.ref.zone
                for state in cache.all_negs()
                if state.ref.zone not in cache.config.zones and state.neg
                if cache.is_owned(state.ref.name) or own_marker(cache.config, state.neg.description)
            }
            found = occupied - self._polled
            self._polled |= found
            if zone != PROJECT and zone not in occupied:
                self._polled.remove(zone)
                del self._listed[zone]
            keep = zone in self._polled
        for each in sorted(found):
            self._begin(each)
        return keep

    def _coverage_of(self, zone: str) -> tuple[bool, bool]:
        coverage = self._cache.coverage
        if zone == PROJECT:
            return coverage.project, coverage.project_tried
        return zone in coverage.zones, zone in coverage.errors

    def _answered(self, zones: set[str], news: bool) -> None:
        with self._lock:
            news |= bool(self._unanswered & zones)
            self._unanswered -= zones
            news &= not self._unanswered
        if news:
            self._wake_all()
