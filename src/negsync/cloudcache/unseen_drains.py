"""Follows the detaches for which this process has no operation, through the zone's list of operations.

An earlier leader may have sent one, or one of ours got no answer. A draining endpoint can stay in its NEG's
list, so where no health is shown it looks like one that gets traffic. Each function returns the new entry.
"""

from collections.abc import Set

from msgspec.structs import replace

from negsync.model.cloud import Endpoint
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
        elif drain.operations and drain.endpoints:
            drains.append(replace(drain, operations=frozenset(), shows_from=now + LIST_LAG))
            state = replace(state, check_at=min(state.check_at, now + LIST_LAG))
    return replace(state, unseen_drains=tuple(drains))


def with_endpoints_listed(state: NegState) -> NegState:
    """Only the NEG's own list shows which endpoints a drain has removed."""
    left = (each for each in state.unseen_drains if not each.ended or state.health_at < each.shows_from)
    drains = (replace(each, endpoints=state.endpoints) if each.endpoints is None else each for each in left)
    return replace(state, unseen_drains=tuple(drains))
