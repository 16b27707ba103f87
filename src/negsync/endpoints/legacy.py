"""A cache of slices that is filled from legacy Endpoints, with each address's zone from its Node."""

import threading
from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from negsync.endpoints.addresses import by_service
from negsync.kube.decode.legacy import Endpoints
from negsync.model.objects import Key, Node, Slice
from negsync.runtime.store import ALL_NAMESPACES, Indexer, Store


class LegacySlices(Store[Slice]):
    """The store stays unloaded until the Nodes are listed, or every endpoint would change its zone."""

    def __init__(self, endpoints: Store[Endpoints], nodes: Store[Node]) -> None:
        super().__init__(endpoints.scopes)
        self._endpoints = endpoints
        self._nodes = nodes
        # Two informers' threads write here, and neither may overwrite the other's newer result.
        self._writing = threading.RLock()
        # The object that each Service's stored slices were made from.
        self._applied: dict[Key, Endpoints] = {}
        endpoints.subscribe(self._on_endpoints, self._reload)
        nodes.subscribe(self._on_node, self._reload)
        self._reload()

    def synced(self, namespace: str | None = None) -> bool:
        return super().synced(namespace) and self._endpoints.synced(namespace)

    def lookup(self, indexer: Indexer[Slice], value: Hashable) -> list[Slice]:
        """A list counts as synced before its changes have all arrived here, so those are read directly."""
        if indexer is by_service and isinstance(value, Key) and self._nodes.loaded:
            current = self._endpoints.get(value)
            if current is not self._applied.get(value):
                return self._with_zones(current) if current else []
        return super().lookup(indexer, value)

    def _stored(self, service: Key) -> list[Slice]:
        return super().lookup(by_service, service)

    def _reload(self) -> None:
        with self._writing:
            for scope in self.scopes:
                if self._nodes.loaded and self._endpoints.synced(scope):
                    listed = [
                        each
                        for each in self._endpoints.all()
                        if scope in (ALL_NAMESPACES, each.key.namespace)
                    ]
                    self.replace(scope, [slice for each in listed for slice in self._with_zones(each)])
                    self._applied.update((each.key, each) for each in listed)
                elif self.any_loaded:
                    # The watch of the Endpoints has broken, and `synced` already says so.
                    self._notify_synced()

    def _on_endpoints(self, old: Endpoints | None, new: Endpoints | None) -> None:
        self._refresh({each.key for each in (old, new) if each})

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new and self.any_loaded and (old is None or old.zone != new.zone):
            self._refresh(each.key for each in self._endpoints.lookup(_by_node, new.key.name))

    def _refresh(self, changed: Iterable[Key]) -> None:
        with self._writing:
            for key in changed if self._nodes.loaded else ():
                current = self._endpoints.get(key)
                slices = {slice.key: slice for slice in self._with_zones(current)} if current else {}
                self.update({each.key: None for each in self._stored(key)} | slices)
                if current:
                    self._applied[key] = current
                else:
                    self._applied.pop(key, None)

    def _with_zones(self, source: Endpoints) -> list[Slice]:
        # A Node's object can go before its pods' addresses do, and they stay in the zone that they had.
        before = self._stored(source.key)
        zones = {"": ""} | {each.node: each.zone for slice in before for each in slice.endpoints}
        for name in _by_node(source):
            if node := self._nodes.get(Key("", name)):
                zones[name] = node.zone
            elif self._nodes.synced():
                zones.setdefault(name, "")
        slices = []
        for slice in source.slices:
            zoned = tuple(
                replace(each, zone=zones[each.node]) for each in slice.endpoints if each.node in zones
            )
            partial = slice.partial or len(zoned) < len(slice.endpoints)
            slices.append(replace(slice, endpoints=zoned, partial=partial))
        return slices


def _by_node(source: Endpoints) -> set[str]:
    return {each.node for slice in source.slices for each in slice.endpoints if each.node}
