"""Tells a Service about its plan: the finalizer, the status annotations, the conditions and Events."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from negsync.annotations.status import Status, read_status
from negsync.config.cluster import ClusterConfig
from negsync.controllers.service.assessment import assess
from negsync.controllers.service.patch_state import PatchState
from negsync.controllers.service.patcher import Patcher
from negsync.controllers.service.record import Record
from negsync.controllers.service.serving import serving_condition
from negsync.controllers.service.summaries import Summaries
from negsync.kube.events import Events
from negsync.kube.patches import Patches
from negsync.model import keys
from negsync.model.cloud import Write
from negsync.model.errors import KubeError
from negsync.model.objects import Condition, Service, once_per_version
from negsync.model.problems import MAX_MESSAGE, Notice, Problem, Reason, printable, some
from negsync.plan.observed import NEVER
from negsync.plan.result import Plan
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.scheduler import Scheduler

V = TypeVar("V")

# How often a condition that RBAC forbids is tried again: if the Service has a wrong one, and if it has none.
_DENIED_RETRY = 60.0
_DENIED_FIRST_RETRY = 600.0


class Reporter:
    def __init__(
        self,
        config: ClusterConfig,
        patches: Patches,
        patcher: Patcher,
        events: Events,
        stalled: Callable[[str], Mapping[str, Problem]],
        scheduler: Scheduler,
        clock: Clock,
    ) -> None:
        """`stalled` returns the zones of a project whose drift checks have stopped."""
        self._settings = config.settings
        self._cluster_id = config.cluster_id
        self._patches = patches
        self._patcher = patcher
        self._events = events
        self._stalled = stalled
        self._clock = clock
        self._summaries = Summaries(events, scheduler, clock)
        self._denial_logged = False

    def report(self, record: Record, plan: Plan) -> float:
        """Returns when to report again, even if nothing happens."""
        again = NEVER if record.patching else self._store_metadata(record, plan)
        review_at = self._assess(record, plan)
        retry_at = NEVER if record.patching else self._store_conditions(record, plan)
        return min(again, review_at, retry_at)

    def write_succeeded(self, record: Record, write: Write) -> None:
        """Runs on the executor's thread."""
        self._summaries.count(record.service, write)

    def left_behind(self, record: Record, names: set[str]) -> None:
        if names:
            message = f"the Service went before its NEGs were released; empty or delete {some(names)} by hand"
            self._events.record(record.service, Reason.LEFT_BEHIND, message, warning=True)

    def _assess(self, record: Record, plan: Plan) -> float:
        record.condition, warnings, review_at = assess(
            record, plan, self._stalled(record.project), self._settings.resync_period, self._clock.now()
        )
        for warning in warnings:
            if warning not in record.announced and not _is_stored(record, warning):
                self._events.record(record.service, warning.reason, printable(warning.message), warning=True)
        # A problem that an incomplete plan lacks may not be over.
        record.announced = frozenset((*warnings, *(record.announced if plan.incomplete else ())))
        return review_at

    def _store_metadata(self, record: Record, plan: Plan) -> float:
        """Returns when to try again."""
        service, state, wanted = record.service, record.metadata_patches, (plan.memory.status, plan.finalizer)
        if _has(service, *wanted):
            state.found(wanted)
            return NEVER
        now = self._clock.now()
        if state.accepted and not _has(service, *state.accepted):
            state.found_undone(now)
        # The patch that lets a Service go cannot be undone, so a conflict need not hold it up.
        leaving = service.deleted and not plan.finalizer and keys.FINALIZER in service.finalizers
        if now < (due_at := state.due_at(service.version)) and (state.error or not leaving):
            return due_at
        # Events compare with the last accepted patch, so that restoring an undone one records no Event.
        earlier = state.accepted[0] if state.accepted else read_status(service.annotations)
        request = partial(self._patch_metadata, service, plan, earlier)
        self._patcher.send(record, request, partial(self._patch_ended, record, service, state, wanted))
        return NEVER

    def _patch_metadata(self, service: Service, plan: Plan, earlier: Status) -> Service:
        """Runs on the patcher's thread."""
        status = plan.memory.status
        patched = self._patches.metadata(service, status.changes_to(service), plan.finalizer)
        if service.deleted and not plan.finalizer:
            # The API server answers the patch that lets an object go with the object from before it.
            annotations = {
                key: value for key, value in patched.annotations.items() if key not in keys.WRITTEN_KEYS
            }
            others = tuple(name for name in patched.finalizers if name != keys.FINALIZER)
            patched = replace(
                patched, finalizers=others, annotations=patched.annotations if others else annotations
            )
        before, after = set(earlier.names.values()), set(status.names.values())
        if after - before:
            self._events.record(service, "NegsReady", f"{some(after - before)} in {some(status.zones)}")
        if before - after:
            self._events.record(service, "NegsReleased", f"no longer keeping {some(before - after)}")
        return patched

    def _store_conditions(self, record: Record, plan: Plan) -> float:
        """Returns when to try again."""
        service, state, now = record.service, record.condition_patches, self._clock.now()
        synced = record.condition
        serving = synced and serving_condition(service, plan, self._cluster_id)
        stored, wanted = _timeless(service.synced, service.serving), _timeless(synced, serving)
        if stored == wanted or (service.deleted and keys.FINALIZER not in service.finalizers):
            state.found(wanted)
            return NEVER
        if state.accepted and stored != state.accepted:
            state.found_undone(now)
        if now < (due_at := state.due_at(service.version)):
            return due_at
        dated = self._dated(synced, service.synced), self._dated(serving, service.serving)
        request = partial(self._patches.conditions, service, *dated)
        outcome = partial(self._patch_ended, record, service, state, wanted)
        self._patcher.send(record, request, outcome, optional=True)
        return NEVER

    def _dated(self, wanted: Condition | None, stored: Condition | None) -> Condition | None:
        """The time of a condition changes only with its status."""
        if wanted and stored and (wanted.holds, wanted.unknown) == (stored.holds, stored.unknown):
            return replace(wanted, since=stored.since)
        return wanted and replace(wanted, since=self._clock.wall())

    def _patch_ended(
        self, record: Record, sent: Service, state: PatchState[V], wanted: V, result: Service | KubeError
    ) -> None:
        now, cap = self._clock.now(), self._settings.reconcile_requeue_delay_seconds
        if not isinstance(result, KubeError):
            record.patched(sent, result)
            state.patched(wanted, now)
        elif result.status == 403 and state is record.condition_patches:
            delay = _DENIED_RETRY if sent.synced else _DENIED_FIRST_RETRY
            state.failed(result, sent.version, now, state.backoff.failed(self._clock, delay, delay))
            if not self._denial_logged:
                self._denial_logged = True
                log.warning(
                    "The Synced condition needs the permission to patch services/status", error=str(result)
                )
        else:
            state.failed(result, sent.version, now, state.backoff.failed(self._clock, cap))


def is_recorded(record: Record, plan: Plan) -> bool:
    """Whether the Service already has the plan's finalizer and status annotations."""
    return _has(record.service, plan.memory.status, plan.finalizer)


def _has(service: Service, status: Status, finalizer: bool) -> bool:
    if finalizer != (keys.FINALIZER in service.finalizers):
        return False
    return status == _clean_status(service) or not status.changes_to(service)


@once_per_version
def _clean_status(service: Service) -> Status | None:
    """The stored status, if it needs no patch. Comparing with it saves writing JSON at each reconcile."""
    stored = read_status(service.annotations)
    return None if stored.changes_to(service) else stored


def _timeless(*conditions: Condition | None) -> tuple[Condition | None, ...]:
    return tuple(each and replace(each, since=0.0) for each in conditions)


def _is_stored(record: Record, problem: Problem) -> bool:
    """Whether the stored condition tells of the problem, which an earlier leader has then announced."""
    stored = record.service.synced
    if stored is None or stored.holds:
        return False
    # A message that was shortened may have lost this problem's text.
    shortened = len(stored.message) == MAX_MESSAGE and _timeless(stored) == _timeless(record.condition)
    return printable(problem.message) in stored.message or (shortened and not isinstance(problem, Notice))
