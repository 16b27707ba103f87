"""What the start and the end of a write mean for a resource's entry. Each function returns the new entry."""

from collections.abc import Set
from typing import TypeVar

from msgspec.structs import replace

from negsync.cloudcache.after_reads import recent_writes
from negsync.cloudcache.unseen_drains import with_unanswered_detach
from negsync.compute.errors import UnconfirmedError
from negsync.model.cloud import Change, Endpoint, Patch, Verb, Write, neg_of
from negsync.model.errors import CloudError, Fault
from negsync.plan.capacity import own_capacity
from negsync.plan.observed import (
    LONG_AGO,
    BackendState,
    BatchState,
    FinishedWrite,
    Freshness,
    NegState,
    PendingOperation,
    ResourceState,
)
from negsync.plan.result import Step

S = TypeVar("S", bound=ResourceState)

# For how long a NEG is listed now and then after a surprise that a lagging list could hide, and after a
# write that got no answer and may still be running.
_AFTER_A_SURPRISE = 15.0
_AFTER_SILENCE = 300.0


def doubted(state: S, freshness: Freshness = Freshness.STALE) -> S:
    """A read that is under way began too early to remove this doubt, so its result will be ignored."""
    return replace(state, freshness=max(state.freshness, freshness), reading=None)


def started(state: S, step: Step, now: float, slow_retry: float) -> S:
    write = step.write
    if isinstance(write, Patch) and isinstance(state, BackendState):
        sent = {neg: own_capacity(entry) for entry in write.backends if (neg := neg_of(entry))}
        state = replace(state, capacities_sent=sent)
    if not (isinstance(write, Change) and isinstance(state, NegState)):
        return replace(state, pending=(*state.pending, PendingOperation(write)))
    overlapping = [each for each in state.pending if not each.endpoints.isdisjoint(write.endpoints)]
    others = (replace(each, contested=True) if each in overlapping else each for each in state.pending)
    attached = write.verb is Verb.ATTACH and not write.endpoints.isdisjoint(state.staying())
    operation = PendingOperation(write, write.endpoints, contested=bool(overlapping) or attached)
    state = replace(state, blocked_by_drain=state.blocked_by_drain - write.endpoints)
    batch = state.batch(write.verb)
    if step.urgent:
        batch = replace(batch, last_sent=now)
    elif not write.endpoints.isdisjoint(batch.refused):
        batch = replace(batch, retry_refused_at=now + slow_retry)
    return replace(state, pending=(*others, operation), batches={**state.batches, write.verb: batch})


def ended(state: S, write: Write) -> tuple[S, PendingOperation]:
    operation = next(each for each in state.pending if each.write is write)
    return replace(state, pending=tuple(each for each in state.pending if each is not operation)), operation


def withdrawn(state: S, write: Write, sent: bool, now: float) -> S:
    """The write was given up. If an attempt had been sent, that attempt may still take effect."""
    if sent:
        state = doubted(state, Freshness.STALE if isinstance(write, Change) else Freshness.UNCONFIRMED)
    if not isinstance(state, NegState):
        return state
    unpaced = _with_batch(state, write.verb, replace(state.batch(write.verb), last_sent=LONG_AGO))
    return _unsettled(unpaced, write, now, answered=False) if sent else unpaced  # type: ignore[return-value]


def changed(state: NegState, operation: PendingOperation, now: float) -> NegState:
    """An attach or a detach has succeeded."""
    verb, endpoints = operation.write.verb, operation.endpoints
    if state.endpoints is not None:
        contents = state.endpoints | endpoints if verb is Verb.ATTACH else state.endpoints - endpoints
        state = replace(state, endpoints=contents)
    if verb is Verb.DETACH:
        state = replace(state, detached_at=max(state.detached_at, operation.accepted))
    else:
        state = replace(state, blocked_by_drain=state.blocked_by_drain | (endpoints & state.maybe_draining()))
    if not operation.contested:
        recent = (*recent_writes(state, now), FinishedWrite(now, verb, endpoints))
        state = replace(state, recent=recent, unsure=state.unsure - endpoints)
    else:
        state = _distrusted(state, operation, now, answered=True)
    if operation.contested and verb is Verb.ATTACH:
        pending = (
            replace(each, endpoints=each.endpoints - endpoints) if each.write.verb is Verb.DETACH else each
            for each in state.pending
        )
        state = replace(state, pending=tuple(pending))
    batch = state.batch(verb)
    batch = replace(batch, suspects=tuple(half - endpoints for half in batch.suspects))
    if not endpoints.isdisjoint(batch.refused):
        # The cause of one refusal has gone, so the other refused endpoints will probably be taken too.
        batch = replace(batch, suspects=(*batch.suspects, frozenset(batch.refused) - endpoints), refused={})
    return _with_batch(state, verb, batch)


def change_failed(state: NegState, operation: PendingOperation, error: CloudError, now: float) -> NegState:
    """Even a failed attach or detach may have been applied in part."""
    state = _distrusted(state, operation, now, answered=error.fault is not Fault.UNAVAILABLE)
    return doubted(state, Freshness.UNCONFIRMED) if error.fault is Fault.NOT_FOUND else state


def is_refusal(write: Write, error: CloudError) -> bool:
    """Whether the cloud objects to some endpoint, as opposed to failing the call as a whole."""
    return error.fault is Fault.INVALID or (isinstance(error, UnconfirmedError) and write.verb is Verb.ATTACH)


def refused(
    state: NegState, operation: PendingOperation, error: CloudError, now: float, slow_retry: float
) -> NegState:
    """The cloud need not say which endpoint it objects to, so the batch is halved until one is left."""
    if operation.contested:
        return replace(state, blocked_by_drain=state.blocked_by_drain | operation.endpoints)
    verb, sent = operation.write.verb, sorted(operation.endpoints)
    batch = state.batch(verb)
    batch = replace(batch, suspects=tuple(half - operation.endpoints for half in batch.suspects))
    if len(sent) > 1:
        halves = frozenset(sent[: len(sent) // 2]), frozenset(sent[len(sent) // 2 :])
        batch = replace(batch, suspects=batch.suspects + halves)
    elif sent:
        # The first reason is kept, because it is in the Service's condition, which must not keep changing.
        reasons = dict(batch.refused)
        reasons[sent[0]] = reasons.pop(sent[0], str(error))
        retry_at = batch.retry_refused_at if batch.retry_refused_at > now else now + slow_retry
        batch = replace(batch, refused=reasons, retry_refused_at=retry_at)
    return _with_batch(state, verb, batch)


def pruned(state: NegState, differing: Set[Endpoint | Verb]) -> NegState:
    """Forgets the refusals and failures of attaches and detaches that are no longer called for."""
    troubled = any(batch.suspects or batch.refused for batch in state.batches.values())
    if state.endpoints is None or not (troubled or state.failures or state.blocked_by_drain):
        return state
    detaching = state.in_flight(Verb.DETACH)
    needed = differing | detaching
    batches = {
        verb: replace(
            batch,
            suspects=tuple(half for half in batch.suspects if not half.isdisjoint(needed)),
            refused={endpoint: why for endpoint, why in batch.refused.items() if endpoint in needed},
        )
        for verb, batch in state.batches.items()
    }
    failures = {verb: each for verb, each in state.failures.items() if needed or verb not in batches}
    blocked = state.blocked_by_drain & state.maybe_draining()
    return replace(state, batches=batches, failures=failures, blocked_by_drain=blocked)


def _with_batch(state: NegState, verb: Verb, batch: BatchState) -> NegState:
    return replace(state, batches={**state.batches, verb: batch}) if verb in state.batches else state


def _distrusted(state: NegState, operation: PendingOperation, now: float, *, answered: bool) -> NegState:
    assert isinstance(operation.write, Change)
    touched = operation.write.endpoints
    recent = tuple(replace(each, endpoints=each.endpoints - touched) for each in state.recent)
    return _unsettled(replace(doubted(state), recent=recent), operation.write, now, answered=answered)


def _unsettled(state: NegState, write: Write, now: float, *, answered: bool) -> NegState:
    if isinstance(write, Change):
        state = replace(state, unsure=state.unsure | write.endpoints)
        if write.verb is Verb.ATTACH:
            state = replace(state, attach_doubted_at=now)
        elif not answered:
            state = with_unanswered_detach(state, write.endpoints, now)
    seconds = _AFTER_A_SURPRISE if answered else _AFTER_SILENCE
    return replace(state, doubted_at=now, unsettled_until=max(state.unsettled_until, now + seconds))
