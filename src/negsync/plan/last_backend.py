"""Decides whether NEGs may go to capacity 0, which they may only while another backend works.

Two clusters cannot both rely on each other. A PATCH carries the fingerprint of the very entries that were
judged here, so the later PATCH is refused, and its cluster then finds the other at capacity 0.
"""

from collections.abc import Sequence, Set

from negsync.model.cloud import NegRef, Verb
from negsync.model.problems import Problem, Reason, some
from negsync.plan.calls import when_due
from negsync.plan.inputs import Context
from negsync.plan.observed import BackendState, NegState, ResourceState
from negsync.plan.result import Difference, Item, Read, Requeue

# A reading is proof for this long, which is about what a health check takes to notice a failure.
_FRESH = 5.0
# The time between two looks while no other backend works.
_RECHECK = 20.0


def may_go_to_zero(
    context: Context, service: BackendState, lowered: Set[NegRef], others: Set[NegRef]
) -> tuple[bool, list[Item]]:
    """`others` are the NEGs that keep some capacity. Also returns the reads and the problem."""
    peers = [context.observed.neg(ref) for ref in sorted(others)]
    states = [*peers, *map(context.observed.neg, sorted(lowered))]
    # A new endpoint has no health at first, so any NEG of the backend service may tell that health is shown.
    by_health = any(state.health for state in states)
    readable = [state for state in states if Verb.READ not in state.failures]
    working = [state for state in readable if state.ref in others and _has_endpoint(state, by_health)]
    items: list[Item] = []
    if not by_health:
        settled = {state.ref: _settled_at(context, service, state) for state in working}
        items += (Requeue(at) for at in settled.values() if at > context.now)
        all_read = all(state.health_at > context.now - 2 * _RECHECK for state in readable)
        working = [state for state in working if all_read and settled[state.ref] <= context.now]
    if working:
        latest = max(working, key=lambda state: state.health_at)
        # The reading is renewed until the PATCH has been applied, so a PATCH that waits is never out of date.
        items += (Difference(service.ref, {Verb.PATCH}), *_look_again(context, latest, _FRESH))
        return context.now < latest.health_at + _FRESH, items
    # Whoever lowers a capacity has often just raised another, so a change does not wait for the next look.
    items += _look_again(context, service, _FRESH if context.changed else _RECHECK)
    for state in states if peers and not by_health else peers:
        items += _look_again(context, state, _RECHECK)
    return False, [*items, _last_backend(service, lowered, peers)]


def _settled_at(context: Context, service: BackendState, peer: NegState) -> float:
    """When the load balancer can be assumed to have checked the endpoints of a NEG that shows no health."""
    settled = peer.filled_at + context.config.settings.gate_settle
    # A command's clock stands still before its reads, and it shows what follows the short wait below.
    if context.now < peer.health_at:
        return settled
    # What negsync sees for the first time may have only just arrived.
    return max(settled, peer.first_listed_at + _FRESH, service.joined_at[peer.ref] + _FRESH)


def _has_endpoint(state: NegState, healthy: bool) -> bool:
    attached = state.surely_attached() if state.contents_known else ()
    return any(not healthy or set(state.health.get(each, ())) == {"HEALTHY"} for each in attached)


def _look_again(context: Context, state: ResourceState, period: float) -> list[Item]:
    due = state.read_at + period
    if failure := state.failures.get(Verb.READ):
        due = min(failure.retry_at, state.read_at + _RECHECK)
    elif isinstance(state, NegState) and state.neg:
        due = state.health_at + period if state.contents_known else context.now
    return list(when_due(context, due, [Read(state.ref, urgent=True, poll=True)]))


def _last_backend(service: BackendState, lowered: Set[NegRef], peers: Sequence[NegState]) -> Problem:
    if unreadable := [state.ref for state in peers if Verb.READ in state.failures]:
        cause = f"NEG {some(unreadable)} cannot be read; check negsync's log and its IAM role"
    elif peers:
        names = some({state.ref.name for state in peers})
        cause = f"NEG {names} has no endpoint that works; check its pods and their health checks"
    else:
        cause = "no other backend would have any capacity; add one, or raise its capacity"
    subject = f"NEG {some({ref.name for ref in lowered})} keeps its capacity in {service.ref}"
    # It is transient because the first readings may be on their way.
    return Problem(Reason.LAST_BACKEND, f"{subject} until another backend works: {cause}", transient=True)
