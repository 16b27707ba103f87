"""The kinds of object that negsync watches: where they are, and how they are decoded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic

from negsync.kube.client import KubeClient
from negsync.kube.decode.objects import Raw, decode_node, decode_pod, decode_service, decode_slice
from negsync.model.objects import Key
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
