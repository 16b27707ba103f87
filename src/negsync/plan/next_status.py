"""Decides which names and zones the status annotation lists.

Other tools build backend services from it. So a name enters only once it exists in every listed zone, and
a zone leaves only when none of the listed names is there.
"""

from negsync.annotations.status import Status
from negsync.model.cloud import NegRef, Verb
from negsync.plan.assignment import PortNegs
from negsync.plan.draft import Draft
from negsync.plan.ownership import Claim


def next_status(
    draft: Draft,
    before: Status,
    stored: Status,
    ports: dict[int, PortNegs],
    releasing: list[tuple[int, Claim]],
) -> Status:
    """`before` also has what is only remembered, which must not be stored while it is on its way out."""
    kept = {port: claim for port, claim in releasing if stored.names.get(port) == claim.name}
    entering: dict[int, Claim] = {}
    for port, negs in sorted(ports.items()):
        listed = next((claim for claim in negs.claims if claim.name == before.names.get(port)), None)
        if listed and stored.names.get(port) != listed.name and _being_deleted(listed):
            continue
        if listed and (not listed.gone or _being_created(draft, listed, listed.missing)):
            kept[port] = listed
        elif negs.current and negs.current.held and not _unfinished(draft, negs.current):
            entering[port] = negs.current

    zones = {zone for zone in before.zones if any(_may_be_in(draft, claim, zone) for claim in kept.values())}
    if kept:
        zones |= set.intersection(*(set(claim.held) for claim in kept.values()))
    elif entering:
        zones = set(max(entering.values(), key=lambda claim: len(claim.held)).held)
    names = {port: claim.name for port, claim in kept.items()}
    names |= {port: claim.name for port, claim in entering.items() if zones <= claim.held.keys()}
    return Status(names, tuple(sorted(zones))) if names else Status()


def _may_be_in(draft: Draft, claim: Claim, zone: str) -> bool:
    there = zone in claim.held or zone in claim.undecided or (zone in claim.conflicts and not claim.anothers)
    return there or _being_created(draft, claim, [zone])


def _unfinished(draft: Draft, claim: Claim) -> bool:
    """Waiting for the other zones costs a moment, and saves publishing a list that is about to grow."""
    unanswered = any(zone not in draft.known.list_errors for zone in claim.undecided)
    vanishing = _being_deleted(claim) or any(state.unsure for state in claim.held.values())
    return unanswered or vanishing or _being_created(draft, claim, claim.missing)


def _being_deleted(claim: Claim) -> bool:
    return any(state.flying(Verb.DELETE) for state in claim.held.values())


def _being_created(draft: Draft, claim: Claim, zones: list[str]) -> bool:
    """A first attempt is planned or under way."""
    for ref in (NegRef(zone, claim.name) for zone in zones):
        state = draft.known.find(ref)
        if (ref, Verb.CREATE) in draft.plan.valid and not (state and Verb.CREATE in state.failures):
            return True
    return False
