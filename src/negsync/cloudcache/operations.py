"""Tracks each operation to its end.

An operation is normally followed by one long poll, which costs one call and reports the end at once. A long
poll holds a thread, so when none is free the operation is read now and then instead. An operation that may
not be read at all stays in flight until its effect shows on the resource, or until its timeout.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.dispatcher import Caller, Dispatcher
from negsync.compute.api import Compute
from negsync.compute.client import Operation, scope_of
from negsync.compute.errors import CredentialsError, UnconfirmedError
from negsync.model.cloud import Change, Create, Neg, Patch, Verb, Write
from negsync.model.errors import CloudError, Fault
from negsync.plan.observed import LONG_AGO, NEVER
from negsync.runtime.clock import Clock
from negsync.runtime.fair_queue import Priority
from negsync.runtime.logs import log
from negsync.runtime.scheduler import Scheduler, Timers

# How long an operation waits for a long poll. Most have ended by then, so that one plain read is enough.
# For a detach, that covers a typical drain.
_USUAL_DURATION, _USUAL_DRAIN = 3.0, 35.0
# The gap between polls grows with the operation's age, up to a cap. A detach may drain for an hour.
_FIRST_GAP, _GAP_CAP, _DETACH_GAP_CAP = 0.25, 5.0, 30.0
_DENIED_RETRY = 600.0


@dataclass(eq=False)
class _Tracked:
    operation: Operation
    write: Write
    caller: Caller
    finish: Callable[[CloudError | None], None]
    # Says whether the operation counts against the limit on operations in flight.
    count: Callable[[bool], None]
    started: float
    unreadable: bool
    # When the operation was last seen running, and whether a poll has failed since.
    seen_at: float = LONG_AGO
    failing: bool = False
    # Whether the poll that is queued is a long one.
    long: bool = False
    # Keeps a poll that starts and its timer that fires from acting at the same time.
    lock: threading.RLock = field(default_factory=threading.RLock)


class Operations:
    def __init__(self, cache: CloudCache, dispatcher: Dispatcher, scheduler: Scheduler, clock: Clock) -> None:
        self._cache = cache
        self._dispatcher = dispatcher
        self._scheduler = scheduler
        self._clock = clock
        self._timers = Timers[_Tracked](scheduler, clock, self._poll_is_late)
        # By the type of the resource, because operations of zones and of backend services need
        # separate permissions.
        self._denied_until: dict[type, float] = {}

    def track(
        self,
        operation: Operation,
        write: Write,
        caller: Caller,
        finish: Callable[[CloudError | None], None],
        count: Callable[[bool], None],
    ) -> None:
        """Calls `finish` once, with the operation's error or None."""
        now = self._clock.now()
        unreadable = now < self._denied_until.get(type(write.resource), 0.0)
        tracked = _Tracked(operation, write, caller, finish, count, now, unreadable)
        if operation.done:
            finish(operation.error)
        elif unreadable:
            self._scheduler.later(2 * _FIRST_GAP, partial(self._queue_poll, tracked))
        else:
            self._queue_poll(tracked)

    def _queue_poll(self, tracked: _Tracked, wait: float | None = None) -> None:
        """If no thread is free for a long poll within `wait` seconds, the operation is read once instead."""
        dispatcher, detach = self._dispatcher, tracked.write.verb is Verb.DETACH
        wait = (_USUAL_DRAIN if detach else _USUAL_DURATION) if wait is None else wait
        tracked.long = wait > 0 and not tracked.unreadable
        # The end of a detach is seldom urgent, and many drains would use up the reads that attaches need.
        priority = Priority.LOW if detach else Priority.URGENT
        work, scope = partial(self._poll, tracked, tracked.long), scope_of(tracked.write.resource)
        task = dispatcher.read(None, tracked.caller, scope, priority, lambda: work)
        if tracked.long:
            task.threads = dispatcher.threads.drain_polls if detach else dispatcher.threads.long_polls
        with tracked.lock:
            if not dispatcher.submit(tracked, [task]):
                self._timers.set(tracked, wait if tracked.long else _USUAL_DURATION)

    def _poll_is_late(self, tracked: _Tracked) -> None:
        with tracked.lock:
            if not self._dispatcher.is_waiting(tracked):
                return
            if not tracked.long:
                # The operation has probably ended. It gives up its slot, so that scarce reads block no write.
                tracked.count(False)
            elif self._dispatcher.cancel(tracked):
                self._queue_poll(tracked, wait=0.0)

    def _poll(self, tracked: _Tracked, long: bool, compute: Compute) -> None:
        with tracked.lock:
            self._timers.cancel(tracked)
        write, asked = tracked.write, self._clock.now()
        if long and not tracked.failing:
            self._cache.operation_seen(write, NEVER, asked - tracked.started)
        tracked.failing = not self._check(tracked, long, compute)
        now = self._clock.now()
        age, timeout, detach = now - tracked.started, self._timeout(write), write.verb is Verb.DETACH
        if tracked.operation.done:
            tracked.finish(tracked.operation.error)
        elif age > timeout and (tracked.unreadable or not detach):
            kind = UnconfirmedError if tracked.unreadable else CloudError
            tracked.finish(
                kind(Fault.UNAVAILABLE, f"the operation was not seen to finish within {timeout:.0f} s")
            )
        else:
            tracked.seen_at = tracked.seen_at if tracked.failing else now
            self._cache.operation_seen(write, tracked.seen_at, age)
            tracked.count(not tracked.failing or age < _USUAL_DRAIN)
            gap = self._clock.jitter(min(max(_FIRST_GAP, age), _DETACH_GAP_CAP if detach else _GAP_CAP))
            if long or tracked.failing:
                self._scheduler.later(max(0.0, asked + gap - now), partial(self._queue_poll, tracked))
            else:
                self._queue_poll(tracked, wait=gap)

    def _check(self, tracked: _Tracked, long: bool, compute: Compute) -> bool:
        """Updates `tracked.operation`, and returns whether the operation itself could be read."""
        operation = tracked.operation
        try:
            if not tracked.unreadable:
                tracked.operation = compute.wait(operation) if long else compute.get_operation(operation)
                return True
            tracked.operation = replace(operation, done=self._effect_shows(tracked.write, compute))
        except CredentialsError:
            pass
        except CloudError as error:
            if tracked.unreadable and error.fault in (Fault.NOT_FOUND, Fault.EXISTS):
                tracked.operation = replace(operation, done=True, error=error)
            elif not tracked.unreadable and error.fault in (Fault.DENIED, Fault.NOT_FOUND):
                tracked.unreadable = True
                if error.fault is Fault.DENIED:
                    self._note_denied(type(operation.resource), error)
        except Exception:
            # A write that is no longer tracked would stay in flight for ever.
            log.exception("An operation could not be polled", resource=str(operation.resource))
        return False

    def _note_denied(self, kind: type, error: CloudError) -> None:
        until = self._clock.now() + _DENIED_RETRY
        if self._denied_until.setdefault(kind, until) is until:
            log.warning("Operations cannot be read, so writes are confirmed by listing", error=str(error))
        self._denied_until[kind] = until

    def _effect_shows(self, write: Write, compute: Compute) -> bool:
        """Raises NOT_FOUND or EXISTS if the effect never can show."""
        if isinstance(write, Patch):
            current = compute.get_backend_service(write.resource)
            return current is None or current.fingerprint != write.before.fingerprint
        if isinstance(write, Change):
            listed = compute.list_endpoints(self._cache.neg(write.resource).neg or Neg(write.resource)).keys()
            return (
                write.endpoints <= listed if write.verb is Verb.ATTACH else listed.isdisjoint(write.endpoints)
            )
        found = compute.get_neg(write.resource)
        if not isinstance(write, Create):
            return found is None
        if found and found.description != write.neg.description:
            raise CloudError(Fault.EXISTS, f"someone else made {write.resource} first")
        return found is not None

    def _timeout(self, write: Write) -> float:
        settings = self._cache.config.settings
        if write.verb is Verb.CREATE:
            return settings.timeout_create_zonal_neg_seconds
        if write.verb is Verb.DELETE:
            return settings.timeout_delete_zonal_neg_seconds
        return min(settings.timeout_sync_zonal_neg_seconds, settings.timeout_sync_service_endpoints_seconds)
