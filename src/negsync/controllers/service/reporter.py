"""Tells a Service about its plan: the finalizer, the status annotations, the Synced condition and Events."""

from msgspec.structs import replace

from negsync.annotations.status import read_status
from negsync.controllers.service.record import Record
from negsync.kube.events import Events
from negsync.kube.lease import Term
from negsync.kube.patches import Patches
from negsync.model import keys
from negsync.model.errors import KubeError
from negsync.model.objects import Condition
from negsync.model.problems import Problem, Reason, some
from negsync.plan.observed import NEVER
from negsync.plan.result import Plan
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log

# Slices that lag, and the first attaches, normally settle well within this.
_PATIENCE = 10.0
_DENIED_RETRY = 600.0
_MAX_MESSAGE = 4000
_IN_SYNC = Condition(True, "Synced", "The NEGs follow the Service's ready endpoints")


class Reporter:
    def __init__(self, patches: Patches, events: Events, term: Term, clock: Clock) -> None:
        self._patches = patches
        self._events = events
        self._term = term
        self._clock = clock
        self._condition_denied_until: float | None = None

    def report(self, record: Record, plan: Plan) -> float:
        """Returns the time at which the condition may change with no further event."""
        again = NEVER if plan.incomplete else self._update_condition(record, plan)
        if self._term.held():
            try:
                if not is_recorded(record, plan):
                    self._record(record, plan)
            finally:
                if not plan.incomplete:
                    self._store_condition(record)
        return again

    def left_behind(self, record: Record, names: set[str]) -> None:
        if names:
            message = f"the Service went before its NEGs were released; empty or delete {some(names)} by hand"
            self._events.record(record.service, Reason.LEFT_BEHIND, message, warning=True)

    def _update_condition(self, record: Record, plan: Plan) -> float:
        now = self._clock.now()
        record.problems = {problem: record.problems.get(problem, now) for problem in plan.problems}
        due = {problem: since + _PATIENCE * problem.patient for problem, since in record.problems.items()}
        problems = sorted((each for each, at in due.items() if at <= now), key=_rank)
        self._announce(record, [*problems, *plan.notices])
        record.untroubled_since = None if problems else record.untroubled_since or now
        # A Service whose pods never stop changing always has work in flight,
        # so that is waited for only a while.
        settled_at = (record.untroubled_since or now) + _PATIENCE if plan.memory.status.names else NEVER
        record.condition = _condition(
            plan, problems, record.condition or record.service.synced, now >= settled_at
        )
        waiting = plan.active and not plan.problems and record.condition != _IN_SYNC
        return min((at for at in (*due.values(), *[settled_at] * waiting) if at > now), default=NEVER)

    def _announce(self, record: Record, problems: list[Problem]) -> None:
        stored = record.service.synced
        for problem in problems:
            # What the condition says already was announced by an earlier leader.
            if problem not in record.announced and not (stored and problem.message in stored.message):
                self._events.record(record.service, problem.reason, problem.message, warning=True)
        record.announced = frozenset(problems)

    def _record(self, record: Record, plan: Plan) -> None:
        service, status = record.service, plan.memory.status
        before, after = set(read_status(service.annotations).names.values()), set(status.names.values())
        patched = self._patches.metadata(service, status.changes_from(service.annotations), plan.finalizer)
        if service.deleted and not plan.finalizer:
            # The API server answers the patch that lets an object go with the object from before it.
            annotations = {
                key: value for key, value in patched.annotations.items() if key not in keys.STATUS_KEYS
            }
            others = tuple(name for name in patched.finalizers if name != keys.FINALIZER)
            patched = replace(
                patched, finalizers=others, annotations=patched.annotations if others else annotations
            )
        record.patched(patched)
        if after - before:
            self._events.record(service, "NegsReady", f"{some(after - before)} in {some(status.zones)}")
        if before - after:
            self._events.record(service, "NegsReleased", f"no longer keeping {some(before - after)}")

    def _store_condition(self, record: Record) -> None:
        service, wanted, now = record.service, record.condition, self._clock.now()
        stored = service.synced
        same = (wanted and replace(wanted, since=0.0)) == (stored and replace(stored, since=0.0))
        leaving = service.deleted and keys.FINALIZER not in service.finalizers
        if same or leaving or now < (self._condition_denied_until or now):
            return
        if wanted:
            wanted = replace(
                wanted, since=stored.since if stored and stored.holds == wanted.holds else self._clock.wall()
            )
        try:
            record.patched(self._patches.synced(service, wanted))
        except KubeError as error:
            if error.status != 403:
                raise
            if self._condition_denied_until is None:
                log.warning(
                    "The Synced condition needs the permission to patch services/status", error=str(error)
                )
            self._condition_denied_until = now + _DENIED_RETRY


def is_recorded(record: Record, plan: Plan) -> bool:
    """Whether the Service already has the plan's finalizer and status annotations."""
    same_finalizer = plan.finalizer == (keys.FINALIZER in record.service.finalizers)
    return same_finalizer and not plan.memory.status.changes_from(record.service.annotations)


def _condition(
    plan: Plan, problems: list[Problem], before: Condition | None, settled: bool
) -> Condition | None:
    if not plan.active:
        return None
    if problems:
        message = "; ".join(problem.message for problem in problems)[:_MAX_MESSAGE]
        return Condition(False, str(problems[0].reason), message)
    in_sync = (before and before.holds) or not plan.differences or settled
    return _IN_SYNC if in_sync and not plan.problems else before


def _rank(problem: Problem) -> tuple[int, str]:
    return list(Reason).index(problem.reason), problem.message
