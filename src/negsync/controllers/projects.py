"""What exists once for each Google Cloud project: its cache, its drift checks and its executor.

The dispatcher and its threads are shared by all of them.
"""

from collections.abc import Callable
from functools import partial

from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.dispatcher import Caller, Dispatcher, Threads
from negsync.cloudcache.entries import Wake
from negsync.cloudcache.executor import Executor
from negsync.cloudcache.inventory import Inventory
from negsync.compute.api import Compute
from negsync.config.cluster import ClusterConfig
from negsync.controllers.discovery import connect_classes
from negsync.kube.lease import Term
from negsync.model.objects import Key
from negsync.runtime.clock import Clock
from negsync.runtime.metrics import Metrics
from negsync.runtime.scheduler import Scheduler


class Projects:
    def __init__(
        self,
        config: ClusterConfig,
        compute: Compute,
        wake: Wake,
        term: Term,
        scheduler: Scheduler,
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        """`config` and `compute` are those of the top-level settings."""
        self._config = config
        self._scheduler = scheduler
        self._clock = clock
        self._computes = connect_classes(config, compute, clock, metrics)
        self.caches = {
            each: CloudCache(config.of_project(each), clock, metrics, wake) for each in config.projects
        }
        zones = max(len(cache.config.zones) for cache in self.caches.values())
        self.dispatcher = Dispatcher(Threads(zones, len(self.caches)), scheduler, clock, metrics)
        self.executors = {
            project: Executor(cache, self.dispatcher, term, scheduler, clock, metrics)
            for project, cache in self.caches.items()
        }
        self.inventories: dict[str, Inventory] = {}

    def start(self, wake_services: Callable[[str], None]) -> None:
        """Begins the drift checks. `wake_services` gets the project whose Services have to be planned."""
        for index, (project, cache) in enumerate(self.caches.items()):
            compute_for, wake = partial(self._compute_in, project), partial(wake_services, project)
            self.inventories[project] = Inventory(
                cache, self.dispatcher, compute_for, self._scheduler, self._clock, wake
            )
            # The projects' lists are spread over the period, so that they do not queue for the threads.
            self.inventories[project].start(first_period=1 - index / len(self.caches))

    def caller(self, config: ClusterConfig, service: Key) -> Caller:
        """Calls are made with the identity of the class."""
        return Caller(self._computes[config.neg_class.name], service)

    def _compute_in(self, project: str, zone: str) -> Compute:
        return self._computes[self._config.class_in(project, {zone}).neg_class.name]
