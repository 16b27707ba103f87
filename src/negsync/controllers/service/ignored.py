"""Tells Services about annotations that have no effect. It only records Events, and patches nothing."""

import threading
from functools import partial

from negsync.annotations.ignored import ignored_annotations
from negsync.config.cluster import ClusterConfig
from negsync.kube.events import Events
from negsync.model.objects import Key, Service
from negsync.model.problems import Notice
from negsync.runtime.scheduler import Scheduler
from negsync.runtime.store import Store

# On GKE, its own controller gets this long to write its status on a new Service.
_PATIENCE = 5.0


class IgnoredAnnotations:
    def __init__(
        self, config: ClusterConfig, services: Store[Service], events: Events, scheduler: Scheduler
    ) -> None:
        self._config = config
        self._services = services
        self._events = events
        self._scheduler = scheduler
        self._lock = threading.Lock()
        # What each Service has been told or is about to be told, with the UID that it had.
        self._told: dict[Key, set[tuple[str, Notice]]] = {}
        self.stop = services.subscribe(self._on_service)
        for service in services.all():
            self._check(service.key)

    def _on_service(self, old: Service | None, new: Service | None) -> None:
        for key in {each.key for each in (old, new) if each and each.annotations}:
            self._check(key)

    def _check(self, key: Key) -> None:
        with self._lock:
            told, found = self._told.pop(key, set()), self._find(self._services.get(key))
            if found:
                self._told[key] = found
        for uid, notice in sorted(found - told, key=lambda each: each[1].message):
            self._scheduler.later(_PATIENCE * notice.patient, partial(self._tell, key, uid, notice))

    def _find(self, service: Service | None) -> set[tuple[str, Notice]]:
        config = self._config
        if service is None or not service.annotations or config.settings.dry_run:
            return set()
        served = config.serves(service.key.namespace) and config.in_shard(service)
        return (
            {(service.uid, notice) for notice in ignored_annotations(service, config.settings)}
            if served
            else set()
        )

    def _tell(self, key: Key, uid: str, notice: Notice) -> None:
        if (service := self._services.get(key)) and (uid, notice) in self._told.get(key, ()):
            self._events.record(service, notice.reason, notice.message, warning=True)
