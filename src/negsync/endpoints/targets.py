"""Snapshots for clusters whose pods cannot be reached directly: node ports and host ports."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from negsync.endpoints.addresses import members, usable_ip
from negsync.endpoints.readiness import Readiness, readiness_of
from negsync.endpoints.snapshot import PortEndpoints, Snapshot
from negsync.model.cloud import Endpoint
from negsync.model.objects import Key, Node, ServicePort, Slice, SliceEndpoint, SlicePort
from negsync.runtime.clock import Clock

# Heartbeats are staggered, so Nodes that are lost at one moment turn NotReady over several seconds.
_TOGETHER_SECONDS = 30.0


class RecentFailures:
    """The Node that last stopped being Ready, and those that did so just before it."""

    def __init__(self, clock: Clock) -> None:
        self.nodes: Mapping[Key, float] = {}
        self._clock = clock

    def observe(self, old: Node | None, new: Node | None) -> None:
        if old and new and old.ready and not new.ready:
            now = self._clock.now()
            recent = {key: time for key, time in self.nodes.items() if now - time <= _TOGETHER_SECONDS}
            self.nodes = recent | {new.key: now}


@dataclass(frozen=True, kw_only=True)
class NodePortSnapshot(Snapshot):
    # The Nodes that may take a load balancer's traffic, Ready or not.
    nodes: tuple[Node, ...]
    nodes_synced: bool
    failed_together: Collection[Key]

    @property
    def unknown(self) -> str | None:
        if not self.nodes_synced:
            return "the Nodes cannot be read; negsync needs to list and watch them for node ports"
        # All nodes failing at once is more likely a control plane that has lost sight of them.
        if not any(node.ready for node in self.nodes):
            return "no Node is Ready, so the last ones are kept"
        return super().unknown if self.service.local_traffic else None

    def port(self, port: ServicePort | None) -> PortEndpoints:
        found = PortEndpoints(unknown=self.unknown)
        if port is None:
            return found
        if not port.node_port:
            found.unusable = f"port {port.port} has no node port; make the Service a NodePort or LoadBalancer"
            return found
        pods = self._local_pods()
        ready = [node for node in self.nodes if node.ready]
        # When every Node is lost, Kubernetes marks their pods as not ready too.
        usable = {Readiness.READY} if ready else {Readiness.READY, Readiness.UNREADY}
        # The failures come one event at a time, so all but the last may have been detached already.
        for node in ready or [node for node in self.nodes if node.key in self.failed_together]:
            address = _address(self, node.internal_ip, port.node_port, found)
            if address is None:
                continue
            if not self.service.local_traffic or pods[node.key.name] & usable:
                found.ready[node.zone].add(address)
            elif Readiness.SERVING in pods[node.key.name]:
                found.serving.add(address)
        return found

    def _local_pods(self) -> defaultdict[str, set[Readiness]]:
        """The states of the Service's pods on each Node. They matter only if traffic stays on its Node."""
        states = defaultdict[str, set[Readiness]](set)
        for slice in self.slices if self.service.local_traffic else ():
            for each in slice.endpoints:
                states[each.node].add(readiness_of(each))
        return states


@dataclass(frozen=True)
class HostPortSnapshot(Snapshot):
    @property
    def unknown(self) -> str | None:
        if not self.pods_synced:
            return "the Pods cannot be read; negsync needs to list and watch them for host ports"
        return super().unknown

    def port(self, port: ServicePort | None) -> PortEndpoints:
        found = PortEndpoints(unknown=self.unknown)
        pod_side = Snapshot.port(self, port)
        ready = set[Endpoint]().union(*pod_side.ready.values())
        attachable = ready.union(*pod_side.starting.values())
        for each, address, endpoint in self._members_of_every_port():
            wanted = port is not None and each.name == port.name and address in attachable
            host = self._host_side(address, endpoint, each.protocol, found if wanted else PortEndpoints())
            if host is None:
                continue
            if wanted:
                (found.ready if address in ready else found.starting)[endpoint.zone].add(host)
            elif address in pod_side.serving:
                found.serving.add(host)
            elif address in pod_side.doubtful:
                found.doubtful.add(host)
        if port and found.skipped and not (found.unknown or found.ready or found.starting):
            found.unusable = (
                f"no ready pod has a hostPort for port {port.port}; set one on the container port"
            )
        return found

    def members(self, port: ServicePort) -> Iterator[tuple[Endpoint, SliceEndpoint, Slice]]:
        for address, endpoint, slice in Snapshot.members(self, port):
            if host := self._host_side(address, endpoint, port.protocol, PortEndpoints()):
                yield host, endpoint, slice

    def _members_of_every_port(self) -> Iterator[tuple[SlicePort, Endpoint, SliceEndpoint]]:
        for slice in self.slices:
            for port in slice.ports:
                yield from ((port, *member) for member in members(slice, port.name, self.address_map, []))

    def _host_side(
        self, address: Endpoint, endpoint: SliceEndpoint, protocol: str, found: PortEndpoints
    ) -> Endpoint | None:
        pod = self.pod_of(endpoint)
        if pod is None:
            # A pod that is named but not cached has just come or gone, and an event will follow.
            if not endpoint.pod:
                found.skipped.append(f"{address.ip} (not a pod)")
            return None
        declared = (
            each for each in pod.ports if (each.container_port, each.protocol) == (address.port, protocol)
        )
        host_port = (
            address.port if pod.host_network else max((each.host_port for each in declared), default=0)
        )
        if not host_port:
            found.skipped.append(f"pod {endpoint.pod} (no hostPort for {address.port})")
            return None
        return _address(self, pod.host_ip, host_port, found)


def _address(snapshot: Snapshot, ip: str, port: int, found: PortEndpoints) -> Endpoint | None:
    try:
        return Endpoint(snapshot.address_map.translate(usable_ip(ip)), port)
    except ValueError as error:
        found.skipped.append(f"{ip} ({error})")
        return None
