"""Lets the Services that share a backend service take turns, because it accepts one PATCH at a time.

Subscribers wait in a line, and are woken one after another, so that a PATCH costs a few plans however many
are waiting. A subscriber keeps its place until its PATCH starts, and then goes to the back. The next one is
woken as soon as the one before it has planned, so a subscriber that cannot start holds nobody up.
The cache's lock guards all of this.
"""

from collections.abc import Callable, Hashable
from itertools import islice

from negsync.plan.observed import BackendState, Failure
from negsync.runtime.clock import Clock

# A subscriber that has not planned this long after it was woken loses its place.
_PLAN_TIMEOUT = 5.0


class PatchQueue:
    def __init__(self, wake: Callable[[Hashable], None], clock: Clock) -> None:
        self._wake = wake
        self._clock = clock
        # In order of arrival, each with the revision of the backend service's entry at its last turn.
        self._line: dict[Hashable, int | None] = {}
        # The subscriber that was woken and has yet to plan, and when it was woken.
        self._woken: tuple[Hashable, float] = (None, 0.0)
        # The subscriber whose PATCH started last.
        self.writer: Hashable = None
        # A failed PATCH concerns only the subscriber that sent it: the others have different changes.
        self.failures: dict[Hashable, Failure] = {}

    def planned(self, subscriber: Hashable, seen: BackendState, state: BackendState, waits: bool) -> None:
        """`seen` is the snapshot behind the subscriber's plan, and `state` is the entry as it is now."""
        if self._woken[0] == subscriber:
            self._woken = (None, 0.0)
        if not waits:
            self._line.pop(subscriber, None)
        else:
            self._line.setdefault(subscriber, None)
            if seen.revision == state.revision and self._next(state) == subscriber:
                self._line[subscriber] = state.revision
        self.advance(state)

    def start(self, subscriber: Hashable, state: BackendState) -> bool:
        """Returns False if the subscriber's turn has not come. It is woken when it does."""
        if self._line.get(subscriber) != state.revision:
            return False
        del self._line[subscriber]
        self.writer = subscriber
        return True

    def leave(self, subscriber: Hashable, state: BackendState) -> None:
        self.failures.pop(subscriber, None)
        self.planned(subscriber, state, state, waits=False)

    def advance(self, state: BackendState) -> None:
        """Wakes the subscriber whose turn it is, unless that has been done."""
        (woken, since), now = self._woken, self._clock.now()
        if now > since + _PLAN_TIMEOUT and woken == self._next(state):
            self._line.pop(woken, None)
        if (subscriber := self._next(state)) != woken:
            self._woken = (subscriber, now)
            if subscriber is not None:
                self._wake(subscriber)

    def _next(self, state: BackendState) -> Hashable:
        # While a PATCH is in flight there is nothing to do, and after it one subscriber is enough to read.
        candidates = islice(self._line.items(), 0 if state.pending else 1 if state.stale else None)
        return next((subscriber for subscriber, had in candidates if had != state.revision), None)
