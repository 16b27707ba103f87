"""Gathers the planner's input from the caches. The controller and the commands share this, so they agree.

Gathering changes nothing, so a plan can be made at any time, and thrown away.
"""

from collections.abc import Mapping, Set
from functools import partial

from negsync.annotations.marker import go_service, read_marker
from negsync.annotations.names import generated_name
from negsync.annotations.spec import is_managed, read_spec, wanted_names
from negsync.annotations.status import Status, read_status
from negsync.cloudcache.cache import CloudCache
from negsync.controllers.quota import NegQuota
from negsync.endpoints.snapshot import PortEndpoints, Snapshot
from negsync.endpoints.watcher import Watcher
from negsync.model import keys
from negsync.model.cloud import EVERY_BACKEND_SERVICE, Endpoint, Neg
from negsync.model.objects import Service
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.endpoints.transitions import unlisted_ips
from negsync.plan.inputs import Context, OtherServices, ServiceInput
from negsync.plan.lifecycle.orphans import Orphan, collectable
from negsync.plan.observed import ObservedState
from negsync.plan.result import Memory
from negsync.runtime.clock import Clock


class Inputs:
    def __init__(self, watcher: Watcher, cache: CloudCache, clock: Clock) -> None:
        self.config = cache.config
        self.watcher = watcher
        self.cache = cache
        self.quota = NegQuota(watcher.services, cache, self.wanted_names)
        self._clock = clock

    def is_ours(self, service: Service | None) -> bool:
        return service is not None and is_managed(service) and self.config.in_shard(service)

    def services(self) -> list[Service]:
        """Ours, the most recently changed first, because those are the likeliest to be out of sync."""

        def recency(service: Service) -> int:
            versions = [service.version, *(each.version for each in self.watcher.slices_of(service.key))]
            return max((int(version) for version in versions if version.isdigit()), default=0)

        return sorted(filter(self.is_ours, self.watcher.services.all()), key=recency, reverse=True)

    def wanted_names(self, service: Service) -> Set[str]:
        return wanted_names(service, self.config.cluster_id)

    def reserve_quota(self, service: Service, memory: Memory) -> None:
        """Comes before a plan that may be carried out, and gives its new NEG names what room there is."""
        if self.config.settings.max_negs_per_namespace is not None:
            status = memory.status.over(read_status(service.annotations))
            self.quota.reserve(service, self._observe(service, memory, status, gated=False), memory)

    def for_service(
        self,
        service: Service,
        memory: Memory,
        now: float,
        *,
        changed: bool = False,
        awaited: Mapping[Endpoint, float] | None = None,
    ) -> ServiceInput:
        spec = read_spec(service, self.config.cluster_id)
        status = memory.status.over(read_status(service.annotations))
        observed = self._observe(service, memory, status, gated=bool(awaited))
        negs = [state.neg for zones in observed.negs.values() for state in zones.values() if state.neg]
        others = self._other_services(service, observed, negs)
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
        desired = partial(self._desired, snapshot, status, bool(target), unknown)
        return ServiceInput(
            config=self.config,
            observed=observed,
            now=now,
            changed=changed,
            service=service,
            spec=spec,
            status=status,
            memory=memory,
            desired={port: desired(port) for port in (*ports, None)},
            has_ipv4_slices=bool(snapshot.slices),
            address_owners={ip: self.watcher.owners_of(ip) for ip in unlisted_ips(memory.tables)},
            awaited=awaited or {},
            others=others,
            wall=self._clock.wall(),
            without_room=self.quota.without_room(service, observed, memory),
        )

    def orphans(self) -> list[Orphan]:
        """As far as the caches can tell."""
        return [each for each in collectable(self.config, self.cache.all_negs()) if self.is_unwanted(each)]

    def is_unwanted(self, orphan: Orphan) -> bool:
        services = self.watcher.services
        if self.cache.is_owned(orphan.name) or not services.synced(orphan.owner.namespace):
            return False
        related = [
            *services.lookup(self.wanted_names, orphan.name),
            *filter(None, [services.get(orphan.owner)]),
        ]
        return not orphan.is_wanted(self.config, related)

    def _observe(self, service: Service, memory: Memory, status: Status, gated: bool) -> ObservedState:
        config, key, spec = self.config, service.key, read_spec(service, self.config.cluster_id)
        if (spec.paused and not gated) or config.excludes(key.namespace):
            return self.cache.observe(frozenset())
        names = {name or generated_name(config.cluster_id, key, port) for port, name in spec.ports.items()}
        backends = status.joined | {each.service for each in spec.backends.memberships}
        if any(table.unseen_moves for table in memory.tables.values()):
            backends |= {EVERY_BACKEND_SERVICE}
        to_zero = 0 in (config.settings.capacity, *(each.capacity for each in spec.backends.memberships))
        return self.cache.observe(names | status.bindings.keys(), backends, key, key, with_peers=to_zero)

    def _other_services(self, service: Service, observed: ObservedState, negs: list[Neg]) -> OtherServices:
        services = self.watcher.services
        # Read first, because a list that lands in between must not vouch for what was read before it.
        loaded, synced = services.loaded, services.synced(service.key.namespace)
        marked = {marker.service for neg in negs if (marker := read_marker(neg.description))}
        return OtherServices(
            {name: services.lookup(self.wanted_names, name) for name in observed.negs},
            {name: services.lookup(_recorded_names, name) for name in observed.made_for_service},
            {each.key: each for each in filter(None, map(services.get, marked))},
            loaded,
            synced,
        )

    def _desired(
        self, snapshot: Snapshot, status: Status, has_target: bool, unknown: str | None, port: int | None
    ) -> DesiredEndpoints:
        source = (
            snapshot.port(snapshot.service.find_port(port) if port else None)
            if has_target
            else PortEndpoints()
        )
        source.unknown = unknown or source.unknown
        return DesiredEndpoints.of(source, self.config, snapshot.service.key.namespace, status)


def for_orphan(cache: CloudCache, orphan: Orphan, now: float) -> Context:
    return Context(config=cache.config, observed=cache.observe({orphan.name}, subscriber=orphan), now=now)


def _recorded_names(service: Service) -> set[str]:
    return {name for _, name in read_status(service.annotations).on_record()}
