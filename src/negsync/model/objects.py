"""Kubernetes objects, trimmed to the fields that negsync uses. They are never changed once stored."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from msgspec import Struct

from negsync.model import keys


class Key(NamedTuple):
    """Names an object. The namespace is empty for a Node."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @classmethod
    def parse(cls, text: str) -> "Key":
        namespace, _, name = text.rpartition("/")
        return cls(namespace, name)


class _Derivable(Struct, frozen=True, dict=True):
    @cached_property
    def derived(self) -> dict[Any, Any]:
        return {}


D = TypeVar("D", bound=_Derivable)
V = TypeVar("V")
Arguments = TypeVarTuple("Arguments")


def once_per_version(function: Callable[[D, *Arguments], V]) -> Callable[[D, *Arguments], V]:
    """Keeps the result with the Service or the slice, so that only a changed object is processed again."""

    @wraps(function)
    def cached(stored: D, *arguments: *Arguments) -> V:
        key, derived = (function, *arguments), stored.derived
        if key not in derived:
            derived[key] = function(stored, *arguments)
        result: V = derived[key]
        return result

    return cached


class Condition(Struct, frozen=True, gc=False):
    holds: bool
    reason: str = ""
    message: str = ""
    # Unix time of the last transition, or 0 if the object does not say.
    since: float = 0.0
    # Its status is neither True nor False.
    unknown: bool = False


class ServicePort(Struct, frozen=True, gc=False):
    port: int
    name: str = ""
    protocol: str = "TCP"
    target_port: int | str = 0
    node_port: int = 0


class Service(_Derivable, frozen=True):
    key: Key
    uid: str = ""
    version: str = ""
    created: float = 0.0
    deleted: float | None = None
    labels: Mapping[str, str] = {}
    # Only the keys that negsync knows, and misspellings of them.
    annotations: Mapping[str, str] = {}
    finalizers: tuple[str, ...] = ()
    selector: Mapping[str, str] = {}
    type: str = "ClusterIP"
    ports: tuple[ServicePort, ...] = ()
    ipv4: bool = True
    local_traffic: bool = False
    synced: Condition | None = None
    serving: Condition | None = None
    # Whether it was decoded under `--read-gke-annotations`.
    reads_gke: bool = False

    def key_for(self, own: str) -> str:
        """The annotation to read, and to name in messages: negsync's `own`, or GKE's equivalent of it."""
        stand_in = keys.STAND_INS.get(own)
        if stand_in is None or stand_in not in self.annotations or own in self.annotations:
            return own
        return stand_in if self.reads_gke or self._was_served_with_gke_keys() else own

    def _was_served_with_gke_keys(self) -> bool:
        """Turning `--read-gke-annotations` off must not look like a request to release the NEGs."""
        if keys.GKE_STATUS_COPY in self.annotations:
            return True
        if not self.annotations.keys().isdisjoint((keys.NEG, *keys.WRITTEN_KEYS)):
            return False
        # A replace-style sync wipes the status annotations and perhaps the finalizer, but not the condition.
        return keys.FINALIZER in self.finalizers or self.synced is not None

    def find_port(self, port: int | str) -> ServicePort | None:
        """Finds a port by number or by name. If several protocols share the number, TCP wins."""
        matches = [each for each in self.ports if port in (each.port, each.name)]
        return min(matches, key=lambda each: each.protocol != "TCP", default=None)

    def selects(self, pod: "Pod") -> bool:
        same_namespace = self.key.namespace == pod.key.namespace
        return same_namespace and bool(self.selector) and self.selector.items() <= pod.labels.items()


class SlicePort(Struct, frozen=True, gc=False):
    name: str = ""
    port: int | None = None
    protocol: str = "TCP"
    app_protocol: str | None = None


class SliceEndpoint(Struct, frozen=True, gc=False):
    """The conditions are as stored: `endpoints.readiness` says what they mean."""

    addresses: tuple[str, ...]
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None
    zone: str = ""
    hostname: str = ""
    node: str = ""
    pod: str = ""
    zone_hints: tuple[str, ...] = ()


class Slice(_Derivable, frozen=True):
    key: Key
    # The name of its Service, or empty if it has none.
    service: str
    version: str = ""
    address_type: str = "IPv4"
    ports: tuple[SlicePort, ...] = ()
    endpoints: tuple[SliceEndpoint, ...] = ()
    # Labels and annotations are empty unless the slice was decoded with `with_metadata`.
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    # The Service has endpoints that are not listed, so an address that is missing may still be ready.
    partial: bool = False


class PodPort(Struct, frozen=True, gc=False):
    container_port: int
    name: str = ""
    protocol: str = "TCP"
    host_port: int = 0


class Pod(Struct, frozen=True, gc=False):
    key: Key
    uid: str = ""
    labels: Mapping[str, str] = {}
    # Only Linkerd's annotations, which `negsync watch` reports.
    annotations: Mapping[str, str] = {}
    # "Deployment/web", or empty.
    owner: str = ""
    phase: str = "Pending"
    terminating: bool = False
    ips: tuple[str, ...] = ()
    host_ip: str = ""
    host_network: bool = False
    node: str = ""
    hostname: str = ""
    subdomain: str = ""
    ports: tuple[PodPort, ...] = ()
    ready: Condition = Condition(False)
    containers_ready: Condition = Condition(False)
    # None if the pod does not list negsync's readiness gate.
    gate: Condition | None = None
    # The pod's other readiness gates that are not True. A gate that has no condition is not True.
    other_closed_gates: tuple[str, ...] = ()
    # Whether any of its containers has a preStop hook.
    pre_stop: bool = False


class PackedLabels(Mapping[str, str]):
    """A Node's labels, in about a quarter of the memory of a dictionary.

    A Node can have hundreds of labels. No two Nodes have equal ones, but those of a pool share their keys.
    """

    __slots__ = ("_keys", "_values")

    def __init__(self, sorted_keys: tuple[str, ...], values: tuple[str, ...]) -> None:
        self._keys = sorted_keys
        self._values = values

    def __getitem__(self, key: str) -> str:
        index = bisect_left(self._keys, key)
        if index == len(self._keys) or self._keys[index] != key:
            raise KeyError(key)
        return self._values[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


class Node(Struct, frozen=True, gc=False):
    """The version and the times are left out, so that a Node's heartbeat does not count as a change."""

    key: Key
    zone: str = ""
    internal_ip: str = ""
    ready: bool = False
    terminating: bool = False
    labels: Mapping[str, str] = {}
    # The keys of its taints.
    taints: tuple[str, ...] = ()
