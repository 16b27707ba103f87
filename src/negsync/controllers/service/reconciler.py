"""Reconciles one Service: gather the input, plan, execute, report. It never waits for the cloud."""

from collections.abc import Iterable, Sequence
from functools import partial

from negsync.annotations.marker import read_marker
from negsync.cloudcache.failures import SLOW_RETRY
from negsync.cloudcache.writer import Requester, log_preview
from negsync.controllers.gates.waits import Waits
from negsync.controllers.inputs import Inputs
from negsync.controllers.projects import Projects
from negsync.controllers.service.record import Record
from negsync.controllers.service.reporter import Reporter, is_recorded
from negsync.controllers.service.triggers import Trigger, Triggers
from negsync.model import keys
from negsync.model.cloud import Verb, Write
from negsync.model.objects import Key
from negsync.model.problems import Reason
from negsync.plan.endpoints.transitions import unlisted_ips
from negsync.plan.observed import NEVER
from negsync.plan.preview import preview_projects
from negsync.plan.projects import plan_projects
from negsync.plan.result import Memory, Plan, Step
from negsync.runtime.clock import Clock


class Reconciler:
    def __init__(
        self,
        inputs: Inputs,
        triggers: Triggers,
        projects: Projects,
        reporter: Reporter,
        waits: Waits,
        clock: Clock,
    ) -> None:
        self._inputs = inputs
        self._triggers = triggers
        self._projects = projects
        self._reporter = reporter
        self._waits = waits
        self._clock = clock
        self._dry_run = inputs.config.settings.dry_run
        # Only the worker that holds a key changes its record.
        self.records: dict[Key, Record] = {}
        # The same for the Services of other shards, whose NEGs are read while a gate waits for them.
        self._unserved: dict[Key, Memory] = {}

    def reconcile(self, key: Key) -> float | None:
        """Returns the seconds after which to reconcile again, even if nothing happens."""
        # Taken before the caches are read, so that no change can fall between the two.
        trigger = self._triggers.take(key)
        if (record := self._record_of(key)) is None:
            return self._reconcile_unserved(key)
        if trigger.since is not None:
            record.changed_at = record.changed_at or trigger.since
            for project in record.memory.parts:
                self._inputs.caches[project].retry_now(key, trigger.retry)

        now = self._clock.now()
        self._inputs.reserve_quota(record.service, record.memory)
        inputs = self._inputs.for_service(
            record.service,
            record.memory,
            now,
            changed=bool(record.changed_at),
            awaited=self._waits.awaited(key),
            watched_negs=self._waits.watched_negs,
        )
        plan = plan_projects(inputs)
        self._announce(key, record.memory, plan.memory, now, inputs[0].ips_without_pod)
        record.take(plan, now)

        again = plan.requeue_at
        if not self._dry_run:
            again = min(again, self._reporter.report(record, plan))
        elif not plan.incomplete:
            writes = preview_projects(inputs, plan)
            for project, there in writes.items():
                log_preview(key, project, there, record.previewed.get(project, []))
            record.previewed = writes

        succeeded = partial(self._reporter.write_succeeded, record)
        for given in inputs:
            project, caller = given.config.project, self._projects.caller(given.config, key)
            part, still_right = plan.parts[project], partial(self._still_right, record, trigger, project)
            steps = () if self._dry_run else _startable(record, plan, part.steps, now)
            requester = Requester(key, caller, still_right, record.since, succeeded)
            self._projects.executors[project].execute(requester, given.observed, part, steps)

        # The other party to a conflict may go away without any event that this process sees.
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
        if key in self.records:
            self._forget(key)
        memory, now = self._unserved.get(key) or Memory(), self._clock.now()
        inputs = self._inputs.for_service(service, memory, now, awaited=awaited)
        plan = plan_projects(inputs)
        self._unserved[key] = plan.memory
        self._announce(key, memory, plan.memory, now)
        for given in inputs:
            project = given.config.project
            requester = Requester(key, self._projects.caller(given.config, key))
            self._projects.executors[project].execute(requester, given.observed, plan.parts[project], ())
        return min(plan.requeue_at - now, SLOW_RETRY)

    def _announce(self, key: Key, before: Memory, after: Memory, now: float, ips: Iterable[str] = ()) -> None:
        """Hands the new tables to the gates and the triggers, and unsubscribes from former projects."""
        self._waits.publish(key, after.all_tables(), now)
        self._triggers.watch_ips(key, unlisted_ips(after.all_tables()).union(ips))
        for project in before.parts.keys() - after.parts.keys():
            self._projects.executors[project].forget(key)

    def _record_of(self, key: Key) -> Record | None:
        """None if the Service is gone, or is not one that this process serves."""
        service = self._inputs.watcher.services.get(key)
        if service is None or not self._inputs.config.in_shard(service):
            return None
        # After a broken watch, a Service that was deleted and created again arrives as a mere change.
        if key in self.records and self.records[key].service.uid != service.uid:
            self._forget(key)
        if key in self._unserved:
            self._forget(key)
        record = self.records.setdefault(key, Record(service))
        record.see(service)
        owns_negs = any(each.owned for each in record.memory.parts.values())
        return record if owns_negs or self._inputs.is_ours(record.service) else None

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
            negs = filter(None, (self._inputs.caches[record.project].neg(ref).neg for _, ref in record.negs))
            self._reporter.left_behind(
                record, {neg.ref.name for neg in negs if not read_marker(neg.description)}
            )
        memory = record.memory if record else self._unserved.pop(key, Memory())
        self._announce(key, memory, Memory(), self._clock.now())

    def _still_right(self, record: Record, trigger: Trigger, project: str, write: Write) -> bool:
        """Runs on the executor's thread. If Kubernetes has changed since the plan, it plans again."""
        service = record.service
        if self._triggers.is_latest(service.key, trigger):
            return True
        cached = self._inputs.watcher.services.get(service.key)
        if cached is None or cached.uid != service.uid or not self._inputs.config.in_shard(cached):
            return False
        latest = service if cached.version in record.superseded else cached
        parts = plan_projects(self._inputs.for_service(latest, record.memory, self._clock.now())).parts
        return project in parts and parts[project].permits(write)


def _startable(record: Record, plan: Plan, steps: Sequence[Step], now: float) -> Sequence[Step]:
    if not any(step.record_first for step in steps) or is_recorded(record, plan):
        return steps
    patches = record.metadata_patches
    in_conflict = patches.in_conflict(now)
    # A patch that something keeps undoing never shows on the Service, so it counts once it is accepted.
    if in_conflict and record.had_finalizer and patches.accepted == (plan.memory.status, plan.finalizer):
        return steps
    # If the Service cannot be patched, holding attaches back while detaches go on would empty its NEGs.
    exempt = Verb.ATTACH if in_conflict or patches.refused else None
    return [step for step in steps if not step.record_first or step.write.verb is exempt]
