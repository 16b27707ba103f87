"""Keeps calls within negsync's share of the project's rate quota.

No more calls of a kind start in any 60 s than its limit, and they may all come in one burst. Background
calls start only while less than 70% is used, so urgent ones always have the rest. When Google throttles one
call, all calls pause; then single calls probe until one gets through.
"""

import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from negsync.runtime.clock import Clock
from negsync.runtime.metrics import Metrics

CallKind = Literal["read", "write"]

# A little over a minute: calls do not take equally long to arrive.
_WINDOW = 60.5
_BACKGROUND_SHARE = 0.7
_PROBE_GAP = 0.5


@dataclass
class _Allowance:
    limit: int
    started: deque[float] = field(default_factory=deque)
    # Pauses in a row that this kind caused.
    strikes: int = 0
    next_probe: float = 0.0
    # Time up to here has been counted as lost.
    counted_until: float = 0.0


class RateLimiter:
    def __init__(self, reads: int, writes: int, pause_cap: float, clock: Clock, metrics: Metrics) -> None:
        self._allowances = {"read": _Allowance(reads), "write": _Allowance(writes)}
        self._pause_cap = pause_cap
        self._clock = clock
        self._metrics = metrics
        self._lock = threading.RLock()
        self._paused_until = 0.0

    def delay(self, kind: CallKind, urgent: bool) -> float:
        """Seconds until such a call could start."""
        allowance = self._allowances[kind]
        limit = allowance.limit if urgent else int(allowance.limit * _BACKGROUND_SHARE)
        with self._lock:
            now, started = self._clock.now(), allowance.started
            while started and started[0] + _WINDOW <= now:
                started.popleft()
            by_budget = started[-limit] + _WINDOW if len(started) >= limit else now
            by_cloud = max(self._paused_until, allowance.next_probe if allowance.strikes else 0.0)
            free_at = max(now, by_budget, by_cloud)
            if urgent and (lost := free_at - max(now, allowance.counted_until)) > 0:
                allowance.counted_until = free_at
                self._metrics.throttled.labels(kind, "cloud" if by_cloud > by_budget else "budget").inc(lost)
            return free_at - now

    def take(self, kind: CallKind) -> None:
        """Counts a call for which `delay` has just returned 0."""
        with self._lock:
            now = self._clock.now()
            self._allowances[kind].started.append(now)
            self._allowances[kind].next_probe = now + _PROBE_GAP

    def acquire(self, kind: CallKind, urgent: bool = True) -> None:
        """Waits until a call may start, and counts it."""
        while True:
            with self._lock:
                if not (delay := self.delay(kind, urgent)):
                    return self.take(kind)
            self._clock.sleep(delay + 0.001)

    def note(self, kind: CallKind, *, throttled: bool) -> None:
        allowance = self._allowances[kind]
        with self._lock:
            now = self._clock.now()
            # Replies to calls that were under way when the pause began say nothing new.
            if now < self._paused_until:
                return
            allowance.strikes = allowance.strikes + 1 if throttled else 0
            if throttled:
                self._paused_until = now + self._clock.backoff(allowance.strikes, self._pause_cap, first=1.0)
