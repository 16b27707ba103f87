"""Direct access for tests, standing in for a person, Terraform or another controller.

Changes take effect at once, and bypass faults, quota, permissions and the request log. What the API could
never allow, such as deleting a NEG that is in use, still raises `ApiError`. Reads are never stale.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

from negsync.sandbox.emulator import errors
from negsync.sandbox.emulator.calls import Endpoint
from negsync.sandbox.emulator.errors import Json
from negsync.sandbox.emulator.resources import backend_services, negs
from negsync.sandbox.emulator.resources.endpoints import health
from negsync.sandbox.emulator.state import HYBRID, BackendService, Cloud, Health, link, path_of
from negsync.sandbox.emulator.traffic import Proxies, Timing, Traffic


@dataclass(frozen=True)
class NegSnapshot:
    zone: str
    name: str
    description: str
    annotations: dict[str, str]
    type: str
    network: str
    endpoints: frozenset[Endpoint]  # As listed, so those that drain may be among them.
    draining: frozenset[Endpoint]
    held_by: tuple[str, ...]


class ByHand:
    def __init__(self, current: Callable[[], AbstractContextManager[Cloud]]) -> None:
        self._current = current

    def create_network(self, network: str) -> str:
        """Take a name, or for Shared VPC a path in the host project. Return the path.

        A new network has global dynamic routing, as hybrid NEGs need, and no subnet.
        """
        with self._current() as cloud:
            path = (
                path_of(network) if "/" in network else f"projects/{cloud.project}/global/networks/{network}"
            )
            cloud.networks.setdefault(path, "GLOBAL")
            return path

    def set_routing_mode(self, network: str, mode: Literal["GLOBAL", "REGIONAL"]) -> None:
        with self._current() as cloud:
            cloud.networks[self.create_network(network)] = mode

    def create_subnet(
        self, region: str, name: str, cidr: str, *secondary: str, network: str = "default"
    ) -> None:
        """The network is created if it is missing."""
        with self._current() as cloud:
            network = self.create_network(network)
            path = f"{network.partition('/global/')[0]}/regions/{region}/subnetworks/{name}"
            cloud.subnets[path] = {
                "kind": "compute#subnetwork",
                "name": name,
                "selfLink": link(path),
                "network": link(network),
                "ipCidrRange": cidr,
                "secondaryIpRanges": [{"ipCidrRange": each} for each in secondary],
            }

    def create_neg(
        self,
        zone: str,
        name: str,
        *,
        description: str = "",
        annotations: Mapping[str, str] | None = None,
        type: str = HYBRID,
        network: str = "default",
        default_port: int | None = None,
        endpoints: Iterable[Endpoint] = (),
    ) -> None:
        """The network is created if it is missing."""
        body = {
            "name": name,
            "description": description,
            "annotations": dict(annotations or {}),
            "networkEndpointType": type,
            "network": self.create_network(network),
            "defaultPort": default_port,
        }
        with self._current() as cloud:
            negs.add(cloud, negs.build(cloud, zone, body))
            self.attach(zone, name, endpoints)

    def delete_neg(self, zone: str, name: str) -> None:
        with self._current() as cloud:
            negs.remove(cloud, cloud.neg(zone, name))

    def attach(self, zone: str, name: str, endpoints: Iterable[Endpoint]) -> None:
        with self._current() as cloud:
            neg = cloud.neg(zone, name)
            for ip, port in endpoints:
                neg.draining.pop((ip, port), None)
                cloud.add_endpoint(neg, (ip, port))

    def detach(self, zone: str, name: str, endpoints: Iterable[Endpoint]) -> None:
        with self._current() as cloud:
            neg = cloud.neg(zone, name)
            for ip, port in endpoints:
                neg.draining.pop((ip, port), None)
                cloud.remove_endpoint(neg, (ip, port))

    def endpoints(self, zone: str, name: str) -> set[Endpoint] | None:
        """None if there is no such NEG, so that a test can poll for one that is yet to be made."""
        with self._current() as cloud:
            neg = cloud.zone_negs(zone).get(name)
            return None if neg is None else set(neg.endpoints)

    def neg(self, zone: str, name: str) -> NegSnapshot | None:
        with self._current() as cloud:
            return _snapshot(cloud, zone, name) if name in cloud.zone_negs(zone) else None

    def negs(self) -> list[NegSnapshot]:
        with self._current() as cloud:
            return [_snapshot(cloud, zone, name) for zone in cloud.negs for name in sorted(cloud.negs[zone])]

    def set_health(self, zone: str, name: str, endpoint: Endpoint, state: Health | str | None) -> None:
        """Override an endpoint's health, with no delay, until it is detached or `state` is None."""
        with self._current() as cloud:
            neg = cloud.neg(zone, name)
            if state is None:
                neg.forced_health.pop(endpoint, None)
            else:
                neg.forced_health[endpoint] = Health(state)
            cloud.tell_proxies(neg, endpoint)

    def set_answering(self, ip: str, ports: Iterable[int | range]) -> None:
        """From now on, the address answers every project's load balancers at these ports and no others."""
        with self._current() as cloud:
            ranges = [range(each, each + 1) if isinstance(each, int) else each for each in ports]
            cloud.shared.set_open_ports(ip, ranges, cloud.now)

    def create_backend_service(
        self,
        name: str,
        *,
        region: str = "",
        protocol: str = "HTTP",
        drain_seconds: float = 0.0,
        shows_health: bool = False,
        health_delay: float = 0.0,
        initial_health: Health | str = Health.HEALTHY,
        traffic: Timing | None = None,
    ) -> None:
        """With `traffic`, health follows `set_answering`, and requests are counted.

        Without it, a new endpoint has no health and gets no traffic for `health_delay`, shown or not.
        """
        if traffic and (health_delay or initial_health != Health.HEALTHY):
            raise ValueError("with the traffic model, health follows set_answering, so give no other health")
        if region and shows_health:
            raise ValueError("a regional backend service never shows health")
        with self._current() as cloud:
            path = _service_path(cloud, name, region)
            if path in cloud.backend_services:
                raise errors.already_exists(path)
            fields = {
                "kind": "compute#backendService",
                "id": cloud.new_id(),
                "creationTimestamp": cloud.timestamp(),
                "name": name,
                "selfLink": link(path),
                "protocol": protocol,
                "loadBalancingScheme": "EXTERNAL_MANAGED" if shows_health else "INTERNAL_MANAGED",
                "connectionDraining": {"drainingTimeoutSec": math.ceil(drain_seconds)},
            }
            if region:
                fields["region"] = link(f"projects/{cloud.project}/regions/{region}")
            proxies = Proxies(cloud, traffic) if traffic else None
            service = cloud.backend_services[path] = BackendService(
                path,
                region,
                fields,
                drain_seconds,
                shows_health,
                health_delay,
                Health(initial_health),
                proxies,
            )
            backend_services.store(cloud, service, fields)

    def backend_service(self, name: str, *, region: str = "") -> Json:
        """What a GET returns."""
        with self._current() as cloud:
            return deepcopy(_service(cloud, name, region).fields)

    def set_backends(self, service: str, backends: list[Json], *, region: str = "") -> None:
        """Replace them all. They may have unknown fields, and groups that are not NEGs."""
        with self._current() as cloud:
            target = _service(cloud, service, region)
            body = {"backends": deepcopy(backends)}
            fields = backend_services.merged(cloud, target, body, other_groups_exist=True)
            backend_services.store(cloud, target, fields)

    def put_backend(self, service: str, zone: str, neg: str, *, region: str = "", **fields: Any) -> None:
        """Add a NEG as a backend, or edit its entry. `fields` go by the API's names: `capacityScaler=0.5`."""
        with self._current() as cloud:
            current = _service(cloud, service, region).fields
            group, mode = link(cloud.neg_path(zone, neg)), backend_services.balancing_mode(current)
            target = "maxRatePerEndpoint" if mode == "RATE" else "maxConnectionsPerEndpoint"
            backends = {backend["group"]: backend for backend in current.get("backends", ())}
            backends[group] = (
                backends.get(group, {"group": group, "balancingMode": mode, target: 100}) | fields
            )
            self.set_backends(service, list(backends.values()), region=region)

    def remove_backend(self, service: str, zone: str, neg: str, *, region: str = "") -> None:
        with self._current() as cloud:
            group = link(cloud.neg_path(zone, neg))
            backends = _service(cloud, service, region).fields.get("backends", ())
            self.set_backends(service, [b for b in backends if b["group"] != group], region=region)

    def serving(self, service: str, *, region: str = "") -> set[Endpoint]:
        """The endpoints that would get new traffic now: healthy, not draining, and with some capacity."""
        with self._current() as cloud:
            target = _service(cloud, service, region)
            if target.proxies:
                return target.proxies.targets()
            return {
                endpoint
                for neg, backend in backend_services.neg_backends(cloud, target)
                if backend["capacityScaler"]
                for endpoint in neg.endpoints
                if health(cloud, target, neg, endpoint) is Health.HEALTHY
            }

    def serving_in(self, service: str, zone: str, neg: str, *, region: str = "") -> set[Endpoint]:
        """The endpoints that get requests through one NEG. This needs the traffic model."""
        with self._current() as cloud:
            return _proxies(cloud, service, region).targets(cloud.neg_path(zone, neg))

    def shares(self, service: str, *, region: str = "") -> dict[Endpoint, float]:
        """The part of new requests that each endpoint gets, by the capacity of its backend."""
        with self._current() as cloud:
            return _proxies(cloud, service, region).shares()

    def traffic(self, service: str, *, region: str = "") -> Traffic:
        """What has happened to the requests since the backend service was made, or `clear_traffic`."""
        with self._current() as cloud:
            return _proxies(cloud, service, region).traffic()

    def clear_traffic(self, service: str, *, region: str = "") -> Traffic:
        """Start the count again, and return the one that ends."""
        with self._current() as cloud:
            return _proxies(cloud, service, region).clear_traffic()


def _service_path(cloud: Cloud, name: str, region: str) -> str:
    scope = f"regions/{region}" if region else "global"
    return f"projects/{cloud.project}/{scope}/backendServices/{name}"


def _service(cloud: Cloud, name: str, region: str) -> BackendService:
    return cloud.backend_service(_service_path(cloud, name, region))


def _proxies(cloud: Cloud, name: str, region: str) -> Proxies:
    if proxies := _service(cloud, name, region).proxies:
        return proxies
    raise ValueError(f"backend service {name} counts no requests; create it with traffic=Timing()")


def _snapshot(cloud: Cloud, zone: str, name: str) -> NegSnapshot:
    neg = cloud.neg(zone, name)
    return NegSnapshot(
        zone=zone,
        name=name,
        description=neg.fields.get("description", ""),
        annotations=dict(neg.fields.get("annotations", {})),
        type=neg.fields["networkEndpointType"],
        network=neg.fields["network"].rpartition("/")[2],
        endpoints=frozenset(neg.endpoints),
        draining=frozenset(neg.draining),
        held_by=tuple(path.rpartition("/")[2] for path in neg.holders),
    )
