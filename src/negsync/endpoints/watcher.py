"""Takes snapshots of Services, and says whose snapshot may have changed."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property

from msgspec import structs

from negsync.endpoints.addresses import by_address, by_service, pods_by_ip, seen_as
from negsync.endpoints.host_ports import HostPortSnapshot
from negsync.endpoints.node_ports import NodePortSnapshot, RecentFailures
from negsync.endpoints.nodes import node_selector_of, why_left_out
from negsync.endpoints.readiness import Readiness, readiness_of, readiness_of_pod
from negsync.endpoints.snapshot import Snapshot
from negsync.endpoints.sources import Sources
from negsync.model import keys
from negsync.model.address_map import AddressMap
from negsync.model.objects import Key, Node, Pod, Service, Slice
from negsync.runtime.clock import Clock
from negsync.runtime.store import Store

# A subscriber gets a Service's key, or None when a cache was listed again and any Service may have changed.
Subscriber = Callable[[Key | None], None]


class Watcher:
    def __init__(
        self, sources: Sources, address_map: AddressMap, *, gates: bool = False, clock: Clock | None = None
    ) -> None:
        self.services = sources.services
        self.slices = sources.slices
        self._sources = sources
        self._address_map = address_map
        self._gates = gates
        self._failures = RecentFailures(clock or Clock())
        self.subscribers: dict[object, Subscriber] = {}
        self.services.subscribe(self._on_service, self._on_synced)
        self.slices.subscribe(self._on_slice, self._on_synced)
        self._gated_pods = self.pods if gates else None

    @property
    def loaded(self) -> bool:
        return self.services.loaded and self.slices.loaded

    @cached_property
    def pods(self) -> Store[Pod]:
        pods = self._sources.pods()
        pods.subscribe(self._on_pod, self._on_synced)
        return pods

    @cached_property
    def nodes(self) -> Store[Node]:
        nodes = self._sources.nodes()
        nodes.subscribe(self._on_node, self._on_synced)
        return nodes

    def snapshot(self, service: Service, target: str = "pod") -> Snapshot:
        # Read this before the slices. If a list finishes in between, the old slices must not count as synced.
        synced = self.slices.synced(service.key.namespace)
        slices = tuple(each for each in self.slices_of(service.key) if each.address_type == "IPv4")
        shared = (service, () if service.type == "ExternalName" else slices, synced, self._address_map)
        if target == "node-port":
            nodes_synced = self.nodes.synced()
            return NodePortSnapshot(
                *shared,
                nodes=tuple(self.nodes.all()),
                nodes_synced=nodes_synced,
                failed_together=self._failures.nodes,
                selector=node_selector_of(service),
            )
        if target == "host-port":
            return HostPortSnapshot(*shared, self.pods, self._gates)
        return Snapshot(*shared, self._gated_pods, self._gates)

    def slices_of(self, key: Key) -> list[Slice]:
        return self.slices.lookup(by_service, key)

    def pods_of(self, key: Key) -> list[Pod]:
        """The pods that the Service's slices name."""
        names = {entry.pod for slice in self.slices_of(key) for entry in slice.endpoints if entry.pod}
        return [pod for name in names if (pod := self.pods.get(Key(key.namespace, name)))]

    def services_of(self, pod: Pod) -> list[Service]:
        """The Services that select the pod, and annotated Services with no selector whose slices name it."""
        namespace = pod.key.namespace
        candidates = (self.services.lookup(_by_selector, (namespace, *label)) for label in pod.labels.items())
        selecting = [service for found in candidates for service in found if service.selects(pod)]
        return selecting + [
            service
            for service in self.services.lookup(_by_selector, namespace)
            if any(
                each.pod == pod.key.name for slice in self.slices_of(service.key) for each in slice.endpoints
            )
        ]

    def owners_of(self, ip: str) -> dict[Key, Readiness] | None:
        """The pods that have the IP, or None if that is not known."""
        if not self._gated_pods or not self.pods.loaded:
            # Any tenant may write a slice, so slices are believed only where the pods are not known.
            owners = {
                Key(slice.key.namespace, entry.pod): readiness_of(entry)
                for slice in self.slices.lookup(_by_subnet, _subnet(ip))
                if (entry := pods_by_ip(slice).get(ip))
            }
            return owners or None
        pods = self.pods.lookup(by_address(AddressMap()), ip)
        # The pods on a Node's own network share its IP.
        if any(pod.host_network for pod in pods) or not (pods or self.pods.synced()):
            return None
        return {pod.key: readiness_of_pod(pod) for pod in pods}

    def subscribe_to_ips(self, subscriber: Callable[[Iterable[str]], None]) -> list[Callable[[], None]]:
        """`subscriber` gets the IPs whose owners may have changed. Returns the functions that unsubscribe."""

        def on_slice(*slices: Slice | None) -> None:
            entries = (entry for each in slices if each for entry in each.endpoints)
            subscriber(ip for entry in entries for ip in entry.addresses)

        def on_pod(*pods: Pod | None) -> None:
            subscriber(ip for pod in pods if pod for ip in (*pod.ips, *seen_as(self._address_map, pod)))

        return [self.slices.subscribe(on_slice), *([self.pods.subscribe(on_pod)] if self._gated_pods else [])]

    def subscribe(self, subscriber: Subscriber) -> Callable[[], None]:
        """`subscriber` is called on an informer's thread, and must not block. Returns a function to stop."""
        token = object()
        self.subscribers[token] = subscriber

        def stop() -> None:
            self.subscribers.pop(token, None)

        return stop

    def _notify(self, changed: Iterable[Key | None]) -> None:
        for key in changed:
            for subscriber in self.subscribers.copy().values():
                subscriber(key)

    def _on_synced(self) -> None:
        self._notify([None])

    def _on_service(self, old: Service | None, new: Service | None) -> None:
        if old is None or new is None or _routing(old) != _routing(new):
            self._notify({each.key for each in (old, new) if each})

    def _on_slice(self, old: Slice | None, new: Slice | None) -> None:
        self._notify({key for each in (old, new) if each for key in by_service(each)})

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        # negsync writes a reason to each closed gate. Reconciling the Service for each would be quadratic.
        if only_explained(old, new):
            return
        # Until the pod is seen with its address, that address may count as another namespace's.
        readdressed = self._gates and (old and old.ips) != (new and new.ips)
        self._notify(
            {
                service.key
                for pod in (old, new)
                if pod and self.subscribers
                for service in self.services_of(pod)
                if pod.gate or readdressed or keys.TARGET in service.annotations
            }
        )

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        self._failures.observe(old, new)
        self._notify(
            service.key
            for service in self.services.lookup(_has_target, True)
            if _node_routing(old, service) != _node_routing(new, service)
        )


def _routing(service: Service) -> object:
    """The fields of a Service that its snapshot depends on."""
    return service.uid, service.type, service.ports, service.selector, service.ipv4, service.local_traffic


def _node_routing(node: Node | None, service: Service) -> object:
    """What matters about a Node to a Service. Most changes of labels and taints leave this as it is."""
    if node is None or (selector := node_selector_of(service)) is None:
        return None
    return node.zone, node.internal_ip, node.ready, why_left_out(node, selector)


def only_explained(old: Pod | None, new: Pod | None) -> bool:
    """Whether all that has changed is the reason that a pod's closed gate gives."""
    if not (old and new and old.gate and new.gate) or old.gate.holds or new.gate.holds:
        return False
    return structs.replace(old, gate=new.gate) == new


def _by_selector(service: Service) -> list[Hashable]:
    if service.selector:
        return [(service.key.namespace, *min(service.selector.items()))]
    return [service.key.namespace] if service.key_for(keys.NEG) in service.annotations else []


def _subnet(ip: str) -> str:
    return ip.rpartition(".")[0]


def _by_subnet(slice: Slice) -> set[str]:
    """An index by the /24 finds only a few slices, and takes far less memory than one by the address."""
    return {_subnet(ip) for each in slice.endpoints if each.pod for ip in each.addresses}


def _has_target(service: Service) -> list[bool]:
    return [True] if keys.TARGET in service.annotations else []
