"""Decides when each call to the Compute API may start.

Tasks wait here, and not on a thread, until the rate limit has room and their slots are free. So a task that
is still waiting can be replaced by a newer or more urgent one.

Each rate limit has a fair queue of its own: one for a project's reads, and one for its writes. So a shortage
of reads holds up no write, and a project at its limit holds up no other. A task that has no slot, or that
Google's throttling holds back, is passed over.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple, replace

from negsync.compute.api import Compute
from negsync.compute.rate_limiter import CallKind, RateLimiter
from negsync.model.objects import Key
from negsync.runtime.clock import Clock
from negsync.runtime.fair_queue import FairQueue, Path, Priority
from negsync.runtime.metrics import Metrics
from negsync.runtime.scheduler import Scheduler, Timers
from negsync.runtime.slots import HANG_SECONDS, Holder, Slots

# The work of a task. Each call that it makes on this client waits for the task's turn.
Work = Callable[[Compute], object]
# Takes the place of a Service in tasks that serve all Services, such as the list of a zone.
EVERYONE = Key("", "")

# The rate limit counts a call when its task starts. If the call comes later than this, it queues again.
_TURN_LASTS = 0.4
# Once the rate limit has delayed a read by `_LONG_WAIT`, reads count as scarce for `_SHORTAGE_LASTS`.
_LONG_WAIT, _SHORTAGE_LASTS = 5.0, 30.0


class Caller(NamedTuple):
    """The client that makes a task's calls, and the Service whose turn they take."""

    compute: Compute
    service: Key

    def holder(self, scope: str) -> Holder:
        return holder_of(self.compute.client.project, scope, self.service)


def holder_of(project: str, scope: str, service: Key) -> Holder:
    """A zone that hangs does so for every project, so it is one group across them."""
    return (project, scope, (project, scope, service.namespace), (project, scope, service))


class _Limit(Struct, frozen=True):
    project: str
    kind: CallKind
    limiter: RateLimiter


class Task(Struct, eq=False):
    # A task replaces a waiting one that has the same ID and was submitted under the same key.
    id: Hashable
    caller: Caller
    # The zone or region that it calls.
    scope: str
    kind: CallKind
    priority: Priority
    # Called under the dispatcher's lock when the task may start. It returns None if the task is out of date.
    begin: Callable[[], Work | None]
    # The pool from which the task takes a thread, and the other slots that `begin` needs to find free.
    threads: Slots | None
    needs: tuple[Slots, ...] = ()
    # The path of the resource that the task writes to, because Google may throttle that one alone.
    resource: str = ""
    key: Hashable = None
    queued_at: float = 0.0

    @property
    def holder(self) -> Holder:
        return self.caller.holder(self.scope)

    @property
    def limit(self) -> _Limit:
        return _Limit(self.caller.compute.client.project, self.kind, self.caller.compute.limiter)

    @property
    def path(self) -> Path:
        slots, service = (*filter(None, [self.threads]), *self.needs), self.caller.service
        return (self.priority, service.namespace, (self.scope, slots), service, (self.key, self.id))


class Threads:
    """The scheduler's threads, in pools. Calls that take long for different reasons have different pools."""

    def __init__(self, zones: int = 1, projects: int = 1) -> None:
        # The more zones there are, the less each one gets, so that all the others can hang at once.
        per_zone = max(1, zones - 1)
        per_project = max(1, zones / 2) if projects > 1 else 0
        self.reads = Slots(12, per_project, per_zone, 1)
        self.background_reads = Slots(6, per_project, per_zone, 1)
        self.writes = Slots(14, per_project, per_zone, 1)
        self.creates = Slots(14, per_project, per_zone, 1)
        # A delete reads its NEG first, so it would keep threads from other writes while reads are scarce.
        self.deletes = Slots(3, per_project, per_zone, 1)
        # An operation that gets no thread for a long poll is read instead, so these keep few threads free.
        self.long_polls = Slots(12, per_project / 4, 1 / 4, 1 / 2)
        self.drain_polls = Slots(3, per_project / 4, 1 / 4, 1 / 2)


class Dispatcher:
    def __init__(self, threads: Threads, scheduler: Scheduler, clock: Clock, metrics: Metrics) -> None:
        self.threads = threads
        self._metrics = metrics
        self._scheduler = scheduler
        self._clock = clock
        self._lock = threading.RLock()
        self._queues = defaultdict[_Limit, FairQueue[Task]](lambda: FairQueue(clock, grouping_level=2))
        # A queue in which no task could start is not searched again until a slot is free or a wait ends.
        # The queue that has waited the longest is searched first.
        self._blocked: dict[_Limit, None] = {}
        self._timers = Timers[_Limit](scheduler, clock, self._dispatch)
        self._waiting: dict[Hashable, dict[Hashable, Task]] = {}
        self._short_until: dict[str, float] = {}
        self._waited = {kind: metrics.scheduler_wait.labels(kind) for kind in ("read", "write")}

    def short_of_reads(self) -> set[str]:
        """The projects whose rate limit is delaying reads."""
        with self._lock:
            return {project for project, until in self._short_until.items() if self._clock.now() < until}

    def read(
        self, id: Hashable, caller: Caller, scope: str, priority: Priority, begin: Callable[[], Work | None]
    ) -> Task:
        threads = self.threads.background_reads if priority.can_wait else self.threads.reads
        return Task(id, caller, scope, "read", priority, begin, threads)

    def submit(self, key: Hashable, tasks: Iterable[Task]) -> bool:
        """Replaces the tasks that wait under `key`. Returns whether all the new ones have started."""
        with self._lock:
            before, waiting = self._waiting.pop(key, {}), {}
            for task in tasks:
                old = before.get(task.id)
                task.key = key
                task.queued_at = old.queued_at if old and old.priority is task.priority else self._clock.now()
                self._queues[task.limit].put(task.path, task)
                waiting[task.id] = task
            # The old tasks go only now, so that a Service whose plan keeps changing does not lose its turn.
            for old in before.values():
                if old.id not in waiting or waiting[old.id].path != old.path:
                    self._queues[old.limit].remove(old.path)
            if waiting:
                self._waiting[key] = waiting
            for limit in dict.fromkeys(task.limit for task in waiting.values()):
                added = [task for task in waiting.values() if task.limit == limit]
                if limit not in self._blocked or any(map(self._can_start, added)):
                    self._dispatch(limit)
            return key not in self._waiting

    def is_waiting(self, key: Hashable) -> bool:
        return key in self._waiting

    def cancel(self, key: Hashable) -> bool:
        """Returns whether any task was still waiting under `key`."""
        with self._lock:
            return key in self._waiting and self.submit(key, ())

    def take(self, slots: Sequence[Slots], holder: Holder) -> None:
        with self._lock:
            for each in slots:
                each.take(holder)

    def give_back(self, slots: Sequence[Slots], holder: Holder, hung: bool = False) -> None:
        with self._lock:
            for each in slots:
                each.give_back(holder, hung)
            for limit in list(self._blocked):
                if any(each.used < each.size for each in slots):
                    self._dispatch(limit)

    def _dispatch(self, limit: _Limit) -> None:
        with self._lock:
            queue = self._queues[limit]
            while queue and (task := queue.pop(partial(self._admits, limit))):
                self._blocked.pop(limit, None)
                self._start(task)
            if queue:
                self._blocked[limit] = None
            else:
                self._blocked.pop(limit, None)

    def _admits(self, limit: _Limit, path: Any) -> bool:
        """The shorter paths spare a check of each task when a whole priority, zone or Service has to wait."""
        project, kind, limiter = astuple(limit)
        match path:
            case (priority,):
                # A background task that keeps being passed over may use the urgent calls' half of the burst.
                urgent = not priority.can_wait or self._queues[limit].is_overdue(priority)
                return not self._defers(limit, limiter.delay(kind, urgent))
            case (_, namespace, (scope, slots)):
                holder = holder_of(project, scope, Key(namespace, ""))[:3]
                has_room = all(each.has_room(holder) for each in slots)
                return has_room and not self._defers(limit, limiter.pause(kind, scope))
            case (_, _, (scope, slots), service):
                return all(each.has_room(holder_of(project, scope, service)) for each in slots)
            case (_, _, _, _, (key, task_id)):
                resource = self._waiting[key][task_id].resource
                return not (resource and self._defers(limit, limiter.pause(kind, resource)))
        return True

    def _can_start(self, task: Task) -> bool:
        path = task.path
        return all(self._admits(task.limit, path[:depth]) for depth in range(1, len(path) + 1))

    def _defers(self, limit: _Limit, delay: float) -> bool:
        """Whether there is a delay. If so, the queue is looked at again when it is over."""
        if delay:
            self._timers.set(limit, delay + 0.001)
        return delay > 0

    def _start(self, task: Task) -> None:
        del self._waiting[task.key][task.id]
        if not self._waiting[task.key]:
            del self._waiting[task.key]
        if (work := task.begin()) is None:
            return
        task.limit.limiter.take(task.kind, task.resource or task.scope)
        self._note_start(task)
        if task.threads is None:
            work(task.caller.compute)
            return
        task.threads.take(task.holder)
        self._scheduler.spawn(partial(self._run, task, task.threads, work, self._clock.now()))

    def _note_start(self, task: Task) -> None:
        now = self._clock.now()
        if task.kind == "write":
            self._metrics.namespace_writes.labels(task.caller.service.namespace).inc()
        # Background tasks wait for minutes by design, and would set off the alert on this.
        if not task.priority.can_wait:
            self._waited[task.kind].observe(waited := now - task.queued_at)
            if task.kind == "read" and waited > _LONG_WAIT and task.limit.limiter.delay("read", urgent=True):
                self._short_until[task.limit.project] = now + _SHORTAGE_LASTS

    def _run(self, task: Task, threads: Slots, work: Work, started: float) -> None:
        first = [task.kind]

        def wait_for_turn(kind: CallKind, path: str) -> None:
            if kind in first and self._clock.now() < started + _TURN_LASTS:
                first.clear()
            else:
                self._wait_for_turn(task, kind, path)

        try:
            work(task.caller.compute.paced_by(wait_for_turn))
        finally:
            slow_by_design = threads in (self.threads.long_polls, self.threads.drain_polls)
            hung = self._clock.now() > started + HANG_SECONDS and not slow_by_design
            self.give_back([threads], task.holder, hung)

    def _wait_for_turn(self, task: Task, kind: CallKind, path: str) -> None:
        """A further page, a retry or a second write queues like any other call. It already has a thread."""
        turn: list[object] = []
        further = replace(task, kind=kind, begin=lambda: turn.append, threads=None, needs=())
        limiter = further.limit.limiter
        self.submit(task, [further])
        while not turn:
            self._clock.sleep(max(0.01, limiter.pause(kind, path) or limiter.delay(kind, True)))
            self._dispatch(further.limit)
