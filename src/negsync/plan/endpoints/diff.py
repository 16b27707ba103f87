"""The attaches and detaches that bring one zonal NEG to its desired contents."""

from collections.abc import Iterator, Set

from negsync.model.cloud import ENDPOINTS_PER_CALL, ENDPOINTS_PER_NEG, Change, Endpoint, Verb
from negsync.model.problems import Problem, Reason, some
from negsync.plan.calls import after_backoff, refresh_contents, report_failure, when_due
from negsync.plan.inputs import Context
from negsync.plan.observed import DRAINING_AFTER, NegState
from negsync.plan.result import Difference, Flag, Intent, Item, Requeue, Step

# The gap between one NEG's writes in one direction. Changes that arrive within it share a batch.
_PACE = 1.0
# How many of a NEG's refused endpoints are tried again at a time.
_REFUSED_PER_ROUND = 5
_DRIFT_WINDOW = 1800.0
_DRIFTS_OF_A_SECOND_WRITER = 3


def plan_endpoints(
    context: Context,
    state: NegState,
    wanted: Set[Endpoint],
    unwanted: Set[Endpoint],
    take_back: Set[Endpoint] = frozenset(),
) -> Iterator[Item]:
    """Attaches `wanted` and detaches `unwanted`. Anything else that is attached stays.

    `take_back` has wanted endpoints that are being removed by a detach which this process cannot follow.
    """
    ref = state.ref
    yield Intent(ref, Verb.ATTACH, wanted)
    yield Intent(ref, Verb.DETACH, unwanted)
    if state.endpoints is None:
        if state.size != len(wanted) or context.changed:
            yield Difference(ref, {Verb.READ})
        yield from refresh_contents(context, state, urgent=state.size != len(wanted), expected=wanted)
        return
    yield from refresh_contents(context, state, expected=wanted)
    yield from _report_neg(context, state, wanted)
    missing = wanted - state.staying()
    take_back = take_back - state.blocked_by_drain
    if not (missing or unwanted or take_back):
        return
    yield Difference(ref, missing | (unwanted - state.in_flight(Verb.DETACH, accepted_by=context.now)))
    yield from _report_writes(state, Verb.ATTACH, missing)
    yield from _report_writes(state, Verb.DETACH, unwanted)
    if not state.stale:
        yield from _writes(context, state, missing, unwanted, take_back)


def _writes(
    context: Context,
    state: NegState,
    missing: Set[Endpoint],
    unwanted: Set[Endpoint],
    take_back: Set[Endpoint],
) -> Iterator[Item]:
    attaching, detaching = state.in_flight(Verb.ATTACH), state.in_flight(Verb.DETACH)
    to_attach = missing - attaching - detaching
    room = max(0, ENDPOINTS_PER_NEG - len(state.endpoints or ()) - len(attaching))
    if len(to_attach) > room:
        to_attach = set(sorted(to_attach)[:room])
    # A drain may last an hour. If an endpoint is wanted again meanwhile, ask once to take it back.
    for detach in state.operations(Verb.DETACH):
        if candidates := (detach.endpoints & missing) - attaching - state.blocked_by_drain:
            if context.now < detach.accepted + DRAINING_AFTER:
                yield Requeue(detach.accepted + DRAINING_AFTER)
            else:
                take_back = take_back | candidates
    # Attaches go first. If the cloud takes one operation at a time, a drain must not get ahead of them.
    for verb, endpoints, apart in (
        (Verb.ATTACH, to_attach, take_back),
        (Verb.DETACH, unwanted - attaching - detaching, set()),
    ):
        if endpoints or apart:
            yield from after_backoff(context, state, verb, _batches(context, state, verb, endpoints, apart))


def _batches(
    context: Context, state: NegState, verb: Verb, endpoints: Set[Endpoint], apart: Set[Endpoint]
) -> Iterator[Item]:
    """The endpoints in `apart` get batches of their own, so that their refusal holds up no others."""

    def steps(group: Set[Endpoint], urgent: bool) -> Iterator[Step]:
        ordered = sorted(group)
        for start in range(0, len(ordered), ENDPOINTS_PER_CALL):
            yield Step(
                Change(verb, state.ref, frozenset(ordered[start : start + ENDPOINTS_PER_CALL])), urgent
            )

    batch = state.batch(verb)
    refused = [endpoint for endpoint in batch.refused if endpoint in endpoints]
    fresh = endpoints - set(refused)
    suspects: list[Step] = []
    for half in batch.suspects:
        suspects += steps(fresh & half, urgent=False)
        fresh -= half
    if fresh or apart:
        yield from when_due(context, batch.last_sent + _PACE, [*steps(fresh, True), *steps(apart, True)])
    yield from suspects
    if refused:
        retries = (step for endpoint in refused[:_REFUSED_PER_ROUND] for step in steps({endpoint}, False))
        yield from when_due(context, batch.retry_refused_at, retries)


def _report_writes(state: NegState, verb: Verb, endpoints: Set[Endpoint]) -> Iterator[Item]:
    if endpoints:
        yield from report_failure(state, verb)
    reasons = state.batch(verb).refused
    if refused := [endpoint for endpoint in reasons if endpoint in endpoints]:
        # The list that is under way may show that the write was not needed at all.
        if state.stale and Verb.READ not in state.failures:
            yield Flag.INCOMPLETE
        message = f"{state.ref} refuses to {verb} {some(refused)}: {reasons[min(refused)]}"
        yield Problem(Reason.ENDPOINTS_REFUSED, message)


def _report_neg(context: Context, state: NegState, wanted: Set[Endpoint]) -> Iterator[Item]:
    if len(wanted) > ENDPOINTS_PER_NEG:
        yield Problem(
            Reason.TOO_MANY_ENDPOINTS,
            f"{state.ref} is full at 10,000 endpoints, and the rest get no traffic; map them to more zones",
        )
    recent = state.drifts[-_DRIFTS_OF_A_SECOND_WRITER:]
    if len(recent) == _DRIFTS_OF_A_SECOND_WRITER and context.now < recent[0] + _DRIFT_WINDOW:
        yield Requeue(recent[0] + _DRIFT_WINDOW)
        yield Problem(
            Reason.SECOND_WRITER,
            f"a second writer keeps changing {state.ref}; look for another controller, or Terraform",
        )
