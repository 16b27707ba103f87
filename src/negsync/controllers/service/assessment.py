"""Works out what a Service's Synced condition should say, and which Warnings the Service should have.

A plan reports the problems that have a known cause. Every other kind of waiting, such as throttling or a slow
operation, shows as a difference or a read that does not go away. So those are judged by their age alone.
"""

from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from negsync.controllers.service.record import Record
from negsync.model.objects import Condition
from negsync.model.problems import Notice, Problem, Reason, printable, some
from negsync.plan.observed import NEVER
from negsync.plan.result import Plan

# Slices that lag, and watches that reconnect, normally settle well within this.
_TOLERATED_SECONDS = 10.0
# This is a little longer, so that a problem which names the cause of a wait is reported instead of the wait.
_LONGEST_WAIT = 12.0
# A watch that is forbidden looks healthy for a moment after each list. That must not count as a recovery.
_RECOVERY = 2.0
_PROVISIONING_WARNING_AFTER = 60.0

_RANKS = {reason: rank for rank, reason in enumerate(Reason)}
_IN_SYNC = Condition(True, "Synced", "The NEGs follow the Service's ready endpoints")
_PROVISIONING = Condition(False, Reason.PROVISIONING.value, "The NEGs are being created and filled")
# Only a call that succeeds shows that one of these is over, and a new leader has yet to make that call.
_FAILED_CALLS = (Reason.PERMISSION_DENIED, Reason.QUOTA_EXCEEDED, Reason.CLOUD_ERROR)

_SLOW = "Google Cloud is slow, busy or throttling, or negsync is at its rate limit; negsync keeps trying"
_UNCHECKED = Problem(
    Reason.CLOUD_ERROR,
    "the NEGs cannot be checked, because a read of Google Cloud or of the Services is overdue;"
    " see negsync's log and its rate limits",
)
_STILL_PROVISIONING = Notice(
    Reason.PROVISIONING, "the NEGs have not been created and filled after a minute; run `negsync status`"
)
_KEEPS_CHANGING = Notice(
    Reason.WRITE_CONFLICT,
    "negsync's patches keep failing, because the Service changes faster than negsync sees it;"
    " look for a tool that keeps updating it, and check negsync's watch of Services",
    transient=True,
)


class Assessment(NamedTuple):
    condition: Condition | None
    warnings: list[Problem]
    # When this may change with no further event.
    review_at: float


def assess(
    record: Record, plan: Plan, stalled: Mapping[str, Problem], resync_period: float, now: float
) -> Assessment:
    """`stalled` has the zones whose drift checks have stopped."""
    found = {*plan.problems, *plan.notices, *_patch_problems(record, now)}
    due = _due_times(record, found, plan.incomplete, now)
    waits = dict(_waits(record, stalled, resync_period)) if plan.active or plan.finalizer else {}
    warnings, overdue = _reached(due, now), _reached(waits, now)
    problems = [each for each in warnings if not isinstance(each, Notice)]
    settled_at = _settled_at(record, plan, found, bool(problems or overdue), now)
    condition = record.condition or record.service.synced
    if not _may_still_hold(condition, plan, due, now):
        condition = _next_condition(condition, record, plan, problems, overdue, settled_at <= now)

    if condition and condition.reason == _PROVISIONING.reason:
        record.provisioning_since = min(record.provisioning_since, now)
        waits = {_STILL_PROVISIONING: record.provisioning_since + _PROVISIONING_WARNING_AFTER}
    else:
        record.provisioning_since = NEVER
    warnings += [] if problems else _reached(waits, now)
    review_at = _next_review(record, [*due.values(), *waits.values(), settled_at], now)
    return Assessment(condition, warnings, review_at)


def _next_review(record: Record, times: list[float], now: float) -> float:
    recoveries = (gone + _RECOVERY for _, gone in record.problems.values())
    return min((at for at in (*times, *recoveries) if at > now), default=NEVER)


def _reached(times: Mapping[Problem, float], now: float) -> list[Problem]:
    """Those whose time has come, with the most important first."""
    reached = (each for each, at in times.items() if at <= now)
    return sorted(reached, key=lambda each: (_RANKS[each.reason], each.message))


def _settled_at(record: Record, plan: Plan, found: Set[Problem], troubled: bool, now: float) -> float:
    """From when the condition may become True."""
    if troubled or record.has_new_neg or not all(isinstance(each, Notice) for each in found):
        record.untroubled_since = None
        return NEVER
    record.untroubled_since = since = record.untroubled_since or now
    if plan.incomplete or plan.undecided:
        return NEVER
    # A Service whose pods never stop changing always has a difference. After this wait, each difference
    # that it had while it was in trouble is either gone or overdue.
    return since + _LONGEST_WAIT if plan.differences else now


def _may_still_hold(before: Condition | None, plan: Plan, due: Mapping[Problem, float], now: float) -> bool:
    """Whether the condition names problems that a new leader, for example, may have yet to find again."""
    if before is None or before.reason in (_IN_SYNC.reason, _PROVISIONING.reason):
        return False
    return plan.incomplete or any(now < at and not isinstance(each, Notice) for each, at in due.items())


def _next_condition(
    before: Condition | None,
    record: Record,
    plan: Plan,
    problems: list[Problem],
    overdue: list[Problem],
    settled: bool,
) -> Condition | None:
    if problems and (plan.active or plan.finalizer):
        return _failing(problems)
    if not settled and _is_provisioning(record, plan, before):
        return _PROVISIONING
    if overdue:
        return _failing(overdue)
    if not plan.active and not plan.incomplete:
        return None
    return _IN_SYNC if settled else before


def _is_provisioning(record: Record, plan: Plan, before: Condition | None) -> bool:
    reason = before.reason if before else None
    filling = reason == _PROVISIONING.reason and bool(plan.differences)
    return plan.active and (record.has_new_neg or filling) and reason not in _FAILED_CALLS


def _failing(problems: list[Problem]) -> Condition:
    return Condition(False, problems[0].reason.value, printable("; ".join(each.message for each in problems)))


def _due_times(record: Record, found: Set[Problem], incomplete: bool, now: float) -> dict[Problem, float]:
    """When to report each problem. What an incomplete plan finds may be wrong, so it is waited out too."""
    known = {
        problem: (since, min(gone, now))
        for problem, (since, gone) in record.problems.items()
        if problem in found or problem.transient
        if now < gone + _RECOVERY
    }
    record.problems = known | {each: (known.get(each, (now,))[0], NEVER) for each in found}
    return {
        problem: at
        for problem, (since, gone) in record.problems.items()
        if (at := since + _TOLERATED_SECONDS * (problem.transient or incomplete)) <= gone
    }


def _waits(
    record: Record, stalled: Mapping[str, Problem], resync_period: float
) -> Iterator[tuple[Problem, float]]:
    """What to report about each kind of waiting, and from when."""
    if record.differences:
        # The message names no zone and no endpoint, or churn would keep changing the condition.
        names = some({ref.name for _, ref in record.negs}) or "the NEGs"
        since = min(min(each.values()) for each in record.differences.values())
        yield Problem(Reason.CLOUD_ERROR, f"changes to {names} are overdue: {_SLOW}"), since + _LONGEST_WAIT
    # Routine reads give way to all other calls, and after a restart a large cluster has minutes of them.
    # Meanwhile the zone's list vouches for the NEG's size, as it does between two resyncs.
    reads = [
        since + _LONGEST_WAIT + (0.0 if urgent else resync_period)
        for (_, urgent), since in record.reads.items()
    ]
    yield _UNCHECKED, min([*reads, record.undecided_since + _LONGEST_WAIT])
    for _, ref in record.negs if stalled else ():
        if problem := stalled.get(ref.zone):
            yield problem, 0.0


def _patch_problems(record: Record, now: float) -> Iterator[Problem]:
    metadata, condition = record.metadata_patches, record.condition_patches
    advice = "check negsync's RBAC, and the cluster's admission webhooks"
    if metadata.lost_race or condition.lost_race:
        yield _KEEPS_CHANGING
    if metadata.error and not metadata.lost_race:
        message = f"cannot patch the Service: {metadata.error}; {advice}"
        yield Problem(Reason.PERMISSION_DENIED, message, transient=True)
    # The permission to store a condition is optional, so a refusal matters only if it leaves a wrong one.
    if condition.error and not condition.lost_race and record.service.synced:
        message = f"the Synced condition is out of date, and cannot be patched: {condition.error}; {advice}"
        yield Notice(Reason.PERMISSION_DENIED, message, transient=True)
    for patches, what in ((metadata, "status annotations or finalizer"), (condition, "Synced condition")):
        if patches.in_conflict(now):
            yield Notice(
                Reason.WRITE_CONFLICT,
                f"something keeps undoing negsync's {what}, so negsync writes only twice a minute;"
                " the endpoints are still synced; make that operator, webhook or sync tool leave them alone",
            )
