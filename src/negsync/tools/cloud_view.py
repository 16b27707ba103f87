"""The controller's cloud cache, filled once: list, plan, read what the plans ask for, and plan again."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.dispatcher import EVERYONE, Caller, Dispatcher, Threads
from negsync.cloudcache.executor import Executor
from negsync.cloudcache.inventory import PROJECT, list_negs
from negsync.cloudcache.writer import Origin
from negsync.compute.api import Compute
from negsync.config.cluster import ClusterConfig
from negsync.controllers.inputs import for_orphan
from negsync.kube.lease import Term
from negsync.model.cloud import Endpoint, NegRef, Verb
from negsync.plan.lifecycle.orphans import Orphan, plan_orphan
from negsync.plan.observed import ObservedState, ResourceState
from negsync.plan.result import Memory, Plan, Read
from negsync.runtime.process import Process
from negsync.runtime.scheduler import ThreadScheduler

S = TypeVar("S", bound=Hashable)
# Makes a plan from the last one's memory and the time, and also returns the snapshot that it used.
Planner = Callable[[Memory, float], tuple[ObservedState, Plan]]

# A NEG that keeps changing under the reads is given up on.
_MOST_READS = 4
POLL = 0.02


class CloudView:
    def __init__(self, config: ClusterConfig, compute: Compute | str, process: Process) -> None:
        """In place of `compute` may be the reason why there is none. Then nothing is known of the cloud."""
        self.config = config
        self.process = process
        self.cache = CloudCache(config, process.clock, process.metrics, wake=lambda *_: None)
        self.compute = None if isinstance(compute, str) else compute
        # What could not be read, and why.
        self.gaps = [] if self.compute else [f"anything in Google Cloud: {compute}"]
        # Why zones that are not configured could not be searched. The controller goes on without that too.
        self.project_gap = ""
        self._scheduler = ThreadScheduler(process.clock)

    def __enter__(self) -> Self:
        if self.compute:
            self._list(self.compute)
        else:
            self.cache.project_listed((), complete=False, skip=(), started=0.0)
        return self

    def __exit__(self, *error: object) -> None:
        self._scheduler.stop()

    def executor(self, term: Term) -> Executor:
        assert self.compute
        clock, metrics = self.process.clock, self.process.metrics
        dispatcher = Dispatcher(Threads(len(self.config.zones)), self._scheduler, clock, metrics)
        return Executor(self.cache, dispatcher, term, self._scheduler, clock, metrics)

    def origin(self, subscriber: Hashable) -> Origin:
        assert self.compute
        return Origin(subscriber, Caller(self.compute, EVERYONE))

    def unchecked(self) -> list[str]:
        return self.gaps or list(filter(None, [self.project_gap]))

    def health_of(self, ref: NegRef) -> Mapping[Endpoint, tuple[str, ...]]:
        return self.cache.neg(ref).health

    def contents_of(self, ref: NegRef) -> frozenset[Endpoint] | None:
        return self.cache.neg(ref).endpoints

    def is_missing(self, ref: NegRef) -> bool:
        return ref.zone in self.cache.coverage.zones and not self.cache.neg(ref).neg

    def orphan_planner(self, orphan: Orphan) -> Planner:
        def planner(memory: Memory, now: float) -> tuple[ObservedState, Plan]:
            context = for_orphan(self.cache, orphan, now)
            return context.observed, plan_orphan(context, orphan)

        return planner

    def settle(self, planners: Mapping[S, Planner]) -> dict[S, Plan]:
        """Each subscriber's plan, once it asks for no further read."""
        # Time stands still, so that neither a failed read nor a routine one falls due again.
        now = self.process.clock.now()
        plans: dict[S, Plan] = {}
        reads = Counter[object]()
        pending = list(planners)
        while pending:
            for subscriber in pending:
                observed, plans[subscriber] = planners[subscriber](Memory(), now)
                self.cache.planned(subscriber, plans[subscriber], observed)
            asked = {read.resource for each in pending for read in plans[each].reads if self.compute}
            self._note(f"{each}: it keeps changing" for each in asked if reads[each] >= _MOST_READS)
            asked = {each for each in asked if reads[each] < _MOST_READS}
            reads.update(asked)
            self._read([self.cache.state(each) for each in asked])
            pending = [each for each in pending if any(read.resource in asked for read in plans[each].reads)]
        return plans

    def read_contents(self, refs: Iterable[NegRef]) -> None:
        """For NEGs that a settled plan names, but had no need to look into."""
        states = map(self.cache.neg, refs)
        self._read([each for each in states if each.neg and each.endpoints is None and not each.failures])

    def _read(self, states: list[ResourceState]) -> None:
        if not states:
            return
        executor, origin = self.executor(Term(self.process.clock, until=0.0)), self.origin(self)
        executor.dispatcher.submit(
            self, [executor.read_task(origin, each, Read(each.ref, True)) for each in states]
        )
        while not executor.dispatcher.idle:
            self.process.clock.sleep(POLL)
        failures = {each.ref: self.cache.state(each.ref).failures.get(Verb.READ) for each in states}
        self._note(f"{ref}: {failure.error}" for ref, failure in failures.items() if failure)

    def _note(self, gaps: Iterable[str]) -> None:
        self.gaps += sorted(set(gaps) - set(self.gaps))

    def _list(self, compute: Compute) -> None:
        zones, clock = self.config.zones, self.process.clock
        with ThreadPoolExecutor() as pool:
            errors = pool.map(
                lambda zone: list_negs(self.cache, compute, clock, zone, zones), (PROJECT, *zones)
            )
            project_error, *zone_errors = errors
        self.gaps += [
            f"the NEGs in {zone}: {error}" for zone, error in zip(zones, zone_errors, strict=True) if error
        ]
        if project_error and not zones:
            self.gaps.append(f"the project's NEGs: {project_error}")
        if not self.cache.coverage.project:
            self.project_gap = f"zones that are not configured: {project_error or 'some did not answer'}"
