"""Reads NEGs and backend services into the ledger, in the background. Urgent reads go first."""

from collections import Counter, OrderedDict
from collections.abc import Mapping
from functools import partial

from negsync.cloudcache.cache import CloudCache
from negsync.compute.api import Compute
from negsync.model.cloud import BackendServiceRef, Endpoint, NegRef, Resource, Verb
from negsync.model.errors import CloudError, Fault
from negsync.plan.known import LIST_LAG, BackendState, NegState
from negsync.runtime.clock import Clock
from negsync.runtime.scheduler import Scheduler

_AT_ONCE = {True: 32, False: 4}
_RECHECK = 10.0
# A backend service has no size to compare, so each check is a read of its own, and they are rarer.
_DRIFT_PERIODS_PER_BACKEND_READ = 2


class Reader:
    def __init__(self, ledger: CloudCache, compute: Compute, scheduler: Scheduler, clock: Clock) -> None:
        self._ledger = ledger
        self._compute = compute
        self._scheduler = scheduler
        self._clock = clock
        # By urgency.
        self._waiting: dict[bool, OrderedDict[Resource, None]] = {True: OrderedDict(), False: OrderedDict()}
        self._running: dict[Resource, bool] = {}
        self._timer_set = {True: False, False: False}

    @property
    def idle(self) -> bool:
        return not (self._running or self._waiting[True] or self._waiting[False])

    def request(self, reads: Mapping[Resource, bool]) -> None:
        """Called with the ledger's lock held. Each read wakes those who follow its resource."""
        for resource, urgent in reads.items():
            if resource not in self._running and resource not in self._waiting[True]:
                if urgent:
                    self._waiting[False].pop(resource, None)
                self._waiting[urgent][resource] = None
        if reads:
            self._start_more()

    def _start_more(self) -> None:
        running = Counter(self._running.values())
        for urgent, waiting in self._waiting.items():
            while waiting and running[urgent] < _AT_ONCE[urgent] and not self._timer_set[urgent]:
                if delay := self._compute.budget.delay("read", urgent):
                    self._timer_set[urgent] = True
                    self._scheduler.later(delay + 0.001, partial(self._resume, urgent))
                    break
                resource, _ = waiting.popitem(last=False)
                self._running[resource] = urgent
                running[urgent] += 1
                self._scheduler.spawn(partial(self._read, resource, urgent))

    def _resume(self, urgent: bool) -> None:
        with self._ledger.lock:
            self._timer_set[urgent] = False
            self._start_more()

    def _read(self, resource: Resource, urgent: bool) -> None:
        ledger = self._ledger
        failure: CloudError | None = CloudError(Fault.UNAVAILABLE, "negsync failed; see its log")
        try:
            if isinstance(resource, NegRef):
                self._read_neg(resource, urgent)
            else:
                self._read_backend_service(resource, urgent)
            failure = None
        except CloudError as error:
            failure = error
        finally:
            with ledger.lock:
                state = ledger.known.state(resource)
                if isinstance(state, NegState):
                    state.listing = False
                if failure is None:
                    state.failures.pop(Verb.READ, None)
                else:
                    ledger.fail(resource, Verb.READ, failure)
                    if failure.fault is Fault.NOT_FOUND:
                        ledger.doubt(state, existence=True)
                del self._running[resource]
                ledger.changed(resource)
                self._start_more()

    def _read_neg(self, ref: NegRef, urgent: bool) -> None:
        ledger = self._ledger
        with ledger.lock:
            state = ledger.known.neg_state(ref)
            neg, unsure, doubts, started = state.neg, state.unsure, state.doubts, self._clock.now()
            state.listing = True
        if unsure:
            found = self._compute.get_neg(ref, urgent=urgent)
            with ledger.lock:
                if state.doubts == doubts:
                    state.unsure = False
                    if found != state.neg:
                        if found is None and Verb.DELETE not in state.failures:
                            ledger.found_drift(state, "neg")
                        ledger.replace_neg(state, found)
        elif neg is not None and ledger.is_followed(ref.name):
            listed = set(self._compute.list_endpoints(neg, urgent=urgent))
            with ledger.lock:
                # Otherwise something happened that this list may have missed, and a plan will ask again.
                if state.doubts == doubts:
                    self._take_list(state, listed, started)

    def _take_list(self, state: NegState, listed: set[Endpoint], started: float) -> None:
        for finished, verb, endpoints in state.recent:
            if finished > started - LIST_LAG:
                (listed.update if verb is Verb.ATTACH else listed.difference_update)(endpoints)
        surprises = set() if state.endpoints is None else listed ^ state.endpoints
        if surprises.difference(*(flight.endpoints for flight in state.flights)):
            self._ledger.found_drift(state, "endpoints")
        state.endpoints, state.copies, state.listed_at = listed, True, self._clock.now()
        state.stale = state.size_excused = False
        now, period = self._clock.now(), self._ledger.config.settings.resync_period
        unsettled = state.unsettled_until - now
        state.check_at = now + self._clock.jitter(
            min(period, max(_RECHECK, unsettled / 4)) if unsettled > 0 else period
        )

    def _read_backend_service(self, ref: BackendServiceRef, urgent: bool) -> None:
        ledger = self._ledger
        with ledger.lock:
            state = ledger.known.backends.setdefault(ref, BackendState())
            doubts = state.doubts
        found = self._compute.get_backend_service(ref, urgent=urgent)
        with ledger.lock:
            if state.doubts == doubts:
                state.service, state.read, state.stale = found, True, False
                period = ledger.config.settings.drift_period * _DRIFT_PERIODS_PER_BACKEND_READ
                state.check_at = self._clock.now() + self._clock.jitter(period)
