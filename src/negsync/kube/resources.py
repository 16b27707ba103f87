"""The kinds of object that negsync watches: where they are, and how they are decoded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic

from negsync.kube.client import KubeClient
from negsync.kube.decode.objects import Raw, decode_node, decode_pod, decode_service, decode_slice
from negsync.model.objects import Key, Service
from negsync.runtime.store import T


@dataclass(frozen=True)
class Kind(Generic[T]):
    api: str
    plural: str
    decode: Callable[[Raw], T]
    label_selector: str = ""

    def path(self, namespace: str = "") -> str:
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{self.api}{scope}/{self.plural}"

    def path_of(self, key: Key) -> str:
        return f"{self.path(key.namespace)}/{key.name}"

    def get(self, client: KubeClient, key: Key) -> T:
        return client.read(self.path_of(key), self.decode)

    def list(self, client: KubeClient, namespace: str = "", field_selector: str = "") -> Iterator[T]:
        """A live, consistent list."""
        query = {"labelSelector": self.label_selector, "fieldSelector": field_selector}
        for items, _ in client.pages(self.path(namespace), query):
            yield from map(self.decode, items)


SERVICES = Kind("/api/v1", "services", decode_service)
SLICES = Kind("/apis/discovery.k8s.io/v1", "endpointslices", decode_slice)
PODS = Kind("/api/v1", "pods", decode_pod)
NODES = Kind("/api/v1", "nodes", decode_node)
_SERVICES_WITH_GKE = replace(SERVICES, decode=partial(decode_service, reads_gke=True))


def services_kind(reads_gke: bool) -> Kind[Service]:
    """Services, as they are read with or without `--read-gke-annotations`."""
    return _SERVICES_WITH_GKE if reads_gke else SERVICES
