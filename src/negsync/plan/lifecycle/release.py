"""Gives up NEGs: deletes them, or empties those that cannot be deleted."""

from collections.abc import Iterator, Sequence

from negsync.annotations.marker import read_marker
from negsync.model.cloud import Delete, Verb
from negsync.model.errors import Fault
from negsync.model.problems import Notice, Problem, Reason
from negsync.plan.backends import BackendView
from negsync.plan.calls import create_or_delete, read, refresh_contents, when_due
from negsync.plan.endpoints.diff import plan_endpoints
from negsync.plan.inputs import Context
from negsync.plan.observed import DRAINING_AFTER, LIST_LAG, NEVER, NegState
from negsync.plan.ownership import NegOwnership
from negsync.plan.result import Difference, Drain, Flag, Item, Leave, Read, Requeue

# Without permission to read operations, a refusal inside one looks like a delete that never ends.
_SLOW_DELETE = 10.0
# The garbage collector repairs a detach that fails after the Service has gone, but only in a marked NEG.
_UNMARKED_DRAINING_AFTER = 15.0
# How long a release waits for an attach that got no answer to take effect.
_LATE_ATTACH = 60.0
# How long a detach or a new capacity may take to reach the load balancer's proxies.
_PROPAGATION = 10.0


def plan_release(
    context: Context, owner: NegOwnership, backends: Sequence[BackendView], *, may_empty: bool = True
) -> Iterator[Item]:
    """Yields `Flag.RELEASE_PENDING` while there is anything that the Service has to wait for."""
    if owner.appearing or owner.undecided:
        yield Flag.RELEASE_PENDING
    for zone, state in owner.writable.items():
        if any(view.may_hold(state.ref) for view in backends):
            yield Flag.RELEASE_PENDING
            yield from _empty(context, state) if may_empty else refresh_contents(context, state)
            for view in (each for each in backends if state.ref in each.ours):
                due = _emptied_at(state) + _drain_seconds(view)
                yield from when_due(context, due, [Leave(view.state.ref, state.ref)])
        elif zone in owner.borrowed:
            yield from (items := list(_empty(context, state)))
            if Flag.RELEASE_PENDING not in items:
                yield Notice(Reason.LEFT_BEHIND, f"NEG {owner.name} was borrowed, so it is emptied and kept")
        else:
            yield from _delete(context, state, may_empty)


def holder_name(state: NegState) -> str:
    return f"backend service {state.holder}" if state.holder else "a backend service"


def drain_and_leave(context: Context, view: BackendView, states: Sequence[NegState]) -> Iterator[Item]:
    """Takes NEGs out of one backend service, and leaves their endpoints to any other that uses them."""
    ref, seconds = view.state.ref, _drain_seconds(view)
    states = [state for state in states if state.ref in view.ours]
    if seconds and any(state.staying() for state in states):
        if len(view.backends) == 1:
            yield Problem(
                Reason.BACKEND_SERVICE,
                f"NEG {states[0].ref} cannot be drained, because Google refuses capacity 0 on the only"
                f" backend of {ref}; add another backend, or remove this one by hand",
            )
            return
        yield from (Drain(ref, state.ref) for state in states)
    # They leave together, because Google refuses to leave one backend alone at capacity 0.
    idle = (min(_emptied_at(state), view.state.idle_since.get(state.ref, NEVER)) for state in states)
    due = max(idle, default=NEVER) + seconds if seconds else context.now
    yield from when_due(context, due, [Leave(ref, state.ref) for state in states])


def _drain_seconds(view: BackendView) -> float:
    """Taking a NEG out of a backend service cuts its connections, so they get this long to end first."""
    seconds = view.state.service.drain_seconds if view.state.service else 0.0
    return seconds and seconds + _PROPAGATION


def _emptied_at(state: NegState) -> float:
    """A detach, even an earlier leader's or someone else's, may end before the load balancer's drain."""
    if not state.contents_known or state.endpoints or state.pending or state.listed_at < _landed_by(state):
        return NEVER
    return max(state.detached_at, state.doubted_at, state.first_listed_at, *state.drifts)


def _landed_by(state: NegState) -> float:
    """When any attach with an unknown result will have taken effect."""
    return min(state.unsettled_until, state.attach_doubted_at + _LATE_ATTACH)


def _delete(context: Context, state: NegState, may_empty: bool) -> Iterator[Item]:
    """The delete is tried first. Only a NEG that cannot be deleted has to be emptied."""
    assert state.neg is not None
    yield from create_or_delete(context, Delete(state.neg))
    failure, deleting = state.failures.get(Verb.DELETE), state.operations(Verb.DELETE)
    slow_at = min((each.accepted + _SLOW_DELETE for each in deleting), default=NEVER)
    slow = slow_at <= context.now
    yield from _empty(context, state) if may_empty and (slow or failure) else ()
    if not slow:
        yield Requeue(slow_at)
        if failure is None or failure.error.fault is not Fault.IN_USE:
            yield from (Difference(state.ref, {Verb.DELETE}), Flag.RELEASE_PENDING)
            return
        # A refusal that is due for another try may date from before this release.
        if deleting or failure.retry_at <= context.now:
            yield Flag.RELEASE_PENDING
    if not may_empty:
        yield Notice(
            Reason.NEG_IN_USE, f"NEG {state.ref.name} is left as it is while {holder_name(state)} holds it"
        )
        return
    held = f"NEG {state.ref.name} is held by {holder_name(state)}; it is emptied now"
    if read_marker(state.neg.description):
        yield Notice(Reason.NEG_IN_USE, f"{held}, and deleted once it is removed from there")
    else:
        yield Notice(Reason.LEFT_BEHIND, f"{held}, but has no marker, so delete it by hand")


def _empty(context: Context, state: NegState) -> Iterator[Item]:
    """Detaches everything. This is finished once every endpoint is gone or draining."""
    yield from plan_endpoints(context, state, frozenset(), state.endpoints or frozenset())
    marked = bool(state.neg and read_marker(state.neg.description))
    # A detach that is going to fail does so early, so one that stays open for a while is draining.
    wait = DRAINING_AFTER if marked else _UNMARKED_DRAINING_AFTER
    detaches = state.operations(Verb.DETACH)
    draining_at = max((each.accepted + wait for each in detaches), default=context.now)
    if not state.contents_known or state.operations(Verb.ATTACH) or state.staying():
        yield Flag.RELEASE_PENDING
    elif context.now < draining_at:
        yield from (Requeue(draining_at), Flag.RELEASE_PENDING)
    elif not marked:
        yield from _confirm_empty(context, state, wait)


def _confirm_empty(context: Context, state: NegState, wait: float) -> Iterator[Item]:
    """Nothing will look at an unmarked NEG again, so no detach may fail unseen, and no attach be missed."""
    trusted_from = max(context.now - LIST_LAG, state.doubted_at + LIST_LAG, _landed_by(state))
    if any(each.seen_until < each.accepted + wait for each in state.operations(Verb.DETACH)):
        yield Flag.RELEASE_PENDING
    elif state.listed_at < trusted_from:
        yield Flag.RELEASE_PENDING
        yield from when_due(context, trusted_from, read(context, state, Read(state.ref, urgent=True)))
