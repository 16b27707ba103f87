"""Finds Services by the NEG names that they want."""

from negsync.annotations.spec import wanted_names
from negsync.annotations.status import read_status
from negsync.model.objects import Key, Service
from negsync.runtime.store import Store


class ServiceDirectory:
    def __init__(self, services: Store[Service], cluster_id: str) -> None:
        self._services = services
        self._cluster_id = cluster_id

    @property
    def complete(self) -> bool:
        return self._services.loaded

    def synced(self, namespace: str) -> bool:
        return self._services.synced(namespace)

    def get(self, key: Key) -> Service | None:
        return self._services.get(key)

    def wanting(self, name: str) -> list[Service]:
        return self._services.lookup(self.names_of, name)

    def listing(self, name: str) -> list[Service]:
        """Those whose status has the name, even while they release it."""
        return self._services.lookup(_listed_names, name)

    def names_of(self, service: Service) -> set[str]:
        return wanted_names(service, self._cluster_id)


def _listed_names(service: Service) -> set[str]:
    return {name for _, name in read_status(service.annotations).on_record()}
