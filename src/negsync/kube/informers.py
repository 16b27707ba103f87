"""The informers of one process: starts them, and reports their health."""

import threading
from collections.abc import Sequence
from typing import Any

from negsync.kube.client import KubeClient
from negsync.kube.informer import Informer
from negsync.kube.resources import Kind
from negsync.model.errors import KubeError
from negsync.runtime.clock import Clock
from negsync.runtime.store import Store, T


class Informers:
    def __init__(
        self, client: KubeClient, clock: Clock, timeout: float = 45.0, *, once: bool = False
    ) -> None:
        """With `once`, which suits short commands, each store is listed immediately and never watched."""
        self._client = client
        self._clock = clock
        self._timeout = timeout
        self._once = once
        self._lock = threading.Lock()
        self._stores: dict[Kind[Any], Store[Any]] = {}
        self._running: tuple[Informer[Any], ...] = ()

    def store(self, kind: Kind[T], namespaces: Sequence[str] = ()) -> Store[T]:
        """The store of that kind. The first call starts filling it, from those namespaces or from all."""
        with self._lock:
            if kind not in self._stores:
                store = Store[T](namespaces)
                for scope in store.scopes:
                    informer = Informer(self._client, kind, store, scope, self._clock, self._timeout)
                    if self._once:
                        informer.list_once()
                    else:
                        informer.start()
                        self._running += (informer,)
                self._stores[kind] = store
            return self._stores[kind]

    def stop(self) -> None:
        for informer in self._running:
            informer.stop()

    def wait_until_loaded(self) -> None:
        """Raises the first failure instead of waiting it out."""
        while not self.all_tried():
            self._clock.sleep(0.01)
        for error in self.errors():
            raise error

    def all_tried(self) -> bool:
        return all(informer.tried for informer in self._running)

    def errors(self) -> list[KubeError]:
        return [error for informer in self._running if (error := informer.error)]

    def trouble(self) -> str | None:
        return next(filter(None, (informer.trouble() for informer in self._running)), None)

    def ages(self) -> list[tuple[list[str], float]]:
        """The age of each resource's oldest watch, as samples for a gauge."""
        ages: dict[str, float] = {}
        for informer in self._running:
            ages[informer.kind.plural] = max(informer.age(), ages.get(informer.kind.plural, 0.0))
        return [([plural], age) for plural, age in ages.items()]
