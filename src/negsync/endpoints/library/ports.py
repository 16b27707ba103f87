"""A subscription to the ready addresses of one Service port."""

from negsync.endpoints.library.details import Details
from negsync.endpoints.library.subscription import Address, AddressStream, Update
from negsync.endpoints.readiness import Readiness, readiness_of
from negsync.endpoints.watcher import Watcher
from negsync.model.cloud import Endpoint
from negsync.model.errors import NegsyncError
from negsync.model.objects import Key, Service
from negsync.runtime.logs import log


class PortSubscription(AddressStream):
    def __init__(
        self,
        watcher: Watcher,
        key: Key,
        port: int | str,
        hostname: str | None = None,
        details: Details | None = None,
    ) -> None:
        super().__init__()
        service = watcher.services.get(key)
        if service and service.type == "ExternalName":
            raise NegsyncError(f"{key} is an ExternalName Service, which has no endpoints")
        self._watcher = watcher
        self._key = key
        self._port = port
        self._hostname = hostname
        self._details = details
        self._lacked_port = False
        self._stops.append(watcher.subscribe(self._on_change))
        self._stops += details.subscribe(self._wake) if details else []

    def _on_change(self, key: Key | None) -> None:
        if key in (None, self._key):
            self._wake()

    def _diff(self) -> list[Update]:
        if not self._watcher.loaded:
            return []
        service = self._watcher.services.get(self._key)
        ready = self._ready(service) if service else {}
        return self._publish(ready, Update("no-endpoints", exists=service is not None))

    def _ready(self, service: Service) -> dict[Endpoint, Address]:
        snapshot = self._watcher.snapshot(service)
        port = service.find_port(self._port)
        if port is None and not self._lacked_port:
            log.warning("The Service has no such port", service=str(self._key), port=self._port)
        self._lacked_port = port is None
        found = snapshot.port(port)
        ready = {
            endpoint: address
            for endpoint, address in self._published.items()
            if found.unknown or endpoint in found.doubtful
        }
        if port is None:
            return ready
        # Sorted, so that an address that two slices list gets the same details each time.
        for endpoint, source, slice in sorted(snapshot.members(port), key=lambda member: member[2].key):
            if readiness_of(source) is Readiness.READY and self._hostname in (None, source.hostname):
                pod = f"{service.key.namespace}/{source.pod}" if source.pod else ""
                address = Address(*endpoint, source.zone, source.zone_hints, source.hostname, pod)
                if self._details:
                    address = self._details.of_member(address, slice, port.port)
                ready[endpoint] = address
        return ready
