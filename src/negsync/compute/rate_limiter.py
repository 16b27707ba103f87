"""Keeps calls within negsync's share of the project's rate quota.

Each kind of call has a token bucket, so calls are paced evenly, and a quiet spell saves up a burst. What was
saved up counts against the limit too, so no 60 s hold more calls than the limit. Background calls leave half
of the burst to the others.

When Google throttles a call, the calls of that kind to that region pause, or only those to that resource if
Google says so. Then single calls probe until one gets through.
"""

import math
import threading
from collections import deque
from dataclasses import dataclass
from typing import Literal

from negsync.compute.errors import ResourceThrottledError
from negsync.model.errors import CloudError, Fault
from negsync.runtime.clock import Backoff, Clock
from negsync.runtime.metrics import Metrics

CallKind = Literal["read", "write"]

# Calls are counted in steps, and a minute may begin at the end of one. They also take time to arrive.
_STEP, _WINDOW = 0.5, 61.0
_BURST_SHARE = 0.45
_PROBE_GAP = 0.5


class _Bucket:
    def __init__(self, limit: int, now: float) -> None:
        self._limit = limit
        self._size = limit * _BURST_SHARE
        self._tokens, self._counted_at = self._size, now
        self._rate = (limit - self._size) / _WINDOW
        self._calls = 0
        # For each step of the last minute that had a call: when it began, and the count of calls before it.
        self._steps = deque[tuple[float, int]]()

    def free_at(self, urgent: bool, calls: int = 1) -> float:
        needed = calls if urgent else calls + self._size / 2
        return self._counted_at + (needed - self._tokens) / self._rate

    def take(self, now: float) -> None:
        self._tokens = min(self._size, self._tokens + (now - self._counted_at) * self._rate) - 1
        self._counted_at = now
        if not self._steps or now >= self._steps[-1][0] + _STEP:
            self._steps.append((now, self._calls))
        self._calls += 1
        while self._steps[0][0] + _WINDOW < now + 0.01:
            self._steps.popleft()
        # Every minute that has begun gets what is left of its limit, spread over what is left of its time.
        left = self._limit - self._calls - self._tokens
        self._rate = min((left + before) / (began + _WINDOW - now) for began, before in self._steps)


@dataclass
class _Pause:
    backoff: Backoff
    next_probe: float = -math.inf


class RateLimiter:
    """A `path` is what a call goes to, below the project: a zone, a region, or a resource in one."""

    def __init__(self, reads: int, writes: int, pause_cap: float, clock: Clock, metrics: Metrics) -> None:
        self._buckets = {"read": _Bucket(reads, clock.now()), "write": _Bucket(writes, clock.now())}
        self._pause_cap = pause_cap
        self._clock = clock
        self._metrics = metrics
        self._lock = threading.RLock()
        # By kind, and by the name of a region or the path of a resource.
        self._pauses: dict[tuple[CallKind, str], _Pause] = {}
        # By kind and cause, the time up to which a delay has been counted in the metric.
        self._counted_until: dict[tuple[CallKind, str], float] = {}

    def delay(self, kind: CallKind, urgent: bool) -> float:
        """Seconds until the limit has room for such a call."""
        with self._lock:
            return self._time_until(self._buckets[kind].free_at(urgent), kind, "budget", urgent)

    def has_room_for(self, kind: CallKind, calls: int) -> bool:
        with self._lock:
            return self._buckets[kind].free_at(True, calls) <= self._clock.now()

    def pause(self, kind: CallKind, path: str) -> float:
        """Seconds until Google's throttling lets such a call start."""
        with self._lock:
            ends = [max(each.backoff.until, each.next_probe) for each in self._pauses_of(kind, path).values()]
            return self._time_until(max(ends), kind, "cloud", True) if ends else 0.0

    def take(self, kind: CallKind, path: str) -> None:
        """Counts a call for which `delay` and `pause` have just returned 0."""
        with self._lock:
            now = self._clock.now()
            self._buckets[kind].take(now)
            for pause in self._pauses_of(kind, path).values():
                pause.next_probe = now + _PROBE_GAP

    def acquire(self, kind: CallKind, path: str, urgent: bool = True) -> None:
        """Waits until a call may start, and counts it."""
        while True:
            with self._lock:
                if not (delay := self.pause(kind, path) or self.delay(kind, urgent)):
                    return self.take(kind, path)
            self._clock.sleep(delay + 0.001)

    def note(self, kind: CallKind, path: str, error: CloudError | None) -> None:
        """Records how a call ended."""
        with self._lock:
            now = self._clock.now()
            # Replies to calls that were under way when a pause began say nothing new.
            pauses = self._pauses_of(kind, path).items()
            ended = {key: self._pauses.pop(key) for key, pause in pauses if pause.backoff.until <= now}
            if error is None or error.fault is not Fault.THROTTLED:
                return
            key = (kind, path if isinstance(error, ResourceThrottledError) else _region_of(path))
            backoff = (ended[key].backoff if key in ended else Backoff()).failed(
                self._clock, self._pause_cap, 1.0
            )
            # A resource may never be called again, and then no reply would end its pause.
            self._pauses = {
                each: pause for each, pause in self._pauses.items() if pause.backoff.until > now - _WINDOW
            }
            self._pauses.setdefault(key, _Pause(backoff))

    def _pauses_of(self, kind: CallKind, path: str) -> dict[tuple[CallKind, str], _Pause]:
        keys = ((kind, _region_of(path)), (kind, path)) if self._pauses else ()
        return {key: self._pauses[key] for key in keys if key in self._pauses}

    def _time_until(self, time: float, kind: CallKind, cause: str, urgent: bool) -> float:
        now = self._clock.now()
        if urgent and (lost := time - max(now, self._counted_until.get((kind, cause), now))) > 0:
            self._counted_until[kind, cause] = time
            self._metrics.throttled.labels(kind, cause).inc(lost)
        return max(0.0, time - now)


def _region_of(path: str) -> str:
    """Google counts a zone's calls in its region's quota, and calls to no region in the global one."""
    match path.split("/"):
        case ["zones", zone, *_]:
            return zone.rpartition("-")[0]
        case ["regions", region, *_]:
            return region
    return "global"
