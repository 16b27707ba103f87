"""The rules that all planned reads and writes share: backing off, and reporting failures."""

from collections.abc import Iterable, Iterator, Set

from negsync.model.cloud import Create, Delete, Endpoint, Verb
from negsync.model.errors import CloudError, Fault
from negsync.model.problems import Problem, Reason
from negsync.plan.inputs import Context
from negsync.plan.observed import Freshness, NegState, ResourceState
from negsync.plan.result import Flag, Intent, Item, Read, Requeue, Step

# A passing failure is reported only once it has come back this often, so that the condition does not flap.
_TOLERATED_FAILURES = 3
# These pass by themselves. A write that they hold up for long is reported by the age of its difference.
_PASSING = (Fault.BUSY, Fault.THROTTLED, Fault.CONFLICT)
_ADVICE = {
    Fault.DENIED: (Reason.PERMISSION_DENIED, "check negsync's credentials and IAM role"),
    Fault.QUOTA: (Reason.QUOTA_EXCEEDED, "raise the quota, or free some"),
}
_ACTIONS = {Verb.ATTACH: "attach to", Verb.DETACH: "detach from", Verb.PATCH: "update"}


def when_due(context: Context, time: float, items: Iterable[Item]) -> Iterable[Item]:
    """The items if that time has come, and otherwise a request to plan again then."""
    return items if time <= context.now else [Requeue(time)]


def cloud_problem(action: str, error: CloudError, *, transient: bool = False) -> Problem:
    reason, advice = _ADVICE.get(error.fault, (Reason.CLOUD_ERROR, "negsync keeps trying"))
    message = f"cannot {action}: {str(error).rstrip('.')}; {advice}"
    return Problem(reason, message, transient and reason is Reason.CLOUD_ERROR)


def report_failure(state: ResourceState, verb: Verb) -> Iterator[Item]:
    """A failure is reported until a call succeeds, so that each retry does not change the condition."""
    failure = state.failures.get(verb)
    matters = failure and (failure.lasting or failure.count >= _TOLERATED_FAILURES)
    # A NEG in use has a message of its own.
    if failure and matters and failure.error.fault is not Fault.IN_USE:
        passing = failure.error.fault in _PASSING
        if verb is Verb.READ or not passing:
            yield cloud_problem(f"{_ACTIONS.get(verb, verb)} {state.ref}", failure.error, transient=passing)


def after_backoff(
    context: Context, state: ResourceState, verb: Verb, items: Iterable[Item]
) -> Iterable[Item]:
    if failure := state.failures.get(verb):
        return [*report_failure(state, verb), *when_due(context, failure.retry_at, items)]
    return items


def read(context: Context, state: ResourceState, request: Read, *, first: bool = False) -> Iterator[Item]:
    if first and Verb.READ not in state.failures:
        yield Flag.INCOMPLETE
    yield from after_backoff(context, state, Verb.READ, [request])


def confirm_negs(context: Context) -> Iterator[Item]:
    """Reads every observed NEG whose very existence is in doubt."""
    for zones in context.observed.negs.values():
        for state in zones.values():
            if state.unconfirmed:
                yield from read(context, state, Read(state.ref, urgent=True))


def refresh_contents(
    context: Context, state: NegState, *, urgent: bool = False, expected: Set[Endpoint] = frozenset()
) -> Iterable[Item]:
    """Lists the NEG's endpoints if they are unknown, in doubt, or due for a routine check."""
    doubted = state.freshness >= Freshness.SUSPECT
    if state.endpoints is None or doubted:
        request = Read(state.ref, urgent or doubted or context.changed, expected)
        return read(context, state, request, first=state.endpoints is None)
    return when_due(context, state.check_at, read(context, state, Read(state.ref, False, expected)))


def create_or_delete(context: Context, write: Create | Delete) -> Iterator[Item]:
    state, creating = context.observed.neg(write.resource), isinstance(write, Create)
    yield Intent(state.ref, write.verb)
    busy = state.unconfirmed or any(each.write.verb is not Verb.DETACH for each in state.pending)
    step = Step(write, urgent=creating or write.verb not in state.failures, record_first=creating)
    yield from after_backoff(context, state, write.verb, [] if busy else [step])
