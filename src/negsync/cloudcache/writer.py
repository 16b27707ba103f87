"""The executor's writes. This is the only way by which a write reaches the cloud."""

import uuid
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec import Struct

from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.dispatcher import Caller, Dispatcher, Task, Work
from negsync.cloudcache.operations import Operations
from negsync.compute.api import Compute, WithdrawnError
from negsync.compute.client import path_of, scope_of
from negsync.kube.lease import Term
from negsync.model.cloud import Change, Delete, Verb, Write
from negsync.model.errors import CloudError, Fault
from negsync.model.problems import some
from negsync.plan.endpoints.audit import audit_fields
from negsync.plan.observed import NEVER, ResourceState
from negsync.plan.result import Plan, Step
from negsync.runtime.clock import Clock
from negsync.runtime.fair_queue import Priority
from negsync.runtime.logs import log
from negsync.runtime.metrics import Metrics
from negsync.runtime.scheduler import Scheduler
from negsync.runtime.slots import Slots

# Google allows 500 operations at once in a region.
# Detaches may drain for an hour, so they never get them all.
MAX_IN_FLIGHT = 480
MAX_DETACHES = 360
# Each project has its own slots. A zone or a namespace can take most of them, and one Service about half.
_RESERVES = (0, 1 / 24, 1 / 12, 1)


class Requester(Struct, frozen=True):
    """The Service, orphan or command for which a plan is carried out."""

    subscriber: Hashable
    caller: Caller
    # Asked just before each attempt, because Kubernetes may have changed while the write was waiting.
    still_right: Callable[[Write], bool] = lambda write: True
    # When Kubernetes first called for a write, if that is known.
    since: Callable[[Write], float | None] = lambda write: None
    # Called, on the executor's thread, for each write whose operation has succeeded.
    succeeded: Callable[[Write], None] = lambda write: None


@dataclass(slots=True)
class _Running:
    requester: Requester
    write: Write
    # When Kubernetes first called for the write, and when the write started.
    wanted_at: float
    started: float
    operation: str | None = None
    request_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    audit: dict[str, Any] = field(default_factory=dict)
    intent_logged: bool = False
    # Whether it holds its slots among the operations in flight.
    counted: bool = True


class Writer:
    def __init__(
        self,
        cache: CloudCache,
        dispatcher: Dispatcher,
        term: Term,
        scheduler: Scheduler,
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        self._cache = cache
        self._dispatcher = dispatcher
        self._term = term
        self._clock = clock
        self._metrics = metrics
        self._operations = Operations(cache, dispatcher, scheduler, clock)
        self.in_flight, self._detaches = Slots(MAX_IN_FLIGHT, *_RESERVES), Slots(MAX_DETACHES, *_RESERVES)

    def task(self, requester: Requester, plan: Plan, seen: ResourceState, steps: Sequence[Step]) -> Task:
        """One task sends all the steps for one resource, so that they leave in the plan's order."""
        begin, first = partial(self._begin, requester, plan, seen, steps), steps[0]
        pools = self._dispatcher.threads
        threads = pools.creates if first.write.verb is Verb.CREATE else pools.writes
        if any(step.write.verb is Verb.DELETE for step in steps):
            threads = pools.deletes
        priority = Priority.URGENT if first.urgent else Priority.BACKGROUND
        needs, scope = self._slots_for(first.write), scope_of(seen.ref)
        caller, path = requester.caller, path_of(seen.ref)
        return Task(("write", path), caller, scope, "write", priority, begin, threads, needs, resource=path)

    def _slots_for(self, write: Write) -> tuple[Slots, ...]:
        return (self.in_flight, self._detaches) if write.verb is Verb.DETACH else (self.in_flight,)

    def _begin(
        self, requester: Requester, plan: Plan, seen: ResourceState, steps: Sequence[Step]
    ) -> Work | None:
        if not self._term.is_leading():
            return None
        holder, taken = requester.caller.holder(scope_of(seen.ref)), []

        def has_room(step: Step) -> bool:
            return all(each.has_room(holder) for each in self._slots_for(step.write))

        due = [step for step in steps if step.urgent == steps[0].urgent and has_room(step)]
        # A further write would keep its thread while it waits for the rate limit, and so hold up others.
        if len(due) > 1 and not requester.caller.compute.limiter.has_room_for("write", len(due)):
            fresh = [step for step in due if step.write.verb not in seen.failures]
            due = [min(fresh or due, key=lambda step: requester.since(step.write) or NEVER)]
        for step in filter(has_room, due):
            taken.append(step)
            self._dispatcher.take(self._slots_for(step.write), holder)
        if self._cache.writes_started(requester.subscriber, seen, taken, more=len(taken) < len(steps)):
            now = self._clock.now()
            writes = [
                _Running(requester, step.write, requester.since(step.write) or now, now) for step in taken
            ]
            return partial(self._send_all, plan, writes)
        for each in (each for step in taken for each in self._slots_for(step.write)):
            each.give_back(holder)
        return None

    def _send_all(self, plan: Plan, writes: list[_Running], compute: Compute) -> None:
        for running in writes:
            requester, write, finish = running.requester, running.write, partial(self._finish, running)
            try:
                running.audit = audit_fields(plan, write)
                if isinstance(write, Delete):
                    self._confirm(write, compute)
                operation = compute.send(write, partial(self._may_send, running), running.request_id)
            except (WithdrawnError, CloudError) as error:
                finish(error)
            except Exception as error:
                log.exception("A write failed unexpectedly", resource=str(write.resource))
                finish(CloudError(Fault.UNAVAILABLE, f"negsync failed ({type(error).__name__})"))
            else:
                running.operation = operation.name
                self._cache.write_accepted(write)
                self._operations.track(
                    operation, write, requester.caller, finish, partial(self._count, running)
                )

    def _may_send(self, running: _Running) -> bool:
        """Logs the intent before the first attempt. The Lease is checked last, as logging can take time."""
        if not running.requester.still_right(running.write):
            return False
        if not running.intent_logged and self._term.is_leading():
            running.intent_logged = True
            log.info("Sending a write", intent=True, **_log_fields(running))
        return self._term.is_leading()

    def _confirm(self, delete: Delete, compute: Compute) -> None:
        """Since the zone was last listed, someone else may have made another NEG of this name."""
        if (current := compute.get_neg(delete.resource)) != delete.neg:
            self._cache.neg_replaced(delete.resource, current)
            raise WithdrawnError(sent=False)

    def _finish(self, running: _Running, error: WithdrawnError | CloudError | None) -> None:
        requester, write = running.requester, running.write
        if not isinstance(error, WithdrawnError):
            self._audit(running, error.fault.value if error else "ok")
            self._cache.write_ended(write, error)
        else:
            if running.intent_logged:
                self._audit(running, Fault.UNAVAILABLE.value)
            self._cache.write_withdrawn(write, error.sent)
        self._count(running, False)
        if error is None:
            requester.succeeded(write)
            self._metrics.programming.labels(write.verb).observe(self._clock.now() - running.wanted_at)

    def _count(self, running: _Running, in_flight: bool) -> None:
        if in_flight != running.counted:
            running.counted, write = in_flight, running.write
            change = self._dispatcher.take if in_flight else self._dispatcher.give_back
            change(self._slots_for(write), running.requester.caller.holder(scope_of(write.resource)))

    def _audit(self, running: _Running, outcome: str) -> None:
        log.info(
            "A write has ended",
            audit=True,
            **_log_fields(running),
            operation=running.operation,
            outcome=outcome,
            seconds=round(self._clock.now() - running.started, 3),
        )


def _log_fields(running: _Running) -> dict[str, Any]:
    """What the intent line and the audit line of a write have in common."""
    return {
        "service": str(running.requester.caller.service),
        "project": running.requester.caller.compute.client.project,
        "verb": running.write.verb.value,
        "resource": str(running.write.resource),
        **running.audit,
        "request_id": running.request_id,
    }


def log_preview(subscriber: Hashable, project: str, writes: list[Write], logged: list[Write]) -> None:
    """For `--dry-run`. Nothing is logged if the writes are those that were `logged` last."""
    for write in writes if writes != logged else ():
        fields = {"endpoints": some(write.endpoints, 500)} if isinstance(write, Change) else {}
        log.info(
            "Would write",
            subject=str(subscriber),
            project=project,
            verb=str(write.verb),
            resource=str(write.resource),
            **fields,
        )
