"""Wires up the controllers for one term as the leader. Each term starts with an empty cloud cache."""

from collections.abc import Callable, Hashable
from functools import partial
from operator import attrgetter
from typing import Any

from negsync.compute.api import Compute
from negsync.config.cluster import ClusterConfig
from negsync.controllers.gates.reconciler import Gates
from negsync.controllers.gates.waits import Waits
from negsync.controllers.gc import GarbageCollector
from negsync.controllers.inputs import Inputs
from negsync.controllers.projects import Projects
from negsync.controllers.service.advisor import Advisor
from negsync.controllers.service.gauges import export_services
from negsync.controllers.service.patcher import Patcher
from negsync.controllers.service.reconciler import Reconciler
from negsync.controllers.service.reporter import Reporter
from negsync.controllers.service.triggers import Triggers
from negsync.endpoints.watcher import Watcher
from negsync.kube.events import Events
from negsync.kube.lease import Term
from negsync.kube.patches import Patches
from negsync.model.objects import Key, Service
from negsync.plan.lifecycle.orphans import Orphan
from negsync.runtime.clock import Clock
from negsync.runtime.metrics import Metrics
from negsync.runtime.scheduler import Scheduler, repeat
from negsync.runtime.workers import Workers
from negsync.runtime.workqueue import K, WorkQueue

_SERIES_SWEEP = 600.0
_SHORTAGE_CHECK = 2.0
_PATCH_WORKERS = 8


class Manager:
    """It starts no thread itself. The caller runs `workers`, and owns the scheduler."""

    def __init__(
        self,
        config: ClusterConfig,
        watcher: Watcher,
        compute: Compute,
        patches: Patches,
        events: Events,
        list_services: Callable[[str], list[Service]],
        has_opted_out: Callable[[str], bool],
        term: Term,
        scheduler: Scheduler,
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        settings = config.settings

        def work_queue(name: str, workers: int, namespace_of: Callable[[K], str]) -> WorkQueue[K]:
            cap = settings.reconcile_requeue_delay_seconds
            return WorkQueue(name, scheduler, clock, metrics, cap, namespace_of, workers)

        services: WorkQueue[Key] = work_queue("service", settings.workers, attrgetter("namespace"))
        pods: WorkQueue[Key] = work_queue("gate", settings.workers, attrgetter("namespace"))
        patching: WorkQueue[Key] = work_queue("patch", _PATCH_WORKERS, attrgetter("namespace"))
        advice: WorkQueue[Key] = work_queue("advice", 1, attrgetter("namespace"))
        orphans: WorkQueue[Orphan] = work_queue("orphan", 1, attrgetter("owner.namespace"))

        def wake(subscriber: Hashable, delay: float = 0.0) -> None:
            if isinstance(subscriber, Key) and delay > 0:
                services.add_after(subscriber, delay)
            elif isinstance(subscriber, Key):
                services.add(subscriber)
            elif isinstance(subscriber, Orphan):
                orphans.add(subscriber)

        projects = Projects(config, compute, wake, term, scheduler, clock, metrics)
        self.caches, inventories = projects.caches, projects.inventories
        inputs = Inputs(config, watcher, projects.caches, clock)
        triggers = Triggers(inputs, services, clock)
        patcher = Patcher(patching, services.add, term)
        reporter = Reporter(
            config,
            patches,
            patcher,
            events,
            lambda project: inventories[project].stalled(),
            scheduler,
            clock,
        )
        waits = Waits(services.add_after, pods.add)
        reconciler = Reconciler(inputs, triggers, projects, reporter, waits, clock)
        collector = GarbageCollector(inputs, projects, list_services, orphans, clock)
        self.workers: list[Workers[Any]] = [
            Workers(services, reconciler.reconcile, clock, metrics),
            Workers(patching, patcher.run, clock, metrics),
            Workers(orphans, collector.reconcile, clock, metrics),
        ]
        self._stops = [
            *triggers.subscribe(),
            export_services(metrics, inputs, inventories, reconciler.records, clock),
        ]
        if not settings.dry_run:
            advisor = Advisor(config, watcher, advice, events, has_opted_out)
            self.workers.append(Workers(advice, advisor.reconcile, clock, metrics))
            self._stops += advisor.stops
        if settings.readiness_gates and not settings.dry_run:
            gates = Gates(config, watcher, waits, pods, patches, term, clock, metrics)
            self.workers.append(gates.workers)
            dispatcher = projects.dispatcher
            repeat(scheduler, _SHORTAGE_CHECK, lambda: gates.note_shortage(dispatcher.short_of_reads()))
            self._stops.append(gates.stop)

        self._metrics = metrics
        metrics.orphans.source = lambda: [((), collector.count())]
        metrics.operations.set_function(
            lambda: sum(each.writer.in_flight.used for each in projects.executors.values())
        )
        projects.start(triggers.queue_all)
        metrics.drift_check_age.source = lambda: [age for each in inventories.values() for age in each.ages()]
        repeat(scheduler, settings.drift_period, collector.scan)
        repeat(scheduler, _SERIES_SWEEP, partial(_drop_unused_series, metrics, watcher))

    def stop(self) -> None:
        for stop in self._stops:
            stop()
        self._metrics.orphans.source = self._metrics.drift_check_age.source = tuple
        self._metrics.operations.set_function(lambda: 0)


def _drop_unused_series(metrics: Metrics, watcher: Watcher) -> None:
    """Namespaces come and go, and each would otherwise leave its series behind for good."""
    counted = {
        each.labels["namespace"] for family in metrics.namespace_writes.collect() for each in family.samples
    }
    for namespace in counted - {service.key.namespace for service in watcher.services.all()}:
        metrics.namespace_writes.remove(namespace)
