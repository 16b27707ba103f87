"""What the reconciler remembers of one Service between reconciles. All of it may be lost without harm."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from negsync.annotations.status import Phase, Status, read_status
from negsync.controllers.service.patch_state import PatchState
from negsync.model import keys
from negsync.model.cloud import Change, Endpoint, NegRef, Resource, Verb, Write
from negsync.model.objects import Condition, Service
from negsync.model.problems import Problem
from negsync.plan.endpoints.table import Serving
from negsync.plan.observed import NEVER
from negsync.plan.result import Memory, Plan, Role


@dataclass(slots=True)
class Record:
    # The newest copy that is known, which may be the reply to our own patch.
    service: Service
    # The versions that our patches have replaced, and that the cache may still show.
    superseded: tuple[str, ...] = ()
    # The first is for the status annotations, together with whether the finalizer is on.
    metadata_patches: PatchState[tuple[Status, bool]] = field(default_factory=PatchState)
    condition_patches: PatchState[tuple[Condition | None, ...]] = field(default_factory=PatchState)
    # Whether a patch is under way, and once it has ended, what the next reconcile does with its result.
    patching: bool = False
    patch_outcome: Callable[[], None] | None = None
    had_finalizer: bool = False
    memory: Memory = field(default_factory=Memory)
    # When the earliest change that no plan has answered yet was seen.
    changed_at: float | None = None
    # When each difference from the cloud was first seen.
    differences: dict[Resource, dict[Endpoint | Verb, float]] = field(default_factory=dict)
    # When each read that has yet to end was first asked for, by its resource and its urgency.
    reads: dict[tuple[Resource, bool], float] = field(default_factory=dict)
    # Since when plans have been waiting for a list of NEGs or of Services.
    undecided_since: float = NEVER
    # The project of its class, and its zonal NEGs there, each with its port.
    project: str = ""
    negs: tuple[tuple[int, NegRef], ...] = ()
    serving: Mapping[int, Serving | None] = field(default_factory=dict)
    # A NEG has yet to be created, or the Service has only just asked for it and it is not in sync.
    has_new_neg: bool = False

    # The Synced condition as it should be, even where negsync may not store it.
    condition: Condition | None = None
    # When each problem was first seen and when it went, and the problems that have had their Event.
    problems: dict[Problem, tuple[float, float]] = field(default_factory=dict)
    announced: frozenset[Problem] = frozenset()
    untroubled_since: float | None = None
    provisioning_since: float = NEVER
    previewed: dict[str, list[Write]] = field(default_factory=dict)

    def see(self, cached: Service) -> None:
        if outcome := self.patch_outcome:
            self.patching, self.patch_outcome = False, None
            outcome()
        if cached.version not in self.superseded:
            self.service, self.superseded = cached, ()
            self.had_finalizer |= keys.FINALIZER in cached.finalizers

    def patched(self, sent: Service, service: Service) -> None:
        # The watch may have overtaken the reply.
        if self.service.version != sent.version:
            return
        if service.version != self.service.version:
            self.superseded += (self.service.version,)
        elif service.deleted:
            # The patch that lets a Service go is answered with the object as it last was.
            self.superseded += (service.version,)
        self.service = service
        self.had_finalizer |= keys.FINALIZER in service.finalizers

    def take(self, plan: Plan, now: float) -> None:
        began = now if self.changed_at is None else self.changed_at
        self.has_new_neg = bool(plan.differences) and self._finds_new_neg(plan)
        self.memory, self.project = plan.memory, next(iter(plan.parts))
        self.negs = tuple((neg.port, neg.ref) for neg in plan.negs if not neg.conflict)
        self.serving = plan.serving
        self.differences = {
            resource: {what: before.get(what, before.get(Verb.READ, began)) for what in found}
            for resource, found in plan.differences.items()
            for before in [self.differences.get(resource, {})]
        }
        reads = (
            (read.resource, read.urgent)
            for part in plan.parts.values()
            for read in part.reads
            if not read.poll
        )
        self.reads = {each: self.reads.get(each, now) for each in reads}
        undecided = plan.undecided or (plan.incomplete and not plan.reads)
        self.undecided_since = min(self.undecided_since, now) if undecided else NEVER
        if not plan.incomplete:
            self.changed_at = None

    def _finds_new_neg(self, plan: Plan) -> bool:
        bindings = self.memory.status.over(read_status(self.service.annotations)).bindings
        in_use = {name for name, each in bindings.items() if each.phase is not Phase.RELEASING}
        return any(
            neg.ref.name not in in_use or Verb.CREATE in plan.differences[neg.ref]
            for neg in plan.negs
            if neg.role is Role.CURRENT and not neg.conflict and neg.ref in plan.differences
        )

    def since(self, write: Write) -> float | None:
        seen = self.differences.get(write.resource, {})
        parts = write.endpoints if isinstance(write, Change) else [write.verb]
        return min((seen[what] for what in parts if what in seen), default=None)

    def out_of_sync_for(self, now: float) -> float:
        """The age of the oldest difference, so that steady churn does not add up to a false alarm."""
        return now - min((min(each.values()) for each in self.differences.values()), default=now)
