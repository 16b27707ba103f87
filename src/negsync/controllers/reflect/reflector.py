"""Reconciles one hub Service: makes the slices that this source wrote for it match the source's own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from negsync.controllers.reflect import slices
from negsync.controllers.reflect.hub import Hub
from negsync.controllers.reflect.plan import REFLECTED, Notice, Plan, asks
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.controllers.reflect.writes import Listing, Writes
from negsync.endpoints.addresses import by_service
from negsync.endpoints.watcher import Watcher
from negsync.kube.events import Events
from negsync.kube.lease import Term
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.objects import Key, Service, Slice
from negsync.runtime.clock import Clock
from negsync.runtime.workqueue import WorkQueue

_CACHE_LAG_SECONDS = 1.0
# How long the ready endpoints of a deleted source slice stay, in case other slices are about to list them.
_KEEP_SECONDS = 5.0


@dataclass
class Reflector:
    settings: ReflectSettings
    watcher: Watcher
    hub: Hub
    events: Events
    term: Term
    queue: WorkQueue[Key]
    clock: Clock
    # When each endpoint of a deleted source slice may leave the hub, by the key of its hub Service.
    _deadlines: dict[Key, dict[Listing, float]] = field(default_factory=dict)
    # The last Event of each source Service, by the key of its hub Service and then by its own UID.
    _reported: dict[Key, dict[str, Notice]] = field(default_factory=dict)

    def subscribe_to_changes(self) -> list[Callable[[], None]]:
        """Queues everything, and from then on whatever changes. Returns the unsubscribe functions."""
        stops = [
            self.watcher.subscribe(self._on_source),
            self.watcher.services.subscribe(self._on_source_service),
            self.hub.services.subscribe(self._on_hub_service, self._queue_all),
            self.hub.slices.subscribe(self._on_hub_slice, self._queue_all),
        ]
        self._queue_all()
        return stops

    def reconcile(self, key: Key) -> float | None:
        namespaces = self._source_namespaces(key)
        stored = self.hub.slices_of(key)
        if not self._is_readable({*namespaces, *(slices.source_namespace(each) for each in stored)}):
            return None
        found = (self.watcher.services.get(Key(namespace, key.name)) for namespace in namespaces)
        sources = [each for each in found if each and asks(each)]
        if not self.hub.synced(key.namespace):
            if failure := self.hub.failure():
                notice = ("HubUnreachable", f"changes are not reflected: {failure}")
                self._report(key, sources, {each.key: notice for each in sources})
            return None

        plan = Plan(self.settings, self.watcher, key, self.hub.services.get(key), stored)
        notices = {source.key: plan.add(source) for source in sources}
        try:
            again = self._write(plan)
        except NegsyncError as error:
            if isinstance(error, KubeError) and error.status == 409:
                return _CACHE_LAG_SECONDS
            self._report(key, sources, dict.fromkeys(notices, ("ReflectFailed", str(error))))
            raise
        self._report(key, sources, notices)
        return again

    def remind(self) -> None:
        """Reports unresolved problems again, because Events expire."""
        for key, reported in list(self._reported.items()):
            if any(reason != REFLECTED for reason, _ in reported.values()):
                self._reported.pop(key, None)
                self.queue.add(key, urgent=False)

    def _write(self, plan: Plan) -> float | None:
        """Returns the seconds until the next endpoint of a deleted source slice is due to leave."""
        writes, now = Writes(self.hub, self.term, plan), self.clock.now()
        deadlines = dict.fromkeys(writes.vanished_with_their_slice(), now + _KEEP_SECONDS)
        earlier = self._deadlines.pop(plan.key, {})
        deadlines |= {each: earlier[each] for each in writes.vanished() if each in earlier}
        if deadlines:
            self._deadlines[plan.key] = deadlines
        kept = {each: deadline - now for each, deadline in deadlines.items() if deadline > now}
        writes.run(kept.keys())
        return min(kept.values(), default=None)

    def _report(self, key: Key, sources: list[Service], notices: dict[Key, Notice]) -> None:
        if not self.term.is_leading():
            return
        before = self._reported.pop(key, {})
        for source in sources:
            reason, message = notice = notices[source.key]
            if before.get(source.uid) != notice:
                self.events.record(source, reason, message, warning=reason != REFLECTED)
            self._reported.setdefault(key, {})[source.uid] = notice

    def _is_readable(self, namespaces: Iterable[str]) -> bool:
        stores = (self.watcher.services, self.watcher.slices)
        return all(store.synced(namespace) for store in stores for namespace in namespaces)

    def _source_namespaces(self, key: Key) -> list[str]:
        settings = self.settings
        return [
            namespace
            for namespace in sorted({key.namespace, *settings.namespace_map})
            if settings.serves(namespace) and settings.hub_namespace(namespace) == key.namespace
        ]

    def _hub_key(self, source: Key) -> Key:
        return Key(self.settings.hub_namespace(source.namespace), source.name)

    def _queue_all(self) -> None:
        asking = {self._hub_key(each.key) for each in self.watcher.services.all() if asks(each)}
        for key in asking.union(*map(by_service, self.hub.slices.all())):
            self.queue.add(key, urgent=False)

    def _on_source(self, key: Key | None) -> None:
        if key is None:
            self._queue_all()
        elif (service := self.watcher.services.get(key)) and asks(service):
            self.queue.add(self._hub_key(key))

    def _on_source_service(self, old: Service | None, new: Service | None) -> None:
        for each in (old, new):
            if each and asks(each):
                self.queue.add(self._hub_key(each.key))

    def _on_hub_service(self, old: Service | None, new: Service | None) -> None:
        for key in {each.key for each in (old, new) if each}:
            self.queue.add(key)

    def _on_hub_slice(self, old: Slice | None, new: Slice | None) -> None:
        for key in {key for each in (old, new) if each for key in by_service(each)}:
            self.queue.add(key)
