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

_WAIT_FOR_A_LIST = 300.0
# The highest draining timeout that a backend service can have, and a minute for the detach itself.
_LONGEST_DRAIN = 3660.0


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


def with_failed_list(state: NegState, error: CloudError, leading_since: float, now: float) -> NegState:
    """Gives up on drains in the end, so that no handover or gate waits for the list for ever."""
    passing = error.fault in (Fault.UNAVAILABLE, Fault.THROTTLED) or isinstance(error, CredentialsError)
    # A refusal is not waited out, because the Go controller's role lacks the permission.
    patience = _WAIT_FOR_A_LIST if passing else 0.0
    kept = []
    for drain in state.unseen_drains:
        since = max(leading_since, state.first_listed_at, drain.shows_from)
        if now < since + (_LONGEST_DRAIN if drain.operations else patience):
            kept.append(drain)
    return replace(state, unseen_drains=tuple(kept))


def with_endpoints_listed(state: NegState) -> NegState:
    """Only the NEG's own list shows which endpoints a drain has removed."""
    left = (each for each in state.unseen_drains if not each.ended or state.health_at < each.shows_from)
    return replace(state, unseen_drains=tuple(left))
