"""Releases the NEGs that carry this cluster's marker and that no Service has wanted for the grace period."""

from collections.abc import Callable
from functools import partial

from negsync.cloudcache.cache import SLOW_RETRY, CloudCache
from negsync.cloudcache.reader import Reader
from negsync.cloudcache.writer import Writer
from negsync.controllers.dry_run import log_preview, preview
from negsync.controllers.inputs import Orphan, Planning
from negsync.model.cloud import Write
from negsync.model.objects import Service
from negsync.plan.known import NEVER
from negsync.plan.orphans import is_wanted, marked_negs
from negsync.plan.plan import Plan
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.workqueue import WorkQueue

# For so long, one live list vouches for all the orphans of its namespace.
_CONFIRMATION_LASTS = 2.0


class GarbageCollector:
    def __init__(
        self,
        planning: Planning,
        ledger: CloudCache,
        reader: Reader,
        writer: Writer,
        list_services: Callable[[str], list[Service]],
        queue: WorkQueue[Orphan],
        clock: Clock,
    ) -> None:
        """`list_services` asks the API server, not the cache, for one namespace."""
        self._planning = planning
        self._ledger = ledger
        self._reader = reader
        self._writer = writer
        self._list_services = list_services
        self._queue = queue
        self._clock = clock
        self._settings = planning.config.settings
        # These are guarded by the ledger's lock.
        self._since: dict[Orphan, float] = {}
        self._announced: dict[Orphan, list[Write]] = {}
        self._live: tuple[str, float, list[Service]] = ("", 0.0, [])

    def count(self) -> int:
        with self._ledger.lock:
            return sum(len(self._states(orphan)) for orphan in self._since)

    def scan(self) -> None:
        ledger, now = self._ledger, self._clock.now()
        with ledger.lock:
            before = self._since
            self._since = {
                each: before.get(each, now)
                for each in self._planning.orphans(ledger.known, ledger.is_claimed)
            }
            for orphan in sorted(before.keys() ^ self._since.keys()):
                self._queue.add(orphan, urgent=False)

    def reconcile(self, orphan: Orphan) -> float | None:
        ledger = self._ledger
        with ledger.lock:
            if not self._is_orphan(orphan):
                self._drop(orphan)
                return None
            if (grace_left := self._since[orphan] + self._settings.orphan_grace - self._clock.now()) > 0:
                return grace_left
            if orphan not in self._announced:
                self._announced[orphan] = []
                log.warning(
                    "No Service wants a NEG",
                    neg=orphan.name,
                    service=str(orphan.owner),
                    policy=self._settings.orphans,
                )
            if self._settings.orphans == "report":
                return None
            needs_confirming = bool(self._plan(orphan).steps)
        if needs_confirming and is_wanted(
            self._planning.config, orphan.name, orphan.owner, self._live_services(orphan)
        ):
            self._drop(orphan)
            return None
        with ledger.lock:
            if not self._is_orphan(orphan):
                self._drop(orphan)
                return None
            plan, now = self._plan(orphan), self._clock.now()
            ledger.follow(orphan, plan.interests)
            ledger.prune(plan)
            self._reader.request(plan.reads)
            if plan.steps and not needs_confirming:
                return 0.0
            return min(plan.retry_at - now, self._apply(orphan, plan) or NEVER, SLOW_RETRY)

    def _apply(self, orphan: Orphan, plan: Plan) -> float | None:
        now = self._clock.now()
        if not self._settings.dry_run:
            return self._writer.start(plan.steps, partial(self._still_right, orphan), lambda write: now)
        writes = preview(
            plan, self._ledger.known, lambda known, _: self._planning.plan_orphan(orphan, known, now)
        )
        log_preview(orphan, writes, self._announced[orphan])
        self._announced[orphan] = writes
        return None

    def _plan(self, orphan: Orphan) -> Plan:
        return self._planning.plan_orphan(orphan, self._ledger.known, self._clock.now())

    def _still_right(self, orphan: Orphan, write: Write) -> bool:
        return self._is_orphan(orphan)

    def _is_orphan(self, orphan: Orphan) -> bool:
        unclaimed = orphan in self._since and not self._ledger.is_claimed(orphan.name)
        return unclaimed and bool(self._states(orphan)) and self._planning.is_unwanted(orphan)

    def _states(self, orphan: Orphan) -> list[object]:
        return [*marked_negs(self._planning.config, self._ledger.known, orphan.name).get(orphan.owner, [])]

    def _drop(self, orphan: Orphan) -> None:
        with self._ledger.lock:
            self._since.pop(orphan, None)
            self._announced.pop(orphan, None)
            self._ledger.follow(orphan, frozenset())

    def _live_services(self, orphan: Orphan) -> list[Service]:
        """A failure is raised, so that it counts as wanting the NEG."""
        namespace, now = orphan.owner.namespace, self._clock.now()
        if self._live[0] != namespace or now - self._live[1] > _CONFIRMATION_LASTS:
            self._live = (namespace, now, self._list_services(namespace))
        return self._live[2]
