"""Everything that runs during one term as the leader. A new term starts from nothing but the caches."""

from collections.abc import Callable, Hashable

from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.inventory import Inventory
from negsync.cloudcache.reader import Reader
from negsync.cloudcache.writer import Writer
from negsync.compute.api import Compute
from negsync.controllers.gc import GarbageCollector
from negsync.controllers.inputs import Orphan, Planning
from negsync.controllers.service.gauges import export_services
from negsync.controllers.service.reconciler import Reconciler
from negsync.controllers.service.reporter import Reporter
from negsync.kube.events import Events
from negsync.kube.lease import Term
from negsync.kube.patches import Patches
from negsync.model.objects import Key, Service
from negsync.runtime.clock import Clock
from negsync.runtime.metrics import Metrics
from negsync.runtime.scheduler import Scheduler, repeat
from negsync.runtime.workers import Workers
from negsync.runtime.workqueue import WorkQueue


class Manager:
    """It starts no thread itself: the caller runs the workers, and owns the scheduler."""

    def __init__(
        self,
        planning: Planning,
        compute: Compute,
        patches: Patches,
        events: Events,
        list_services: Callable[[str], list[Service]],
        term: Term,
        scheduler: Scheduler,
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        settings = planning.config.settings
        self.service_queue = WorkQueue[Key](
            "service", clock, metrics, settings.reconcile_requeue_delay_seconds
        )
        self.orphan_queue = WorkQueue[Orphan](
            "orphan", clock, metrics, settings.reconcile_requeue_delay_seconds
        )
        self.ledger = ledger = CloudCache(planning.config, clock, metrics, self._wake)
        reader = Reader(ledger, compute, scheduler, clock)
        writer = Writer(ledger, compute, term, scheduler, clock, metrics)
        reporter = Reporter(patches, events, term, clock)
        reconciler = Reconciler(planning, ledger, reader, writer, reporter, events, self.service_queue, clock)
        sweep = GarbageCollector(planning, ledger, reader, writer, list_services, self.orphan_queue, clock)
        self.service_workers = Workers(self.service_queue, reconciler.reconcile, clock, metrics)
        self.orphan_workers = Workers(self.orphan_queue, sweep.reconcile, clock, metrics)

        self._metrics = metrics
        metrics.orphans.source = lambda: [((), sweep.count())]
        metrics.operations.set_function(writer.in_flight.total)
        self._stops = [
            *reconciler.follow_changes(),
            export_services(metrics, ledger, reconciler.records, clock),
        ]
        Inventory(ledger, reader, compute, scheduler, clock, reconciler.queue_all).start()
        repeat(scheduler, lambda: settings.drift_period, sweep.scan)

    def stop(self) -> None:
        for stop in self._stops:
            stop()
        self._metrics.orphans.source = tuple
        self._metrics.operations.set_function(lambda: 0)

    def _wake(self, party: Hashable) -> None:
        if isinstance(party, Key):
            self.service_queue.add(party)
        elif isinstance(party, Orphan):
            self.orphan_queue.add(party)
