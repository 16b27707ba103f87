"""The controller's cloud caches, filled once: list, plan, read what the plans ask for, and plan again."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Self, TypeVar

from msgspec.structs import replace

from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.dispatcher import EVERYONE, Caller, Dispatcher, Threads
from negsync.cloudcache.executor import Executor
from negsync.cloudcache.writer import Requester
from negsync.compute.api import Compute
from negsync.config.cluster import ClusterConfig
from negsync.controllers.discovery import connect_classes
from negsync.controllers.orphans import for_orphan
from negsync.kube.lease import Term
from negsync.model.cloud import NegRef, Resource, Verb
from negsync.plan.inputs import Context
from negsync.plan.lifecycle.orphans import Orphan, plan_orphan
from negsync.plan.result import Memory, Plan, Read
from negsync.runtime.process import Process
from negsync.runtime.scheduler import ThreadScheduler
from negsync.tools.project_view import ProjectView

S = TypeVar("S", bound=Hashable)
# Makes a plan from the last one's memory and the time, and also returns the input of each of its parts.
Planner = Callable[[Memory, float], tuple[Sequence[Context], Plan]]
# Starts the reads and writes of the part that was made from that input.
Execute = Callable[[Context, Plan], None]

# A NEG that keeps changing under the reads is given up on.
_MOST_READS = 4
_POLL = 0.02
_PROJECTS_AT_ONCE = 16


class CloudView:
    def __init__(self, config: ClusterConfig, compute: Compute | str, process: Process) -> None:
        """If `compute` is a string, it says why the cloud cannot be read."""
        self.config = config
        self.process = process
        self._woken: set[Hashable] = set()
        self.connected = not isinstance(compute, str)
        # What could not be read for any Service, and why. Each project has its own gaps too.
        self.common_gaps = [] if self.connected else [f"anything in Google Cloud: {compute}"]
        identities = {} if isinstance(compute, str) else _identities(config, compute, process)
        self.projects = {
            name: ProjectView(
                CloudCache(config.of_project(name), process.clock, process.metrics, self._wake),
                identities.get(name, ()),
                process.clock,
            )
            for name in config.projects
        }
        self._scheduler = ThreadScheduler(process.clock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._scheduler.stop()

    def _wake(self, subscriber: Hashable, *_: object) -> None:
        self._woken.add(subscriber)

    def in_each(self, projects: Iterable[str], read: Callable[[ProjectView], object]) -> None:
        with ThreadPoolExecutor(_PROJECTS_AT_ONCE) as pool:
            list(pool.map(read, (self.projects[each] for each in set(projects))))

    def list_negs(self, projects: Iterable[str]) -> None:
        """A project is read only once it is needed, because the user may have access to few of them."""
        self.in_each(projects, lambda each: each.list_negs())

    def gaps(self, projects: Iterable[str] | None = None) -> list[str]:
        """What could not be read in these projects, or in any."""
        views = (self.projects[each] for each in (self.projects if projects is None else projects))
        return [*self.common_gaps, *(self.label(each.name, gap) for each in views for gap in each.gaps)]

    def search_gaps(self) -> list[str]:
        return [self.label(each.name, each.search_gap) for each in self.projects.values() if each.search_gap]

    def unchecked(self) -> list[str]:
        return self.gaps() or self.search_gaps()

    def label(self, project: str, text: str) -> str:
        return f"{text} (project {project})" if len(self.projects) > 1 else text

    def drive(self, subscribers: Iterable[S], term: Term, reconcile: Callable[[S, Execute], bool]) -> None:
        """Reconciles each subscriber until that returns False. A change in a cache repeats it."""
        clock, metrics = self.process.clock, self.process.metrics
        threads = Threads(len(self.config.zones), len(self.projects))
        dispatcher = Dispatcher(threads, self._scheduler, clock, metrics)

        @cache
        def executor(project: ProjectView) -> Executor:
            return Executor(project.cache, dispatcher, term, self._scheduler, clock, metrics)

        def execute(subscriber: S, given: Context, plan: Plan) -> None:
            project = self.projects[given.config.project]
            if project.compute:
                requester = Requester(subscriber, Caller(project.compute, EVERYONE))
                executor(project).execute(requester, given.observed, plan, plan.steps)
            else:
                project.cache.planned(subscriber, plan, given.observed)

        due = dict.fromkeys(subscribers, 0.0)
        while due:
            for each in [each for each, at in due.items() if each in self._woken or at <= clock.now()]:
                self._woken.discard(each)
                # A subscriber that no cache wakes is still reconciled now and then, for its timeouts.
                due[each] = clock.now() + _POLL * (10 + len(due))
                if not reconcile(each, partial(execute, each)):
                    del due[each]
            clock.sleep(_POLL if due else 0.0)

    def orphan_planner(self, orphan: Orphan) -> Planner:
        def planner(memory: Memory, now: float) -> tuple[Sequence[Context], Plan]:
            context = for_orphan(self.projects[orphan.project].cache, orphan, now)
            return _as_one_part(context, plan_orphan(context, orphan))

        return planner

    def settle(self, planners: Mapping[S, Planner]) -> dict[S, Plan]:
        """Each subscriber's plan, once it asks for no further read."""
        # Time stands still, so that neither a failed read nor a routine one falls due again.
        now = self.process.clock.now()
        plans: dict[S, Plan] = {}
        # When each resource of each project was last read, as of every plan that asked for it.
        reads = defaultdict[tuple[str, Resource], set[float]](set)

        def may_read(given: Context, resource: Resource) -> bool:
            times = reads[given.config.project, resource]
            times.add(given.observed.state(resource).read_at)
            return len(times) <= _MOST_READS

        def reconcile(subscriber: S, execute: Execute) -> bool:
            inputs, plans[subscriber] = planners[subscriber](Memory(), now)
            reading = False
            for given in inputs:
                part = plans[subscriber].parts[given.config.project]
                asked = [each.resource for each in part.reads if self.connected]
                urgent = tuple(Read(each, urgent=True) for each in asked if may_read(given, each))
                execute(given, replace(part, steps=(), reads=urgent))
                reading |= bool(urgent)
            return reading

        self.drive(planners, Term(self.process.clock, until=0.0), reconcile)
        for (name, ref), times in reads.items():
            project = self.projects[name]
            failure = project.cache.state(ref).failures.get(Verb.READ)
            gap = f"{ref}: {failure.error if failure else 'it keeps changing'}"
            if (failure or len(times) > _MOST_READS) and gap not in project.gaps:
                project.gaps.append(gap)
        return plans

    def read_contents(self, negs: Iterable[tuple[str, NegRef]]) -> None:
        """Reads the endpoints of NEGs that planning did not have to read. Each comes with its project."""

        def planner(project: str, ref: NegRef, memory: Memory, now: float) -> tuple[Sequence[Context], Plan]:
            known = self.projects[project].cache
            context = Context(config=known.config, observed=known.observe({ref.name}), now=now)
            state = context.observed.neg(ref)
            reads = [Read(ref, True)] if state.neg and state.endpoints is None and not state.failures else []
            return _as_one_part(context, Plan.of(reads, memory, finalizer=False, active=False))

        self.settle({each: partial(planner, *each) for each in negs})


def _as_one_part(context: Context, plan: Plan) -> tuple[Sequence[Context], Plan]:
    return [context], replace(plan, parts={context.config.project: plan})


def _identities(config: ClusterConfig, top: Compute, process: Process) -> dict[str, list[Compute]]:
    """By project, the user's own identity and then those of its classes.

    A person usually has access to the project but may not impersonate. In the controller's pod, it is the
    other way round.
    """
    computes, found = connect_classes(config, top, process.clock, process.metrics), {}
    for project, classes in config.projects.items():
        limiter = computes[classes[0].neg_class.name].limiter
        own = Compute(top.client.for_class(project, ""), limiter, process.clock, process.metrics)
        accounts = {each.neg_class.service_account: computes[each.neg_class.name] for each in classes}
        found[project] = list(({"": own} | accounts).values())
    return found
