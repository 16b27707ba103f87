"""Gathers the planner's input from the caches. The controller and the commands share this, so they agree.

Gathering changes nothing, so a plan can be made at any time, and thrown away.
"""

from collections.abc import Mapping, Set
from functools import partial

from negsync.annotations.marker import go_service, read_marker
from negsync.annotations.spec import is_managed, names_in_spec, read_spec, wanted_names
from negsync.annotations.status import Status, read_status
from negsync.cloudcache.cache import CloudCache
from negsync.config.cluster import ClusterConfig
from negsync.controllers.former_projects import borrowed_where_closed, former_classes, only_its_own
from negsync.controllers.quota import NegQuota
from negsync.endpoints.snapshot import PortEndpoints, Snapshot
from negsync.endpoints.watcher import Watcher
from negsync.model import keys
from negsync.model.cloud import EVERY_BACKEND_SERVICE, Endpoint, Neg
from negsync.model.objects import Service
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.endpoints.transitions import unlisted_ips
from negsync.plan.inputs import OtherServices, ServiceInput
from negsync.plan.observed import ObservedState
from negsync.plan.result import Memory
from negsync.runtime.clock import Clock


class Inputs:
    def __init__(
        self, config: ClusterConfig, watcher: Watcher, caches: Mapping[str, CloudCache], clock: Clock
    ) -> None:
        """`config` has the top-level settings, and `caches` has one cache for each project."""
        self.config = config
        self.watcher = watcher
        self.caches = caches
        self.quota = NegQuota(config, watcher.services, caches, self.wanted_names)
        self._clock = clock

    def is_ours(self, service: Service | None) -> bool:
        return service is not None and is_managed(service) and self.config.in_shard(service)

    def wanted_names(self, service: Service) -> Set[str]:
        return wanted_names(service, self.config.cluster_id)

    def reserve_quota(self, service: Service, memory: Memory) -> None:
        """Comes before a plan that may be carried out, and gives its new NEG names what room there is."""
        if self.config.settings.max_negs_per_namespace is not None and (
            config := self.config.class_of(service)
        ):
            memory, status = _remembered(service, memory, config.project)
            self.quota.reserve(service, self._observe(config, service, memory, status, gated=False), memory)

    def for_service(
        self,
        service: Service,
        memory: Memory,
        now: float,
        *,
        changed: bool = False,
        awaited: Mapping[Endpoint, float] | None = None,
        watched_negs: int = 0,
    ) -> list[ServiceInput]:
        """One input for each project in which the Service may have NEGs, with that of its class first."""
        return [
            self._in_project(config, service, memory, now, changed, awaited or {}, watched_negs)
            for config in self.classes_of(service, memory)
        ]

    def classes_of(self, service: Service, memory: Memory) -> list[ClusterConfig]:
        """The Service's class, if it may use that, and then one for each former project."""
        own = self.config.class_of(service)
        configs = [*filter(None, [own]), *former_classes(self.config, self.caches, service, memory.status)]
        return configs or [self.config.default_class(service.key.namespace)]

    def _in_project(
        self,
        config: ClusterConfig,
        service: Service,
        memory: Memory,
        now: float,
        changed: bool,
        awaited: Mapping[Endpoint, float],
        watched_negs: int,
    ) -> ServiceInput:
        spec, own = read_spec(service, config.cluster_id), self.config.class_of(service)
        moved = config is not own
        memory, status = _remembered(service, memory, config.project)
        observed = self._observe(config, service, memory, status, gated=bool(awaited))
        shut_out: set[str] = set()
        if moved:
            shut_out = borrowed_where_closed(self.config, config.project, service.key, status, observed)
            observed = only_its_own(self.config, config.project, service.key, status, observed)
        negs = [state.neg for zones in observed.negs.values() for state in zones.values() if state.neg]
        others = self._other_services(config.project, service, observed, negs)
        target = spec.target or memory.target
        snapshot = self.watcher.snapshot(service, target or "pod")
        unknown = None if target else f"{keys.TARGET} is in error"
        if not others.synced:
            unknown = "the Services cannot be read from the Kubernetes API"
        # The other ports matter only for a NEG that is kept unasked, or whose owner or port is unclear.
        lost = not all(
            map(service.find_port, (*spec.ports, *(each.port for each in status.bindings.values())))
        )
        every_port = spec.keeps_ports or lost or any(map(go_service, negs))
        ports = {port.port for port in service.ports if every_port or port.port in spec.ports}
        desired = partial(_desired, config, snapshot, status, bool(target), unknown)
        return ServiceInput(
            config=config,
            observed=observed,
            now=now,
            changed=changed,
            service=service,
            spec=spec,
            status=status,
            memory=memory,
            desired={port: desired(port) for port in (*ports, None)},
            has_ipv4_slices=bool(snapshot.slices),
            address_owners={ip: self.watcher.owners_of(ip) for ip in unlisted_ips(memory.tables.values())},
            awaited=awaited,
            watched_negs=watched_negs,
            others=others,
            wall=self._clock.wall(),
            without_room=frozenset() if moved else self.quota.without_room(service, observed, memory),
            moved=moved,
            shut_out=shut_out,
            class_refusal="" if own else self.config.why_no_class(service),
        )

    def project_of(self, service: Service) -> list[str]:
        """The project of the Service's class, if it has NEGs. It is a list, to serve as an index."""
        if not is_managed(service):
            return []
        return [(self.config.class_of(service) or self.config.default_class(service.key.namespace)).project]

    def _may_write(self, service: Service, project: str, name: str) -> bool:
        """A Service goes on writing the NEGs that it has in a former project, so it is a rival there too."""
        recorded, own = read_status(service.annotations), self.config.class_of(service)
        bound_in = {each for each in recorded.projects if name in recorded.of(each).bindings}
        asked = not bound_in or name in names_in_spec(service, self.config.cluster_id).values()
        return project in bound_in or bool(asked and own and own.project == project)

    def _observe(
        self, config: ClusterConfig, service: Service, memory: Memory, status: Status, gated: bool
    ) -> ObservedState:
        cache, key, spec = self.caches[config.project], service.key, read_spec(service, config.cluster_id)
        if (spec.paused and not gated) or config.excludes(key.namespace):
            return cache.observe(frozenset())
        names = {*names_in_spec(service, config.cluster_id).values(), *status.bindings}
        backends = status.joined | {each.service for each in spec.backends.memberships}
        to_zero = 0 in (config.settings.capacity, *(each.capacity for each in spec.backends.memberships))
        observed = cache.observe(names, backends, key, key, with_peers=to_zero)
        retired = any(zone not in config.zones for zones in observed.negs.values() for zone in zones)
        if retired or any(table.unseen_moves for table in memory.tables.values()):
            return cache.observe(names, backends | {EVERY_BACKEND_SERVICE}, key, key, with_peers=to_zero)
        return observed

    def _other_services(
        self, project: str, service: Service, observed: ObservedState, negs: list[Neg]
    ) -> OtherServices:
        services = self.watcher.services
        # Read first, because a list that lands in between must not vouch for what was read before it.
        loaded, synced = services.loaded, services.synced(service.key.namespace)
        marked = {marker.service for neg in negs if (marker := read_marker(neg.description))}
        wanting = {name: services.lookup(self.wanted_names, name) for name in observed.negs}
        return OtherServices(
            {
                name: [each for each in found if self._may_write(each, project, name)]
                for name, found in wanting.items()
            },
            {name: services.lookup(_recorded_names, name) for name in observed.made_for_service},
            {each.key: each for each in filter(None, map(services.get, marked))},
            loaded,
            synced,
        )


def _remembered(service: Service, memory: Memory, project: str) -> tuple[Memory, Status]:
    """The memory and the status that concern one project."""
    status = memory.status.of(project).over(read_status(service.annotations).of(project))
    return memory.parts.get(project) or Memory(), status


def _desired(
    config: ClusterConfig,
    snapshot: Snapshot,
    status: Status,
    has_target: bool,
    unknown: str | None,
    port: int | None,
) -> DesiredEndpoints:
    source = (
        snapshot.port(snapshot.service.find_port(port) if port else None) if has_target else PortEndpoints()
    )
    source.unknown = unknown or source.unknown
    return DesiredEndpoints.of(source, config, snapshot.service.key.namespace, status)


def _recorded_names(service: Service) -> set[str]:
    return {name for _, name in read_status(service.annotations).on_record()}
