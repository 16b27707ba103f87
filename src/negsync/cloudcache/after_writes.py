"""What the start and the end of a write mean for the ledger."""

from negsync.cloudcache.cache import SLOW_RETRY, CloudCache
from negsync.compute.errors import holder_of
from negsync.compute.operations import UnconfirmedError
from negsync.model.cloud import Change, Create, Delete, Verb
from negsync.model.errors import CloudError, Fault
from negsync.plan.known import LONG_AGO, NEVER, Flight, Lane, NegState
from negsync.plan.plan import Step
from negsync.runtime.clock import Clock

# For how long a NEG is listed now and then, after a surprise that a stale list could hide, and after a
# write that got no answer and may still be running.
_AFTER_A_SURPRISE = 15.0
_AFTER_SILENCE = 300.0


class Flights:
    """Every method is called with the ledger's lock held."""

    def __init__(self, ledger: CloudCache, clock: Clock) -> None:
        self._ledger = ledger
        self._clock = clock

    def begin(self, step: Step, since: float) -> Flight:
        write, now = step.write, self._clock.now()
        flight, state = Flight(write, since), self._ledger.known.state(write.resource)
        if isinstance(write, Change) and isinstance(state, NegState):
            flight.endpoints = write.endpoints
            lane = state.lanes.setdefault(write.verb, Lane())
            if step.urgent:
                lane.last_sent = now
            elif not write.endpoints.isdisjoint(lane.refused):
                lane.retry_refused_at = now + self._clock.jitter(SLOW_RETRY)
            for other in state.flights:
                if not other.endpoints.isdisjoint(write.endpoints):
                    other.contested = flight.contested = True
        state.flights.append(flight)
        return flight

    def withdraw(self, flight: Flight, sent: bool) -> None:
        write = flight.write
        state = self._ledger.known.state(write.resource)
        state.flights.remove(flight)
        if isinstance(state, NegState) and write.verb in state.lanes:
            state.lanes[write.verb].last_sent = LONG_AGO
        if sent:
            self._ledger.doubt(state, existence=not isinstance(write, Change))
            if isinstance(state, NegState):
                self._unsettle(state, _AFTER_SILENCE)
        self._ledger.changed(write.resource)

    def polled(self, flight: Flight, seen: bool) -> None:
        if not seen:
            flight.unseen_since = min(flight.unseen_since, self._clock.now())
        elif flight.unseen_since != NEVER:
            flight.unseen_since = NEVER
            self._ledger.changed(flight.write.resource)

    def end(self, flight: Flight, error: CloudError | None) -> None:
        ledger, write = self._ledger, flight.write
        state = ledger.known.state(write.resource)
        state.flights.remove(flight)
        if error is None:
            state.failures.pop(write.verb, None)
        if flight.accepted <= self._clock.now():
            for failure in state.failures.values():
                if failure.error.fault is Fault.BUSY:
                    failure.retry_at = LONG_AGO
        if not isinstance(state, NegState):
            # Even a success leaves the new fingerprint unknown.
            ledger.doubt(state)
            if error:
                ledger.fail(write.resource, write.verb, error)
        elif isinstance(write, Create | Delete):
            self._end_create_or_delete(state, write, error)
        elif error is None:
            self._changed(state, flight)
        else:
            self._change_failed(state, flight, error)
        ledger.changed(write.resource)

    def _end_create_or_delete(
        self, state: NegState, write: Create | Delete, error: CloudError | None
    ) -> None:
        ledger = self._ledger
        if isinstance(write, Create) and error is None:
            ledger.replace_neg(state, write.neg)
            state.endpoints = set()
            state.check_at = self._clock.now() + self._clock.jitter(ledger.config.settings.resync_period)
        elif error is None or (isinstance(write, Delete) and error.fault is Fault.NOT_FOUND):
            ledger.replace_neg(state, None)
        else:
            ledger.fail(state.ref, write.verb, error)
            if error.fault is Fault.IN_USE:
                state.holder = holder_of(error, ledger.config.project)
            else:
                ledger.doubt(state, existence=True)

    def _changed(self, state: NegState, flight: Flight) -> None:
        verb, endpoints = flight.write.verb, flight.endpoints
        if verb is Verb.ATTACH and flight.contested:
            for detach in state.flying(Verb.DETACH):
                detach.endpoints -= endpoints
        if state.endpoints is not None and verb is Verb.ATTACH:
            state.endpoints |= endpoints
        elif state.endpoints is not None:
            state.endpoints -= endpoints
        if flight.contested:
            assert isinstance(flight.write, Change)
            self._distrust(state, flight.write, _AFTER_A_SURPRISE)
        else:
            state.recent += ((self._clock.now(), verb, endpoints),)
        if lane := state.lanes.get(verb):
            lane.suspects = [batch - endpoints for batch in lane.suspects]
            if not endpoints.isdisjoint(lane.refused):
                # What was refused has been mended, and probably for the others too.
                lane.suspects.append(frozenset(lane.refused) - endpoints)
                lane.refused = {}

    def _change_failed(self, state: NegState, flight: Flight, error: CloudError) -> None:
        write, now = flight.write, self._clock.now()
        assert isinstance(write, Change)
        self._distrust(
            state, write, _AFTER_SILENCE if error.fault is Fault.UNAVAILABLE else _AFTER_A_SURPRISE
        )
        refused = error.fault is Fault.INVALID or (
            isinstance(error, UnconfirmedError) and write.verb is Verb.ATTACH
        )
        if not refused:
            state.unsure |= error.fault is Fault.NOT_FOUND
            self._ledger.fail(state.ref, write.verb, error)
            return
        if flight.contested:
            state.unrecallable |= flight.endpoints
            return
        # The cloud need not say which endpoint it objects to, so the batch is halved until one is left.
        lane, batch = state.lanes.setdefault(write.verb, Lane()), sorted(flight.endpoints)
        lane.suspects = [suspects - flight.endpoints for suspects in lane.suspects]
        if len(batch) > 1:
            lane.suspects += [frozenset(batch[: len(batch) // 2]), frozenset(batch[len(batch) // 2 :])]
        elif batch:
            # The first reason stays: it is in the Service's condition, which must not keep changing.
            lane.refused[batch[0]] = lane.refused.pop(batch[0], str(error))
            if lane.retry_refused_at <= now:
                lane.retry_refused_at = now + self._clock.jitter(SLOW_RETRY)

    def _distrust(self, state: NegState, write: Change, seconds: float) -> None:
        self._ledger.doubt(state)
        state.recent = tuple(
            (time, verb, endpoints - write.endpoints) for time, verb, endpoints in state.recent
        )
        self._unsettle(state, seconds)

    def _unsettle(self, state: NegState, seconds: float) -> None:
        state.doubted_at = self._clock.now()
        state.unsettled_until = max(state.unsettled_until, self._clock.now() + seconds)
