"""An indexed cache of one kind of object.

Readers see a list applied whole or not at all. Handlers run after the change is visible, on the thread
that made it and outside the lock. A handler that raises is logged and stops nothing.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from negsync.model.objects import Key
from negsync.runtime.logs import log

ALL_NAMESPACES = ""


class Keyed(Protocol):
    @property
    def key(self) -> Key: ...


T = TypeVar("T", bound=Keyed)
Handler = Callable[[T | None, T | None], None]
Indexer = Callable[[T], Iterable[Hashable]]


class Store(Generic[T]):
    def __init__(self, namespaces: Sequence[str] = ()) -> None:
        """Each namespace is a scope that is listed and watched on its own. By default one scope has all."""
        self.scopes = tuple(namespaces) or (ALL_NAMESPACES,)
        self._lock = threading.Lock()
        self._objects: dict[Key, T] = {}
        self._indexes: dict[Indexer[T], dict[Hashable, dict[Key, T]]] = {}
        # A scope is absent until its first list, and False while its watch is broken.
        self._synced: dict[str, bool] = {}
        self._subscribers: dict[object, tuple[Handler[T], Callable[[], None]]] = {}

    @property
    def loaded(self) -> bool:
        """Whether every scope has been listed at least once."""
        return len(self._synced) == len(self.scopes)

    @property
    def any_loaded(self) -> bool:
        return bool(self._synced)

    def synced(self, namespace: str | None = None) -> bool:
        """Whether that namespace, or with None every namespace, has been listed and has a working watch."""
        scopes = self.scopes if namespace is None or ALL_NAMESPACES in self.scopes else (namespace,)
        return all(self._synced.get(scope, False) for scope in scopes)

    def get(self, key: Key) -> T | None:
        return self._objects.get(key)

    def all(self) -> list[T]:
        with self._lock:
            return list(self._objects.values())

    def lookup(self, indexer: Indexer[T], value: Hashable) -> list[T]:
        """The objects for which `indexer` yields `value`. The index is built on first use."""
        with self._lock:
            if indexer not in self._indexes:
                self._indexes[indexer] = {}
                for stored in self._objects.values():
                    self._index(indexer, None, stored)
            return list(self._indexes[indexer].get(value, {}).values())

    def subscribe(
        self, handler: Handler[T], on_synced: Callable[[], None] = lambda: None
    ) -> Callable[[], None]:
        """`handler` gets the old and the new object. Returns the function that unsubscribes.

        `on_synced` is called after each list, and when a watch breaks.
        """
        token = object()
        self._subscribers[token] = (handler, on_synced)

        def unsubscribe() -> None:
            self._subscribers.pop(token, None)

        return unsubscribe

    def put(self, stored: T) -> None:
        self.update({stored.key: stored})

    def remove(self, key: Key) -> None:
        self.update({key: None})

    def update(self, objects: dict[Key, T | None]) -> None:
        """Applies several changes as one. None removes."""
        with self._lock:
            changes = self._swap(objects)
        self._notify(changes)

    def replace(self, scope: str, objects: Iterable[T]) -> None:
        """Makes a whole list the scope's content, and marks the scope as synced."""
        listed: dict[Key, T | None] = {stored.key: stored for stored in objects}
        with self._lock:
            gone = [key for key in self._objects if scope in (ALL_NAMESPACES, key.namespace)]
            changes = self._swap(dict.fromkeys(gone) | listed)
            self._synced[scope] = True
        self._notify(changes)
        self._notify_synced()

    def set_synced(self, scope: str, synced: bool) -> None:
        """Records whether a scope that has been listed still has a working watch."""
        if self._synced.get(scope, synced) != synced:
            self._synced[scope] = synced
            self._notify_synced()

    def _swap(self, objects: dict[Key, T | None]) -> list[tuple[T | None, T | None]]:
        changes = []
        for key, new in objects.items():
            old = self._objects.get(key)
            if old == new:
                continue
            if new is None:
                del self._objects[key]
            else:
                self._objects[key] = new
            for indexer in self._indexes:
                self._index(indexer, old, new)
            changes.append((old, new))
        return changes

    def _index(self, indexer: Indexer[T], old: T | None, new: T | None) -> None:
        index = self._indexes[indexer]
        if old is not None:
            for value in set(indexer(old)):
                del index[value][old.key]
                if not index[value]:
                    del index[value]
        if new is not None:
            for value in indexer(new):
                index.setdefault(value, {})[new.key] = new

    def _notify(self, changes: list[tuple[T | None, T | None]]) -> None:
        for old, new in changes:
            for handler, _ in self._subscribers.copy().values():
                _call(handler, old, new)

    def _notify_synced(self) -> None:
        for _, on_synced in self._subscribers.copy().values():
            _call(on_synced)


def _call(handler: Callable[..., None], *arguments: object) -> None:
    try:
        handler(*arguments)
    except Exception:
        log.exception("A change handler failed")


def by_namespace(stored: Keyed) -> tuple[str]:
    return (stored.key.namespace,)
