"""When a call that has failed is tried again. Each function returns the resource's new entry."""

from collections.abc import Set

from msgspec.structs import replace

from negsync.cloudcache.after_writes import S
from negsync.model.cloud import Verb
from negsync.model.errors import CloudError, Fault
from negsync.plan.observed import LONG_AGO, Failure, PendingOperation
from negsync.runtime.clock import Backoff, Clock
from negsync.runtime.logs import log

# How often a call is tried again when only a person can make it succeed.
SLOW_RETRY = 60.0


def with_failure(state: S, verb: Verb, error: CloudError, clock: Clock, backoff_cap: float) -> S:
    count = state.failures[verb].count if verb in state.failures else 0
    lasting = error.fault in (Fault.DENIED, Fault.QUOTA, Fault.IN_USE) or (
        # The network is missing, or a backend does not suit its backend service.
        error.fault in (Fault.INVALID, Fault.NOT_FOUND) and verb in (Verb.CREATE, Verb.PATCH)
    )
    if lasting:
        backoff = Backoff(count).failed(clock, cap=SLOW_RETRY, first=SLOW_RETRY)
    else:
        backoff = Backoff(count).failed(clock, cap=backoff_cap)
    report = log.debug if error.fault in (Fault.IN_USE, Fault.BUSY, Fault.CONFLICT) else log.warning
    report("A Compute call failed", verb=str(verb), resource=str(state.ref), error=str(error))
    failure = Failure(error, backoff.failures, lasting, backoff.until)
    return replace(state, failures={**state.failures, verb: failure})


def without_backoff(state: S, verbs: Set[Verb], now: float) -> S:
    failures = {
        verb: replace(each, retry_at=min(now, each.retry_at)) if verb in verbs else each
        for verb, each in state.failures.items()
        # A call that nobody has retried for so long belongs to some earlier change, and is forgotten.
        if verb not in verbs or each.retry_at >= now - SLOW_RETRY
    }
    return replace(state, failures=failures)


def after_operation(state: S, operation: PendingOperation, error: CloudError | None, now: float) -> S:
    """A call that was refused because the resource was busy with this operation can now be retried."""
    ran = operation.accepted <= now
    failures = {
        verb: replace(each, retry_at=LONG_AGO) if ran and each.error.fault is Fault.BUSY else each
        for verb, each in state.failures.items()
        if error or verb is not operation.write.verb
    }
    return replace(state, failures=failures)
