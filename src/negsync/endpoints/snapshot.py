"""A Service's endpoints at one moment. The controller plans from these, and subscribers get their diffs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from msgspec import Struct, field

from negsync.endpoints.addresses import SliceView, by_address, members, usable_ip, view_of
from negsync.endpoints.nodes import LeftOut
from negsync.endpoints.readiness import Readiness, is_starting, readiness_of
from negsync.model.address_map import AddressMap
from negsync.model.cloud import Endpoint
from negsync.model.objects import Key, Pod, Service, ServicePort, Slice, SliceEndpoint
from negsync.runtime.store import Store


class PortEndpoints(Struct):
    # By Kubernetes zone.
    ready: defaultdict[str, set[Endpoint]] = field(default_factory=lambda: defaultdict(set))
    # Gated pods that wait only for negsync's gate, by Kubernetes zone.
    starting: defaultdict[str, set[Endpoint]] = field(default_factory=lambda: defaultdict(set))
    # Terminating pods, and Nodes that are about to be removed, that still answer.
    serving: set[Endpoint] = set()
    # Addresses that may or may not be ready. They are neither attached nor detached.
    doubtful: set[Endpoint] = set()
    # Where pods are watched, the addresses that none of this namespace has, and of those, the ones that
    # another namespace's pod has.
    without_pod: set[Endpoint] = set()
    foreign: set[Endpoint] = set()
    # Every address of the port, ready or not, with the pod or the Node behind it.
    listed: dict[Key | None, SliceView] = {}
    skipped: list[str] = []
    # Whether the slices list any pod that is not terminating, even one that is unready or lacks the port.
    has_pods: bool = False
    # Why endpoints may be missing from the above. While it is set, nothing may be removed.
    unknown: str | None = None
    # Whether readiness gates are on while the Pods cannot be read, so that every unready pod is doubtful.
    gates_unknown: bool = False
    # Why the Service cannot use its target.
    unusable: str | None = None
    # Why no Node is eligible, with a count for each cause.
    why_empty: str | None = None


@dataclass(frozen=True)
class Snapshot:
    """A snapshot of the pods' own addresses. Its subclasses are for node ports and host ports."""

    service: Service
    # The Service's IPv4 slices.
    slices: tuple[Slice, ...]
    slices_synced: bool
    address_map: AddressMap
    # None when no feature needs pods.
    pods: Store[Pod] | None = None
    gates: bool = False

    @property
    def unknown(self) -> str | None:
        if not self.slices_synced:
            return (
                "the endpoints cannot be read from the Kubernetes API; check that it can be reached, and that"
                " negsync may list and watch what --endpoint-source names"
            )
        if any(each.partial for each in self.slices):
            return "the endpoints are truncated or unreadable"
        service = self.service
        if not self.slices and service.selector and service.ipv4 and service.type != "ExternalName":
            return "the Service has a selector, but no EndpointSlice yet"
        return None

    def port(self, port: ServicePort | None) -> PortEndpoints:
        """None stands for a port that the Service lacks."""
        found = PortEndpoints(unknown=self.unknown, gates_unknown=self.gates and not self.pods_synced)
        for slice in self.slices:
            if port is not None:
                self._collect(slice, port.name, found)
                found.has_pods = found.has_pods or any(not each.terminating for each in slice.endpoints)
            for name in self._former_port_names(slice):
                lagging = PortEndpoints()
                self._collect(slice, name, lagging)
                found.doubtful.update(lagging.doubtful, *lagging.ready.values(), *lagging.starting.values())
                found.serving |= lagging.serving
        if self.pods is not None:
            self._find_foreign(self.pods, found)
        return found

    def members(self, port: ServicePort) -> Iterator[tuple[Endpoint, SliceEndpoint, Slice]]:
        """Where each address of the port comes from, whether it is ready or not."""
        for slice in self.slices:
            for address, endpoint in members(slice, port.name, self.address_map, []):
                yield address, endpoint, slice

    def node_members(self, port: ServicePort) -> Mapping[Endpoint, tuple[str, LeftOut | None]]:
        """For node ports, the name of the Node behind each address, and why it is left out if it is."""
        return {}

    def pod_of(self, endpoint: SliceEndpoint) -> Pod | None:
        pod = self.pods.get(Key(self.service.key.namespace, endpoint.pod)) if self.pods else None
        # A StatefulSet reuses names, so a slice that lags may mean the pod's predecessor.
        return pod if pod and not set(pod.ips).isdisjoint(endpoint.addresses) else None

    @property
    def pods_synced(self) -> bool:
        return self.pods is not None and self.pods.synced(self.service.key.namespace)

    def _endpoint(self, ip: str, port: int, skipped: list[str]) -> Endpoint | None:
        """The address as the load balancer sees it. If it is unusable, `skipped` gets the reason."""
        try:
            return Endpoint(self.address_map.translate(usable_ip(ip)), port)
        except ValueError as error:
            skipped.append(f"{ip} ({error})")
            return None

    def _find_foreign(self, pods: Store[Pod], found: PortEndpoints) -> None:
        index, own = by_address(self.address_map), self.service.key.namespace
        unready = (view.others for view in found.listed.values())
        for address in chain(*found.ready.values(), *unready, found.doubtful, found.serving):
            owners = pods.lookup(index, address.ip)
            # A Node's IP does not belong to the pods that are on its network.
            if not any(pod.key.namespace == own or pod.host_network for pod in owners):
                found.without_pod.add(address)
                if owners:
                    found.foreign.add(address)

    def _former_port_names(self, slice: Slice) -> list[str]:
        """The ports that the slice has and the Service lacks, because one of the two is out of date."""
        current = {each.name for each in self.service.ports}
        return [each.name for each in slice.ports if each.name not in current]

    def _collect(self, slice: Slice, port_name: str, found: PortEndpoints) -> None:
        view = view_of(slice, port_name, self.address_map)
        found.listed[slice.key] = view
        for zone, addresses in view.ready.items():
            found.ready[zone].update(addresses)
        found.skipped += view.skipped
        for address, endpoint in (*view.others.items(), *view.displaced):
            if (readiness := readiness_of(endpoint)) is Readiness.SERVING:
                found.serving.add(address)
            # An unready pod may only be waiting for its readiness gate.
            if not (self.gates and endpoint.pod and readiness is Readiness.UNREADY):
                continue
            # Check the sync first. If a list finishes in between, a pod missing before it is not really gone.
            if not self.pods_synced:
                found.doubtful.add(address)
            elif (pod := self.pod_of(endpoint)) and is_starting(pod):
                found.starting[endpoint.zone].add(address)
