"""The caches behind a watcher, filled from a cluster."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from negsync.endpoints.legacy import LegacySlices
from negsync.kube.decode.legacy import ENDPOINTS, ENDPOINTS_WITH_METADATA
from negsync.kube.decode.objects import decode_slice
from negsync.kube.informers import Informers
from negsync.kube.resources import NODES, PODS, SLICES, services_kind
from negsync.model.objects import Node, Pod, Slice
from negsync.runtime.store import Store

SLICES_WITH_METADATA = replace(SLICES, decode=partial(decode_slice, with_metadata=True))


class Sources:
    """Services and endpoints are watched from the start. Pods and Nodes only once they are needed."""

    def __init__(
        self,
        informers: Informers,
        namespaces: Sequence[str],
        endpoint_source: str,
        *,
        with_metadata: bool = False,
        reads_gke: bool = False,
    ) -> None:
        """`with_metadata` keeps the slices' labels and annotations."""
        self._informers = informers
        self._namespaces = namespaces
        self.services = informers.store(services_kind(reads_gke), namespaces)
        self.slices: Store[Slice]
        if endpoint_source == "endpoints":
            endpoints = informers.store(ENDPOINTS_WITH_METADATA if with_metadata else ENDPOINTS, namespaces)
            self.slices = LegacySlices(endpoints, self.nodes())
        else:
            self.slices = informers.store(SLICES_WITH_METADATA if with_metadata else SLICES, namespaces)

    def pods(self) -> Store[Pod]:
        return self._informers.store(PODS, self._namespaces)

    def nodes(self) -> Store[Node]:
        return self._informers.store(NODES)
