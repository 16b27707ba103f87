"""One pass over one Service: observe, plan, apply, report. It never waits for the cloud."""

from collections.abc import Callable
from functools import partial

from negsync.annotations.marker import read_marker
from negsync.cloudcache.cache import SLOW_RETRY, CloudCache
from negsync.cloudcache.reader import Reader
from negsync.cloudcache.writer import Writer
from negsync.controllers.dry_run import log_preview, preview
from negsync.controllers.inputs import Planning
from negsync.controllers.service.record import Record
from negsync.controllers.service.reporter import Reporter
from negsync.kube.events import Events
from negsync.model import keys
from negsync.model.cloud import Verb, Write
from negsync.model.errors import KubeError
from negsync.model.objects import Key, Service
from negsync.model.problems import Reason, some
from negsync.plan.known import NEVER
from negsync.plan.plan import Plan
from negsync.runtime.clock import Clock
from negsync.runtime.workqueue import WorkQueue

_ENDPOINT_VERBS = frozenset({Verb.READ, Verb.ATTACH, Verb.DETACH})
_AFTER_A_LOST_RACE = 1.0


class Reconciler:
    def __init__(
        self,
        planning: Planning,
        ledger: CloudCache,
        reader: Reader,
        writer: Writer,
        reporter: Reporter,
        events: Events,
        queue: WorkQueue[Key],
        clock: Clock,
    ) -> None:
        self._planning = planning
        self._ledger = ledger
        self._reader = reader
        self._writer = writer
        self._reporter = reporter
        self._events = events
        self._queue = queue
        self._clock = clock
        self._services = planning.watcher.services
        # Guarded by the ledger's lock.
        self.records: dict[Key, Record] = {}

    def follow_changes(self) -> list[Callable[[], None]]:
        """Returns the functions that stop it."""
        return [self._services.subscribe(self._on_service), self._planning.watcher.follow(self._on_endpoints)]

    def queue_all(self) -> None:
        for service in self._planning.services():
            self._queue.add(service.key, urgent=False)

    def reconcile(self, key: Key) -> float | None:
        with self._ledger.lock:
            record = self._observe(key)
            if record is None:
                return None
            now = self._clock.now()
            plan = self._plan(record, now)
            record.take(plan, now)
            self._ledger.follow(key, plan.interests, plan.memory.claims.keys())
            self._ledger.prune(plan)
            self._reader.request(plan.reads)
            next_pass = min(plan.retry_at, now + (self._apply(record, plan) or NEVER))
        if not self._planning.config.settings.dry_run:
            next_pass = min(next_pass, self._report(record, plan))
        # A rival that this process cannot see may have gone.
        if any(problem.reason is Reason.CONFLICT for problem in plan.problems):
            next_pass = min(next_pass, now + self._clock.jitter(SLOW_RETRY))
        return None if next_pass == NEVER else max(0.0, next_pass - self._clock.now())

    def _observe(self, key: Key) -> Record | None:
        service, record = self._services.get(key), self.records.get(key)
        if service is not None and record is not None and self._planning.config.in_shard(service):
            record.see(service)
            if self._planning.concerns_us(record.service) or record.memory.claims:
                return record
        elif service is not None and self._planning.concerns_us(service):
            return self.records.setdefault(key, Record(service))
        if record is not None:
            if service is None and keys.FINALIZER in record.service.finalizers:
                self._name_what_is_left(record)
            del self.records[key]
            self._ledger.follow(key, frozenset())
        return None

    def _plan(self, record: Record, now: float) -> Plan:
        changed = record.changed_at is not None
        return self._planning.plan(record.service, self._ledger.known, record.memory, now, changed)

    def _apply(self, record: Record, plan: Plan) -> float | None:
        now = self._clock.now()
        if self._planning.config.settings.dry_run:
            if not plan.blind:
                writes = preview(
                    plan, self._ledger.known, partial(self._planning.plan, record.service, now=now)
                )
                log_preview(record.service.key, writes, record.previewed)
                record.previewed = writes
            return None
        recorded = self._reporter.is_recorded(record, plan)
        # If the Service cannot be patched, holding attaches back while detaches go on would empty its NEGs.
        exempt = Verb.ATTACH if record.unpatchable else None
        steps = [
            step for step in plan.steps if recorded or not step.record_first or step.write.verb is exempt
        ]
        return self._writer.start(
            steps, partial(self._still_right, record, record.changes), partial(record.since, now=now)
        )

    def _still_right(self, record: Record, changes: int, write: Write) -> bool:
        if record.changes == changes:
            return True
        cached = self._services.get(record.service.key)
        if cached is None or not self._planning.config.in_shard(cached):
            return False
        service = record.service if cached.version in record.superseded else cached
        return self._planning.plan(service, self._ledger.known, record.memory, self._clock.now()).permits(
            write
        )

    def _report(self, record: Record, plan: Plan) -> float:
        held_back = any(step.record_first for step in plan.steps) and not self._reporter.is_recorded(
            record, plan
        )
        try:
            look_again = self._reporter.report(record, plan)
        except KubeError as error:
            record.unpatchable = error.status not in (404, 409)
            if record.unpatchable:
                raise
            return self._clock.now() + _AFTER_A_LOST_RACE
        record.unpatchable = False
        return self._clock.now() if held_back and self._reporter.is_recorded(record, plan) else look_again

    def _name_what_is_left(self, record: Record) -> None:
        """The Service went without waiting for the finalizer, and the sweep finds only marked NEGs."""
        states = (self._ledger.known.find(ref) for _, ref in record.negs)
        unmarked = {
            state.ref.name
            for state in states
            if state and state.neg and not read_marker(state.neg.description)
        }
        if unmarked and not self._planning.config.settings.dry_run:
            message = (
                f"the Service went before its NEGs were released; empty or delete {some(unmarked)} by hand"
            )
            self._events.record(record.service, Reason.LEFT_BEHIND, message, warning=True)

    def _on_endpoints(self, key: Key | None) -> None:
        if key is None:
            self.queue_all()
        else:
            self._on_change(key, _ENDPOINT_VERBS)

    def _on_service(self, old: Service | None, new: Service | None) -> None:
        service = new or old
        assert service is not None
        if old is None or new is None or _asked(old) != _asked(new):
            self._on_change(service.key, frozenset(Verb))
        elif self._planning.concerns_us(new) or service.key in self.records:
            self._queue.add(service.key)
        names = self._planning.directory.names_of
        with self._ledger.lock:
            marked = {ref.name for ref in self._ledger.known.made_for.get(service.key, ())}
            for name in marked.union(*(names(each) for each in (old, new) if each)):
                for rival in self._ledger.parties(name):
                    if isinstance(rival, Key) and rival != service.key:
                        self._on_change(rival, frozenset())

    def _on_change(self, key: Key, retry: frozenset[Verb]) -> None:
        service = self._services.get(key)
        if key not in self.records and not self._planning.concerns_us(service):
            return
        with self._ledger.lock:
            record = self.records.get(key) or (service and self.records.setdefault(key, Record(service)))
            if record:
                record.changes += 1
                if record.changed_at is None:
                    record.changed_at = self._clock.now()
                self._ledger.retry_now(key, retry)
        self._queue.add(key)


def _asked(service: Service) -> object:
    """The part of a Service that its owner writes. The rest changes when negsync reports."""
    annotations = {key: value for key, value in service.annotations.items() if key not in keys.STATUS_KEYS}
    return annotations, service.labels, service.deleted, service.ports, service.uid
