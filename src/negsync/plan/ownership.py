"""Decides whether a Service may write the NEGs of one name. `docs/ownership.md` states the rules."""

from collections.abc import Iterable, Mapping, Sequence, Set
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from negsync.annotations.limits import may_choose
from negsync.annotations.marker import Marker, go_service, own_marker, read_marker
from negsync.annotations.names import generated_name
from negsync.annotations.spec import wanted_names, wants
from negsync.annotations.status import read_status
from negsync.config.values import how_to_add
from negsync.endpoints.addresses import find_members
from negsync.model import keys
from negsync.model.cloud import HYBRID, Endpoint, Neg, NegRef, Verb
from negsync.model.objects import Key, Service
from negsync.plan.inputs import ServiceInput
from negsync.plan.observed import Freshness, NegState


class Access(Enum):
    OWNED = auto()
    BORROWED = auto()
    # It is not yet known whose the NEG is. For a NEG of the Go controller's, the contents will tell.
    UNDECIDED = auto()
    DEPENDS_ON_CONTENTS = auto()


class Conflict(NamedTuple):
    # Who owns the NEG, a semicolon, and the way out.
    message: str
    # The NEG is provably another Service's or another cluster's.
    has_other_owner: bool = False


class NegOwnership(Struct, frozen=True):
    name: str
    # The zonal NEGs that the Service may write, by zone, and the zones in which it only borrows them.
    writable: Mapping[str, NegState] = {}
    borrowed: Set[str] = frozenset()
    conflicts: Mapping[str, Conflict] = {}
    # Configured zones that are known not to have the NEG.
    missing: Sequence[str] = ()
    # Zones in which it is not yet known whether the NEG exists, or whose it is.
    undecided: Set[str] = frozenset()
    # NEGs whose endpoints have to be read for this decision.
    to_read: Sequence[NegState] = ()
    # A create is in flight, or its reply was lost, so a missing NEG may yet appear.
    appearing: bool = False

    @property
    def has_other_owner(self) -> bool:
        return any(conflict.has_other_owner for conflict in self.conflicts.values())

    @property
    def gone(self) -> bool:
        """Nothing of this name is left that concerns the Service."""
        return not self.writable and not self.undecided and (self.has_other_owner or not self.conflicts)

    def not_marked_for(self, service: Key) -> list[NegRef]:
        """The writable NEGs that are borrowed, the Go controller's, or inherited from another Service."""
        markers = {
            state.ref: read_marker(state.neg.description) for state in self.writable.values() if state.neg
        }
        return [ref for ref, marker in markers.items() if marker is None or marker.service != service]


def resolve_ownership(given: ServiceInput, name: str) -> NegOwnership:
    states, expected = given.observed.negs.get(name, {}), _expected_zones(given, name)
    # In any other zone, the same name may well belong to a cluster in another region.
    found = {
        zone: state
        for zone, state in sorted(states.items())
        if state.neg and (zone in expected or _is_marked_for_namespace(given, state.neg))
    }
    missing, unlisted = _without_neg(given, expected - found.keys())
    access = _access_by_zone(given, found)
    if missing and not access and (winner := _rival_creator(given, name)):
        conflict = Conflict(
            f"is wanted by Service {winner.key} too; choose another name", has_other_owner=True
        )
        access = dict.fromkeys(missing, conflict)

    def zones_with(*kinds: Access) -> list[str]:
        return [zone for zone, each in access.items() if each in kinds]

    by_contents = zones_with(Access.DEPENDS_ON_CONTENTS)
    in_question = [found[zone] for zone in by_contents]
    if in_question:
        access |= dict.fromkeys(by_contents, _access_by_contents(given, in_question, all_listed=not unlisted))
    return NegOwnership(
        name,
        {zone: found[zone] for zone in zones_with(Access.OWNED, Access.BORROWED)},
        frozenset(zones_with(Access.BORROWED)),
        {zone: each for zone, each in access.items() if isinstance(each, Conflict)},
        missing,
        frozenset((*unlisted, *zones_with(Access.UNDECIDED))),
        in_question,
        _may_appear(states.get(zone) for zone in missing),
    )


def is_claimed(given: ServiceInput, name: str) -> bool:
    """Whether this cluster has already shown that the Go controller's NEGs of this name are its own."""
    return name in given.status.claims and given.config.is_own_uid(given.status.claims[name])


def _expected_zones(given: ServiceInput, name: str) -> set[str]:
    zones = {*given.config.zones, *(ref.zone for ref in given.status.unlisted if ref.name == name)}
    return zones.union(given.status.zones) if is_on_record(given, name) else zones


def _without_neg(given: ServiceInput, zones: Set[str]) -> tuple[list[str], list[str]]:
    """Splits zones in which no NEG was seen into those that should get one, and those not yet listed."""
    coverage, configured = given.observed.coverage, given.config.zones
    missing = [zone for zone in configured if zone in zones and zone in coverage.zones]
    unlisted = zones - coverage.zones
    return missing, [zone for zone in unlisted if zone in configured or not coverage.by_project_list(zone)]


def _may_appear(states: Iterable[NegState | None]) -> bool:
    return any(state and (state.unconfirmed or state.operations(Verb.CREATE)) for state in states)


def _access_by_zone(given: ServiceInput, found: Mapping[str, NegState]) -> dict[str, Access | Conflict]:
    access = {zone: _access(given, state.neg) for zone, state in found.items() if state.neg}
    if any(isinstance(each, Conflict) and each.has_other_owner for each in access.values()):
        # An unmarked NEG is not borrowed under a name that has another owner elsewhere.
        conflict = Conflict("has another owner in another zone; choose another name")
        access |= {
            zone: conflict for zone, each in access.items() if each in (Access.BORROWED, Access.UNDECIDED)
        }
    return access


def _access(given: ServiceInput, neg: Neg) -> Access | Conflict:
    config, service, name = given.config, given.service, neg.ref.name
    if owner := _other_owner(given, neg):
        return Conflict(owner, has_other_owner=True)
    if neg.type != HYBRID:
        return Conflict(f"is of type {neg.type}, not {HYBRID}; choose another name")
    # Our own NEG may be carrying traffic in whatever network it is, so it is never left with dead endpoints.
    if read_marker(neg.description):
        return Access.OWNED
    if not config.is_network(neg.network) and not given.moved:
        fix = f"check {config.setting('network')}, or choose another name"
        return Conflict(f"is in {neg.network}, not {config.network}; {fix}")
    if go_service(neg):
        # The Go controller's annotations name no cluster, so it takes a second sign that the NEG is ours.
        # A status and a --cluster-id can both be copied to another cluster, but a cluster's UID cannot.
        generated = (generated_name(config.cluster_uid, service.key, port.port) for port in service.ports)
        return Access.OWNED if is_claimed(given, name) or name in generated else Access.DEPENDS_ON_CONTENTS
    if not _qualifies(given, service, neg):
        grant = how_to_add(f"{service.key.namespace}={name}", "--allow-adopt")
        return Conflict(f"was not made by negsync; choose another name, or to lend it, {grant}")
    return Access.BORROWED if given.others.loaded else Access.UNDECIDED


def _access_by_contents(
    given: ServiceInput, states: Sequence[NegState], all_listed: bool
) -> Access | Conflict:
    contents = frozenset[Endpoint]().union(*(state.staying() for state in states))
    if any(desired.zone_of(each) for desired in given.desired.values() for each in contents):
        return Access.OWNED
    # A pod that has turned unready, or is terminating, since the Go controller attached it counts too.
    if any(find_members(desired.source.listed, contents) for desired in given.desired.values()):
        return Access.OWNED
    if not all_listed or any(
        each.endpoints is None or each.freshness >= Freshness.SUSPECT for each in states
    ):
        return Access.UNDECIDED
    if not contents:
        return Access.OWNED
    return Conflict(
        "was made by the Go controller and holds none of this Service's endpoints, so it may be"
        f" another cluster's; choose another name and remove {keys.NEG_STATUS}, or if it is this"
        " cluster's, attach one of the Service's endpoints to it by hand"
    )


def _other_owner(given: ServiceInput, neg: Neg) -> str | None:
    if marker := read_marker(neg.description):
        return _owner_by_marker(given, neg, marker)
    if (made_for := go_service(neg)) and made_for != given.service.key:
        return f"was made by the Go controller for {made_for}; choose another name"
    return None if made_for or not _qualifies(given, given.service, neg) else _stronger_rival(given, neg)


def _owner_by_marker(given: ServiceInput, neg: Neg, marker: Marker) -> str | None:
    key = given.service.key
    if not marker.uid:
        return "has a marker that this version of negsync cannot read; upgrade, or choose another name"
    if not given.config.is_own_uid(marker.uid):
        return (
            f"belongs to {marker.service} in cluster {marker.cluster} (UID {marker.uid});"
            f" choose another name, or if that cluster is gone, {how_to_add(marker.uid, '--take-over')}"
        )
    marked = given.service if marker.service == key else given.others.by_key.get(marker.service)
    kept = marked is not None and _keeps(given, marked, neg.ref.name)
    if kept and marker.service == key:
        return None
    if kept or marker.service.namespace != key.namespace:
        return f"belongs to Service {marker.service}; choose another name"
    return _stronger_rival(given, neg)


def _keeps(given: ServiceInput, marked: Service, name: str) -> bool:
    """A marker's Service that cannot say what it wants keeps the NEG, unless another has inherited it."""
    cluster_id = given.config.cluster_id
    if name in wanted_names(marked, cluster_id):
        return True
    return wants(marked, name, cluster_id) and not any(
        other.key.namespace == marked.key.namespace and _lists(other, name)
        for other in given.others.wanting.get(name, ())
    )


def _stronger_rival(given: ServiceInput, neg: Neg) -> str | None:
    name = neg.ref.name
    winner = _winner(given, name, [each for each in _rivals(given, name) if _qualifies(given, each, neg)])
    return f"is used by Service {winner.key}; choose another name" if winner else None


def _rival_creator(given: ServiceInput, name: str) -> Service | None:
    """A Service that may not choose a name must not keep it from one that may, by asking for it first."""
    rivals = [each for each in _rivals(given, name) if may_choose(given.config, each, name)]
    if may_choose(given.config, given.service, name):
        return _winner(given, name, rivals)
    return min(rivals, key=lambda each: each.key, default=None)


def _rivals(given: ServiceInput, name: str) -> list[Service]:
    others = (other for other in given.others.wanting.get(name, ()) if other.key != given.service.key)
    return [other for other in others if not given.config.excludes(other.key.namespace)]


def _winner(given: ServiceInput, name: str, rivals: Sequence[Service]) -> Service | None:
    """The rival that beats this Service, if any. Both decide from the objects alone, so they agree."""
    # No rival can see that this Service holds a name that it is releasing, or that it only remembers.
    if rivals and name in wanted_names(given.service, given.config.cluster_id):
        rivals = [given.service, *rivals]
    winner = min(rivals, key=lambda each: (not _lists(each, name), each.created, each.key), default=None)
    return None if winner is given.service else winner


def _qualifies(given: ServiceInput, service: Service, neg: Neg) -> bool:
    """Whether that Service could have the NEG if no other wanted it."""
    if marker := read_marker(neg.description):
        return marker.service.namespace == service.key.namespace
    return given.config.allow_adopt.cover(service.key.namespace, neg.ref.name)


def _lists(service: Service, name: str) -> bool:
    return name in read_status(service.annotations).names.values()


def is_on_record(given: ServiceInput, name: str) -> bool:
    return name in given.memory.owned or any(name == each for _, each in given.status.on_record())


def _is_marked_for_namespace(given: ServiceInput, neg: Neg) -> bool:
    marker = own_marker(given.config, neg.description)
    return marker is not None and marker.service.namespace == given.service.key.namespace
