"""The planner's output. Each sub-planner yields items, and `Plan.of` gathers them into one frozen value."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from enum import Enum, StrEnum, auto
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from negsync.annotations.backends import Membership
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
from negsync.model.problems import Notice, Problem
from negsync.plan.endpoints.table import NegRows, Serving, Table
from negsync.plan.observed import NEVER, NegState
from negsync.runtime.fair_queue import Priority


class Step(Struct, frozen=True):
    """A write to start now."""

    write: Write
    # Retries of what the cloud refused are not urgent, so that they cannot use up the rate limit.
    urgent: bool = True
    # The write must wait until the Service has the plan's finalizer and status, or a crash could leak it.
    record_first: bool = False


class Read(Struct, frozen=True):
    resource: Resource
    urgent: bool
    # What the NEG should hold. The cache keeps these objects instead of equal copies, to save memory.
    expected: Set[Endpoint] = frozenset()
    # Only the NEG's health is wanted, so a late answer is no trouble for the Service.
    poll: bool = False
    # Only readiness gates wait for it. They can wait, whereas a handover holds up a detach.
    for_gates: bool = False

    @property
    def priority(self) -> Priority:
        if not self.urgent:
            return Priority.BACKGROUND
        return Priority.NORMAL if self.for_gates else Priority.URGENT


class LaterRead(Struct, frozen=True):
    """A read that starts at that time unless there is a new plan by then. It saves planning to ask for it."""

    at: float
    read: Read


class Intent(Struct, frozen=True):
    """What it is right to write, whether that write starts now, is in flight, or is held back."""

    resource: Resource
    verb: Verb
    content: Set[Endpoint] | tuple[Backend, ...] = ()


class Difference(Struct, frozen=True):
    """Where the cloud is not as desired: some endpoints, or the verb that the resource itself needs."""

    resource: Resource
    what: Set[Endpoint | Verb]


class Requeue(Struct, frozen=True):
    """Something that is being held back falls due at this time."""

    at: float


class Join(Struct, frozen=True):
    membership: Membership
    neg: NegRef
    # The capacity of the entry that this one replaces, if any.
    inherited_capacity: float | None = None


class Leave(Struct, frozen=True):
    backend_service: BackendServiceRef
    neg: NegRef


class Drain(Leave, frozen=True):
    """Sets the NEG's capacity to 0, so that it can leave later without cutting a connection."""


class Flag(Enum):
    # A first read is under way, so the plan may not have found every problem.
    INCOMPLETE = auto()
    # Something is left undone until a list of NEGs or of Services has succeeded.
    UNDECIDED = auto()
    # A release has not finished, so the Service has to keep its finalizer.
    RELEASE_PENDING = auto()


class Role(StrEnum):
    """How commands describe a zonal NEG. These values appear in their JSON output."""

    CURRENT = "current"
    FORMER = "former"
    # It is in a zone that is no longer configured.
    RETIRED = "retired"
    RELEASED = "released"


class NegPlan(Struct, frozen=True):
    """One zonal NEG that the Service has, or should have."""

    ref: NegRef
    port: int
    role: Role
    wanted: Set[Endpoint] = frozenset()
    # Why negsync leaves the NEG alone.
    conflict: str | None = None
    borrowed: bool = False


# `plan_backends` turns the joins and leaves into steps.
Item = (
    Step
    | Read
    | LaterRead
    | Intent
    | Difference
    | Requeue
    | Problem
    | Notice
    | NegPlan
    | Flag
    | Join
    | Leave
    | Table
)


# Of each entry in a backend service, the marker and the capacity, as far as they are known.
KnownEntries = Mapping[tuple[BackendServiceRef, NegRef], Backend]


class Memory(Struct, frozen=True):
    """What one plan hands to the next. It carries a Service over a wiped status, and may be lost."""

    status: Status = Status()
    # The NEG names that the Service writes, or is about to create.
    owned: Set[str] = frozenset()
    # By port. A port that is being released keeps its last table, so that the audit log can name its pods.
    tables: Mapping[int, Table] = {}
    # The entries that the Service asks for and has had, to put back any that is removed. None at first.
    backends: KnownEntries | None = None
    # The last target that was not in error.
    target: str | None = None
    # When the finalizer's timeout began, once the Service is being deleted.
    deleted_at: float = NEVER
    # By project, the memory of each of `Plan.parts`.
    parts: Mapping[str, "Memory"] = {}

    def all_tables(self) -> list[Table]:
        return [table for part in self.parts.values() for table in part.tables.values()]


class Plan(Struct, frozen=True):
    steps: tuple[Step, ...]
    reads: tuple[Read, ...]
    # Problems make the Synced condition false. Notices are only Events.
    problems: tuple[Problem, ...]
    notices: tuple[Notice, ...]
    negs: tuple[NegPlan, ...]
    differences: Mapping[Resource, Set[Endpoint | Verb]]
    intents: tuple[Intent, ...]
    requeue_at: float
    incomplete: bool
    undecided: bool
    # The status to store is `memory.status`.
    memory: Memory
    finalizer: bool
    # Whether the Service should have a Synced condition at all.
    active: bool
    later_read: LaterRead | None = None
    # By project, the plans that this one sums up. It is they that are carried out. See `projects.py`.
    parts: Mapping[str, "Plan"] = {}
    # By port, what the tables of all those parts say together.
    serving: Mapping[int, Serving | None] = {}

    @classmethod
    def of(cls, items: Iterable[Item], memory: Memory, *, finalizer: bool, active: bool) -> "Plan":
        found: dict[type, list[Any]] = defaultdict(list)
        for item in items:
            found[type(item)].append(item)
        differences: dict[Resource, Set[Endpoint | Verb]] = {}
        for each in found[Difference]:
            if each.what:
                differences[each.resource] = each.what | differences.get(each.resource, frozenset())
        # Where one resource is asked for twice, one read does for both.
        reads: dict[Resource, Read] = {}
        for each in found[Read]:
            other = reads.get(each.resource, each)
            first = min(each, other, key=lambda read: read.priority)
            expected, poll = each.expected or other.expected, each.poll and other.poll
            reads[each.resource] = replace(first, expected=expected, poll=poll)
        later = sorted(found[LaterRead], key=lambda each: each.at)
        return cls(
            tuple(found[Step]),
            tuple(reads.values()),
            tuple(dict.fromkeys(found[Problem])),
            tuple(dict.fromkeys(found[Notice])),
            tuple(found[NegPlan]),
            differences,
            tuple(found[Intent]),
            min((each.at for each in (*found[Requeue], *later[1:])), default=NEVER),
            Flag.INCOMPLETE in found[Flag],
            Flag.UNDECIDED in found[Flag],
            memory,
            finalizer,
            active,
            later[0] if later else None,
        )

    def all_negs(self) -> list[tuple[str, NegPlan]]:
        """Those of every part, each with its project."""
        return [(project, neg) for project, part in self.parts.items() for neg in part.negs]

    def rows_of(self, neg: NegPlan) -> NegRows:
        """The NEG's part of the endpoint table. A NEG that is missing, or is not ours, has no rows."""
        table = self.memory.tables.get(neg.port) or Table(neg.port)
        return table.negs.get(neg.ref) or NegRows(NegState(ref=neg.ref), {})

    def permits(self, write: Write) -> bool:
        """Whether a write from an earlier plan is still right."""
        for intent in self.intents:
            if (intent.resource, intent.verb) == (write.resource, write.verb):
                if isinstance(write, Change):
                    return write.endpoints.issubset(intent.content)
                return not isinstance(write, Patch) or intent.content == write.backends
        return False
