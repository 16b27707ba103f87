"""An API server in memory: the objects, the watches that fill each controller's caches, and its writes."""

import itertools
from collections import deque

from msgspec.structs import replace

from negsync.model import keys
from negsync.model.errors import KubeError

UID = "00000000-0000-4000-8000-000000000001"


class Feed:
    """The objects of one kind. Changes reach each cache in order, and on a random timeline late."""

    def __init__(self, timeline, versions):
        self.objects = {}
        self._timeline = timeline
        self._versions = versions
        self._broken = False
        # By cache, the changes that are on their way to it.
        self._undelivered = {}

    @property
    def cache(self):
        """That of the controller which started last."""
        return next(reversed(self._undelivered))

    def put(self, stored):
        if hasattr(stored, "version"):
            stored = replace(stored, version=str(next(self._versions)))
        self.objects[stored.key] = stored
        self._announce(stored.key, stored)
        return stored

    def remove(self, key):
        if self.objects.pop(key, None):
            self._announce(key, None)

    def watch(self, cache):
        self._undelivered[cache] = deque()
        if not self._broken:
            self._list(cache)
        return cache

    def unwatch(self, cache):
        del self._undelivered[cache]

    def break_watch(self):
        """Until `relist`, caches know that they are behind, and a new one stays empty."""
        self._broken = True
        for cache, changes in self._undelivered.items():
            changes.clear()
            for scope in cache.scopes:
                cache.set_synced(scope, False)

    def relist(self):
        self._broken = False
        for cache in self._undelivered:
            self._list(cache)

    def _list(self, cache):
        self._undelivered[cache].clear()
        for scope in cache.scopes:
            cache.replace(
                scope, [each for each in self.objects.values() if scope in ("", each.key.namespace)]
            )

    def _announce(self, key, stored):
        for cache, changes in self._undelivered.items():
            if cache.synced(key.namespace):
                changes.append({key: stored})
                self._timeline.later(self._timeline.lateness(_lag), lambda cache=cache: self._deliver(cache))

    def _deliver(self, cache):
        if changes := self._undelivered.get(cache):
            cache.update(changes.popleft())


def _lag(random):
    return random.choice((0.001, 0.01, 0.01, 0.3, 3.0))


class Cluster:
    def __init__(self, timeline, uid=UID):
        self.uid = uid
        versions = itertools.count(1)
        self.services, self.slices, self.pods, self.nodes = (Feed(timeline, versions) for _ in range(4))
        # The share of the controller's requests that get no reply.
        self.failure_rate = 0.0
        # What controllers have asked for so far.
        self.patches = self.lists = 0
        self.events = []
        # The namespaces whose label turns the protections off.
        self.opted_out = set()
        self.on_patch = lambda before, after: None
        # Stands in for RBAC and admission webhooks: it returns the Service to store, or raises a KubeError.
        self.admit = lambda before, after: after
        self._reads_gke = False
        self._timeline = timeline

    def read_gke_annotations(self, reads_gke):
        """Objects are stored decoded, so this stands in for the decoder of the controller that
        starts next.
        """
        self._reads_gke, services = reads_gke, self.services.objects
        services |= {key: replace(each, reads_gke=reads_gke) for key, each in services.items()}

    def put_service(self, service):
        service = replace(service, reads_gke=self._reads_gke)
        if service.deleted and not service.finalizers:
            self.services.remove(service.key)
            return service
        return self.services.put(service)

    def annotate(self, service, changes):
        merged = {**service.annotations, **changes}
        return replace(
            service, annotations={key: value for key, value in merged.items() if value is not None}
        )

    # The rest is what a controller calls, in place of `kube.patches` and `kube.events`.

    def list_services(self, namespace):
        self.lists += 1
        self._maybe_fail()
        return [each for each in self.services.objects.values() if each.key.namespace == namespace]

    def metadata(self, service, annotations, finalizer):
        others = tuple(name for name in service.finalizers if name != keys.FINALIZER)
        finalizers = others + (keys.FINALIZER,) * finalizer
        return self._patch(service, replace(self.annotate(service, annotations), finalizers=finalizers))

    def conditions(self, service, synced, serving):
        return self._patch(service, replace(service, synced=synced, serving=serving))

    def open_gate(self, pod, condition):
        return self._patch_gate(pod, condition)

    def explain_gate(self, pod, condition):
        self._patch_gate(pod, condition)

    def record(self, service, reason, message, warning=False):
        event = {"reason": str(reason), "message": message, "type": "Warning" if warning else "Normal"}
        self.events.append((service.key, event))

    def _patch(self, service, patched):
        self._maybe_fail()
        current = self.services.objects.get(service.key)
        if current is None or current.version != service.version:
            raise KubeError(409 if current else 404, "the object has changed")
        self.patches += 1
        patched = self.admit(current, patched)
        self.on_patch(current, patched)
        stored = current if patched == current else self.put_service(patched)
        self._maybe_fail()
        return stored if service.key in self.services.objects else current

    def _patch_gate(self, pod, condition):
        """Returns whether the pod is still there. An explanation never closes a gate."""
        self._maybe_fail()
        current = self.pods.objects.get(pod.key)
        if current is None or current.uid != pod.uid:
            return False
        if condition.holds or not current.gate.holds:
            self.patches += 1
            self.pods.put(replace(current, gate=condition))
        return True

    def _maybe_fail(self):
        if self._timeline.random.random() < self.failure_rate:
            raise KubeError(0, "no reply")
