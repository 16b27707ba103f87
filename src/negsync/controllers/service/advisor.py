"""Tells Services about annotations that have no effect and about unprotected pods, in Events alone."""

from collections.abc import Callable

from negsync.annotations.ignored import ignored_annotations
from negsync.annotations.unprotected_pods import unsafe_rollouts
from negsync.config.cluster import ClusterConfig
from negsync.endpoints.watcher import Watcher
from negsync.kube.events import Events
from negsync.model.objects import Key, Service
from negsync.model.problems import Notice, Reason
from negsync.runtime.workqueue import WorkQueue

# The changes within this time share one check. On GKE, its own controller writes its status meanwhile.
_DELAY = 5.0


class Advisor:
    def __init__(
        self,
        config: ClusterConfig,
        watcher: Watcher,
        queue: WorkQueue[Key],
        events: Events,
        has_opted_out: Callable[[str], bool],
    ) -> None:
        self._config = config
        self._watcher = watcher
        self._queue = queue
        self._events = events
        self._has_opted_out = has_opted_out
        # By Service, its UID with the topic of each notice that it has had and that still holds.
        self._told: dict[Key, set[tuple[str, str]]] = {}
        self.stops = [watcher.services.subscribe(self._on_service)]
        # Only the advice about pods depends on the endpoints.
        if config.settings.readiness_gates:
            self.stops.append(watcher.subscribe(self._on_change))
        self._on_change(None)

    def reconcile(self, key: Key) -> None:
        service, config = self._watcher.services.get(key), self._config
        if service is None or not config.in_shard(service):
            self._told.pop(key, None)
            return
        notices = ignored_annotations(service, config.settings)
        # Without readiness gates, negsync may not be allowed to watch Pods.
        notices += unsafe_rollouts(service, self._watcher, config) if config.settings.readiness_gates else ()
        found = {(service.uid, _topic(each)): each for each in notices}
        new = [each for topic, each in found.items() if topic not in self._told.get(key, ())]
        if any(each.reason is Reason.UNSAFE_ROLLOUT for each in new) and self._has_opted_out(key.namespace):
            new = [each for each in new if each.reason is not Reason.UNSAFE_ROLLOUT]
        for notice in new:
            self._events.record(service, notice.reason, notice.message, warning=True)
        self._told[key] = set(found)

    def _on_service(self, old: Service | None, new: Service | None) -> None:
        self._on_change(next(each.key for each in (old, new) if each))

    def _on_change(self, changed: Key | None) -> None:
        services = self._watcher.services
        for key in [changed] if changed else [each.key for each in services.all()]:
            annotated = (service := services.get(key)) and service.annotations
            if (annotated or key in self._told) and self._config.serves(key.namespace):
                self._queue.add_after(key, _DELAY)


def _topic(notice: Notice) -> str:
    """The pods that are named change throughout the restart that protects them, and that is no news."""
    return notice.reason if notice.reason is Reason.UNSAFE_ROLLOUT else notice.message
