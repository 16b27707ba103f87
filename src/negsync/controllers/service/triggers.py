"""Turns watch events into queued Service keys. The handlers only enqueue, on an informer's thread."""

import itertools
import threading
from collections.abc import Callable, Iterable, Set
from typing import NamedTuple

from negsync.annotations.status import read_status
from negsync.controllers.inputs import Inputs
from negsync.model import keys
from negsync.model.cloud import Verb
from negsync.model.objects import Key, Service
from negsync.runtime.clock import Clock
from negsync.runtime.workqueue import WorkQueue

_ENDPOINT_VERBS = frozenset({Verb.READ, Verb.ATTACH, Verb.DETACH})


class Trigger(NamedTuple):
    """What has changed in Kubernetes since a Service was last reconciled."""

    # Differs after every change, so that a waiting write can tell whether it has to be checked again.
    generation: int
    # When the earliest change was seen. None if there was no change.
    since: float | None = None
    # The calls that the changes may have put right, and that are tried again without backoff.
    retry: frozenset[Verb] = frozenset()


class Triggers:
    def __init__(self, inputs: Inputs, queue: WorkQueue[Key], clock: Clock) -> None:
        self._inputs = inputs
        self._queue = queue
        self._clock = clock
        self._lock = threading.Lock()
        self._generations = itertools.count()
        # Has an entry for each Service that is queued for a change, or that the reconciler remembers.
        self._triggers: dict[Key, Trigger] = {}
        # Each Service's IPs that another pod may get, and the Services that have each of those IPs.
        self._watched_ips: dict[Key, Set[str]] = {}
        self._watchers: dict[str, set[Key]] = {}

    def subscribe(self) -> list[Callable[[], None]]:
        """Returns the functions that unsubscribe."""
        watcher = self._inputs.watcher
        stops = [watcher.services.subscribe(self._on_service), watcher.subscribe(self._on_endpoints)]
        return [*stops, *watcher.subscribe_to_ips(self._on_ips)]

    def queue_all(self, project: str | None = None) -> None:
        """The most recently changed Services go first, because those are the likeliest to be out of sync."""
        inputs, store = self._inputs, self._inputs.watcher.services
        if project is None:
            services = list(store.all())
        else:
            with_negs = filter(None, map(store.get, inputs.caches[project].services()))
            services = [*store.lookup(inputs.project_of, project), *with_negs]
        for service in sorted(filter(inputs.is_ours, services), key=self._latest_version, reverse=True):
            self._queue.add(service.key, urgent=False)

    def take(self, key: Key) -> Trigger:
        with self._lock:
            trigger = self._triggers.get(key) or Trigger(next(self._generations))
            self._triggers[key] = Trigger(trigger.generation)
            return trigger

    def is_latest(self, key: Key, trigger: Trigger) -> bool:
        latest = self._triggers.get(key)
        return latest is not None and latest.generation == trigger.generation

    def watch_ips(self, key: Key, ips: Set[str]) -> None:
        """Replaces the IPs for which the Service is queued when their owner changes."""
        with self._lock:
            before = self._watched_ips.pop(key, frozenset())
            for ip in before - ips:
                self._watchers[ip].remove(key)
                if not self._watchers[ip]:
                    del self._watchers[ip]
            for ip in ips - before:
                self._watchers.setdefault(ip, set()).add(key)
            if ips:
                self._watched_ips[key] = ips

    def forget(self, key: Key) -> None:
        self.watch_ips(key, frozenset())
        with self._lock:
            self._triggers.pop(key, None)

    def _latest_version(self, service: Service) -> int:
        versions = [service.version, *(each.version for each in self._inputs.watcher.slices_of(service.key))]
        return max((int(version) for version in versions if version.isdigit()), default=0)

    def _rivals(self, service: Service) -> set[Key]:
        """The other Services that may win or lose a NEG name when this one changes."""
        inputs, names = self._inputs, self._inputs.wanted_names(service)
        projects = {*inputs.project_of(service), *read_status(service.annotations).projects}
        caches = (inputs.caches[project] for project in projects if project in inputs.caches)
        found = (each for cache in caches for each in cache.subscribers(names, service.key))
        return {each for each in found if isinstance(each, Key)} - {service.key}

    def _on_ips(self, ips: Iterable[str]) -> None:
        with self._lock:
            watchers = {key for ip in ips for key in self._watchers.get(ip, ())} if self._watchers else set()
        for key in sorted(watchers):
            self._queue.add(key)

    def _on_endpoints(self, key: Key | None) -> None:
        if key is None:
            self.queue_all()
        else:
            self._on_change(key, _ENDPOINT_VERBS)

    def _on_service(self, old: Service | None, new: Service | None) -> None:
        versions = [each for each in (old, new) if each]
        key = versions[0].key
        if old is None or new is None or _asked(old) != _asked(new):
            self._on_change(key, frozenset(Verb))
        elif key in self._triggers or self._inputs.is_ours(new):
            self._queue.add(key)
        for rival in sorted(set[Key]().union(*map(self._rivals, versions))):
            self._on_change(rival, frozenset())
        for waiting in sorted(self._inputs.quota.to_wake(old, new)) if old else ():
            self._queue.add(waiting)

    def _on_change(self, key: Key, retry: frozenset[Verb]) -> None:
        if key in self._triggers or self._inputs.is_ours(self._inputs.watcher.services.get(key)):
            with self._lock:
                _, since, earlier = self._triggers.get(key) or Trigger(0)
                self._triggers[key] = Trigger(
                    next(self._generations), since or self._clock.now(), earlier | retry
                )
            self._queue.add(key)


def _asked(service: Service) -> object:
    """The part of a Service that its owner writes. The rest changes when negsync reports."""
    annotations = {key: value for key, value in service.annotations.items() if key not in keys.WRITTEN_KEYS}
    return annotations, service.labels, service.deleted, service.ports, service.uid
