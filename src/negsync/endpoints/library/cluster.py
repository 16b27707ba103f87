"""The watcher core's public entry point."""

from collections.abc import Iterable, Sequence
from ipaddress import ip_address
from typing import Any, Self, TypeVar
from weakref import WeakSet

from negsync.config import values
from negsync.endpoints.library.details import Details
from negsync.endpoints.library.pods import AddressSubscription, PodSubscription, PodUpdate
from negsync.endpoints.library.ports import PortSubscription
from negsync.endpoints.library.subscription import Subscription, Update
from negsync.endpoints.sources import Sources
from negsync.endpoints.watcher import Watcher
from negsync.kube.client import KubeClient
from negsync.kube.decode.servers import SERVER_VERSIONS
from negsync.kube.informers import Informers
from negsync.kube.resources import PODS, Kind
from negsync.model.address_map import AddressMap
from negsync.model.cloud import Endpoint
from negsync.model.errors import NegsyncError, suppress_status
from negsync.model.objects import Key
from negsync.runtime.clock import Clock
from negsync.runtime.store import Store, T

U = TypeVar("U")


class Cluster:
    """Watches one cluster's endpoints until it is closed."""

    def __init__(
        self,
        kubeconfig: str | None = None,
        context: str | None = None,
        *,
        namespaces: Sequence[str] = (),
        endpoint_source: str = "slices",
        details: bool = False,
    ) -> None:
        """Returns once the caches are filled. Raises a `NegsyncError` if they cannot be.

        With `details` it also watches Pods and Linkerd's Servers, where they exist and it is allowed to.
        """
        listed = [namespaces] if isinstance(namespaces, str) else dict.fromkeys(namespaces)
        self._namespaces = [values.checked(values.namespace, each) for each in listed]
        endpoint_source = values.checked(values.one_of("slices", "endpoints"), endpoint_source)
        self._kube = KubeClient(kubeconfig, context)
        self._informers = Informers(self._kube, Clock())
        self._subscriptions: WeakSet[Subscription[Any]] = WeakSet()
        self._details = None
        try:
            if details:
                self._details = Details(self._optional([PODS]), self._optional(SERVER_VERSIONS))
            sources = Sources(self._informers, self._namespaces, endpoint_source, with_metadata=details)
            self._watcher = Watcher(sources, AddressMap())
            self._informers.wait_until_loaded()
        except BaseException:
            self.close()
            raise

    def subscribe(self, service: str, port: int | str, hostname: str | None = None) -> Subscription[Update]:
        """The ready addresses of a port, by number or name, of the Service `namespace/name`."""
        port = _port_number(port) if str(port).isdecimal() or isinstance(port, int) else port
        return self._register(
            PortSubscription(self._watcher, self._key(service), port, hostname, self._details)
        )

    def subscribe_to_address(self, ip: str, port: int) -> Subscription[Update]:
        """That one address, for as long as the pod behind it is running and ready."""
        endpoint = Endpoint(str(values.checked(ip_address, ip)), _port_number(port))
        self._load_pods()
        return self._register(AddressSubscription(self._watcher, endpoint, self._details))

    def subscribe_to_pod(self, host: str, port: int, service: str | None = None) -> Subscription[PodUpdate]:
        """The pod behind an IP and port, or with `service` the pod that has the hostname `host` in it."""
        key = self._key(service) if service else None
        host, port = host if key else str(values.checked(ip_address, host)), _port_number(port)
        self._load_pods()
        return self._register(PodSubscription(self._watcher, host, port, key))

    def close(self) -> None:
        """Closes its subscriptions too."""
        self._informers.stop()
        for subscription in list(self._subscriptions):
            subscription.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _register(self, subscription: Subscription[U]) -> Subscription[U]:
        self._subscriptions.add(subscription)
        return subscription

    def _load_pods(self) -> None:
        if not self._watcher.pods.loaded:
            self._informers.wait_until_loaded()

    def _optional(self, versions: Iterable[Kind[T]]) -> Store[T]:
        """The store of the first version that is served and may be listed, else one that stays empty."""
        for kind in versions:
            with suppress_status(403, 404):
                for namespace in self._namespaces or [""]:
                    self._kube.request("GET", kind.path(namespace), query={"limit": 1})
                return self._informers.store(kind, self._namespaces)
        return Store()

    def _key(self, service: str) -> Key:
        key = Key.parse(service)
        if not key.namespace or not key.name:
            raise NegsyncError(f"{service!r} is not a Service such as shop/web")
        values.checked(values.namespace, key.namespace)
        values.checked(values.object_name, key.name)
        if self._namespaces and key.namespace not in self._namespaces:
            raise NegsyncError(f"namespace {key.namespace} is not among those that are watched")
        return key


def _port_number(port: int | str) -> int:
    return values.checked(values.port, str(port), "the port ")
