"""Reconciles one Service: gather the input, plan, execute, report. It never waits for the cloud."""

from functools import partial

from negsync.annotations.marker import read_marker
from negsync.cloudcache.cache import SLOW_RETRY
from negsync.cloudcache.executor import Executor
from negsync.cloudcache.writer import Origin, log_preview
from negsync.controllers.gates.waits import Waits
from negsync.controllers.inputs import Inputs
from negsync.controllers.service.record import Record
from negsync.controllers.service.reporter import Reporter, is_recorded
from negsync.controllers.service.triggers import Trigger, Triggers
from negsync.model import keys
from negsync.model.cloud import Verb, Write
from negsync.model.objects import Key
from negsync.model.problems import Reason
from negsync.plan.endpoints.table import Table
from negsync.plan.endpoints.transitions import unlisted_ips
from negsync.plan.observed import NEVER
from negsync.plan.preview import preview_service
from negsync.plan.read_only import plan_read_only
from negsync.plan.result import Memory, Plan, Step
from negsync.plan.service import plan_service
from negsync.runtime.clock import Clock


class Reconciler:
    def __init__(
        self,
        inputs: Inputs,
        triggers: Triggers,
        executor: Executor,
        reporter: Reporter,
        waits: Waits,
        clock: Clock,
    ) -> None:
        self._inputs = inputs
        self._triggers = triggers
        self._executor = executor
        self._reporter = reporter
        self._waits = waits
        self._clock = clock
        self._dry_run = inputs.config.settings.dry_run
        # Only the worker that holds a key changes its record.
        self.records: dict[Key, Record] = {}

    def reconcile(self, key: Key) -> float | None:
        """Returns the seconds after which to reconcile again, even if nothing happens."""
        # Taken before the caches are read, so that no change can fall between the two.
        trigger = self._triggers.take(key)
        if (record := self._record_of(key)) is None:
            return self._reconcile_unserved(key)
        if trigger.since is not None:
            record.changed_at = record.changed_at or trigger.since
            self._inputs.cache.retry_now(key, trigger.retry)

        now = self._clock.now()
        self._inputs.reserve_quota(record.service, record.memory)
        given = self._inputs.for_service(
            record.service,
            record.memory,
            now,
            changed=bool(record.changed_at),
            awaited=self._waits.awaited(key),
        )
        plan = plan_service(given)
        record.take(plan, now)
        self._waits.publish(key, plan.memory.tables, now)
        self._triggers.watch_ips(key, unlisted_ips(plan.memory.tables))

        again = plan.requeue_at
        if not self._dry_run:
            again = min(again, self._reporter.report(record, plan))
        elif not plan.incomplete:
            log_preview(key, writes := preview_service(given, plan), record.previewed)
            record.previewed = writes

        steps = [] if self._dry_run else _startable(record, plan, now)
        succeeded = partial(self._reporter.write_succeeded, record)
        origin = Origin(key, key, partial(self._still_right, record, trigger), record.since, succeeded)
        self._executor.execute(origin, given.observed, plan, steps)

        # A rival that this process cannot see may have gone.
        if any(problem.reason is Reason.CONFLICT for problem in plan.problems):
            again = min(again, now + self._clock.jitter(SLOW_RETRY))
        return None if again == NEVER else max(0.0, again - self._clock.now())

    def _reconcile_unserved(self, key: Key) -> float | None:
        """The NEGs of another shard's Service are read for as long as a gate waits for them."""
        service, awaited = self._inputs.watcher.services.get(key), self._waits.awaited(key)
        if service is None or not awaited:
            self._forget(key)
            self._triggers.forget(key)
            return None
        self.records.pop(key, None)
        memory, now = Memory(tables=self._waits.tables(key)), self._clock.now()
        given = self._inputs.for_service(service, memory, now, awaited=awaited)
        items = list(plan_read_only(given))
        tables = {item.port: item for item in items if isinstance(item, Table)}
        plan = Plan.of(items, memory, finalizer=False, active=False)
        self._waits.publish(key, tables, now)
        self._executor.execute(Origin(key, key), given.observed, plan, ())
        return min(plan.requeue_at - now, SLOW_RETRY)

    def _record_of(self, key: Key) -> Record | None:
        """None if the Service is gone, or is not one that this process serves."""
        service = self._inputs.watcher.services.get(key)
        if service is None or not self._inputs.config.in_shard(service):
            return None
        # After a broken watch, a Service that was deleted and created again arrives as a mere change.
        if key in self.records and self.records[key].service.uid != service.uid:
            self._forget(key)
        record = self.records.setdefault(key, Record(service))
        record.see(service)
        return record if self._inputs.is_ours(record.service) or record.memory.owned else None

    def _forget(self, key: Key) -> None:
        record = self.records.pop(key, None)
        cached = self._inputs.watcher.services.get(key)
        gone = record and (cached is None or cached.uid != record.service.uid)
        if (
            record
            and gone
            and keys.FINALIZER in record.service.finalizers
            and not (self._dry_run or record.patching)
        ):
            # Someone removed the finalizer, and the garbage collector finds only NEGs that have a marker.
            negs = filter(None, (self._inputs.cache.neg(ref).neg for _, ref in record.negs))
            self._reporter.left_behind(
                record, {neg.ref.name for neg in negs if not read_marker(neg.description)}
            )
        self._executor.forget(key)
        self._waits.publish(key, {}, self._clock.now())

    def _still_right(self, record: Record, trigger: Trigger, write: Write) -> bool:
        """Runs on the executor's thread. If Kubernetes has changed since the plan, it plans again."""
        service = record.service
        if self._triggers.is_latest(service.key, trigger):
            return True
        cached = self._inputs.watcher.services.get(service.key)
        if cached is None or cached.uid != service.uid or not self._inputs.config.in_shard(cached):
            return False
        latest = service if cached.version in record.superseded else cached
        given = self._inputs.for_service(latest, record.memory, self._clock.now())
        return plan_service(given).permits(write)


def _startable(record: Record, plan: Plan, now: float) -> list[Step]:
    if not any(step.record_first for step in plan.steps) or is_recorded(record, plan):
        return list(plan.steps)
    patches = record.metadata_patches
    in_conflict = patches.in_conflict(now)
    # What something keeps undoing is never found on the Service, so it is enough that it was accepted.
    if in_conflict and record.had_finalizer and patches.accepted == (plan.memory.status, plan.finalizer):
        return list(plan.steps)
    # If the Service cannot be patched, holding attaches back while detaches go on would empty its NEGs.
    exempt = Verb.ATTACH if in_conflict or patches.refused else None
    return [step for step in plan.steps if not step.record_first or step.write.verb is exempt]
