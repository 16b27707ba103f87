"""A plan is data: the reads and writes to start now, and what to report."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from enum import StrEnum

from negsync.annotations.status import Status
from negsync.model.cloud import (
    Backend,
    BackendServiceRef,
    Change,
    Endpoint,
    NegRef,
    Patch,
    Resource,
    Verb,
    Write,
)
from negsync.model.problems import Problem
from negsync.plan.known import NEVER


@dataclass(frozen=True, slots=True)
class Step:
    write: Write
    # Retries of what the cloud refused are not, so that they cannot use up the budget.
    urgent: bool = True
    # It must wait until the Service has the plan's finalizer and status, or a crash could leak its result.
    record_first: bool = False


class Role(StrEnum):
    CURRENT = "current"
    # The name before a rename.
    FORMER = "former"
    # In a zone that is no longer configured.
    RETIRED = "retired"
    RELEASED = "released"


@dataclass(frozen=True, slots=True)
class NegPlan:
    """One zonal NEG that the Service has, or should have."""

    ref: NegRef
    port: int
    role: Role
    wanted: Set[Endpoint]
    # Why negsync leaves it alone.
    conflict: str | None = None
    borrowed: bool = False


@dataclass(frozen=True, slots=True)
class Memory:
    """What the last pass knew. It carries a Service over a wiped status annotation; it is not needed."""

    status: Status = field(default_factory=Status)
    # The port of each NEG name that was the Service's to write.
    claims: Mapping[str, int] = field(default_factory=dict)
    target: str | None = None
    # From when the finalizer's time is counted, once the Service is being deleted.
    deleted_at: float = NEVER


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    # Each with whether it is urgent.
    reads: dict[Resource, bool] = field(default_factory=dict)
    # Problems make the Synced condition false. Notices are only Events.
    problems: list[Problem] = field(default_factory=list)
    notices: list[Problem] = field(default_factory=list)
    memory: Memory = field(default_factory=Memory)
    finalizer: bool = False
    # Whether the Service should have a Synced condition at all.
    active: bool = False
    # A first read is under way, so the problems may not be all of them.
    blind: bool = False
    # When something that is being held back falls due.
    retry_at: float = NEVER
    negs: list[NegPlan] = field(default_factory=list)
    # Where the cloud is not as wanted: endpoints, or the verb that the resource itself needs.
    differences: dict[Resource, set[Endpoint | Verb]] = field(default_factory=dict)
    # The NEG names and backend services whose changes call for a new plan.
    interests: set[str | BackendServiceRef] = field(default_factory=set)
    # What is right to write, whether or not it is in flight or held back.
    valid: dict[tuple[Resource, Verb], Set[Endpoint] | tuple[Backend, ...]] = field(default_factory=dict)

    def permits(self, write: Write) -> bool:
        """Whether a write from an earlier plan is still right."""
        valid = self.valid.get((write.resource, write.verb))
        if isinstance(write, Change):
            return isinstance(valid, Set) and write.endpoints <= valid
        return valid == write.backends if isinstance(write, Patch) else valid is not None
