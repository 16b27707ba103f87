"""Gives up NEGs: deletes them, or empties those that cannot be deleted."""

from negsync.annotations.marker import read_marker
from negsync.model.cloud import Delete, NegRef, Verb
from negsync.model.errors import Fault
from negsync.model.problems import Reason
from negsync.plan.backends import Backends
from negsync.plan.diff import converge
from negsync.plan.draft import Draft
from negsync.plan.known import DRAINING_AFTER, LIST_LAG, NegState
from negsync.plan.ownership import Claim

# Without permission to read operations, a refusal inside one looks like a delete that never ends.
_SLOW_DELETE = 10.0
# The sweep mends a detach that fails after the Service has gone, but only where there is a marker.
_UNMARKED_DRAINING_AFTER = 15.0


def release(draft: Draft, claim: Claim, backends: Backends) -> bool:
    """Returns whether nothing is left that the Service has to wait for."""
    done = [
        _release_zone(draft, state, zone in claim.borrowed, backends) for zone, state in claim.held.items()
    ]
    # A create that is in flight, or whose reply was lost, may yet leave a NEG behind.
    states = filter(None, (draft.known.find(NegRef(zone, claim.name)) for zone in claim.missing))
    appearing = any(state.unsure or state.flying(Verb.CREATE) for state in states)
    return all(done) and not appearing and not claim.undecided


def _release_zone(draft: Draft, state: NegState, borrowed: bool, backends: Backends) -> bool:
    assert state.neg is not None
    if backends.may_hold(state.ref):
        # Taking a NEG out of a backend service cuts its connections, where a detach drains them.
        _empty(draft, state)
        drained = state.endpoints == set() and not state.flights and not state.stale
        backends.leave(state.ref, drained=drained)
        return False
    if borrowed:
        if emptied := _empty(draft, state):
            draft.notice(Reason.LEFT_BEHIND, f"NEG {state.ref.name} was borrowed, so it is emptied and kept")
        return emptied

    failure = state.failures.get(Verb.DELETE)
    draft.create_or_delete(Delete(state.neg), state, urgent=failure is None)
    deleting = state.flying(Verb.DELETE)
    slow = any(draft.due(flight.accepted + _SLOW_DELETE) for flight in deleting)
    if failure is None and not slow:
        draft.differ(state.ref, [Verb.DELETE])
        return False
    emptied = _empty(draft, state)
    refused = failure is not None and failure.error.fault is Fault.IN_USE
    if not slow and not refused:
        draft.differ(state.ref, [Verb.DELETE])
        return False
    held = f"NEG {state.ref.name} is held by {holder_name(state)}"
    if read_marker(state.neg.description):
        draft.notice(
            Reason.NEG_IN_USE, f"{held}; it is emptied now, and deleted once it is removed from there"
        )
    else:
        draft.notice(
            Reason.LEFT_BEHIND, f"{held}; it is emptied now, but has no marker, so delete it by hand"
        )
    # A refusal that is due for another try may be from before this release.
    return emptied and (slow or (failure is not None and failure.retry_at > draft.now and not deleting))


def _empty(draft: Draft, state: NegState) -> bool:
    """Returns whether every endpoint is gone or draining."""
    converge(draft, state, frozenset(), set(state.endpoints or ()))
    if state.endpoints is None or state.stale or state.flying(Verb.ATTACH):
        return False
    # A detach that is going to fail does so early.
    marked = bool(state.neg and read_marker(state.neg.description))
    wait = DRAINING_AFTER if marked else _UNMARKED_DRAINING_AFTER
    detaches = [draft.due(flight.accepted + wait) for flight in state.flying(Verb.DETACH)]
    if not all(detaches) or state.staying():
        return False
    if marked:
        return True
    # No one will look at it again. A detach may have failed unseen, or the last list missed an attach.
    if any(flight.unseen_since < flight.accepted + wait for flight in state.flying(Verb.DETACH)):
        return False
    trusted_from = max(draft.now - LIST_LAG, state.doubted_at + LIST_LAG)
    if state.listed_at >= trusted_from:
        return True
    if draft.due(trusted_from):
        draft.read(state.ref, state, urgent=True)
    return False


def delete_when_free(draft: Draft, states: list[NegState]) -> None:
    """One at a time: the first refusal shows that the name is in use, and spares the other zones."""
    state = min(
        states, key=lambda each: (not each.flying(Verb.DELETE), Verb.DELETE not in each.failures, each.ref)
    )
    assert state.neg is not None
    draft.create_or_delete(Delete(state.neg), state, urgent=Verb.DELETE not in state.failures)


def holder_name(state: NegState) -> str:
    return f"backend service {state.holder}" if state.holder else "a backend service"
