"""Follows the detaches for which this process has no operation, through the zone's list of operations.

An earlier leader may have sent one, or one of ours got no answer. A draining endpoint can stay in its NEG's
list, so where no health is shown it looks like one that gets traffic. Each function returns the new entry.
"""

from collections.abc import Set

from msgspec.structs import replace

from negsync.compute.errors import CredentialsError
from negsync.model.cloud import Endpoint
from negsync.model.errors import CloudError, Fault
from negsync.plan.observed import LIST_LAG, NegState, UnseenDrain


def with_unanswered_detach(state: NegState, endpoints: frozenset[Endpoint], now: float) -> NegState:
    others = (each for each in state.unseen_drains if each.endpoints != endpoints)
    return replace(state, unseen_drains=(*others, UnseenDrain(endpoints, now + LIST_LAG)))


def with_open_detaches(state: NegState, names: Set[str], started: float, now: float) -> NegState:
    """`names` are the NEG's unfinished detach operations, according to a list that began at `started`."""
    drains = []
    for drain in state.unseen_drains:
        if drain.ended or started < drain.shows_from:
            drains.append(drain)
        # Operations that began later are not waited for, because a busy NEG may never be without one.
        elif still_open := frozenset(names) & (drain.operations or names):
            drains.append(replace(drain, operations=still_open))
        # No endpoint has been relied on yet if the NEG has only just been listed for the first time.
        elif state.endpoints is not None and (drain.operations or state.first_listed_at + LIST_LAG < started):
            drains.append(replace(drain, operations=frozenset(), shows_from=now + LIST_LAG))
            state = replace(state, check_at=min(state.check_at, now + LIST_LAG))
    return replace(state, unseen_drains=tuple(drains))


def retry_for(error: CloudError) -> float:
    """For how long a handover or a gate waits for a list of operations that fails in this way."""
    passing = error.fault in (Fault.UNAVAILABLE, Fault.THROTTLED) or isinstance(error, CredentialsError)
    # The Go controller's role lacks the permission.
    return 300.0 if passing else 0.0


def without_unconfirmed(state: NegState, before: float) -> NegState:
    """Gives up on the drains that have been suspected since `before`, and that no list has confirmed."""
    since = state.first_listed_at
    kept = (each for each in state.unseen_drains if each.operations or before < max(since, each.shows_from))
    return replace(state, unseen_drains=tuple(kept))


def with_endpoints_listed(state: NegState) -> NegState:
    """Only the NEG's own list shows which endpoints a drain has removed."""
    left = (each for each in state.unseen_drains if not each.ended or state.health_at < each.shows_from)
    return replace(state, unseen_drains=tuple(left))
