"""What the result of a read means for a resource's entry. Each function returns the new entry."""

from collections.abc import Mapping, Set
from functools import lru_cache

from msgspec.structs import replace

from negsync.model.cloud import HYBRID, BackendService, Endpoint, Neg, NegRef, Verb
from negsync.plan.capacity import own_capacity
from negsync.plan.observed import LIST_LAG, BackendState, FinishedWrite, Freshness, NegState, UnseenDrain


def with_neg(state: NegState, neg: Neg | None) -> NegState:
    """Another NEG, or none, now has this name, so what was known of the contents is dropped."""
    return NegState(
        ref=state.ref,
        neg=neg,
        size=neg.size if neg else 0,
        pending=tuple(replace(each, endpoints=frozenset()) for each in state.pending),
        drifts=state.drifts,
        doubted_at=state.doubted_at,
        unsettled_until=state.unsettled_until,
        # An earlier leader may have left a detach running.
        unseen_drains=(UnseenDrain(),) if neg and neg.type == HYBRID else (),
    )


def with_size(state: NegState, size: int, listed_at: float) -> NegState:
    """Compares the size from the zone's list with the known contents."""
    freshness, recent = state.freshness, recent_writes(state, listed_at)
    if state.endpoints is not None and freshness < Freshness.SUSPECT:
        # Whether the size counts draining endpoints is not documented, so both counts are accepted.
        if size in (len(state.endpoints), len(state.staying())):
            freshness = Freshness.FRESH
        elif freshness is Freshness.FRESH and (recent or state.pending):
            freshness = Freshness.LAGGING
        else:
            freshness = Freshness.SUSPECT
    return replace(state, size=size, freshness=freshness, recent=recent)


def with_members(
    state: NegState, members: Mapping[Endpoint, tuple[str, ...]], expected: Set[Endpoint], now: float
) -> NegState:
    """A list that began soon after one of our writes may not show it, and is corrected by it."""
    listed = set(members)
    for write in recent_writes(state, now):
        (listed.update if write.verb is Verb.ATTACH else listed.difference_update)(write.endpoints)
    # A union keeps the objects of its left side, and those are in memory already.
    endpoints = frozenset(each for each in expected if each in listed) | listed
    started = state.reading.started if state.reading else now
    refilled = state.endpoints is not None and state.endpoints.isdisjoint(endpoints)
    return replace(
        state,
        endpoints=endpoints,
        filled_at=now if refilled else state.filled_at,
        first_listed_at=now if state.endpoints is None else state.first_listed_at,
        listed_at=now,
        health={each: _shared(states) for each in endpoints if (states := members.get(each))},
        health_at=started,
        freshness=Freshness.FRESH,
        unsure=frozenset() if started >= state.doubted_at + LIST_LAG else state.unsure,
    )


@lru_cache(maxsize=256)
def _shared(states: tuple[str, ...]) -> tuple[str, ...]:
    """Nearly all endpoints have the same health, so one copy of it does for them."""
    return states


def is_drift(before: NegState, after: NegState) -> bool:
    """Whether a list showed a change that none of our writes explains."""
    if before.endpoints is None or after.endpoints is None:
        return False
    return bool((before.endpoints ^ after.endpoints).difference(*(each.endpoints for each in before.pending)))


def with_backend_service(state: BackendState, service: BackendService | None, now: float) -> BackendState:
    before, found = state.service.negs if state.service else {}, {}
    for neg, entry in service.negs.items() if service else ():
        capacity = own_capacity(entry)
        unchanged = neg in before and capacity == own_capacity(before[neg])
        if not unchanged and capacity != state.capacities_sent.get(neg):
            found[neg] = capacity
        elif neg in state.capacities_found:
            found[neg] = state.capacities_found[neg]
    return replace(
        state.showing(service, now), ever_read=True, freshness=Freshness.FRESH, capacities_found=found
    )


def changed_entries(before: BackendService, after: BackendService) -> set[NegRef]:
    return {neg for neg in {*before.negs, *after.negs} if before.negs.get(neg) != after.negs.get(neg)}


def recent_writes(state: NegState, now: float) -> tuple[FinishedWrite, ...]:
    """The finished writes that could be missing from the list that is under way, or from any later one."""
    horizon = min(now, state.reading.started if state.reading else now) - LIST_LAG
    return tuple(each for each in state.recent if each.time > horizon)
