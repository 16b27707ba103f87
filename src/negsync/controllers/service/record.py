"""What the reconciler remembers of one Service between reconciles. All of it may be lost without harm."""

from dataclasses import dataclass, field

from negsync.model.cloud import Change, Endpoint, NegRef, Resource, Verb, Write
from negsync.model.objects import Condition, Service
from negsync.model.problems import Problem
from negsync.plan.result import Memory, Plan


@dataclass(slots=True)
class Record:
    # The newest copy that is known, which may be the reply to our own patch.
    service: Service
    # The versions that our patches have replaced, and that the cache may still show.
    superseded: tuple[str, ...] = ()
    unpatchable: bool = False
    memory: Memory = field(default_factory=Memory)
    # When the earliest change that no plan has answered yet was seen.
    changed_at: float | None = None
    # When each difference from the cloud was first seen.
    differences: dict[Resource, dict[Endpoint | Verb, float]] = field(default_factory=dict)
    # Its zonal NEGs, each with its port.
    negs: tuple[tuple[int, NegRef], ...] = ()

    # The Synced condition as it should be, even where negsync may not store it.
    condition: Condition | None = None
    # When each problem was first seen, and the problems that have had their Event.
    problems: dict[Problem, float] = field(default_factory=dict)
    announced: frozenset[Problem] = frozenset()
    untroubled_since: float | None = None
    previewed: list[Write] = field(default_factory=list)

    def see(self, cached: Service) -> None:
        if cached.version not in self.superseded:
            self.service, self.superseded = cached, ()

    def patched(self, service: Service) -> None:
        if service.version != self.service.version:
            self.superseded += (self.service.version,)
        elif service.deleted:
            # The patch that lets a Service go is answered with the object as it last was.
            self.superseded += (service.version,)
        self.service = service

    def take(self, plan: Plan, now: float) -> None:
        began = now if self.changed_at is None else self.changed_at
        self.memory = plan.memory
        self.negs = tuple((neg.port, neg.ref) for neg in plan.negs if not neg.conflict)
        self.differences = {
            resource: {what: before.get(what, before.get(Verb.READ, began)) for what in found}
            for resource, found in plan.differences.items()
            for before in [self.differences.get(resource, {})]
        }
        if not plan.incomplete:
            self.changed_at = None

    def since(self, write: Write) -> float | None:
        seen = self.differences.get(write.resource, {})
        parts = write.endpoints if isinstance(write, Change) else [write.verb]
        return min((seen[what] for what in parts if what in seen), default=None)

    def out_of_sync_for(self, now: float) -> float:
        """The age of the oldest difference, so that steady churn does not add up to a false alarm."""
        return now - min((min(each.values()) for each in self.differences.values()), default=now)
