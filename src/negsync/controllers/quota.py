"""Shares out `--max-negs-per-namespace`.

Services are planned in parallel, and a new NEG shows in the cloud cache only some time after its plan. So
each name that is given room is remembered here, under a lock, and two plans cannot both take the last one.
Names are counted only when a Service asks for a NEG that does not exist. A pod change counts nothing.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from typing import NamedTuple

from negsync.annotations.limits import requested_names
from negsync.annotations.marker import go_service, own_marker, read_marker
from negsync.annotations.status import read_status
from negsync.cloudcache.cache import CloudCache
from negsync.config.cluster import ClusterConfig
from negsync.model.cloud import Neg
from negsync.model.objects import Key, Service
from negsync.plan.observed import NegState, ObservedState
from negsync.plan.result import Memory
from negsync.runtime.store import Store, by_namespace


class _Name(NamedTuple):
    """A NEG name is unique only within its project, and the limit is for all projects together."""

    project: str
    name: str


class NegQuota:
    def __init__(
        self,
        config: ClusterConfig,
        services: Store[Service],
        caches: Mapping[str, CloudCache],
        wanted_names: Callable[[Service], Set[str]],
    ) -> None:
        self._config = config
        self._services = services
        self._caches = caches
        self._wanted_names = wanted_names
        self._lock = threading.Lock()
        # By namespace, the names that took up room when they were last looked at.
        self._counted = defaultdict[str, set[_Name]](set)
        # By namespace, the Services that were refused room since it was last freed.
        self._waiting = defaultdict[str, set[Key]](set)

    def without_room(self, service: Service, observed: ObservedState, memory: Memory) -> Set[str]:
        """Those of the observed names that do not exist, and that the Service must not create."""
        config = self._config.class_of(service)
        if config is None or config.settings.max_negs_per_namespace is None:
            return frozenset()
        absent, kept = self._absent(config.project, observed, memory)
        with self._lock:
            return {each.name for each in absent - kept - self._counted.get(service.key.namespace, set())}

    def reserve(self, service: Service, observed: ObservedState, memory: Memory) -> None:
        """Gives the names that the Service asks for what room its namespace has."""
        limit, namespace = self._config.settings.max_negs_per_namespace, service.key.namespace
        if limit is None or (config := self._config.class_of(service)) is None:
            return
        absent, kept = self._absent(config.project, observed, memory)
        if not absent:
            return
        new = absent.intersection(self._requested(service).values())
        coverage = observed.coverage
        listed = coverage.zones.union(coverage.errors).issuperset(config.zones)
        with self._lock:
            self._counted[namespace] |= kept
            if listed and not new <= self._counted[namespace]:
                self._share_out(namespace, limit)
            if not new <= self._counted[namespace]:
                self._waiting[namespace].add(service.key)

    def to_wake(self, old: Service, new: Service | None) -> Set[Key]:
        """The waiting Services for which this change of another may have freed room."""
        if self._config.settings.max_negs_per_namespace is None:
            return frozenset()
        if new and self._requests(old) <= self._requests(new) and _on_record(old) <= _on_record(new):
            return frozenset()
        with self._lock:
            return self._waiting.pop(old.key.namespace, set())

    def _absent(self, project: str, observed: ObservedState, memory: Memory) -> tuple[set[_Name], set[_Name]]:
        """Also returns those that the last plan wrote. They keep their room, so that drift is repaired."""
        absent = {name for name, zones in observed.negs.items() if not self._exists(project, zones.values())}
        kept = filter(self._caches[project].is_owned, absent & memory.owned)
        return {_Name(project, name) for name in absent}, {_Name(project, name) for name in kept}

    def _share_out(self, namespace: str, limit: int) -> None:
        counted = self._counted[namespace] = self._still_counting(namespace)
        # However many Services wait in a full namespace, none of them causes a search.
        if len(counted) >= limit:
            return
        for project, cache in self._caches.items():
            negs = filter(None, (state.neg for state in cache.all_negs()))
            counted |= {_Name(project, neg.ref.name) for neg in negs if self._belongs_to(namespace, neg)}
        for name in self._queue(namespace):
            if len(counted) < limit and self._takes_room(namespace, name):
                counted.add(name)
        for other in list(self._counted):
            if not self._services.lookup(by_namespace, other) and not self._still_counting(other):
                del self._counted[other]

    def _queue(self, namespace: str) -> list[_Name]:
        """The oldest Service comes first, after any name that an earlier leader had begun to create."""
        requests = sorted(
            (name.name not in _on_record(service), service.created, service.key, port, name)
            for service in self._services.lookup(by_namespace, namespace)
            for port, name in self._requested(service).items()
        )
        return [name for *_, name in requests]

    def _still_counting(self, namespace: str) -> set[_Name]:
        return {name for name in self._counted[namespace] if self._takes_room(namespace, name)}

    def _takes_room(self, namespace: str, counted: _Name) -> bool:
        if (cache := self._caches.get(counted.project)) is None:
            return False
        # A create is first planned and then pending, so checking in that order cannot miss one.
        planned = cache.is_owned(counted.name)
        states = cache.observe({counted.name}).negs[counted.name].values()
        if any(state.neg and self._belongs_to(namespace, state.neg) for state in states):
            return True
        appearing = planned or any(state.pending or state.unconfirmed for state in states)
        requested = self._services.lookup(self._requests, (namespace, counted))
        return bool(appearing or requested) and not self._exists(counted.project, states)

    def _belongs_to(self, namespace: str, neg: Neg) -> bool:
        if read_marker(neg.description):
            marker = own_marker(self._config, neg.description)
            return marker is not None and marker.service.namespace == namespace
        # A NEG that is borrowed, or is the Go controller's, counts only while a Service uses it.
        made_for, name = go_service(neg), neg.ref.name
        lent = self._config.allow_adopt.cover(namespace, name)
        return (made_for.namespace == namespace if made_for else lent) and any(
            each.key.namespace == namespace for each in self._services.lookup(self._wanted_names, name)
        )

    def _exists(self, project: str, states: Iterable[NegState]) -> bool:
        """In a zone that is not configured, another cluster may use the same name."""
        return any(state.neg and state.ref.zone in self._caches[project].config.zones for state in states)

    def _requested(self, service: Service) -> dict[int, _Name]:
        if (config := self._config.class_of(service)) is None:
            return {}
        return {port: _Name(config.project, name) for port, name in requested_names(config, service).items()}

    def _requests(self, service: Service) -> set[tuple[str, _Name]]:
        return {(service.key.namespace, name) for name in self._requested(service).values()}


def _on_record(service: Service) -> Set[str]:
    return read_status(service.annotations).bindings.keys()
