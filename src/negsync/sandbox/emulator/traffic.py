"""Where one backend service's proxies send requests, and which of those requests are lost.

Requests arrive at a steady rate. Nothing changes between two events, so each event first accounts for the
time since the last one, and the totals are exact. The default times are assumptions, not measurements.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from negsync.sandbox.emulator.calls import Endpoint
from negsync.sandbox.emulator.errors import Json

# Two moments that are meant to be equal can differ by this many seconds after floating-point sums.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Timing:
    """In seconds. The time that an operation takes is `Behaviour.operation_latency`."""

    # From an attach, a detach or a change of backends until the proxies know of it.
    propagation: float = 2.0
    # From when the proxies learn of an endpoint, or it starts or stops answering, until the verdict.
    health_check: float = 5.0


@dataclass(frozen=True)
class Loss:
    """A period in which the same share of all requests was lost."""

    start: float
    end: float
    share: float
    # The endpoints that got requests and did not answer. It is empty if no endpoint was healthy.
    dead: frozenset[Endpoint]


@dataclass(frozen=True)
class Cut:
    """A NEG with endpoints left the backend service before its connections had drained."""

    time: float
    neg: str  # The NEG's path.
    idle_seconds: float


@dataclass(frozen=True)
class Traffic:
    """What has happened to a backend service's requests since the count began."""

    seconds: float = 0.0
    losses: tuple[Loss, ...] = ()
    cuts: tuple[Cut, ...] = ()
    # The fewest endpoints that got requests and answered them. It is None until some time has passed.
    fewest_live: int | None = None
    # The most endpoints that were in several backends at once. A draining endpoint has left its backend.
    most_duplicated: int = 0

    @property
    def lost_seconds(self) -> float:
        """How many seconds' worth of all requests were lost."""
        return sum((loss.end - loss.start) * loss.share for loss in self.losses)


class Surroundings(Protocol):
    now: float

    def at(self, time: float, action: Callable[[], object]) -> None: ...

    def answers(self, endpoint: Endpoint) -> bool: ...


@dataclass(slots=True)
class _Check:
    """The health check of one endpoint in one NEG."""

    answers: bool = False
    verdict: bool | None = None
    forced: bool | None = None
    verdict_due: float = 0.0

    @property
    def healthy(self) -> bool:
        return bool(self.verdict if self.forced is None else self.forced)


@dataclass(slots=True)
class _Backend:
    """One NEG, as the proxies know it."""

    entry: Json
    checks: dict[Endpoint, _Check] = field(default_factory=dict)
    last_request: float = float("-inf")

    @property
    def capacity(self) -> float:
        """Unhealthy endpoints count towards it, so the healthy ones of their NEG take their requests."""
        entry = self.entry
        scaler: float = entry["capacityScaler"]
        for limit in ("maxRate", "maxConnections"):
            if limit in entry:
                return scaler * float(entry[limit])
            if f"{limit}PerEndpoint" in entry:
                return scaler * float(entry[f"{limit}PerEndpoint"]) * len(self.checks)
        # A backend that balances by custom metrics has no limit, so each endpoint counts the same.
        return scaler * len(self.checks)

    def targets(self) -> list[Endpoint]:
        if not self.capacity:
            return []
        return [endpoint for endpoint, check in self.checks.items() if check.healthy]


class Proxies:
    """Is told of each change when the API applies it, and acts on it after the propagation time."""

    def __init__(self, cloud: Surroundings, timing: Timing) -> None:
        self._cloud = cloud
        self._timing = timing
        # Both are keyed by the NEG's path. The first is what the API has applied, and the second lags.
        self._applied: dict[str, dict[Endpoint, _Check]] = {}
        self._backends: dict[str, _Backend] = {}
        self._traffic = Traffic()
        self._counted_until = cloud.now

    def put_backend(self, neg: str, entry: Json) -> None:
        def arrive() -> None:
            self._backends.setdefault(neg, _Backend(entry)).entry = entry

        self._applied.setdefault(neg, {})
        self._after(self._timing.propagation, arrive)

    def remove_backend(self, neg: str, drain_seconds: float, *, has_endpoints: bool) -> None:
        def arrive() -> None:
            idle = self._cloud.now - self._backends.pop(neg).last_request
            if has_endpoints and idle < drain_seconds - _ROUNDING:
                cuts = (*self._traffic.cuts, Cut(self._cloud.now, neg, idle))
                self._traffic = replace(self._traffic, cuts=cuts)

        del self._applied[neg]
        self._after(self._timing.propagation, arrive)

    def put_endpoint(self, neg: str, endpoint: Endpoint, forced: bool | None) -> None:
        """`forced` overrides the health check's verdict, with no delay."""

        def arrive() -> None:
            self._backends[neg].checks[endpoint] = check
            self._restart(endpoint, check)

        self._count()
        if endpoint not in self._applied[neg]:
            check = self._applied[neg][endpoint] = _Check()
            self._after(self._timing.propagation, arrive)
        self._applied[neg][endpoint].forced = forced

    def remove_endpoint(self, neg: str, endpoint: Endpoint) -> None:
        if self._applied[neg].pop(endpoint, None):
            self._after(self._timing.propagation, lambda: self._backends[neg].checks.pop(endpoint))

    def notice_answers(self) -> None:
        """Is called when some address has started or stopped answering."""
        self._count()
        for backend in self._backends.values():
            for endpoint, check in backend.checks.items():
                if check.answers != self._cloud.answers(endpoint):
                    self._restart(endpoint, check)

    def verdict(self, neg: str, endpoint: Endpoint) -> bool | None:
        """Whether an attached endpoint passes its health check, or None before the first verdict."""
        return self._applied[neg][endpoint].verdict

    def targets(self, neg: str | None = None) -> set[Endpoint]:
        backends = (backend for path, backend in self._backends.items() if neg in (None, path))
        return {endpoint for backend in backends for endpoint in backend.targets()}

    def shares(self) -> dict[Endpoint, float]:
        """The part of all requests that each endpoint gets."""
        weights: dict[Endpoint, float] = {}
        for backend in self._backends.values():
            for endpoint in (targets := backend.targets()):
                weights[endpoint] = weights.get(endpoint, 0.0) + backend.capacity / len(targets)
        total = sum(weights.values())
        return {endpoint: weight / total for endpoint, weight in weights.items()}

    def traffic(self) -> Traffic:
        self._count()
        return self._traffic

    def clear_traffic(self) -> Traffic:
        cleared, self._traffic = self.traffic(), Traffic()
        return cleared

    def _restart(self, endpoint: Endpoint, check: _Check) -> None:
        """A change that is undone before the verdict is due leaves the verdict as it is."""

        def decide() -> None:
            if check.verdict_due <= self._cloud.now:
                check.verdict = check.answers

        check.answers = self._cloud.answers(endpoint)
        check.verdict_due = self._cloud.now + self._timing.health_check
        self._after(self._timing.health_check, decide)

    def _after(self, seconds: float, change: Callable[[], object]) -> None:
        def run() -> None:
            self._count()
            change()

        self._cloud.at(self._cloud.now + seconds, run)

    def _count(self) -> None:
        """Accounts for the requests since the last call. It must run before anything changes."""
        start, end = self._counted_until, self._cloud.now
        if end == start:
            return
        self._counted_until = end
        capacity = lost = 0.0
        live, dead = set[Endpoint](), set[Endpoint]()
        for backend in self._backends.values():
            if targets := backend.targets():
                silent = {endpoint for endpoint in targets if not backend.checks[endpoint].answers}
                backend.last_request = end
                capacity += backend.capacity
                lost += backend.capacity * len(silent) / len(targets)
                live |= set(targets) - silent
                dead |= silent
        before, share = self._traffic, lost / capacity if capacity else 1.0
        memberships = Counter(endpoint for backend in self._backends.values() for endpoint in backend.checks)
        self._traffic = Traffic(
            seconds=before.seconds + end - start,
            losses=_with(before.losses, Loss(start, end, share, frozenset(dead))),
            cuts=before.cuts,
            fewest_live=len(live) if before.fewest_live is None else min(before.fewest_live, len(live)),
            most_duplicated=max(before.most_duplicated, sum(count > 1 for count in memberships.values())),
        )


def _with(losses: tuple[Loss, ...], loss: Loss) -> tuple[Loss, ...]:
    """A loss that only continues the last one extends it."""
    if not loss.share:
        return losses
    if losses and (losses[-1].end, losses[-1].share, losses[-1].dead) == (loss.start, loss.share, loss.dead):
        return (*losses[:-1], replace(losses[-1], end=loss.end))
    return (*losses, loss)
