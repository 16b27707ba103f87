"""Whether a pod's readiness gate may open, and if not, what it waits for.

Opening a gate lets a rollout kill an old pod. So the pod must be WORKING in the endpoint table, and a recent,
successful reading that began after its containers were seen to be ready must confirm that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from negsync.model.cloud import Endpoint, Verb
from negsync.model.objects import Key
from negsync.model.problems import some
from negsync.plan.endpoints.health import SLOWEST
from negsync.plan.endpoints.table import Obstacle, Row, Table

_READING_LASTS = SLOWEST + 10.0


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
    # A reading will soon change this decision, so it does not replace an earlier explanation on the pod.
    provisional: bool = False

    @property
    def opens(self) -> bool:
        return isinstance(self.reason, Outcome)


class Wait(NamedTuple):
    """A pod's wait for one Service port."""

    service: Key
    port: int
    # None while no slice gives the pod an address that a NEG could hold.
    endpoint: Endpoint | None
    began: float


CONTAINERS_NOT_READY = GateDecision(Waiting.CONTAINERS, "Its containers are not ready.")
NO_NEG_SO_FAR = GateDecision(
    Waiting.SERVICE, "No NEG should hold this pod so far; it opens after --gate-settle."
)
NO_NEG = GateDecision(Outcome.NO_NEG, "No NEG should hold this pod.")


def behind(other_gates: Sequence[str]) -> GateDecision:
    message = f"It is attached only once its other readiness gates are True: {some(other_gates)}."
    return GateDecision(Waiting.OTHER_GATE, message)


def rate_limited(waiting: GateDecision) -> GateDecision:
    advice = "negsync's rate limit is delaying its readings; raise --compute-reads-per-minute."
    return GateDecision(waiting.reason, f"{waiting.message} {advice}")


def timed_out(waiting: GateDecision) -> GateDecision:
    return GateDecision(Outcome.TIMED_OUT, f"--gate-timeout has passed. {waiting.message}")


def decide(waits: Sequence[tuple[Wait, Sequence[Table]]], now: float) -> GateDecision:
    """Every NEG that should hold the pod has to pass. Each wait comes with all the tables of its Service."""
    passed = []
    pairs = [(wait, table) for wait, tables in waits for table in _of_port(tables, wait.port)]
    for wait, table in pairs:
        title = f"Port {wait.port} of Service {wait.service.name}"
        if table is None or not table.negs:
            message = f"{title} has no NEG yet; see that Service's Events."
            return GateDecision(Waiting.NEG, message, provisional=table is None)
        rows = table.wanted_rows(wait.endpoint) if wait.endpoint else []
        for name in sorted({*table.names, *(row.neg.name for row in rows)}):
            own = [row for row in rows if row.neg.name == name]
            row = min(own, key=lambda each: each.obstacle is not None, default=None)
            if waiting := _obstacle(wait, table, name, row, now):
                return waiting
            passed.append((name, name in table.by_health))
    names = some({name for name, _ in passed})
    if all(by_health for _, by_health in passed):
        return GateDecision(Outcome.HEALTHY, f"The load balancer says HEALTHY in NEG {names}.")
    return GateDecision(Outcome.ATTACHED, f"It is attached to NEG {names}, and --gate-settle has passed.")


def _of_port(tables: Sequence[Table], port: int) -> Sequence[Table | None]:
    return [table for table in tables if table.port == port] or [None]


def _obstacle(wait: Wait, table: Table, name: str, row: Row | None, now: float) -> GateDecision | None:
    neg = f"NEG {name} of Service {wait.service.name}"
    for ref, each in table.negs.items():
        # A zone that cannot be read may hold the pod, or be the one that shows health.
        matters = ref.name == name and (row is None or ref == row.neg or name not in table.by_health)
        if matters and (failure := each.state.failures.get(Verb.READ)):
            message = f"{neg} cannot be read in {ref.zone} ({failure.error.fault}); see the log."
            return GateDecision(Waiting.UNREADABLE, message)
    if row is None or row.obstacle is Obstacle.ATTACH:
        advice = "finish that Service's NEG rename" if len(table.names) > 1 else "see that Service's Events"
        message = f"It is not attached to {neg} yet; if this lasts, {advice}."
        # A new leader may yet find the pod in a NEG that it has not listed.
        unlisted = any(each.state.neg and each.state.endpoints is None for each in table.negs.values())
        return GateDecision(Waiting.ATTACH, message, provisional=unlisted)
    if row.obstacle is Obstacle.DRAIN:
        return GateDecision(Waiting.DRAIN, f"Its address is still being detached from {neg}.")
    if row.obstacle is Obstacle.UNSEEN_DRAIN:
        return GateDecision(Waiting.DRAIN, f"Its address may still be draining from {neg}.")
    if row.obstacle is Obstacle.JOIN:
        message = f"{neg} has not joined its backend services in {row.neg.zone}; see that Service's Events."
        return GateDecision(Waiting.NEG, message)
    if row.obstacle is Obstacle.SETTLE:
        return GateDecision(Waiting.SETTLE, f"It is attached to {neg}, and waits for --gate-settle to pass.")
    if row.obstacle is Obstacle.HEALTH:
        states = table.health(row)
        says = f"says {some(set(states) - {'HEALTHY'})}" if states else "shows no health for it"
        return GateDecision(Waiting.HEALTH, f"It is attached to {neg}, and the load balancer {says}.")
    if row.obstacle or table.negs[row.neg].state.health_at < max(wait.began, now - _READING_LASTS):
        message = f"It is attached to {neg}, and its health has yet to be read."
        return GateDecision(Waiting.HEALTH, message, provisional=True)
    return None
