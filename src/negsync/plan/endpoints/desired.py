"""The desired state: which endpoints belong in which zone's NEG, and which attached ones must go."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from negsync.config.cluster import ClusterConfig
from negsync.endpoints.snapshot import PortEndpoints
from negsync.model.cloud import Endpoint
from negsync.plan.observed import NegState


@dataclass(frozen=True)
class DesiredEndpoints:
    source: PortEndpoints
    # For each configured zone. No endpoint is in two zones.
    by_zone: Mapping[str, Set[Endpoint]]

    @classmethod
    def of(cls, source: PortEndpoints, config: ClusterConfig) -> "DesiredEndpoints":
        by_zone: dict[str, set[Endpoint]] = {zone: set() for zone in config.zones}
        for kubernetes_zone, endpoints in (*source.ready.items(), *source.starting.items()):
            by_zone[config.zone_for(kubernetes_zone)] |= endpoints
        for index, zone in enumerate(config.zones):
            for earlier in config.zones[:index]:
                by_zone[zone] -= by_zone[earlier]
        return cls(source, by_zone)

    @property
    def partial(self) -> bool:
        """Endpoints may be missing from this, so nothing may be removed because of it."""
        return bool(self.source.unknown or self.source.unusable)

    def in_zone(self, zone: str) -> Set[Endpoint]:
        return self.by_zone.get(zone, frozenset())

    def zone_of(self, endpoint: Endpoint) -> str | None:
        return next((zone for zone, wanted in self.by_zone.items() if endpoint in wanted), None)

    def port_numbers(self) -> set[int]:
        return {endpoint.port for wanted in self.by_zone.values() for endpoint in wanted}

    def surplus(self, state: NegState, siblings: Mapping[str, NegState]) -> Set[Endpoint]:
        """What to detach from one NEG. `siblings` are all the NEGs of its name, by zone."""
        surplus = (state.endpoints or frozenset()) - self.in_zone(state.ref.zone) - self.source.doubtful
        if not surplus:
            return surplus
        attached = {zone: sibling.staying() for zone, sibling in siblings.items()}
        # Terminating pods that still answer stay until a ready pod is attached in some zone.
        if not surplus.isdisjoint(self.source.serving):
            ready = self.source.ready.values()
            if all(held.isdisjoint(endpoints) for held in attached.values() for endpoints in ready):
                surplus -= self.source.serving
        retired = state.ref.zone not in self.by_zone
        # An endpoint that moves to another zone leaves this one only once it is attached there.
        return {
            endpoint
            for endpoint in surplus
            if (home := self.zone_of(endpoint)) is None
            or (not retired and endpoint in attached.get(home, ()))
        }
