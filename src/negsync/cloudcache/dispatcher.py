"""Decides when each call to the Compute API may start.

Tasks wait here, and not on a thread, until the rate limit has room and their slots are free. So a task that
is still waiting can be replaced by a newer or more urgent one. Urgent tasks go first. Among tasks of equal
urgency the namespaces take turns, and within a namespace its Services do.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from negsync.cloudcache.slots import Slots
from negsync.compute.api import Compute
from negsync.compute.rate_limiter import CallKind
from negsync.model.objects import Key
from negsync.runtime.clock import Clock
from negsync.runtime.fair_queue import FairQueue, Path
from negsync.runtime.scheduler import Scheduler

# The work of a task. Each call that it makes on this client waits for the task's turn.
Work = Callable[[Compute], object]
# Stands in for a Service in work that is done for all of them.
EVERYONE = Key("", "")

# The rate limit counts a call from when it is let through, so the call has to follow promptly.
_TURN_LASTS = 0.4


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
    key: Hashable = None
    queued_at: float = 0.0

    @property
    def path(self) -> Path:
        return (
            self.service.namespace,
            (self.scope, self.threads + self.needs),
            self.service,
            (self.key, self.id),
        )


class Dispatcher:
    def __init__(self, compute: Compute, scheduler: Scheduler, clock: Clock) -> None:
        self._compute = compute
        self._scheduler = scheduler
        self._clock = clock
        self._lock = threading.RLock()
        kinds: tuple[CallKind, ...] = ("write", "read")
        self._queues = {(kind, urgent): FairQueue[Task]() for urgent, kind in product((True, False), kinds)}
        self._waiting: dict[Hashable, dict[Hashable, Task]] = {}
        self._running = 0
        self._timer_at: float | None = None
        # The threads for reads and writes. Long polls have their own, as they can take minutes.
        self.readers, self.writers, self.long_polls = Slots(16), Slots(24), Slots(32)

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
                task.key, task.queued_at = key, old.queued_at if old else self._clock.now()
                self._queues[task.kind, task.urgent].put(task.path, task)
                waiting[task.id] = task
            # The old tasks go only now, so that a Service whose plan keeps changing does not lose its turn.
            for old in before.values():
                new = waiting.get(old.id)
                if new is None or (new.urgent, new.path) != (old.urgent, old.path):
                    self._queues[old.kind, old.urgent].remove(old.path)
            if waiting:
                self._waiting[key] = waiting
                self._dispatch()
            return key not in self._waiting

    def submit_read(
        self, key: Hashable, service: Key, scope: str, work: Work, *, urgent: bool = True
    ) -> bool:
        return self.submit(key, [Task(None, service, scope, "read", urgent, lambda: work, (self.readers,))])

    def cancel(self, key: Hashable) -> bool:
        """Returns whether any task was still waiting under `key`."""
        with self._lock:
            return key in self._waiting and self.submit(key, ())

    def give_back(self, slots: Sequence[Slots], service: Key, scope: str) -> None:
        with self._lock:
            for each in slots:
                each.give_back(service, scope)
            self._dispatch()

    def _dispatch(self) -> None:
        limiter = self._compute.limiter
        for (kind, urgent), queue in self._queues.items():
            while queue:
                if delay := limiter.delay(kind, urgent):
                    self._dispatch_after(delay)
                    break
                if (task := queue.pop(self._admits)) is None:
                    break
                self._start(task)

    def _admits(self, path: Any) -> bool:
        # The first check spares one for each Service when a whole namespace or zone has no room.
        if len(path) not in (2, 3):
            return True
        namespace, (scope, slots), *service = path
        return all(each.has_room(service[0] if service else Key(namespace, "*"), scope) for each in slots)

    def _start(self, task: Task) -> None:
        del self._waiting[task.key][task.id]
        if not self._waiting[task.key]:
            del self._waiting[task.key]
        if (work := task.begin()) is None:
            return
        self._compute.limiter.take(task.kind)
        if not task.threads:
            work(self._compute)
            return
        for slots in task.threads:
            slots.take(task.service, task.scope)
        self._running += 1
        self._scheduler.spawn(partial(self._run, task, work, self._clock.now()))

    def _run(self, task: Task, work: Work, started: float) -> None:
        first = [task.kind]

        def wait_for_turn(kind: CallKind) -> None:
            if kind in first and self._clock.now() < started + _TURN_LASTS:
                first.clear()
            else:
                self._wait_for_turn(task, kind)

        try:
            work(self._compute.paced_by(wait_for_turn))
        finally:
            with self._lock:
                self._running -= 1
                self.give_back(task.threads, task.service, task.scope)

    def _wait_for_turn(self, task: Task, kind: CallKind) -> None:
        """A further page, a retry or a second write queues like any other call. It already has a thread."""
        turn: list[object] = []
        self.submit(task, [Task(None, task.service, task.scope, kind, True, lambda: turn.append)])
        while not turn:
            self._clock.sleep(max(0.01, self._compute.limiter.delay(kind, True)))
            with self._lock:
                self._dispatch()

    def _dispatch_after(self, delay: float) -> None:
        def fire() -> None:
            with self._lock:
                self._timer_at = None if self._timer_at == due else self._timer_at
                self._dispatch()

        due = self._clock.now() + delay
        if self._timer_at is None or due < self._timer_at - 0.001:
            self._timer_at = due
            self._scheduler.later(delay + 0.001, fire)
