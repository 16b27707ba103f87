"""Time, passed in so that tests can move it, and the backoff after failures."""

import math
import random
import time
from typing import NamedTuple


class Clock:
    def now(self) -> float:
        """Monotonic seconds. Every deadline is on this scale."""
        return time.monotonic()

    def wall(self) -> float:
        """Unix time, only for what is stored in Kubernetes."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def jitter(self, seconds: float) -> float:
        """A random time a little under `seconds`, so that jitter never exceeds a backoff's cap."""
        return seconds * random.uniform(0.8, 1.0)


class Backoff(NamedTuple):
    """How many times in a row something has failed, and when to try it again."""

    failures: int = 0
    until: float = -math.inf

    def failed(self, clock: Clock, cap: float, first: float = 0.25) -> "Backoff":
        """The wait doubles from `first` up to `cap`."""
        seconds = clock.jitter(min(cap, first * 2.0 ** min(self.failures, 30)))
        return Backoff(self.failures + 1, clock.now() + seconds)

    def left(self, clock: Clock) -> float:
        return max(0.0, self.until - clock.now())
