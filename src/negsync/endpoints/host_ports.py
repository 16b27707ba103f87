"""The snapshot of a Service whose NEGs hold the host ports of its pods."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from negsync.endpoints.addresses import SliceView, members
from negsync.endpoints.snapshot import PortEndpoints, Snapshot
from negsync.model.cloud import Endpoint
from negsync.model.objects import Key, ServicePort, Slice, SliceEndpoint, SlicePort


@dataclass(frozen=True)
class HostPortSnapshot(Snapshot):
    @property
    def unknown(self) -> str | None:
        if not self.pods_synced:
            return (
                "the Pods cannot be read; negsync needs the permission to list and watch pods,"
                " which the chart grants with targets.hostPort=true"
            )
        return super().unknown

    def port(self, port: ServicePort | None) -> PortEndpoints:
        found = PortEndpoints(unknown=self.unknown)
        pod_side = Snapshot.port(self, port)
        ready = set[Endpoint]().union(*pod_side.ready.values())
        attachable = ready.union(*pod_side.starting.values())
        for each, address, endpoint in self._members_of_every_port():
            # A terminating pod's address may be attachable because a pod on another Node has it now.
            of_port = port is not None and each.name == port.name
            wanted = of_port and address in attachable and not endpoint.terminating
            host = self._host_side(address, endpoint, each.protocol, found.skipped if wanted else [])
            if host is None:
                continue
            if wanted:
                (found.ready if address in ready else found.starting)[endpoint.zone].add(host)
            elif address in pod_side.serving:
                found.serving.add(host)
            elif address in pod_side.doubtful:
                found.doubtful.add(host)
        found.listed, found.has_pods = self._listed(pod_side, port), pod_side.has_pods
        if port and found.skipped and not (found.unknown or found.ready or found.starting):
            found.unusable = (
                f"no ready pod has a hostPort for port {port.port}; set one on the container port"
            )
        return found

    def members(self, port: ServicePort) -> Iterator[tuple[Endpoint, SliceEndpoint, Slice]]:
        for address, endpoint, slice in Snapshot.members(self, port):
            if host := self._host_side(address, endpoint, port.protocol, []):
                yield host, endpoint, slice

    def _listed(self, pod_side: PortEndpoints, port: ServicePort | None) -> dict[Key | None, SliceView]:
        def on_hosts(view: SliceView) -> Iterator[tuple[Endpoint, SliceEndpoint]]:
            groups = (each.items() for each in (*view.ready.values(), view.others))
            for address, entry in chain(*groups, view.displaced):
                if port and (host := self._host_side(address, entry, port.protocol, [])):
                    yield host, entry

        return {key: SliceView.of(on_hosts(view)) for key, view in pod_side.listed.items()}

    def _members_of_every_port(self) -> Iterator[tuple[SlicePort, Endpoint, SliceEndpoint]]:
        for slice in self.slices:
            for port in slice.ports:
                yield from ((port, *member) for member in members(slice, port.name, self.address_map, []))

    def _host_side(
        self, address: Endpoint, endpoint: SliceEndpoint, protocol: str, skipped: list[str]
    ) -> Endpoint | None:
        """The Node's address and port that lead to the pod. If there is none, `skipped` gets the reason."""
        pod = self.pod_of(endpoint)
        if pod is None:
            # A pod that is named but not cached has just come or gone, and an event will follow.
            if not endpoint.pod:
                skipped.append(f"{address.ip} (not a pod)")
            return None
        declared = (
            each for each in pod.ports if (each.container_port, each.protocol) == (address.port, protocol)
        )
        host_port = (
            address.port if pod.host_network else max((each.host_port for each in declared), default=0)
        )
        if not host_port:
            skipped.append(f"pod {endpoint.pod} (no hostPort for {address.port})")
            return None
        return self._endpoint(pod.host_ip, host_port, skipped)
