"""Decides whether a Service may write the NEGs of one name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from negsync.annotations.marker import Marker, go_service, read_marker
from negsync.annotations.names import generated_name
from negsync.annotations.spec import wanted_names, wants
from negsync.annotations.status import Status, read_status
from negsync.model import keys
from negsync.model.cloud import HYBRID, Endpoint, Neg, NegRef
from negsync.model.objects import Key, Service
from negsync.plan.draft import Draft
from negsync.plan.known import NegState
from negsync.plan.plan import Memory


class Directory(Protocol):
    """The cluster's other Services, whatever their shard."""

    @property
    def complete(self) -> bool: ...

    def synced(self, namespace: str) -> bool: ...

    def get(self, key: Key) -> Service | None: ...

    def wanting(self, name: str) -> list[Service]: ...

    def listing(self, name: str) -> list[Service]: ...


@dataclass
class Claim:
    name: str
    # The zonal NEGs that the Service may write, by zone, and the zones in which it only borrows them.
    held: dict[str, NegState] = field(default_factory=dict)
    borrowed: set[str] = field(default_factory=set)
    # Those that it may not, each with who owns it and the way out.
    conflicts: dict[str, str] = field(default_factory=dict)
    # Some of those are provably another Service's or another cluster's.
    anothers: bool = False
    # Configured zones that are known not to have it.
    missing: list[str] = field(default_factory=list)
    # Zones in which it is not yet known whether it exists, or whose it is.
    undecided: set[str] = field(default_factory=set)

    @property
    def refs(self) -> list[NegRef]:
        return [state.ref for state in self.held.values()]

    def not_marked_for(self, service: Key) -> list[NegRef]:
        """Those that are borrowed, the Go controller's, or inherited from another Service."""
        markers = {state.ref: read_marker(state.neg.description) for state in self.held.values() if state.neg}
        return [ref for ref, marker in markers.items() if marker is None or marker.service != service]

    @property
    def gone(self) -> bool:
        """Nothing is left of it that concerns this Service."""
        return not self.held and not self.undecided and (self.anothers or not self.conflicts)


@dataclass
class Judge:
    draft: Draft
    service: Service
    directory: Directory
    # The status as it stands, and what the last pass knew.
    status: Status
    memory: Memory
    # All the Service's ready endpoints, on any port.
    endpoints: Callable[[], set[Endpoint]]

    def claim(self, name: str) -> Claim:
        config, known = self.draft.config, self.draft.known
        self.draft.plan.interests.add(name)
        claim = Claim(name)
        states = known.negs.get(name, {})
        listed_here = {ref.zone for ref in self.status.unlisted if ref.name == name}
        if self._is_on_record(name):
            listed_here.update(self.status.zones)
        found: list[tuple[NegState, Neg]] = []
        for zone in sorted({*config.zones, *listed_here, *states}):
            state, expected = states.get(zone), zone in config.zones or zone in listed_here
            if state and state.unsure:
                self.draft.read(state.ref, state, urgent=True)
            if state and state.neg:
                # Elsewhere, the same name may well be another cluster's in another region.
                if expected or self._marked_for_us(state.neg):
                    found.append((state, state.neg))
            elif zone in config.zones and zone in known.listed:
                claim.missing.append(zone)
            elif zone in config.zones or (expected and not known.surveyed and zone not in known.listed):
                claim.undecided.add(zone)
        # Unmarked NEGs come last: they are not borrowed under a name that is another's elsewhere.
        for state, neg in sorted(
            found, key=lambda each: not (read_marker(each[1].description) or go_service(each[1]))
        ):
            self._judge(claim, state, neg, [state for state, _ in found])
        if claim.missing and not claim.held and not claim.conflicts:
            self._judge_creation(claim)
        return claim

    def _judge(self, claim: Claim, state: NegState, neg: Neg, all_zones: list[NegState]) -> None:
        config, zone = self.draft.config, neg.ref.zone
        marker, go_owner = read_marker(neg.description), go_service(neg)
        if owner := self._other_owner(neg, marker, go_owner):
            claim.conflicts[zone], claim.anothers = owner, True
        elif neg.type != HYBRID:
            claim.conflicts[zone] = f"is of type {neg.type}, not {HYBRID}; choose another name"
        elif not config.is_network(neg.network):
            claim.conflicts[zone] = (
                f"is in {neg.network}, not {config.network}; check --network, or choose another name"
            )
        elif marker:
            claim.held[zone] = state
        elif go_owner:
            self._judge_go(claim, state, all_zones)
        elif not self._qualifies(self.service, neg):
            grant = f"--allow-adopt {self.service.key.namespace}={claim.name}"
            claim.conflicts[zone] = f"was not made by negsync; choose another name, or lend it with {grant}"
        elif claim.anothers:
            claim.conflicts[zone] = "has another owner in another zone; choose another name"
        elif not self.directory.complete:
            claim.undecided.add(zone)
        else:
            claim.held[zone] = state
            claim.borrowed.add(zone)

    def _other_owner(self, neg: Neg, marker: Marker | None, go_owner: Key | None) -> str | None:
        config, key = self.draft.config, self.service.key
        if marker and not marker.uid:
            return "has a marker that this version of negsync cannot read; upgrade, or choose another name"
        if marker and not config.is_own_uid(marker.uid):
            return (
                f"belongs to {marker.service} in cluster {marker.cluster} (UID {marker.uid});"
                f" choose another name, or if that cluster is gone, run with --take-over {marker.uid}"
            )
        if marker:
            first = self.service if marker.service == key else self.directory.get(marker.service)
            still_wanted = first is not None and self._keeps(first, neg.ref.name)
            if still_wanted and marker.service == key:
                return None
            if still_wanted or marker.service.namespace != key.namespace:
                return f"belongs to Service {marker.service}; choose another name"
        elif go_owner:
            return (
                None
                if go_owner == key
                else f"was made by the Go controller for {go_owner}; choose another name"
            )
        elif not self._qualifies(self.service, neg):
            return None
        winner = self._winner(
            neg.ref.name, (each for each in self._others(neg.ref.name) if self._qualifies(each, neg))
        )
        return f"is used by Service {winner.key}; choose another name" if winner else None

    def _keeps(self, first: Service, name: str) -> bool:
        """A marker's Service that cannot say what it wants keeps the NEG, unless it has passed to another."""
        cluster_id = self.draft.config.cluster_id
        if name in wanted_names(first, cluster_id):
            return True
        return wants(first, name, cluster_id) and not any(
            heir.key.namespace == first.key.namespace and name in read_status(heir.annotations).names.values()
            for heir in self.directory.wanting(name)
        )

    def _judge_go(self, claim: Claim, state: NegState, all_zones: list[NegState]) -> None:
        """Its annotations name no cluster, so those of a twin Service elsewhere look the same."""
        name, zone, config = claim.name, state.ref.zone, self.draft.config
        generated = (
            generated_name(config.cluster_id, self.service.key, port.port) for port in self.service.ports
        )
        if self._is_on_record(name) or name in generated:
            claim.held[zone] = state
            return
        all_known = [self.draft.contents_known(each, urgent=True) for each in all_zones]
        contents = set[Endpoint]().union(*(each.staying() for each in all_zones))
        if not contents.isdisjoint(self.endpoints()):
            claim.held[zone] = state
        elif not all(all_known) or not self.draft.known.listed.issuperset(config.zones):
            claim.undecided.add(zone)
        elif not contents:
            claim.held[zone] = state
        else:
            claim.conflicts[zone] = (
                "was made by the Go controller and holds none of this Service's endpoints, so it may be"
                f" another cluster's; choose another name, or if it is not, list it in {keys.NEG_STATUS}"
            )

    def _judge_creation(self, claim: Claim) -> None:
        if winner := self._winner(claim.name, self._others(claim.name)):
            reason = f"is wanted by Service {winner.key} too; choose another name"
            claim.conflicts, claim.anothers = dict.fromkeys(claim.missing, reason), True

    def _is_on_record(self, name: str) -> bool:
        return name in self.memory.claims or any(name == each for _, each in self.status.on_record())

    def _marked_for_us(self, neg: Neg) -> bool:
        marker = read_marker(neg.description)
        own_cluster = marker is not None and self.draft.config.is_own_uid(marker.uid)
        return own_cluster and marker is not None and marker.service.namespace == self.service.key.namespace

    def _others(self, name: str) -> list[Service]:
        others = (other for other in self.directory.wanting(name) if other.key != self.service.key)
        return [other for other in others if not self.draft.config.excludes(other.key.namespace)]

    def _qualifies(self, service: Service, neg: Neg) -> bool:
        if marker := read_marker(neg.description):
            return marker.service.namespace == service.key.namespace
        if go_owner := go_service(neg):
            return go_owner == service.key
        return self.draft.config.settings.allow_adopt.cover(service.key.namespace, neg.ref.name)

    def _winner(self, name: str, rivals: Iterable[Service]) -> Service | None:
        """The rival that beats this Service, if any. Both judge from the objects alone, so they agree."""

        def rank(service: Service) -> tuple[bool, float, Key]:
            return name not in read_status(service.annotations).names.values(), service.created, service.key

        # A name that it releases, or only remembers, is one that no rival can see it holding.
        visible = name in wanted_names(self.service, self.draft.config.cluster_id)
        winner = min([self.service, *rivals] if visible else rivals, key=rank, default=self.service)
        return None if winner is self.service else winner
