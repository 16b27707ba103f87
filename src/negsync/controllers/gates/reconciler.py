"""Opens the readiness gates of waiting pods, during one term as the leader.

It reads the NEGs for itself, because another shard may be the one that fills them. Only waiting pods cost
anything: each is reconciled again when it or its Services change, or its own entry in a slice or a NEG does.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import structs

from negsync.annotations.spec import is_managed
from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.dispatcher import Dispatcher
from negsync.controllers.gates.health_polls import HealthPolls
from negsync.controllers.gates.places import places_of
from negsync.controllers.gates.wait import CONTAINERS_NOT_READY, GateDecision, Outcome, Wait, timed_out
from negsync.endpoints.readiness import waits_at_gate
from negsync.endpoints.watcher import Watcher, only_explained
from negsync.kube.lease import Term
from negsync.kube.patches import Patches
from negsync.model.cloud import Endpoint, NegRef, Verb
from negsync.model.errors import KubeError
from negsync.model.objects import Condition, Key, Pod, Service, Slice
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.metrics import Metrics
from negsync.runtime.scheduler import Scheduler
from negsync.runtime.store import ALL_NAMESPACES
from negsync.runtime.workers import Workers
from negsync.runtime.workqueue import WorkQueue

_CONFLICT_PAUSE = 0.2


@dataclass
class _Record:
    # The pod's UID and its ContainersReady condition. When either changes, the wait starts over.
    subject: tuple[str, Condition]
    # Unix time.
    ready_at: float
    wait: Wait
    # What this process last wrote. The cache lags behind it, and another shard may word things otherwise.
    said: GateDecision | None = None


class Gates:
    """It starts no thread itself: the caller runs the workers, and owns the scheduler."""

    def __init__(
        self,
        watcher: Watcher,
        cache: CloudCache,
        dispatcher: Dispatcher,
        patches: Patches,
        term: Term,
        scheduler: Scheduler,
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        self._watcher = watcher
        self._cache = cache
        self._settings = settings = cache.config.settings
        self._patches = patches
        self._term = term
        self._clock = clock
        self._metrics = metrics
        self._queue = WorkQueue[Key](
            "gate",
            clock,
            metrics,
            settings.reconcile_requeue_delay_seconds,
            lambda key: key.namespace,
            settings.workers,
        )
        self._polls = HealthPolls(dispatcher, settings, scheduler, clock, self._queue.add)
        # Only the worker that holds a key touches its record.
        self._records: dict[Key, _Record] = {}
        self.workers = Workers(self._queue, self.reconcile, clock, metrics)

        self._unsubscribes = [
            watcher.pods.subscribe(self._on_pod, self._wake_namespace),
            watcher.services.subscribe(self._on_service, self._wake_namespace),
            watcher.slices.subscribe(self._on_slice, self._wake_namespace),
        ]
        metrics.gates_waiting.source = lambda: [((key,), len(each)) for key, each in self._waits().items()]
        metrics.gate_longest_wait.source = lambda: [
            ((key,), max(each)) for key, each in self._waits().items()
        ]
        self._wake_namespace()

    def stop(self) -> None:
        for unsubscribe in self._unsubscribes:
            unsubscribe()
        self._metrics.gates_waiting.source = self._metrics.gate_longest_wait.source = tuple

    def reconcile(self, key: Key) -> float | None:
        watcher = self._watcher
        # Read first: a list that lands in between must not vouch for what was read before it.
        synced = all(each.synced(key.namespace) for each in (watcher.pods, watcher.services, watcher.slices))
        pod = watcher.pods.get(key)
        if pod is None or not waits_at_gate(pod):
            self._records.pop(key, None)
            self._polls.wait_on(key, ())
            return None
        record = self._record_of(pod)
        if not synced or not pod.containers_ready.holds or (record.said and record.said.opens):
            self._polls.wait_on(key, ())
            # An unready container speaks for itself. Only an explanation that is out of date is replaced.
            if synced and not pod.containers_ready.holds and pod.gate and pod.gate.reason:
                self._explain(pod, record, CONTAINERS_NOT_READY)
            return None

        decision, again = self._decide(pod, record)
        if decision.opens:
            self._open(pod, record, decision)
            return None
        self._explain(pod, record, decision)
        return again

    def _record_of(self, pod: Pod) -> _Record:
        subject = (pod.uid, pod.containers_ready)
        record = self._records.get(pod.key)
        if record is None or record.subject != subject:
            wait = Wait(self._clock.now(), self._settings.gate_settle, self._is_detaching)
            ready_at = min(pod.containers_ready.since or float("inf"), self._clock.wall())
            record = self._records[pod.key] = _Record(subject, ready_at, wait)
        return record

    def _decide(self, pod: Pod, record: _Record) -> tuple[GateDecision, float | None]:
        """Also returns the seconds after which time alone changes the decision."""
        places = places_of(pod, self._watcher.services_of(pod), self._watcher.snapshot, self._cache.config)
        behind = pod.other_closed_gates if places else ()
        readings = self._polls.wait_on(pod.key, () if behind else places)
        now, wait = self._clock.now(), record.wait
        decision = wait.decide_behind(behind) if behind else wait.decide(places, readings, now)
        if not wait.counts_time:
            self._polls.wake_only_on_change(pod.key)
        delays = [] if wait.unheld_until is None else [wait.unheld_until - now]
        if self._settings.gate_timeout is not None and not decision.opens:
            left = record.ready_at + self._settings.gate_timeout - self._clock.wall()
            if left <= 0:
                return timed_out(decision), None
            delays.append(left)
        return decision, min(delays, default=None)

    def _is_detaching(self, ref: NegRef, endpoint: Endpoint) -> bool:
        return any(endpoint in each.endpoints for each in self._cache.neg(ref).operations(Verb.DETACH))

    def _open(self, pod: Pod, record: _Record, decision: GateDecision) -> None:
        if not self._term.held():
            return
        now = self._clock.wall()
        if self._patches.open_gate(pod, Condition(True, decision.reason, decision.message, now)):
            self._metrics.gate_wait.labels(decision.reason).observe(max(0.0, now - record.ready_at))
            report = log.warning if decision.reason is Outcome.TIMED_OUT else log.info
            report("Opened a readiness gate", pod=str(pod.key), reason=str(decision.reason))
        record.said = decision

    def _explain(self, pod: Pod, record: _Record, decision: GateDecision) -> None:
        gate = pod.gate or Condition(False)
        if (decision.provisional and (gate.reason or record.said)) or not self._term.held():
            return
        before = record.said or gate
        if (before.reason, before.message) != (decision.reason, decision.message):
            condition = Condition(False, decision.reason, decision.message, gate.since or self._clock.wall())
            try:
                self._patches.explain_gate(pod, condition)
            except KubeError as error:
                if error.status not in (404, 409):
                    raise
                # The change that got in first may be to a field that is not cached, and then wakes no one.
                self._queue.add_after(pod.key, _CONFLICT_PAUSE)
                return
        record.said = decision

    def _waits(self) -> dict[str, list[float]]:
        """By namespace, how long each pod whose containers are ready has waited."""
        waits = defaultdict(list)
        now = self._clock.wall()
        for pod in self._watcher.pods.lookup(_ready_at_gate, ALL_NAMESPACES):
            waits[pod.key.namespace].append(max(0.0, now - (pod.containers_ready.since or now)))
        return waits

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        # An explanation that lands after the containers have stopped being ready has to be replaced.
        if not (new and new.containers_ready.holds and only_explained(old, new)):
            self._wake(pod for pod in (old, new) if pod and waits_at_gate(pod))

    def _on_service(self, old: Service | None, new: Service | None) -> None:
        for service in filter(is_managed, filter(None, (old, new))):
            if waiting := self._watcher.pods.lookup(_ready_at_gate, service.key.namespace):
                slices = self._watcher.slices_of(service.key)
                named = {entry.pod for slice in slices for entry in slice.endpoints}
                self._wake(pod for pod in waiting if pod.key.name in named or service.selects(pod))

    def _on_slice(self, old: Slice | None, new: Slice | None) -> None:
        if not self._records:
            return
        for slice, other in ((old, new), (new, old)):
            if slice:
                same = set(other.endpoints) if other and _header(other) == _header(slice) else ()
                for entry in slice.endpoints:
                    if entry not in same and (key := Key(slice.key.namespace, entry.pod)) in self._records:
                        self._queue.add(key)

    def _wake_namespace(self, namespace: str = ALL_NAMESPACES) -> None:
        self._wake(self._watcher.pods.lookup(_ready_at_gate, namespace))

    def _wake(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._queue.add(pod.key)


def _header(slice: Slice) -> Slice:
    """The part of a slice that concerns all of its endpoints."""
    return structs.replace(slice, endpoints=(), version="")


def _ready_at_gate(pod: Pod) -> tuple[str, ...]:
    return (pod.key.namespace, ALL_NAMESPACES) if waits_at_gate(pod) and pod.containers_ready.holds else ()
