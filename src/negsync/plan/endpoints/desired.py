"""The desired state: which endpoints belong in which zone's NEG."""

from collections.abc import Collection, Mapping

from msgspec import Struct

from negsync.annotations.status import Status
from negsync.config.cluster import ClusterConfig
from negsync.endpoints.snapshot import PortEndpoints
from negsync.model.cloud import Endpoint
from negsync.plan.observed import NegState


class DesiredEndpoints(Struct, frozen=True):
    source: PortEndpoints
    # For each configured zone. No endpoint is in two zones.
    by_zone: Mapping[str, frozenset[Endpoint]]
    # The endpoints that are outside `--allow-address-range`, or without it, those of another namespace's
    # pods. They are not attached. Unless they are reassigned, they stay desired, so that none is detached.
    barred: frozenset[Endpoint]
    # The addresses that are known to be those of another namespace's pods, and that no range permits.
    reassigned: frozenset[Endpoint]
    # The Kubernetes zones whose endpoints are left out for now.
    excluded: Collection[str]

    @classmethod
    def of(
        cls, source: PortEndpoints, config: ClusterConfig, namespace: str, status: Status
    ) -> "DesiredEndpoints":
        by_zone: dict[str, frozenset[Endpoint]] = dict.fromkeys(config.zones, frozenset())
        barred, excluded = _out_of_range(source, config, namespace), config.settings.exclude_zones
        may_stay = config.settings.allow_address_range.pairs or source.gates_unknown
        reassigned = frozenset(() if may_stay else source.foreign)
        # Leaving a failing zone must not take a port's last ready endpoints with it.
        if all(endpoints <= barred for zone, endpoints in source.ready.items() if zone not in excluded):
            excluded = ()
        for kubernetes_zone, endpoints in (*source.ready.items(), *source.starting.items()):
            if kubernetes_zone not in excluded:
                by_zone[config.zone_for(kubernetes_zone, status.zones_in_order)] |= endpoints - reassigned
        for index, zone in enumerate(config.zones):
            for earlier in config.zones[:index]:
                by_zone[zone] -= by_zone[earlier]
        return cls(source, by_zone, barred, reassigned, excluded)

    @property
    def any_ready(self) -> bool:
        """Whether a ready endpoint may be attached."""
        return not all(endpoints <= self.barred for endpoints in self.source.ready.values())

    @property
    def any_wanted(self) -> bool:
        return any(self.by_zone.values())

    @property
    def expects_endpoints(self) -> bool:
        """Whether a replacement is in sight, even if it is not ready or lacks the target port."""
        return self.any_wanted or self.source.has_pods

    @property
    def partial(self) -> bool:
        """Endpoints may be missing from this, so nothing may be removed because of it."""
        return bool(self.source.unknown or self.source.unusable)

    def in_zone(self, zone: str) -> frozenset[Endpoint]:
        return self.by_zone.get(zone, frozenset())

    def zone_of(self, endpoint: Endpoint) -> str | None:
        return next((zone for zone, wanted in self.by_zone.items() if endpoint in wanted), None)

    def port_numbers(self) -> set[int]:
        return {endpoint.port for wanted in self.by_zone.values() for endpoint in wanted}

    def is_starting(self, endpoint: Endpoint) -> bool:
        return any(endpoint in each for each in self.source.starting.values())

    def attachable(self, state: NegState) -> frozenset[Endpoint]:
        """What that NEG should hold in the end. A barred endpoint stays if it is attached already."""
        wanted = self.in_zone(state.ref.zone)
        return wanted - (self.barred - state.staying()) if self.barred else wanted


def _out_of_range(source: PortEndpoints, config: ClusterConfig, namespace: str) -> frozenset[Endpoint]:
    grants = config.settings.allow_address_range
    if not grants.pairs:
        return frozenset().union(*(each & source.foreign for each in source.ready.values()))
    wanted = set[Endpoint]().union(*source.ready.values(), *source.starting.values())
    ips = grants.uncovered(namespace, (each.ip for each in wanted))
    return frozenset(each for each in wanted if each.ip in ips)
