"""Decides what the status annotations say.

Other tools build backend services from the listed names and zones. So a name is listed only once it exists
in every listed zone, and a zone leaves the list only when none of the listed names is there.
"""

from collections.abc import Iterable, Mapping, Sequence, Set

from msgspec.structs import replace

from negsync.annotations.marker import go_service
from negsync.annotations.status import Binding, Phase, Status
from negsync.model.cloud import NegRef, Verb
from negsync.plan.inputs import ServiceInput
from negsync.plan.ownership import NegOwnership, is_claimed

# A binding, with what the Service may write under its name.
Bound = tuple[Binding, NegOwnership]


def next_status(given: ServiceInput, bound: Sequence[Bound], creating: Set[NegRef]) -> Status:
    """`bound` has the names that the Service still writes, and `creating` the NEGs that it is creating."""
    # Only a first attempt is worth waiting for.
    expected = {ref for ref in creating if Verb.CREATE not in given.observed.neg(ref).failures}
    kept, entering = _candidates(given, bound, expected)
    zones = {
        zone
        for zone in given.status.zones
        if any(_may_be_in(owner, zone, expected) for owner in kept.values())
    }
    if kept:
        zones |= set.intersection(*(set(owner.writable) for owner in kept.values()))
    elif entering:
        zones = set(max(entering.values(), key=lambda owner: len(owner.writable)).writable)
    for owner in entering.values():
        # A zone that is no longer configured gets no new NEG, so it must not keep a name off the list.
        if zones - owner.writable.keys() <= zones - set(given.config.zones) and zones & owner.writable.keys():
            zones &= owner.writable.keys()
    names = {port: owner.name for port, owner in kept.items()}
    names |= {port: owner.name for port, owner in entering.items() if zones <= owner.writable.keys()}
    default_zone = given.config.default_zone(given.status.zones_in_order)
    default_zone = "" if default_zone == given.config.default_zone() else default_zone
    status = Status(names, tuple(sorted(zones)), default_zone=default_zone) if names else Status()
    return replace(status, unlisted=_unlisted(given, bound, status))


def claims(given: ServiceInput, owners: Iterable[NegOwnership]) -> dict[str, str]:
    """Records which of the Go controller's NEGs have been shown to be this cluster's.

    Those NEGs name no cluster and cannot be marked. Their contents are the proof, and that is gone if every
    pod is replaced while negsync is down.
    """
    return {
        owner.name: given.config.cluster_uid
        for owner in owners
        if is_claimed(given, owner.name)
        or any(go_service(each.neg) for each in owner.writable.values() if each.neg)
    }


def _candidates(
    given: ServiceInput, bound: Sequence[Bound], expected: Set[NegRef]
) -> tuple[Mapping[int, NegOwnership], Mapping[int, NegOwnership]]:
    """By port, the names that stay listed, and those that are ready to be listed."""
    stored = given.stored_status.names
    kept, entering, waiting = {}, {}, set()
    for (name, port, phase), owner in bound:
        if phase is Phase.RELEASING or given.status.names.get(port) != name:
            continue
        if stored.get(port) != name and _is_being_deleted(owner):
            # The name is only remembered, and must not be stored again while it is on its way out.
            waiting.add(port)
        elif not owner.gone or _is_expected(owner, expected):
            kept[port] = owner
    waiting.update(kept)
    for (name, port, phase), owner in bound:
        if phase is Phase.RELEASING and stored.get(port) == name:
            kept.setdefault(port, owner)
        elif phase is Phase.ACTIVE and port not in waiting and _is_ready(given, owner, expected):
            entering[port] = owner
    return kept, entering


def _unlisted(given: ServiceInput, bound: Sequence[Bound], status: Status) -> dict[NegRef, int]:
    """The zonal NEGs that the listed names and zones leave out, and that a restart must not lose."""
    changing = {binding.port for binding, _ in bound if binding.phase is Phase.REPLACED}
    before = given.status
    unlisted: dict[NegRef, int] = {}
    for (name, port, phase), owner in bound:
        # A marker leads back to its Service, but says nothing of a rename or a release.
        refs = owner.not_marked_for(given.service.key)
        if port in changing or phase is Phase.RELEASING:
            refs = [state.ref for state in owner.writable.values()]
        unread = (NegRef(zone, name) for zone in owner.undecided)
        refs += [ref for ref in unread if ref in before.unlisted or before.shows(ref)]
        unlisted |= {ref: port for ref in refs if not status.shows(ref)}
    return unlisted


def _may_be_in(owner: NegOwnership, zone: str, expected: Set[NegRef]) -> bool:
    there = (
        zone in owner.writable
        or zone in owner.undecided
        or (zone in owner.conflicts and not owner.has_other_owner)
    )
    return there or NegRef(zone, owner.name) in expected


def _is_ready(given: ServiceInput, owner: NegOwnership, expected: Set[NegRef]) -> bool:
    """Waiting for the other zones costs a moment, and saves publishing a list that is about to grow."""
    unanswered = any(zone not in given.observed.coverage.errors for zone in owner.undecided)
    vanishing = _is_being_deleted(owner) or any(state.unconfirmed for state in owner.writable.values())
    return bool(owner.writable) and not (unanswered or vanishing or _is_expected(owner, expected))


def _is_being_deleted(owner: NegOwnership) -> bool:
    return any(state.operations(Verb.DELETE) for state in owner.writable.values())


def _is_expected(owner: NegOwnership, expected: Set[NegRef]) -> bool:
    return any(NegRef(zone, owner.name) in expected for zone in owner.missing)
