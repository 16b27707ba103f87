"""Subscriptions to the pod behind one address, or behind one hostname of a Service."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from negsync.endpoints.library.details import Details
from negsync.endpoints.library.subscription import Address, AddressStream, Subscription, Update
from negsync.endpoints.readiness import is_finished, is_ready
from negsync.endpoints.watcher import Watcher
from negsync.model.cloud import Endpoint
from negsync.model.objects import Key, Pod, SliceEndpoint
from negsync.runtime.store import Store, by_namespace


@dataclass(frozen=True)
class PodUpdate:
    # "namespace/name". None when no pod is behind the address, or when several are.
    pod: str | None = None
    # Running and ready.
    ready: bool = False
    ip: str = ""
    # "Deployment/web", or empty.
    owner: str = ""
    # The live pods that share the address, when there is more than one.
    conflict: tuple[str, ...] = ()


def pods_at(pods: Store[Pod], ip: str, port: int) -> list[Pod]:
    """The live pods with that host IP and TCP host port, else those with that pod IP."""
    return _live(pods.lookup(_by_address, (ip, port)) or pods.lookup(_by_address, ip))


class PodSubscription(Subscription[PodUpdate]):
    def __init__(self, watcher: Watcher, host: str, port: int, service: Key | None = None) -> None:
        """`host` is an IP, or with `service` a hostname within that Service."""
        super().__init__()
        self._watcher = watcher
        self._host = host
        self._port = port
        self._service = service
        self._published: PodUpdate | None = None
        self._stops += [watcher.pods.subscribe(self._wake), watcher.subscribe(self._on_service)]

    def _on_service(self, key: Key | None) -> None:
        if key in (None, self._service):
            self._wake()

    def _diff(self) -> list[PodUpdate]:
        if not (self._watcher.pods.loaded and self._watcher.loaded):
            return []
        update = _describe(self._find())
        if update == self._published:
            return []
        self._published = update
        return [update]

    def _find(self) -> list[Pod]:
        pods = self._watcher.pods
        if self._service is None:
            return pods_at(pods, self._host, self._port)
        names = {
            endpoint.pod
            for slice in self._watcher.slices_of(self._service)
            for endpoint in slice.endpoints
            if endpoint.hostname == self._host
        }
        return _live([pod for name in names if (pod := pods.get(Key(self._service.namespace, name)))])


class AddressSubscription(AddressStream):
    """Reports one IP and port with a Service port's updates. The address is added while its pod is ready."""

    def __init__(self, watcher: Watcher, endpoint: Endpoint, details: Details | None) -> None:
        super().__init__()
        self._watcher = watcher
        self._endpoint = endpoint
        self._details = details
        self._stops += [watcher.pods.subscribe(self._wake), watcher.subscribe(self._wake)]
        self._stops += details.subscribe(self._wake) if details else []

    def _diff(self) -> list[Update]:
        if not (self._watcher.pods.loaded and self._watcher.loaded):
            return []
        pods = pods_at(self._watcher.pods, *self._endpoint)
        state = _describe(pods)
        ready = {self._endpoint: self._address(pods[0])} if state.ready else {}
        return self._publish(ready, Update("no-endpoints", exists=bool(pods), conflict=state.conflict))

    def _address(self, pod: Pod) -> Address:
        ip, port = self._endpoint
        # A slice that lists the pod knows its zone, which saves watching the Nodes.
        slices = sorted(
            self._watcher.slices.lookup(by_namespace, pod.key.namespace), key=lambda each: each.key
        )
        entries = (each for slice in slices for each in slice.endpoints if each.pod == pod.key.name)
        entry = next(entries, SliceEndpoint(()))
        address = Address(ip, port, entry.zone, entry.zone_hints, pod.hostname, str(pod.key))
        forwarded = (
            each.container_port for each in pod.ports if ip not in pod.ips and each.host_port == port
        )
        return self._details.of_pod(address, pod, next(forwarded, port)) if self._details else address


def _live(pods: list[Pod]) -> list[Pod]:
    unfinished = [pod for pod in pods if not is_finished(pod)]
    # A replacement may get the address while the old pod's object is still terminating.
    return [pod for pod in unfinished if not pod.terminating] or unfinished


def _describe(pods: list[Pod]) -> PodUpdate:
    if len(pods) != 1:
        return PodUpdate(conflict=tuple(sorted(str(pod.key) for pod in pods)))
    (pod,) = pods
    return PodUpdate(str(pod.key), is_ready(pod), next(iter(pod.ips), ""), pod.owner)


def _by_address(pod: Pod) -> Iterator[Hashable]:
    if is_finished(pod):
        return
    # A host-network pod has its node's IP, which all such pods share: only a port tells them apart.
    if not pod.host_network:
        yield from pod.ips
    for port in pod.ports:
        host_port = port.host_port or (port.container_port if pod.host_network else 0)
        if host_port and port.protocol == "TCP":
            yield pod.host_ip, host_port
