"""Starts a plan's writes in the background. This is the only way by which a write reaches the cloud."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from functools import partial

from negsync.cloudcache.after_writes import Flights
from negsync.cloudcache.cache import CloudCache
from negsync.compute.api import Compute, WithdrawnError
from negsync.compute.client import Operation
from negsync.compute.operations import Operations
from negsync.kube.lease import Term
from negsync.model.cloud import Change, Delete, NegRef, Resource, Verb, Write
from negsync.model.errors import CloudError, Fault
from negsync.model.problems import some
from negsync.plan.known import Flight
from negsync.plan.plan import Step
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.metrics import Metrics
from negsync.runtime.scheduler import Scheduler

# Google allows 500 operations at once in a region. Detaches may last an hour, so they never get them all.
MAX_IN_FLIGHT = 480
MAX_DETACHES = 320
_SLOT_RETRY = 1.0
# In a burst of writes, following their operations can wait: those take seconds, and the CPU is better spent
# on the writes that have yet to leave.
_BURST, _BURST_PAUSE = 30, 1.0


class Writer:
    def __init__(
        self,
        ledger: CloudCache,
        compute: Compute,
        term: Term,
        scheduler: Scheduler,
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        self._ledger = ledger
        self._compute = compute
        self._term = term
        self._scheduler = scheduler
        self._clock = clock
        self._metrics = metrics
        self._flights = Flights(ledger, clock)
        self._operations = Operations(compute, scheduler, clock)
        self.in_flight = Counter[Verb]()
        self._last_accepted: deque[float] = deque(maxlen=_BURST)

    def start(
        self, steps: Iterable[Step], still_right: Callable[[Write], bool], since: Callable[[Write], float]
    ) -> float | None:
        """Called with the ledger's lock held. If some steps had to be left, returns when to plan again.

        `still_right` is asked, with that lock held, just before each attempt: a write may have waited.
        """
        delays = []
        by_resource: dict[Resource, list[tuple[Flight, bool]]] = {}
        for step in steps if self._term.held() else ():
            if delay := self._delay(step):
                delays.append(delay)
            else:
                self.in_flight[step.write.verb] += 1
                flight = self._flights.begin(step, since(step.write))
                by_resource.setdefault(step.write.resource, []).append((flight, step.urgent))
        for flights in by_resource.values():
            self._scheduler.spawn(partial(self._send_in_order, flights, still_right))
        return min(delays, default=None)

    def _delay(self, step: Step) -> float:
        full = self.in_flight.total() >= MAX_IN_FLIGHT
        if full or (step.write.verb is Verb.DETACH and self.in_flight[Verb.DETACH] >= MAX_DETACHES):
            return self._clock.jitter(_SLOT_RETRY)
        delay = self._compute.budget.delay("write", step.urgent)
        # The floor keeps a thousand waiting Services from all waking for each call that comes free.
        return delay and max(delay, self._clock.jitter(_SLOT_RETRY))

    def _send_in_order(
        self, flights: list[tuple[Flight, bool]], still_right: Callable[[Write], bool]
    ) -> None:
        for flight, urgent in flights:
            try:
                self._send(flight, urgent, still_right)
            except WithdrawnError as withdrawn:
                with self._ledger.lock:
                    self.in_flight[flight.write.verb] -= 1
                    self._flights.withdraw(flight, withdrawn.sent)
            except CloudError as error:
                self._end(flight, error)
            except Exception as error:
                log.exception("A write failed unexpectedly", resource=str(flight.write.resource))
                self._end(flight, CloudError(Fault.UNAVAILABLE, f"negsync failed ({type(error).__name__})"))

    def _send(self, flight: Flight, urgent: bool, still_right: Callable[[Write], bool]) -> None:
        write, ledger = flight.write, self._ledger

        def allowed() -> bool:
            with ledger.lock:
                right = still_right(write)
            return right and self._term.held()

        if isinstance(write, Delete):
            self._confirm(write, urgent)
        operation = self._compute.send(write, allowed, urgent=urgent)
        log.info("Writing", **describe(write))
        with ledger.lock:
            flight.accepted = now = self._clock.now()
            self._last_accepted.append(now)
            burst = len(self._last_accepted) == _BURST and now - self._last_accepted[0] < _BURST_PAUSE
        if burst:
            self._scheduler.later(_BURST_PAUSE, partial(self._follow, flight, operation))
        else:
            self._follow(flight, operation)

    def _follow(self, flight: Flight, operation: Operation) -> None:
        write, ledger = flight.write, self._ledger
        with ledger.lock:
            # Plans time these from when they were accepted.
            if write.verb in (Verb.DETACH, Verb.DELETE):
                ledger.changed(write.resource)
            state = ledger.known.find(write.resource) if isinstance(write.resource, NegRef) else None
            default_port = state.neg.default_port if state and state.neg else 0
        finish, seen = partial(self._end, flight), partial(self._seen, flight)
        self._operations.follow(operation, write, default_port, self._timeout(write), finish, seen)

    def _seen(self, flight: Flight, seen: bool) -> None:
        with self._ledger.lock:
            self._flights.polled(flight, seen)

    def _confirm(self, delete: Delete, urgent: bool) -> None:
        """Since the zone was last listed, someone else may have made a NEG of this name."""
        current = self._compute.get_neg(delete.resource, urgent=urgent)
        if current != delete.neg:
            with self._ledger.lock:
                self._ledger.replace_neg(self._ledger.known.neg_state(delete.resource), current)
            raise WithdrawnError(sent=False)

    def _end(self, flight: Flight, error: CloudError | None) -> None:
        verb = flight.write.verb
        with self._ledger.lock:
            self.in_flight[verb] -= 1
            self._flights.end(flight, error)
        if error is None:
            self._metrics.programming.labels(verb).observe(self._clock.now() - flight.since)

    def _timeout(self, write: Write) -> float:
        settings = self._ledger.config.settings
        return {
            Verb.CREATE: settings.timeout_create_zonal_neg_seconds,
            Verb.DELETE: settings.timeout_delete_zonal_neg_seconds,
        }.get(
            write.verb,
            min(settings.timeout_sync_zonal_neg_seconds, settings.timeout_sync_service_endpoints_seconds),
        )


def describe(write: Write, most: int = 10) -> dict[str, str]:
    """A write's fields for the log."""
    fields = {"verb": str(write.verb), "resource": str(write.resource)}
    return fields | ({"endpoints": some(write.endpoints, most)} if isinstance(write, Change) else {})
