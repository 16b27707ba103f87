"""Turns watch events into queued Service keys. The handlers only enqueue, on an informer's thread."""

import itertools
import threading
from collections.abc import Callable, Iterable, Set
from typing import NamedTuple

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
        self._held_ips: dict[Key, Set[str]] = {}
        self._holders: dict[str, set[Key]] = {}

    def subscribe(self) -> list[Callable[[], None]]:
        """Returns the functions that unsubscribe."""
        watcher = self._inputs.watcher
        stops = [watcher.services.subscribe(self._on_service), watcher.subscribe(self._on_endpoints)]
        return [*stops, *watcher.subscribe_to_ips(self._on_ips)]

    def queue_all(self, project: str | None = None) -> None:
        for service in self._inputs.services(project):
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
            before = self._held_ips.pop(key, frozenset())
            for ip in before - ips:
                self._holders[ip].remove(key)
                if not self._holders[ip]:
                    del self._holders[ip]
            for ip in ips - before:
                self._holders.setdefault(ip, set()).add(key)
            if ips:
                self._held_ips[key] = ips

    def forget(self, key: Key) -> None:
        self.watch_ips(key, frozenset())
        with self._lock:
            self._triggers.pop(key, None)

    def _on_ips(self, ips: Iterable[str]) -> None:
        with self._lock:
            holders = {key for ip in ips for key in self._holders.get(ip, ())} if self._holders else set()
        for key in sorted(holders):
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
        for rival in sorted(set[Key]().union(*map(self._inputs.rivals, versions))):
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
