"""What an address's pod and Linkerd say about it, for subscribers who ask."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from negsync.endpoints.library import linkerd
from negsync.endpoints.library.subscription import Address
from negsync.kube.decode.servers import Server
from negsync.model.objects import Key, Pod, Slice
from negsync.runtime.store import Store, by_namespace


@dataclass(frozen=True)
class Details:
    """A store whose objects cannot be read is an empty one."""

    pods: Store[Pod]
    servers: Store[Server]

    def subscribe(self, wake: Callable[..., None]) -> list[Callable[[], None]]:
        """Returns the unsubscribe functions."""
        return [self.pods.subscribe(wake), self.servers.subscribe(wake)]

    def of_member(self, address: Address, slice: Slice, service_port: int) -> Address:
        if not address.pod:
            identity, authority = linkerd.gateway(slice, service_port)
            address = replace(address, identity=identity, authority=authority)
        return self.of_pod(address, self.pods.get(Key.parse(address.pod)), address.port)

    def of_pod(self, address: Address, pod: Pod | None, container_port: int) -> Address:
        servers = self.servers.lookup(by_namespace, pod.key.namespace) if pod else []
        opaque = linkerd.is_opaque(container_port, pod, servers)
        return replace(address, owner=pod.owner if pod else "", opaque=opaque)
