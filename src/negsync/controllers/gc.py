"""The garbage collector. It releases this cluster's NEGs once no Service has wanted them for a while."""

import threading
from collections.abc import Callable

from negsync.cloudcache.failures import SLOW_RETRY
from negsync.cloudcache.writer import Requester, log_preview
from negsync.controllers.inputs import Inputs
from negsync.controllers.orphans import find_orphans, for_orphan, is_unwanted
from negsync.controllers.projects import Projects
from negsync.model.cloud import Write
from negsync.model.objects import Service
from negsync.plan.lifecycle.orphans import Orphan, collectable, plan_orphan
from negsync.plan.preview import preview_orphan
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.workqueue import WorkQueue

# For this long, one live list of a namespace's Services vouches for all of its orphans.
_CONFIRMATION_LASTS = 2.0


class GarbageCollector:
    """It has a single worker."""

    def __init__(
        self,
        inputs: Inputs,
        projects: Projects,
        list_services: Callable[[str], list[Service]],
        queue: WorkQueue[Orphan],
        clock: Clock,
    ) -> None:
        """`list_services` asks the API server, not the cache, for one namespace."""
        self._inputs = inputs
        self._projects = projects
        self._list_services = list_services
        self._queue = queue
        self._clock = clock
        self._settings = inputs.config.settings
        # Since when each orphan has been unwanted. The lock keeps a scan from restoring one that was dropped.
        self._since: dict[Orphan, float] = {}
        self._lock = threading.Lock()
        # The orphans that have been logged, each with the writes that `--dry-run` logged for it.
        self._announced: dict[Orphan, list[Write]] = {}
        # By namespace, when its Services were listed, and what they were.
        self._live: dict[str, tuple[float, list[Service]]] = {}

    def count(self) -> int:
        return sum(map(self._zonal_negs, list(self._since)))

    def scan(self) -> None:
        orphans, now = find_orphans(self._inputs), self._clock.now()
        with self._lock:
            before = self._since
            self._since = {each: before.get(each, now) for each in orphans}
            for orphan in sorted(before.keys() ^ self._since.keys()):
                self._queue.add(orphan, urgent=False)

    def reconcile(self, orphan: Orphan) -> float | None:
        now = self._clock.now()
        if not self._is_orphan(orphan):
            self._drop(orphan)
            return None
        if (grace_left := self._since.get(orphan, now) + self._settings.orphan_grace - now) > 0:
            return grace_left
        if orphan not in self._announced:
            self._announced[orphan] = []
            policy = self._settings.orphans
            log.warning(
                "No Service wants a NEG",
                project=orphan.project,
                neg=orphan.name,
                service=str(orphan.owner),
                policy=policy,
            )
        if self._settings.orphans == "report":
            return None

        context = for_orphan(self._inputs.caches[orphan.project], orphan, now)
        plan = plan_orphan(context, orphan)
        if plan.steps and orphan.is_wanted(self._inputs.config, self._live_services(orphan)):
            self._drop(orphan)
            return None
        if self._settings.dry_run:
            writes = preview_orphan(context, orphan, plan)
            log_preview(orphan, orphan.project, writes, self._announced[orphan])
            self._announced[orphan] = writes
        zones = {neg.ref.zone for neg in plan.negs}
        config = self._inputs.config.class_in(orphan.project, zones, orphan.owner.namespace)
        requester = Requester(
            orphan, self._projects.caller(config, orphan.owner), lambda write: self._is_orphan(orphan)
        )
        steps = () if self._settings.dry_run else plan.steps
        self._projects.executors[orphan.project].execute(requester, context.observed, plan, steps)
        return min(plan.requeue_at - now, SLOW_RETRY)

    def _is_orphan(self, orphan: Orphan) -> bool:
        return orphan in self._since and self._zonal_negs(orphan) > 0 and is_unwanted(self._inputs, orphan)

    def _zonal_negs(self, orphan: Orphan) -> int:
        states = self._inputs.caches[orphan.project].observe({orphan.name}).negs[orphan.name].values()
        return len(collectable(self._inputs.caches[orphan.project].config, states).get(orphan, ()))

    def _drop(self, orphan: Orphan) -> None:
        with self._lock:
            self._since.pop(orphan, None)
        self._announced.pop(orphan, None)
        self._projects.executors[orphan.project].forget(orphan)

    def _live_services(self, orphan: Orphan) -> list[Service]:
        """A failure is raised, so that it counts as wanting the NEG."""
        namespace, now = orphan.owner.namespace, self._clock.now()
        self._live = {key: each for key, each in self._live.items() if now - each[0] <= _CONFIRMATION_LASTS}
        if namespace not in self._live:
            self._live[namespace] = (now, self._list_services(namespace))
        return self._live[namespace][1]
