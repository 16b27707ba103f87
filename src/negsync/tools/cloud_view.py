"""The controller's cloud cache, filled once: list, plan, read what the plans ask for, and plan again."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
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
from negsync.model.cloud import Endpoint, NegRef, Resource, Verb
from negsync.plan.lifecycle.orphans import Orphan, plan_orphan
from negsync.plan.observed import ObservedState
from negsync.plan.result import Memory, Plan, Read
from negsync.runtime.process import Process
from negsync.runtime.scheduler import ThreadScheduler

S = TypeVar("S", bound=Hashable)
# Makes a plan from the last one's memory and the time, and also returns the snapshot that it used.
Planner = Callable[[Memory, float], tuple[ObservedState, Plan]]
# Starts the reads and writes of a plan that was made from that snapshot.
Execute = Callable[[ObservedState, Plan], None]

# A NEG that keeps changing under the reads is given up on.
_MOST_READS = 4
_POLL = 0.02


class CloudView:
    def __init__(self, config: ClusterConfig, compute: Compute | str, process: Process) -> None:
        """In place of `compute` may be the reason why there is none. Then nothing is known of the cloud."""
        self.config = config
        self.process = process
        self._woken: set[Hashable] = set()
        self.cache = CloudCache(
            config, process.clock, process.metrics, lambda each, *_: self._woken.add(each)
        )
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

    def drive(self, subscribers: Iterable[S], term: Term, reconcile: Callable[[S, Execute], bool]) -> None:
        """Reconciles each subscriber until that returns False. It is repeated whenever the cache has news."""
        clock, metrics = self.process.clock, self.process.metrics
        dispatcher = Dispatcher(Threads(len(self.config.zones)), self._scheduler, clock, metrics)
        executor = Executor(self.cache, dispatcher, term, self._scheduler, clock, metrics)

        def execute(subscriber: S, observed: ObservedState, plan: Plan) -> None:
            if self.compute:
                executor.execute(
                    Origin(subscriber, Caller(self.compute, EVERYONE)), observed, plan, plan.steps
                )
            else:
                self.cache.planned(subscriber, plan, observed)

        due = dict.fromkeys(subscribers, 0.0)
        while due:
            for each in [each for each, at in due.items() if each in self._woken or at <= clock.now()]:
                self._woken.discard(each)
                # A wait can also end with no news, by time alone.
                due[each] = clock.now() + _POLL * (10 + len(due))
                if not reconcile(each, partial(execute, each)):
                    del due[each]
            clock.sleep(_POLL if due else 0.0)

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
        # When each resource was last read, as of every plan that asked for it.
        reads = defaultdict[Resource, set[float]](set)
        gaps: set[str] = set()

        def reconcile(subscriber: S, execute: Execute) -> bool:
            observed, plan = planners[subscriber](Memory(), now)
            plans[subscriber], asked = plan, []
            for read in plan.reads if self.compute else ():
                reads[read.resource].add(observed.state(read.resource).read_at)
                if len(reads[read.resource]) > _MOST_READS:
                    gaps.add(f"{read.resource}: it keeps changing")
                else:
                    asked.append(Read(read.resource, urgent=True))
            execute(observed, replace(plan, steps=(), reads=tuple(asked)))
            return bool(asked)

        self.drive(planners, Term(self.process.clock, until=0.0), reconcile)
        failures = {ref: self.cache.state(ref).failures.get(Verb.READ) for ref in reads}
        gaps.update(f"{ref}: {failure.error}" for ref, failure in failures.items() if failure)
        self.gaps += sorted(gaps - set(self.gaps))
        return plans

    def read_contents(self, refs: Iterable[NegRef]) -> None:
        """For NEGs that a settled plan names, but had no need to look into."""

        def planner(ref: NegRef, memory: Memory, now: float) -> tuple[ObservedState, Plan]:
            observed = self.cache.observe({ref.name})
            state = observed.neg(ref)
            reads = [Read(ref, True)] if state.neg and state.endpoints is None and not state.failures else []
            return observed, Plan.of(reads, memory, finalizer=False, active=False)

        self.settle({ref: partial(planner, ref) for ref in refs})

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
