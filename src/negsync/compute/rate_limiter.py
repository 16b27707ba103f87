"""Keeps calls within negsync's share of the project's rate quota.

No more calls of a kind start in any 60 s than its limit. Most of the limit may be spent in one burst. The
rest is paced evenly, so that there is always another turn soon for the dispatcher to give out.

Background calls never get more than 70% of the limit. They start freely only while less than that is used
in all, and otherwise now and then, so that they cannot starve.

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
from negsync.runtime.clock import Clock
from negsync.runtime.metrics import Metrics

CallKind = Literal["read", "write"]

# A little over a minute: calls do not take equally long to arrive.
_WINDOW = 60.5
# The paced part of a limit is this share, but two calls a second if half of the limit covers that.
_PACED_SHARE, _FEWEST_PACED = 0.15, 120
_MOST_BACKGROUND, _LEAST_BACKGROUND = 0.7, 0.02
# Background calls leave the end of the burst to urgent ones.
_BURST_FOR_BACKGROUND = 5 / 6
_PROBE_GAP = 0.5


class _Window:
    """When the calls of the last minute started."""

    def __init__(self) -> None:
        self._started = deque[float]()

    def add(self, now: float) -> None:
        while self._started and self._started[0] + _WINDOW <= now:
            self._started.popleft()
        self._started.append(now)

    def below_at(self, count: int) -> float:
        """When it will hold fewer calls than that."""
        return self._started[-count] + _WINDOW if len(self._started) >= count else -math.inf


class _Allowance:
    """The limit of one kind of call."""

    def __init__(self, limit: int, now: float) -> None:
        paced = min(limit // 2, max(int(limit * _PACED_SHARE), _FEWEST_PACED))
        self._burst_size = limit - paced
        self._most_background = int(limit * _MOST_BACKGROUND)
        self._all, self._burst, self._background = _Window(), _Window(), _Window()
        self._paced_gap = _WINDOW / paced
        self._paced_at = now
        self._background_gap = _WINDOW / (limit * _LEAST_BACKGROUND)
        self._background_due = now + self._background_gap

    def free_at(self, urgent: bool) -> float:
        burst = self._burst_size if urgent else int(self._burst_size * _BURST_FOR_BACKGROUND)
        room_at = min(self._paced_at, self._burst.below_at(burst))
        if urgent:
            return room_at
        overdue_at = max(self._background_due, self._background.below_at(self._most_background))
        return max(room_at, min(self._all.below_at(self._most_background), overdue_at))

    def take(self, urgent: bool, now: float) -> None:
        # A paced turn is lost if it is not used, so it is used first.
        if self._paced_at <= now:
            self._paced_at = now + self._paced_gap
        else:
            self._burst.add(now)
        self._all.add(now)
        if not urgent:
            self._background.add(now)
            self._background_due = now + self._background_gap


@dataclass
class _Pause:
    # Throttled calls in a row.
    strikes: int
    until: float
    next_probe: float = -math.inf


class RateLimiter:
    """A `path` is what a call goes to, below the project: a zone, a region, or a resource in one."""

    def __init__(self, reads: int, writes: int, pause_cap: float, clock: Clock, metrics: Metrics) -> None:
        self._allowances = {"read": _Allowance(reads, clock.now()), "write": _Allowance(writes, clock.now())}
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
            return self._time_until(self._allowances[kind].free_at(urgent), kind, "budget", urgent)

    def pause(self, kind: CallKind, path: str, urgent: bool = True) -> float:
        """Seconds until Google's throttling lets such a call start."""
        with self._lock:
            ends = [max(each.until, each.next_probe) for each in self._pauses_of(kind, path).values()]
            return self._time_until(max(ends), kind, "cloud", urgent) if ends else 0.0

    def take(self, kind: CallKind, path: str, urgent: bool) -> None:
        """Counts a call for which `delay` and `pause` have just returned 0."""
        with self._lock:
            now = self._clock.now()
            self._allowances[kind].take(urgent, now)
            for pause in self._pauses_of(kind, path).values():
                pause.next_probe = now + _PROBE_GAP

    def acquire(self, kind: CallKind, path: str, urgent: bool = True) -> None:
        """Waits until a call may start, and counts it."""
        while True:
            with self._lock:
                if not (delay := self.pause(kind, path, urgent) or self.delay(kind, urgent)):
                    return self.take(kind, path, urgent)
            self._clock.sleep(delay + 0.001)

    def note(self, kind: CallKind, path: str, error: CloudError | None) -> None:
        """Records how a call ended."""
        with self._lock:
            now = self._clock.now()
            # Replies to calls that were under way when a pause began say nothing new.
            pauses = self._pauses_of(kind, path).items()
            ended = {key: self._pauses.pop(key) for key, pause in pauses if pause.until <= now}
            if error is None or error.fault is not Fault.THROTTLED:
                return
            key = (kind, path if isinstance(error, ResourceThrottledError) else _region_of(path))
            strikes = ended[key].strikes + 1 if key in ended else 1
            until = now + self._clock.backoff(strikes, self._pause_cap, first=1.0)
            # A resource may never be called again, and then no reply would end its pause.
            self._pauses = {
                each: pause for each, pause in self._pauses.items() if pause.until > now - _WINDOW
            }
            self._pauses.setdefault(key, _Pause(strikes, until))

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
