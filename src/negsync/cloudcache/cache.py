"""The one record of what the cloud holds, and of who cares.

One lock guards it. A pass holds that lock from observing to starting its writes, and does no I/O meanwhile,
so no two passes can start the same write.
"""

import threading
from collections.abc import Callable, Hashable, Set

from negsync.annotations.marker import made_for
from negsync.config.cluster import ClusterConfig
from negsync.model.cloud import BackendServiceRef, Neg, NegRef, Resource, Verb
from negsync.model.errors import CloudError, Fault
from negsync.plan.known import LONG_AGO, Activity, Failure, Known, NegState
from negsync.plan.plan import Plan
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.metrics import Metrics

# A NEG's name, or a backend service.
Interest = str | BackendServiceRef

SLOW_RETRY = 60.0


class CloudCache:
    def __init__(
        self, config: ClusterConfig, clock: Clock, metrics: Metrics, wake: Callable[[Hashable], None]
    ) -> None:
        """`wake` asks for a new plan. It gets a Service's key, or whatever else has declared an interest."""
        self.config = config
        self.lock = threading.RLock()
        self.known = Known()
        self._clock = clock
        self._metrics = metrics
        self._wake = wake
        self._interests: dict[Hashable, Set[Interest]] = {}
        # For each interest, its parties, and whether each writes it or only looks.
        self._parties: dict[Interest, dict[Hashable, bool]] = {}

    def follow(self, party: Hashable, interests: Set[Interest], claims: Set[str] = frozenset()) -> None:
        """Replaces the party's interests. Contents that no one follows are forgotten, for they go stale."""
        for interest in interests:
            self._parties.setdefault(interest, {})[party] = interest in claims
        for interest in self._interests.pop(party, frozenset()) - interests:
            del self._parties[interest][party]
            if not self._parties[interest]:
                del self._parties[interest]
                self._forget(interest)
        if interests:
            self._interests[party] = interests

    def is_followed(self, name: str) -> bool:
        return name in self._parties

    def is_claimed(self, name: str) -> bool:
        return any(self._parties.get(name, {}).values())

    def parties(self, interest: Interest) -> list[Hashable]:
        return list(self._parties.get(interest, ()))

    def wake(self, interest: Interest) -> None:
        for party in self.parties(interest):
            self._wake(party)

    def changed(self, resource: Resource) -> None:
        interest = resource.name if isinstance(resource, NegRef) else resource
        self.wake(interest)
        if interest not in self._parties:
            self._forget(interest)

    def replace_neg(self, state: NegState, neg: Neg | None) -> None:
        self.known.set_neg(state, neg)
        # Its Service may have lost track of the name.
        if neg and (service := made_for(neg)):
            self._wake(service)

    def doubt(self, state: Activity, *, existence: bool = False) -> None:
        state.stale = True
        state.doubts += 1
        if existence and isinstance(state, NegState):
            state.unsure = True

    def fail(self, resource: Resource, verb: Verb, error: CloudError) -> None:
        state = self.known.state(resource)
        count = state.failures[verb].count + 1 if verb in state.failures else 1
        lasting = error.fault in (Fault.DENIED, Fault.QUOTA, Fault.IN_USE) or (
            # A missing network, or a backend that does not suit its backend service.
            error.fault in (Fault.INVALID, Fault.NOT_FOUND) and verb in (Verb.CREATE, Verb.PATCH)
        )
        cap = self.config.settings.reconcile_requeue_delay_seconds
        delay = self._clock.jitter(SLOW_RETRY) if lasting else self._clock.backoff(count, cap)
        state.failures[verb] = Failure(error, count, lasting, self._clock.now() + delay)
        report = log.debug if error.fault in (Fault.IN_USE, Fault.BUSY, Fault.CONFLICT) else log.warning
        report("A Compute call failed", verb=str(verb), resource=str(resource), error=str(error))

    def found_drift(self, state: NegState, kind: str) -> None:
        if self.is_claimed(state.ref.name) and self._clock.now() > state.unsettled_until:
            state.drifts = (*state.drifts[-2:], self._clock.now())
            self._metrics.drift.labels(kind).inc()
            log.warning("A NEG was changed by someone else", neg=str(state.ref), kind=kind)

    def retry_now(self, party: Hashable, verbs: Set[Verb]) -> None:
        """A new change is acted on at once, whatever the backoff from before it."""
        now = self._clock.now()
        for interest in self._interests.get(party, ()):
            for state in self._states(interest):
                for verb in verbs & state.failures.keys():
                    if state.failures[verb].retry_at < now - SLOW_RETRY:
                        del state.failures[verb]
                    else:
                        state.failures[verb].retry_at = min(now, state.failures[verb].retry_at)

    def prune(self, plan: Plan) -> None:
        """Forgets the troubles of writes that are no longer called for, and second copies of endpoints."""
        for neg in plan.negs:
            state, pending = self.known.find(neg.ref), plan.differences.get(neg.ref, set())
            if neg.conflict or state is None or state.endpoints is None:
                continue
            if state.copies:
                # A union keeps the objects of its left side.
                state.endpoints = {each for each in neg.wanted if each in state.endpoints} | state.endpoints
                state.copies = False
            state.unrecallable &= state.in_flight(Verb.DETACH)
            pending = pending | state.in_flight(Verb.DETACH)
            for verb, lane in state.lanes.items():
                lane.suspects = [batch for batch in lane.suspects if not batch.isdisjoint(pending)]
                lane.refused = {
                    endpoint: why for endpoint, why in lane.refused.items() if endpoint in pending
                }
                if not pending:
                    state.failures.pop(verb, None)

    def _states(self, interest: Interest) -> list[Activity]:
        if isinstance(interest, str):
            return list(self.known.negs.get(interest, {}).values())
        return [self.known.backends[interest]] if interest in self.known.backends else []

    def _forget(self, interest: Interest) -> None:
        for state in self._states(interest):
            if state.flights:
                continue
            if not isinstance(state, NegState):
                assert isinstance(interest, BackendServiceRef)
                del self.known.backends[interest]
            elif state.neg is None and not state.unsure:
                zones = self.known.negs[state.ref.name]
                del zones[state.ref.zone]
                if not zones:
                    del self.known.negs[state.ref.name]
            else:
                state.size = state.size if state.endpoints is None else len(state.endpoints)
                state.endpoints, state.lanes, state.drifts = None, {}, ()
                state.stale, state.unsettled_until = state.unsure, LONG_AGO
                state.doubts += 1
