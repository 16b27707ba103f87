"""The hub's Services, this source's slices in it, and the writes to those."""

from dataclasses import replace

from negsync.controllers.reflect import slices
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.endpoints.addresses import by_service
from negsync.endpoints.sources import SLICES_WITH_METADATA
from negsync.kube.client import APPLY_PATCH, KubeClient
from negsync.kube.informers import Informers
from negsync.kube.resources import SERVICES, SLICES
from negsync.model.errors import KubeError, NegsyncError, suppress_status
from negsync.model.objects import Key, Service, Slice
from negsync.runtime.logs import log

_FIELD_MANAGER = "negsync-reflect"


class Hub:
    """Each write names the slice version that it was planned from, and fails if the slice has changed."""

    def __init__(self, client: KubeClient, informers: Informers, settings: ReflectSettings) -> None:
        self._client = client
        self._informers = informers
        self._settings = settings
        namespaces = sorted(set(map(settings.hub_namespace, settings.namespaces)))
        selector = f"{slices.MANAGED_BY}={slices.MANAGER},{slices.SOURCE_CLUSTER}={settings.cluster_id}"
        self.services = informers.store(SERVICES, namespaces)
        self.slices = informers.store(replace(SLICES_WITH_METADATA, label_selector=selector), namespaces)

    def synced(self, namespace: str) -> bool:
        return self.services.synced(namespace) and self.slices.synced(namespace)

    def failure(self) -> KubeError | None:
        """Why the hub cannot be read. A watch that has merely expired is no failure."""
        return next((error for error in self._informers.errors() if error.status != 410), None)

    def slices_of(self, service: Key) -> list[Slice]:
        return [each for each in self.slices.lookup(by_service, service) if self._manages(each)]

    def _manages(self, slice: Slice) -> bool:
        """Another shard of the same source may write to the same Service."""
        return (
            slices.is_reflection(slice)
            and slice.labels.get(slices.SOURCE_CLUSTER) == self._settings.cluster_id
            and self._settings.serves(slices.source_namespace(slice))
        )

    def read(self, key: Key) -> Slice | None:
        """A live read. The cache holds only this source's slices, so it cannot tell that a name is free."""
        with suppress_status(404):
            if self._manages(found := SLICES_WITH_METADATA.get(self._client, key)):
                return found
            raise NegsyncError(f"the hub's EndpointSlice {key} is not negsync's; delete it to free the name")
        return None

    def apply(self, wanted: Slice, service: Service, stored: Slice | None) -> None:
        body = slices.manifest(wanted, service)
        if stored:
            body["metadata"]["resourceVersion"] = stored.version
        query = {"fieldManager": _FIELD_MANAGER, "force": "true"}
        self._client.request(
            "PATCH", SLICES.path_of(wanted.key), query=query, body=body, content_type=APPLY_PATCH
        )
        log.info("Reflected", slice=str(wanted.key), endpoints=len(wanted.endpoints))

    def delete(self, stored: Slice) -> None:
        body = {"preconditions": {"resourceVersion": stored.version}}
        with suppress_status(404):
            self._client.request("DELETE", SLICES.path_of(stored.key), body=body)
        log.info("Removed", slice=str(stored.key))
