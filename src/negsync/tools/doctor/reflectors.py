"""doctor's check, in a hub, that no two reflectors use one cluster ID.

A reflected slice names its source only by that ID. But each of two such reflectors takes the other's slices
for stale copies of its own, so they keep undoing each other's writes, and a short watch shows that.
"""

import threading
from collections import Counter
from dataclasses import replace

from negsync.config.cluster import ClusterConfig
from negsync.controllers.preflight.checks import Check, Result
from negsync.controllers.preflight.cluster import served_services
from negsync.controllers.reflect.slices import MANAGED_BY, MANAGER, SOURCE_CLUSTER
from negsync.endpoints.sources import SLICES_WITH_METADATA
from negsync.kube.client import KubeClient
from negsync.kube.informers import Informers
from negsync.model import keys
from negsync.model.errors import KubeError
from negsync.model.objects import Key, Slice
from negsync.model.problems import some
from negsync.runtime.clock import Clock

# A reflector waits 5 s before it deletes a slice that has ready endpoints.
WATCH_SECONDS = 7.0
# Pods that come and go can bring a slice back to the same addresses, but not this often in seconds.
_MOST_RETURNS = 3
_REFLECTIONS = replace(SLICES_WITH_METADATA, label_selector=f"{MANAGED_BY}={MANAGER}")


def check_reflectors(kube: KubeClient, config: ClusterConfig, clock: Clock) -> Check:
    name, fight, informers = "reflectors", _Fight(), Informers(kube, clock)
    try:
        if not any(keys.ACCEPT_FROM in each.annotations for each in served_services(kube, config)):
            return Check(name, Result.OK, "no Service accepts reflected endpoints")
        informers.store(_REFLECTIONS, config.settings.namespaces).subscribe(fight.observe)
        informers.wait_until_loaded()
        fight.seen.wait(WATCH_SECONDS)
        # If the watch has failed, the absence of changes proves nothing.
        informers.wait_until_loaded()
    except KubeError as error:
        return Check(name, Result.UNCHECKED, str(error))
    finally:
        informers.stop()
    if not fight.seen.is_set():
        return Check(name, Result.OK, f"none undid another's writes within {WATCH_SECONDS:.0f} s")
    detail = (
        f"two reflectors seem to use the ID {some(fight.ids)}, and keep undoing each other's writes;"
        f" first add a new ID to {keys.ACCEPT_FROM} on the hub's Services, then give it to one reflector"
        " as --cluster-id"
    )
    return Check(name, Result.WARNING, detail)


class _Fight:
    def __init__(self) -> None:
        self.ids = frozenset[str]()
        self.seen = threading.Event()
        # How often each slice has lost each set of addresses.
        self._lost = Counter[tuple[Key, frozenset[tuple[str, ...]]]]()

    def observe(self, old: Slice | None, new: Slice | None) -> None:
        before, after = _addresses(old), _addresses(new)
        if old and (new is None or before != after):
            self._lost[old.key, before] += 1
        # A source's slices have random names, so one that was deleted does not come back by itself.
        if new and self._lost[new.key, after] > (_MOST_RETURNS if old else 0):
            self.ids |= {new.labels.get(SOURCE_CLUSTER, "")}
            self.seen.set()


def _addresses(slice: Slice | None) -> frozenset[tuple[str, ...]]:
    return frozenset(each.addresses for each in slice.endpoints) if slice else frozenset()
