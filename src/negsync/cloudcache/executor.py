"""Carries out plans. The Service controller, the garbage collector and the commands all use it.

It never waits for the cloud. A plan's reads and writes are queued in the dispatcher, in place of whatever
the same subscriber's last plan left waiting. Their results go to the cache, which wakes the subscriber.
"""

from collections.abc import Hashable, Sequence
from functools import partial

from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.dispatcher import Dispatcher, Task, Work
from negsync.cloudcache.writer import Requester, Writer
from negsync.compute.api import Compute
from negsync.compute.client import scope_of
from negsync.kube.lease import Term
from negsync.model.cloud import Resource
from negsync.model.errors import CloudError, Fault
from negsync.plan.observed import BackendState, NegState, ObservedState, ResourceState
from negsync.plan.result import Plan, Read, Step
from negsync.runtime.clock import Clock
from negsync.runtime.metrics import Metrics
from negsync.runtime.scheduler import Scheduler, Timers


class Executor:
    def __init__(
        self,
        cache: CloudCache,
        dispatcher: Dispatcher,
        term: Term,
        scheduler: Scheduler,
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        """It serves the project of `cache`. Writes are made only while `term` lasts."""
        self.dispatcher = dispatcher
        self.writer = Writer(cache, self.dispatcher, term, scheduler, clock, metrics)
        self._cache = cache
        self._clock = clock
        self._metrics = metrics
        self._later_reads: dict[Hashable, Task] = {}
        self._timers = Timers[Hashable](scheduler, clock, self._start_later_read)

    def execute(
        self, requester: Requester, observed: ObservedState, plan: Plan, steps: Sequence[Step]
    ) -> None:
        """`observed` is the snapshot behind the plan, and `steps` are those of its writes that may start."""
        self._cache.planned(requester.subscriber, plan, observed)
        by_resource: dict[Resource, list[Step]] = {}
        for step in steps:
            by_resource.setdefault(step.write.resource, []).append(step)
        tasks = [self._read_task(requester, observed.state(read.resource), read) for read in plan.reads]
        for ref, steps_of_one in by_resource.items():
            tasks.append(self.writer.task(requester, plan, observed.state(ref), steps_of_one))
        # Prometheus sees no increase in a series whose first sample is above 0.
        self._metrics.namespace_writes.labels(requester.caller.service.namespace)
        self._cancel_later_read(requester.subscriber)
        self.dispatcher.submit((self, requester.subscriber), tasks)
        if later := plan.later_read:
            seen = observed.state(later.read.resource)
            self._later_reads[requester.subscriber] = self._read_task(requester, seen, later.read)
            self._timers.set(requester.subscriber, later.at - self._clock.now())

    def forget(self, subscriber: Hashable) -> None:
        """Drops the subscriber's waiting tasks, and its subscription. Writes in flight run to their end."""
        self.dispatcher.cancel((self, subscriber))
        self._cancel_later_read(subscriber)
        self._cache.subscribe(subscriber, ObservedState())

    def _start_later_read(self, subscriber: Hashable) -> None:
        if task := self._later_reads.get(subscriber):
            self.dispatcher.submit((self._timers, subscriber), [task])

    def _cancel_later_read(self, subscriber: Hashable) -> None:
        if self._later_reads.pop(subscriber, None):
            self._timers.cancel(subscriber)
            self.dispatcher.cancel((self._timers, subscriber))

    def _read_task(self, requester: Requester, seen: ResourceState, read: Read) -> Task:
        def begin() -> Work | None:
            begun = self._cache.read_started(seen)
            return partial(self._read, begun, read) if begun else None

        return self.dispatcher.read(
            ("read", seen.ref), requester.caller, scope_of(seen.ref), read.priority, begin
        )

    def _read(self, begun: ResourceState, read: Read, compute: Compute) -> None:
        cache = self._cache
        try:
            if isinstance(begun, BackendState):
                cache.backend_service_read(begun, compute.get_backend_service(begun.ref))
            elif isinstance(begun, NegState) and begun.neg and not begun.unconfirmed:
                cache.endpoints_listed(begun, compute.list_endpoints(begun.neg), read.expected)
            elif isinstance(begun, NegState):
                cache.neg_read(begun, compute.get_neg(begun.ref))
        except CloudError as error:
            cache.read_failed(begun, error)
        except Exception:
            cache.read_failed(begun, CloudError(Fault.UNAVAILABLE, "negsync failed; see its log"))
            raise
