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
from negsync.plan.known import NEVER
from negsync.plan.plan import Plan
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

    def is_recorded(self, record: Record, plan: Plan) -> bool:
        service = record.service
        same_finalizer = plan.finalizer == (keys.FINALIZER in service.finalizers)
        return same_finalizer and not plan.memory.status.changes_from(service.annotations)

    def report(self, record: Record, plan: Plan) -> float:
        """Returns when the verdict may change with no further event."""
        look_again = NEVER if plan.blind else self._judge(record, plan)
        if self._term.held():
            try:
                if not self.is_recorded(record, plan):
                    self._record(record, plan)
            finally:
                if not plan.blind:
                    self._store_condition(record)
        return look_again

    def _judge(self, record: Record, plan: Plan) -> float:
        now, stored = self._clock.now(), record.service.synced
        record.problems = {problem: record.problems.get(problem, now) for problem in plan.problems}
        ripe_at = {
            problem: since + (_PATIENCE if problem.patient else 0.0)
            for problem, since in record.problems.items()
        }
        problems = sorted((each for each, at in ripe_at.items() if at <= now), key=_rank)
        look_again = min((at for at in ripe_at.values() if at > now), default=NEVER)
        self._announce(record, [*problems, *plan.notices])

        untroubled_since = now if record.untroubled_since is None else record.untroubled_since
        record.untroubled_since = None if problems else untroubled_since
        before = record.condition or stored
        if not plan.active:
            record.condition = None
        elif problems:
            message = "; ".join(problem.message for problem in problems)[:_MAX_MESSAGE]
            record.condition = Condition(False, str(problems[0].reason), message)
        elif plan.problems:
            record.condition = before
        elif (before and before.holds) or not plan.differences:
            record.condition = _IN_SYNC
        elif plan.memory.status and now >= untroubled_since + _PATIENCE:
            # A Service whose pods never stop changing always has work in flight.
            record.condition = _IN_SYNC
        else:
            record.condition = before
            if plan.memory.status:
                look_again = min(look_again, untroubled_since + _PATIENCE)
        return look_again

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


def _rank(problem: Problem) -> tuple[int, str]:
    return list(Reason).index(problem.reason), problem.message
