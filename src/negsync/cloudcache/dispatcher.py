"""Decides when each call to the Compute API may start.

Tasks wait here, and not on a thread, until the rate limit has room and their slots are free. So a task that
is still waiting can be replaced by a newer or more urgent one.

Reads and writes each have a queue for urgent tasks and one for background tasks, and the polls for
health have their own. The queues take turns, as far as the rate limiter lets each. Within a queue the
namespaces take turns, and within a namespace its Services do. A task that has no slot, or that Google's
throttling holds back, is passed over.
"""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from negsync.cloudcache.slots import Slots
from negsync.compute.api import Compute
from negsync.compute.rate_limiter import CallKind
from negsync.model.objects import Key
from negsync.runtime.clock import Clock
from negsync.runtime.fair_queue import FairQueue, Path
from negsync.runtime.metrics import Metrics
from negsync.runtime.scheduler import Scheduler

# The work of a task. Each call that it makes on this client waits for the task's turn.
Work = Callable[[Compute], object]
# Stands in for a Service in work that is done for all of them.
EVERYONE = Key("", "")

# The rate limit counts a call from when it is let through, so the call has to follow promptly.
_TURN_LASTS = 0.4


class _QueueId(NamedTuple):
    kind: CallKind
    urgent: bool
    poll: bool


@dataclass(eq=False, slots=True)
class Task:
    # A task replaces a waiting one that has the same ID and was submitted under the same key.
    id: Hashable
    # Whose turn the task takes, and the zone or region that it calls.
    service: Key
    scope: str
    kind: CallKind
    urgent: bool
    # Called, with the dispatcher's lock held, when the turn comes. None means that the task is out of date.
    begin: Callable[[], Work | None]
    # The slots that the task holds while it works, and others that must have room for `begin` to take.
    threads: tuple[Slots, ...] = ()
    needs: tuple[Slots, ...] = ()
    # The path of the resource that the task writes to, because Google may throttle that one alone.
    resource: str = ""
    poll: bool = False
    key: Hashable = None
    queued_at: float = 0.0

    @property
    def queue(self) -> _QueueId:
        return _QueueId(self.kind, self.urgent, self.poll)

    @property
    def path(self) -> Path:
        return (
            self.service.namespace,
            (self.scope, self.threads + self.needs),
            self.service,
            (self.key, self.id),
        )


class Dispatcher:
    def __init__(self, compute: Compute, scheduler: Scheduler, clock: Clock, metrics: Metrics) -> None:
        self._compute = compute
        self._limiter = compute.limiter
        self._metrics = metrics
        self._scheduler = scheduler
        self._clock = clock
        self._lock = threading.RLock()
        # The queue whose turn is next comes first.
        self._queues = OrderedDict[_QueueId, FairQueue[Task]]()
        # Queues in which no task could start are not searched again until a slot is free or a pause ends.
        self._blocked: set[_QueueId] = set()
        self._waiting: dict[Hashable, dict[Hashable, Task]] = {}
        self._running = 0
        self._timer_at: float | None = None
        # The threads for reads and writes. Long polls have their own, as they can take minutes.
        self.readers, self.writers, self.long_polls = Slots(16), Slots(24), Slots(32)
        self._waited = {kind: metrics.scheduler_wait.labels(kind) for kind in ("read", "write")}

    @property
    def idle(self) -> bool:
        with self._lock:
            return not self._waiting and not self._running

    def submit(self, key: Hashable, tasks: Iterable[Task]) -> bool:
        """Replaces the tasks that wait under `key`. Returns whether all the new ones have started."""
        with self._lock:
            before, waiting = self._waiting.pop(key, {}), {}
            for task in tasks:
                old = before.get(task.id)
                task.key = key
                task.queued_at = old.queued_at if old and old.queue == task.queue else self._clock.now()
                if task.queue not in self._queues:
                    self._queues[task.queue] = FairQueue(self._clock, grouping_level=1)
                self._queues[task.queue].put(task.path, task)
                waiting[task.id] = task
                if task.queue in self._blocked and self._can_start(task):
                    self._blocked.remove(task.queue)
            # The old tasks go only now, so that a Service whose plan keeps changing does not lose its turn.
            for old in before.values():
                new = waiting.get(old.id)
                if new is None or (new.queue, new.path) != (old.queue, old.path):
                    self._queues[old.queue].remove(old.path)
            if waiting:
                self._waiting[key] = waiting
                self._dispatch()
            return key not in self._waiting

    def submit_read(self, key: Hashable, service: Key, scope: str, work: Work) -> bool:
        return self.submit(key, [Task(None, service, scope, "read", True, lambda: work, (self.readers,))])

    def cancel(self, key: Hashable) -> bool:
        """Returns whether any task was still waiting under `key`."""
        with self._lock:
            return key in self._waiting and self.submit(key, ())

    def give_back(self, slots: Sequence[Slots], service: Key, scope: str) -> None:
        with self._lock:
            for each in slots:
                each.give_back(service, scope)
            self._dispatch_all()

    def _dispatch_all(self) -> None:
        with self._lock:
            self._blocked.clear()
            self._dispatch()

    def _dispatch(self) -> None:
        ready = deque(each for each, queue in self._queues.items() if queue and each not in self._blocked)
        while ready:
            queue_id = ready.popleft()
            queue = self._queues[queue_id]
            if not queue or self._defers(self._limiter.delay(queue_id.kind, queue_id.urgent)):
                continue
            if task := queue.pop(partial(self._admits, queue_id)):
                self._queues.move_to_end(queue_id)
                ready.append(queue_id)
                self._start(task)
            else:
                self._blocked.add(queue_id)

    def _admits(self, queue_id: _QueueId, path: Any) -> bool:
        match path:
            # This spares a check of each task when a whole namespace or zone has to wait.
            case (namespace, (scope, slots)):
                return _has_room(slots, Key(namespace, "*"), scope) and not self._is_paused(queue_id, scope)
            case (_, (scope, slots), service):
                return _has_room(slots, service, scope)
            case (_, _, _, (key, task_id)):
                task = self._waiting[key][task_id]
                return not self._is_paused(queue_id, task.resource or task.scope)
        return True

    def _can_start(self, task: Task) -> bool:
        has_room = _has_room(task.threads + task.needs, task.service, task.scope)
        return has_room and not self._is_paused(task.queue, task.resource or task.scope)

    def _is_paused(self, queue_id: _QueueId, path: str) -> bool:
        return self._defers(self._limiter.pause(queue_id.kind, path, queue_id.urgent))

    def _start(self, task: Task) -> None:
        del self._waiting[task.key][task.id]
        if not self._waiting[task.key]:
            del self._waiting[task.key]
        if (work := task.begin()) is None:
            return
        self._limiter.take(task.kind, task.resource or task.scope, task.urgent)
        # Background tasks wait for minutes by design, and would set off the alert on this.
        if task.urgent:
            self._waited[task.kind].observe(self._clock.now() - task.queued_at)
        if task.kind == "write":
            self._metrics.namespace_writes.labels(task.service.namespace).inc()
        if not task.threads:
            work(self._compute)
            return
        for slots in task.threads:
            slots.take(task.service, task.scope)
        self._running += 1
        self._scheduler.spawn(partial(self._run, task, work, self._clock.now()))

    def _run(self, task: Task, work: Work, started: float) -> None:
        first = [task.kind]

        def wait_for_turn(kind: CallKind, path: str) -> None:
            if kind in first and self._clock.now() < started + _TURN_LASTS:
                first.clear()
            else:
                self._wait_for_turn(task, kind, path)

        try:
            work(self._compute.paced_by(wait_for_turn))
        finally:
            with self._lock:
                self._running -= 1
                self.give_back(task.threads, task.service, task.scope)

    def _wait_for_turn(self, task: Task, kind: CallKind, path: str) -> None:
        """A further page, a retry or a second write queues like any other call. It already has a thread."""
        turn: list[object] = []
        again = replace(task, kind=kind, urgent=True, begin=lambda: turn.append, threads=(), needs=())
        self.submit(task, [again])
        while not turn:
            self._clock.sleep(max(0.01, self._limiter.pause(kind, path) or self._limiter.delay(kind, True)))
            self._dispatch_all()

    def _defers(self, delay: float) -> bool:
        """Whether there is a delay. If so, the queues are looked at again when it is over."""

        def fire() -> None:
            with self._lock:
                self._timer_at = None if self._timer_at == due else self._timer_at
                self._dispatch_all()

        due = self._clock.now() + delay
        if delay and (self._timer_at is None or due < self._timer_at - 0.001):
            self._timer_at = due
            self._scheduler.later(delay + 0.001, fire)
        return delay > 0


def _has_room(slots: Iterable[Slots], service: Key, scope: str) -> bool:
    return all(each.has_room(service, scope) for each in slots)
