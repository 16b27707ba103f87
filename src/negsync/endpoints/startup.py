"""Starts a watcher for a long-running command, and ties it to that process's probes and metrics."""

from collections.abc import Iterator
from contextlib import contextmanager

from negsync.endpoints.watcher import Watcher
from negsync.kube.informers import Informers
from negsync.model.errors import NegsyncError
from negsync.runtime.process import Process


@contextmanager
def supervised(watcher: Watcher, informers: Informers, process: Process) -> Iterator[None]:
    """Enters once the caches are filled, or the process is told to stop."""
    metrics = process.metrics
    process.health.set("watches", informers.trouble)
    metrics.watch_age.source = informers.ages
    metrics.subscribers.source = lambda: [((), len(watcher.subscribers))]
    metrics.addresses.source = lambda: [((), sum(len(slice.endpoints) for slice in watcher.slices.all()))]
    unsubscribe = watcher.subscribe(lambda key: metrics.updates.inc())
    try:
        _wait_for_first_lists(watcher, informers, process)
        process.readiness.set("caches", lambda: None if watcher.loaded else "not listed yet")
        yield
    finally:
        unsubscribe()
        informers.stop()


def _wait_for_first_lists(watcher: Watcher, informers: Informers, process: Process) -> None:
    """A list that fails is not waited for: what depends on it counts as unknown, and the rest goes on."""
    while not informers.all_tried() and not process.stop.wait(0.02):
        pass
    refusal = next((error for error in informers.errors() if error.status in (401, 403)), None)
    if refusal and not (watcher.services.any_loaded and watcher.slices.any_loaded):
        raise NegsyncError(f"{refusal}; grant that, or narrow --namespaces to what is allowed")
