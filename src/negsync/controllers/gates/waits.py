"""Connects the gates with the Service controller, which keeps the endpoint tables and reads health."""

import threading
from collections.abc import Callable, Sequence

from negsync.controllers.gates.decision import Wait, decide
from negsync.model.cloud import Endpoint
from negsync.model.objects import Key
from negsync.plan.endpoints.serving import negs_to_watch
from negsync.plan.endpoints.table import Table

# About how many times a minute the NEG of a waiting pod is read.
_READS_OF_A_WAIT = 10
# The pods that reach their gates within a short time share one plan of their Service. Each waiting pod makes
# a plan take longer, so the time grows with their number.
_LEAST_GATHERING, _GATHERING_PER_WAIT = 0.1, 0.001


class Waits:
    def __init__(self, wake_service: Callable[[Key, float], None], wake_pod: Callable[[Key], None]) -> None:
        self._wake_service = wake_service
        self._wake_pod = wake_pod
        self._lock = threading.Lock()
        self._tables: dict[Key, Sequence[Table]] = {}
        # How many NEGs in those tables have their health read as a routine.
        self._watched_negs = 0
        self._by_pod: dict[Key, Sequence[Wait]] = {}
        self._by_service: dict[Key, dict[tuple[Key, Wait], None]] = {}

    @property
    def watched_negs(self) -> int:
        """How many NEGs' worth of reads the routine readings must be paced for. Waiting pods go first."""
        return self._watched_negs + min(len(self._by_pod) * _READS_OF_A_WAIT, self._watched_negs * 3)

    def tables(self, service: Key) -> Sequence[Table]:
        """A port has one table for each project in which it has NEGs."""
        return self._tables.get(service, ())

    def awaited(self, service: Key) -> dict[Endpoint, float]:
        """The Service's endpoints for which a pod waits, each with when that began."""
        with self._lock:
            waits = self._by_service.get(service, ())
            return {wait.endpoint: wait.began for _, wait in waits if wait.endpoint}

    def replace(self, pod: Key, waits: Sequence[Wait]) -> None:
        """From now on, the pod is woken when a table has news for one of these waits."""
        with self._lock:
            before = self._by_pod.pop(pod, ())
            for wait in before:
                del self._by_service[wait.service][pod, wait]
                if not self._by_service[wait.service]:
                    del self._by_service[wait.service]
            for wait in waits:
                self._by_service.setdefault(wait.service, {})[pod, wait] = None
                self._by_pod[pod] = waits
        for wait in waits:
            if wait.endpoint and wait not in before:
                waiting = len(self._by_service.get(wait.service, ()))
                self._wake_service(wait.service, max(_LEAST_GATHERING, _GATHERING_PER_WAIT * waiting))

    def publish(self, service: Key, tables: Sequence[Table], now: float) -> None:
        with self._lock:
            before, waits = self.tables(service), list(self._by_service.get(service, ()))
            self._watched_negs += _count_watched(tables) - _count_watched(before)
            if tables:
                self._tables[service] = tables
            else:
                self._tables.pop(service, None)
        for pod, wait in waits:
            old, new = (decide([(wait, each)], now) for each in (before, tables))
            if old != new:
                self._wake_pod(pod)


def _count_watched(tables: Sequence[Table]) -> int:
    return sum(len(negs_to_watch(table)) for table in tables)
