"""Opens the readiness gates of waiting pods, during one term as the leader.

Only waiting pods cost anything: each is reconciled again when it or its Services change, or its own entry in
a slice or in an endpoint table does.
"""

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass

from msgspec import structs

from negsync.annotations.spec import is_managed
from negsync.config.cluster import ClusterConfig
from negsync.controllers.gates import decision
from negsync.controllers.gates.decision import GateDecision, Outcome, Wait, Waiting
from negsync.controllers.gates.pod_ports import ports_of
from negsync.controllers.gates.waits import Waits
from negsync.endpoints.readiness import waits_at_gate
from negsync.endpoints.watcher import Watcher, only_explained
from negsync.kube.lease import Term
from negsync.kube.patches import Patches
from negsync.model.errors import KubeError
from negsync.model.objects import Condition, Key, Pod, Service, Slice
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.metrics import Metrics
from negsync.runtime.store import ALL_NAMESPACES
from negsync.runtime.workers import Workers
from negsync.runtime.workqueue import WorkQueue

_CONFLICT_PAUSE = 0.2
# Only a read can end these waits, because even the end of an attach or a detach has to be read.
_WAITS_FOR_A_READ = (Waiting.ATTACH, Waiting.DRAIN, Waiting.HEALTH, Waiting.SETTLE)


@dataclass
class _Record:
    # The pod's UID and its ContainersReady condition. When either changes, the wait starts over.
    subject: tuple[str, Condition]
    # When the containers became ready, as Unix time.
    ready_at: float
    # When this process saw the containers ready, and since when no NEG wants the pod. Both are monotonic.
    began: float
    no_neg_since: float | None = None
    # What this process last wrote. The cache lags behind it, and another shard may word things otherwise.
    said: GateDecision | None = None


class Gates:
    """It starts no thread itself: the caller runs the workers."""

    def __init__(
        self,
        config: ClusterConfig,
        watcher: Watcher,
        waits: Waits,
        queue: WorkQueue[Key],
        patches: Patches,
        term: Term,
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        self._config = config
        self._settings = config.settings
        self._watcher = watcher
        self._waits = waits
        self._queue = queue
        self._patches = patches
        self._term = term
        self._clock = clock
        self._metrics = metrics
        # Only the worker that holds a key touches its record.
        self._records: dict[Key, _Record] = {}
        self._short_of_reads: Set[str] = frozenset()
        self.workers = Workers(self._queue, self.reconcile, clock, metrics)

        self._unsubscribes = [
            watcher.pods.subscribe(self._on_pod, self._wake_namespace),
            watcher.services.subscribe(self._on_service, self._wake_namespace),
            watcher.slices.subscribe(self._on_slice, self._wake_namespace),
        ]
        metrics.gates_waiting.source = lambda: [((key,), len(each)) for key, each in self._waited().items()]
        metrics.gate_longest_wait.source = lambda: [
            ((key,), max(each)) for key, each in self._waited().items()
        ]
        self._wake_namespace()

    def stop(self) -> None:
        for unsubscribe in self._unsubscribes:
            unsubscribe()
        self._metrics.gates_waiting.source = self._metrics.gate_longest_wait.source = tuple

    def note_shortage(self, short_of_reads: Set[str]) -> None:
        """Takes the projects whose rate limit is delaying reads."""
        if short_of_reads != self._short_of_reads:
            self._short_of_reads = short_of_reads
            self._wake_namespace()

    def reconcile(self, key: Key) -> float | None:
        watcher = self._watcher
        # Read first: a list that lands in between must not vouch for what was read before it.
        synced = all(each.synced(key.namespace) for each in (watcher.pods, watcher.services, watcher.slices))
        pod = watcher.pods.get(key)
        if pod is None or not waits_at_gate(pod):
            self._records.pop(key, None)
            self._waits.replace(key, ())
            return None
        record = self._record_of(pod)
        if not synced or not pod.containers_ready.holds or (record.said and record.said.opens):
            self._waits.replace(key, ())
            # The pod already shows that it is not ready, so only an outdated explanation is replaced.
            if synced and not pod.containers_ready.holds and pod.gate and pod.gate.reason:
                self._explain(pod, record, decision.CONTAINERS_NOT_READY)
            return None

        decided, again = self._decide(pod, record)
        if decided.opens:
            self._open(pod, record, decided)
            self._waits.replace(key, ())
            return None
        self._explain(pod, record, decided)
        return again

    def _record_of(self, pod: Pod) -> _Record:
        subject = (pod.uid, pod.containers_ready)
        record = self._records.get(pod.key)
        if record is None or record.subject != subject:
            ready_at = min(pod.containers_ready.since or float("inf"), self._clock.wall())
            record = self._records[pod.key] = _Record(subject, ready_at, self._clock.now())
        return record

    def _decide(self, pod: Pod, record: _Record) -> tuple[GateDecision, float | None]:
        """Also returns the seconds after which time alone changes the decision."""
        now, delays = self._clock.now(), []
        # Behind another gate the pod is wanted in no NEG, so what was read until then does not count.
        if record.said and record.said.reason is Waiting.OTHER_GATE:
            record.began = now
        waits = self._waits_of(pod, record.began)
        self._waits.replace(pod.key, () if pod.other_closed_gates else waits)
        record.no_neg_since = None if waits else record.no_neg_since or now
        if record.no_neg_since is not None:
            delays.append(left := record.no_neg_since + self._settings.gate_settle - now)
            decided = decision.NO_NEG_SO_FAR if left > 0 else decision.NO_NEG
        elif pod.other_closed_gates:
            decided = decision.behind(pod.other_closed_gates)
        else:
            tables = [(wait, self._waits.tables(wait.service)) for wait in waits]
            decided = decision.decide(tables, now)
            if decided.reason in _WAITS_FOR_A_READ and any(map(self._is_rate_limited, waits)):
                decided = decision.rate_limited(decided)
        if self._settings.gate_timeout is not None and not decided.opens:
            left = record.ready_at + self._settings.gate_timeout - self._clock.wall()
            if left <= 0:
                return decision.timed_out(decided), None
            delays.append(left)
        return decided, min(delays, default=None)

    def _is_rate_limited(self, wait: Wait) -> bool:
        service = self._watcher.services.get(wait.service) if self._short_of_reads else None
        config = self._config.class_of(service) if service else None
        return config is not None and config.project in self._short_of_reads

    def _waits_of(self, pod: Pod, began: float) -> list[Wait]:
        services = () if self._config.excludes(pod.key.namespace) else self._watcher.services_of(pod)
        return [
            Wait(service.key, port, endpoint, began)
            for service in sorted(services, key=lambda service: service.key)
            for port, endpoint in ports_of(
                pod, service, self._watcher, self._waits.tables(service.key), self._config.cluster_id
            )
        ]

    def _open(self, pod: Pod, record: _Record, decided: GateDecision) -> None:
        if not self._term.is_leading():
            return
        now = self._clock.wall()
        if self._patches.open_gate(pod, Condition(True, decided.reason, decided.message, now)):
            self._metrics.gate_wait.labels(decided.reason).observe(max(0.0, now - record.ready_at))
            report = log.warning if decided.reason is Outcome.TIMED_OUT else log.info
            report("Opened a readiness gate", pod=str(pod.key), reason=str(decided.reason))
        record.said = decided

    def _explain(self, pod: Pod, record: _Record, decided: GateDecision) -> None:
        gate = pod.gate or Condition(False)
        if (decided.provisional and (gate.reason or record.said)) or not self._term.is_leading():
            return
        before = record.said or gate
        if (before.reason, before.message) != (decided.reason, decided.message):
            condition = Condition(False, decided.reason, decided.message, gate.since or self._clock.wall())
            try:
                self._patches.explain_gate(pod, condition)
            except KubeError as error:
                if error.status not in (404, 409):
                    raise
                # The change that got in first may be to a field that is not cached, and then wakes no one.
                self._queue.add_after(pod.key, _CONFLICT_PAUSE)
                return
        record.said = decided

    def _waited(self) -> dict[str, list[float]]:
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
        # The Serving condition follows the pods' health, and no gate depends on it.
        if old and new and structs.replace(old, version=new.version, serving=new.serving) == new:
            return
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
