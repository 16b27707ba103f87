"""Feeds the planner from the caches. The controller and the commands share this, so they agree."""

from collections.abc import Callable
from dataclasses import dataclass

from negsync.annotations.spec import is_managed
from negsync.config.cluster import ClusterConfig
from negsync.controllers.directory import ServiceDirectory
from negsync.endpoints.watcher import Watcher
from negsync.model.objects import Key, Service
from negsync.plan.draft import Draft
from negsync.plan.known import Known
from negsync.plan.orphans import is_wanted, marked_negs, plan_orphan
from negsync.plan.plan import Memory, Plan
from negsync.plan.planner import ServicePlanner
from negsync.runtime.clock import Clock


@dataclass(frozen=True, order=True)
class Orphan:
    name: str
    # The Service in its marker.
    owner: Key

    def __str__(self) -> str:
        return f"NEG {self.name}"


class Planning:
    def __init__(self, config: ClusterConfig, watcher: Watcher, clock: Clock) -> None:
        self.config = config
        self.watcher = watcher
        self.directory = ServiceDirectory(watcher.services, config.cluster_id)
        self._clock = clock

    def concerns_us(self, service: Service | None) -> bool:
        return service is not None and is_managed(service) and self.config.in_shard(service)

    def services(self) -> list[Service]:
        """Ours, the most recently changed first: those are the likeliest to be out of step."""

        def recency(service: Service) -> int:
            versions = [service.version, *(each.version for each in self.watcher.slices_of(service.key))]
            return max((int(version) for version in versions if version.isdigit()), default=0)

        return sorted(filter(self.concerns_us, self.watcher.services.all()), key=recency, reverse=True)

    def plan(self, service: Service, known: Known, memory: Memory, now: float, changed: bool = False) -> Plan:
        draft = Draft(self.config, known, now, changed)
        return ServicePlanner(
            draft, service, self.watcher.snapshot, self.directory, memory, self._clock.wall()
        ).plan()

    def orphans(self, known: Known, in_use: Callable[[str], bool]) -> list[Orphan]:
        """As far as the cache can tell. Names that are `in_use` are not looked at."""
        candidates = (
            Orphan(name, owner)
            for name in known.negs
            if not in_use(name)
            for owner in marked_negs(self.config, known, name)
        )
        return [orphan for orphan in candidates if self.is_unwanted(orphan)]

    def is_unwanted(self, orphan: Orphan) -> bool:
        services = [*self.directory.wanting(orphan.name), *filter(None, [self.directory.get(orphan.owner)])]
        synced = self.directory.synced(orphan.owner.namespace)
        return synced and not is_wanted(self.config, orphan.name, orphan.owner, services)

    def plan_orphan(self, orphan: Orphan, known: Known, now: float) -> Plan:
        return plan_orphan(Draft(self.config, known, now), orphan.name, orphan.owner)
