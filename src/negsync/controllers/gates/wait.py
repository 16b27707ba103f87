"""Whether a pod's readiness gate may open, and if not, what it waits for.

Opening a gate lets a rollout kill an old pod. So only a recent, successful reading of a NEG counts for it,
and only one that began after this pod's containers were seen to be ready.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from negsync.controllers.gates.places import Place
from negsync.model.cloud import Endpoint, NegRef
from negsync.model.errors import Fault
from negsync.model.problems import some


class Outcome(StrEnum):
    """Why a gate opened. These appear in the pod's condition and in metrics."""

    HEALTHY = "LoadBalancerHealthy"
    ATTACHED = "Attached"
    NO_NEG = "NoNeg"
    TIMED_OUT = "TimedOut"
    BY_HAND = "OpenedByHand"


class Waiting(StrEnum):
    CONTAINERS = "WaitingForContainers"
    SERVICE = "WaitingForService"
    OTHER_GATE = "WaitingForOtherGate"
    NEG = "WaitingForNeg"
    ATTACH = "WaitingForAttach"
    DRAIN = "WaitingForDrain"
    HEALTH = "WaitingForHealth"
    SETTLE = "Settling"
    UNREADABLE = "NegUnreadable"


@dataclass(frozen=True, slots=True)
class GateDecision:
    reason: Outcome | Waiting
    # The message has no time or counter, so that a long wait causes no further write.
    message: str
    # A reading is on its way, so this is not worth replacing an earlier explanation with.
    provisional: bool = False

    @property
    def opens(self) -> bool:
        return isinstance(self.reason, Outcome)


CONTAINERS_NOT_READY = GateDecision(Waiting.CONTAINERS, "Its containers are not ready.")


@dataclass(frozen=True)
class Reading:
    """One list of a zonal NEG. The times are monotonic."""

    started: float
    ended: float
    expires: float
    # Each endpoint, with the health states that load balancers show for it.
    members: Mapping[Endpoint, tuple[str, ...]] = field(default_factory=dict)
    fault: Fault | None = None

    def is_current(self, now: float) -> bool:
        return not self.fault and now < self.expires

    @cached_property
    def shows_health(self) -> bool:
        return any(self.members.values())


@dataclass(slots=True)
class _Sighting:
    """What the readings of one zonal NEG have shown of the pod's endpoint."""

    attached_since: float | None = None
    # Since when the endpoint has been attached with no health shown under the NEG's name.
    quiet_since: float | None = None
    # The endpoint was seen absent or unhealthy, so a later HEALTHY is not left over from an earlier pod.
    seen_down: bool = False

    def observe(self, when: float, healthy: bool, shown: bool) -> float:
        """Records a reading that holds the endpoint. Returns since when the endpoint has been attached."""
        self.seen_down |= not healthy
        if shown or self.quiet_since is None:
            self.quiet_since = None if shown else when
        if self.attached_since is None:
            self.attached_since = when
        return self.attached_since


class Wait:
    """One pod's wait, from when its containers were seen to be ready. It remembers earlier readings."""

    def __init__(self, began: float, settle: float, detaching: Callable[[NegRef, Endpoint], bool]) -> None:
        """`detaching` is needed because only a list that shows health tells that an endpoint drains."""
        self._began = began
        self._settle = settle
        self._detaching = detaching
        self._sightings = defaultdict[tuple[NegRef, Endpoint], _Sighting](_Sighting)
        # When the gate opens because no NEG should hold the pod. None while some NEG should hold it.
        self.unheld_until: float | None = None
        # Whether a reading that shows nothing new could change the decision.
        self.counts_time = False

    def decide(self, places: Sequence[Place], readings: Mapping[NegRef, Reading], now: float) -> GateDecision:
        if not places:
            return self._decide_unheld(now)
        self.unheld_until = None
        decisions = [
            self._decide_place(_relaxed_for_rename(place, readings, now), readings, now) for place in places
        ]
        self.counts_time = any(
            each.provisional or each.reason in (Waiting.SETTLE, Waiting.DRAIN) for each in decisions
        )
        if waiting := next((each for each in decisions if not each.opens), None):
            return waiting
        names = some({place.negs[0].name for place in places})
        if all(each.reason is Outcome.HEALTHY for each in decisions):
            return GateDecision(Outcome.HEALTHY, f"The load balancer says HEALTHY in NEG {names}.")
        return GateDecision(Outcome.ATTACHED, f"It is attached to NEG {names}, and --gate-settle has passed.")

    def decide_behind(self, other_gates: Sequence[str]) -> GateDecision:
        """For a pod that must not be attached yet. What the NEGs have shown of it no longer counts."""
        self._sightings.clear()
        self.unheld_until = None
        message = f"It is attached only once its other readiness gates are True: {some(other_gates)}."
        return GateDecision(Waiting.OTHER_GATE, message)

    def _decide_unheld(self, now: float) -> GateDecision:
        self._sightings.clear()
        if self.unheld_until is None:
            self.unheld_until = now + self._settle
        if now >= self.unheld_until:
            return GateDecision(Outcome.NO_NEG, "No NEG should hold this pod.")
        return GateDecision(
            Waiting.SERVICE, "No NEG should hold this pod so far; it opens after --gate-settle."
        )

    def _decide_place(self, place: Place, readings: Mapping[NegRef, Reading], now: float) -> GateDecision:
        if not place.negs:
            message = (
                f"Port {place.port} of Service {place.service} has no NEG yet; see that Service's Events."
            )
            return GateDecision(Waiting.NEG, message)
        if place.endpoint is None:
            return _not_attached(place)
        found = ((ref, readings.get(ref)) for ref in place.negs)
        current = {ref: each for ref, each in found if each and each.is_current(now)}
        shown = any(each.shows_health for each in current.values())
        decisions = [
            decision
            for ref, reading in current.items()
            if (decision := self._decide_zone(place, place.endpoint, ref, reading, shown))
        ]
        best = max(decisions, key=lambda each: (each.opens, each.reason is not Waiting.DRAIN), default=None)
        # A zone that was not read may hold the pod, or be the one that shows health.
        needs_all = best is None or (place.readiness == "auto" and not shown)
        if needs_all and len(current) < len(place.negs):
            return _not_read(place, readings)
        return best or _not_attached(place)

    def _decide_zone(
        self, place: Place, endpoint: Endpoint, ref: NegRef, reading: Reading, shown: bool
    ) -> GateDecision | None:
        """None if the endpoint is not in this zone. `shown` is whether any zone shows health."""
        states, neg = reading.members.get(endpoint), _title(place)
        if states is None or "DRAINING" in states or self._detaching(ref, endpoint):
            self._sightings[ref, endpoint] = _Sighting(seen_down=True)
            draining = GateDecision(Waiting.DRAIN, f"Its address is still being detached from {neg}.")
            return None if states is None else draining
        if reading.started < self._began:
            return _not_attached(place, provisional=True)

        sighting = self._sightings[ref, endpoint]
        # Every load balancer must say HEALTHY, because each of them loses the old pods when the gate opens.
        healthy = set(states) == {"HEALTHY"}
        attached_since = sighting.observe(reading.ended, healthy, shown)

        if place.readiness == "attached":
            outcome, since = Outcome.ATTACHED, attached_since
        elif place.readiness == "auto" and sighting.quiet_since is not None:
            outcome, since = Outcome.ATTACHED, sighting.quiet_since
        elif healthy and sighting.seen_down:
            return GateDecision(Outcome.HEALTHY, "")
        elif healthy:
            outcome, since = Outcome.HEALTHY, attached_since
        else:
            says = f"says {some(set(states) - {'HEALTHY'})}" if states else "shows no health for it"
            return GateDecision(Waiting.HEALTH, f"It is attached to {neg}, and the load balancer {says}.")
        if reading.started >= since + self._settle:
            return GateDecision(outcome, "")
        return GateDecision(Waiting.SETTLE, f"It is attached to {neg}, and waits for --gate-settle to pass.")


def _title(place: Place) -> str:
    return f"NEG {place.negs[0].name} of Service {place.service}"


def _not_attached(place: Place, provisional: bool = False) -> GateDecision:
    advice = "finish that Service's NEG rename" if place.twins else "see that Service's Events"
    message = f"It is not attached to {_title(place)} yet; if this lasts, {advice}."
    return GateDecision(Waiting.ATTACH, message, provisional)


def _not_read(place: Place, readings: Mapping[NegRef, Reading]) -> GateDecision:
    """Explains a zone that has no current reading: either its read failed, or the read is still to come."""
    for ref in place.negs:
        if ref in readings and (fault := readings[ref].fault):
            message = f"{_title(place)} cannot be read in {ref.zone} ({fault}); see the log."
            return GateDecision(Waiting.UNREADABLE, message)
    return _not_attached(place, provisional=True)


def _relaxed_for_rename(place: Place, readings: Mapping[NegRef, Reading], now: float) -> Place:
    """In a rename, a name that no load balancer uses can never be healthy."""
    twins = (readings[ref] for ref in place.twins if ref in readings)
    if place.readiness == "healthy" and any(each.shows_health and now < each.expires for each in twins):
        return replace(place, readiness="auto")
    return place


def timed_out(waiting: GateDecision) -> GateDecision:
    return GateDecision(Outcome.TIMED_OUT, f"--gate-timeout has passed. {waiting.message}")
