"""What one emulated project holds, and the timers that change it as the clock advances."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from random import Random

from negsync.sandbox.emulator import errors
from negsync.sandbox.emulator.behaviour import Behaviour, Lists
from negsync.sandbox.emulator.calls import Endpoint, region_of
from negsync.sandbox.emulator.errors import Json
from negsync.sandbox.emulator.traffic import Proxies

HYBRID = "NON_GCP_PRIVATE_IP_PORT"
_LINK_BASE = "https://www.googleapis.com/compute/v1/"


def link(path: str) -> str:
    return _LINK_BASE + path


def path_of(url: str) -> str:
    return url.rpartition("/compute/v1/")[2]


class Health(StrEnum):
    HEALTHY = "HEALTHY"
    UNHEALTHY = "UNHEALTHY"
    DRAINING = "DRAINING"
    UNKNOWN = "UNKNOWN"


@dataclass(slots=True)
class Neg:
    zone: str
    name: str
    path: str
    fields: Json  # Everything that a read returns, but for `size`.
    # What an up-to-date list shows, and when each was attached.
    endpoints: dict[Endpoint, float] = field(default_factory=dict)
    # When each open detach ends. These may or may not be in `endpoints`.
    draining: dict[Endpoint, float] = field(default_factory=dict)
    # Changes that stale reads do not show yet, oldest first: shown from, endpoint, attached.
    unseen: deque[tuple[float, Endpoint, bool]] = field(default_factory=deque)
    listed_from: float = float("-inf")
    forced_health: dict[Endpoint, Health] = field(default_factory=dict)
    # Backend service path -> when this NEG joined it.
    holders: dict[str, float] = field(default_factory=dict)
    open_operations: int = 0


@dataclass(slots=True)
class BackendService:
    path: str
    region: str
    fields: Json  # Everything that a read returns.
    drain_seconds: float
    shows_health: bool
    health_delay: float
    initial_health: Health
    # The traffic model. Where it is present, it takes the place of the two fields above.
    proxies: Proxies | None
    open_operations: int = 0


@dataclass(slots=True)
class Shared:
    """What all projects have in common. Any project may use any network, as on a Shared VPC."""

    clouds: list["Cloud"] = field(default_factory=list)
    # By path: each network's dynamic routing mode, and what a list shows of each subnet.
    networks: dict[str, str] = field(default_factory=dict)
    subnets: dict[str, Json] = field(default_factory=dict)
    # By IP address, the ports at which something answers.
    open_ports: dict[str, list[range]] = field(default_factory=dict)

    def advance(self, now: float) -> None:
        for cloud in self.clouds:
            cloud.advance(now)

    def set_open_ports(self, ip: str, ports: list[range], now: float) -> None:
        # A project's overdue health checks must still see the address as it was.
        self.advance(now)
        self.open_ports[ip] = ports
        for cloud in self.clouds:
            for service in cloud.backend_services.values():
                if service.proxies:
                    service.proxies.notice_answers()


class Cloud:
    def __init__(
        self, project: str, zones: Iterable[str], now: float, epoch: float, seed: int, shared: Shared
    ) -> None:
        self.project = project
        self.shared = shared
        shared.clouds.append(self)
        self.behaviour = Behaviour()
        self.random = Random(seed)
        self.now = now
        self.negs: dict[str, dict[str, Neg]] = {zone: {} for zone in zones}
        # Gone, but still in stale lists.
        self.deleted_negs: dict[str, dict[str, Neg]] = {zone: {} for zone in self.negs}
        self.regions: dict[str, list[str]] = {}
        for zone in self.negs:
            self.regions.setdefault(region_of(zone), []).append(zone)
        self.networks, self.subnets = shared.networks, shared.subnets
        self.backend_services: dict[str, BackendService] = {}
        self._wall_offset = epoch - now
        self._serial = itertools.count(1)
        self._timers: list[tuple[float, int, Callable[[], object]]] = []

    def at(self, time: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (time, next(self._serial), action))

    def advance(self, now: float) -> None:
        """Run each due timer at its own time, so that the result does not depend on how often this runs."""
        while self._timers and self._timers[0][0] <= now:
            time, _, action = heapq.heappop(self._timers)
            self.now = max(self.now, time)
            action()
        self.now = max(self.now, now)

    def new_id(self) -> str:
        return str(10**18 + next(self._serial))

    def timestamp(self) -> str:
        return datetime.fromtimestamp(self.now + self._wall_offset, UTC).isoformat(timespec="milliseconds")

    @property
    def stale(self) -> bool:
        return self.behaviour.lists == Lists.STALE

    def zone_negs(self, zone: str) -> dict[str, Neg]:
        if zone not in self.negs:
            raise errors.invalid("zone", zone, "Unknown zone.")
        return self.negs[zone]

    def count_negs(self, region: str) -> int:
        return sum(len(self.negs[zone]) for zone in self.regions[region])

    def neg_path(self, zone: str, name: str) -> str:
        return f"projects/{self.project}/zones/{zone}/networkEndpointGroups/{name}"

    def neg(self, zone: str, name: str) -> Neg:
        neg = self.zone_negs(zone).get(name)
        if neg is None:
            raise errors.not_found(self.neg_path(zone, name))
        return neg

    def require_alive(self, neg: Neg) -> None:
        """For an operation that may have outlived its NEG, even if another has taken the name."""
        if self.negs[neg.zone].get(neg.name) is not neg:
            raise errors.not_found(neg.path)

    def backend_service(self, path: str) -> BackendService:
        if path not in self.backend_services:
            raise errors.not_found(path)
        return self.backend_services[path]

    def add_endpoint(self, neg: Neg, endpoint: Endpoint) -> None:
        if endpoint not in neg.endpoints:
            neg.endpoints[endpoint] = self.now
            self._note_change(neg, endpoint, attached=True)
        self.tell_proxies(neg, endpoint)

    def remove_endpoint(self, neg: Neg, endpoint: Endpoint) -> None:
        if neg.endpoints.pop(endpoint, None) is not None:
            neg.forced_health.pop(endpoint, None)
            self._note_change(neg, endpoint, attached=False)
        self.tell_proxies(neg, endpoint)

    def tell_proxies(self, neg: Neg, endpoint: Endpoint) -> None:
        """Must follow every change to whether an endpoint is attached, is draining, or has forced health."""
        for proxies in filter(None, (self.backend_services[path].proxies for path in neg.holders)):
            if endpoint in neg.endpoints and endpoint not in neg.draining:
                forced = neg.forced_health.get(endpoint)
                proxies.put_endpoint(neg.path, endpoint, None if forced is None else forced is Health.HEALTHY)
            else:
                proxies.remove_endpoint(neg.path, endpoint)

    def answers(self, endpoint: Endpoint) -> bool:
        ip, port = endpoint
        return any(port in ports for ports in self.shared.open_ports.get(ip, ()))

    def readable_endpoints(self, neg: Neg) -> dict[Endpoint, float]:
        """The endpoints as the API shows them, which may be a moment ago."""
        self._forget_seen(neg)
        if not neg.unseen:
            return neg.endpoints
        earlier = dict(neg.endpoints)
        for _, endpoint, attached in reversed(neg.unseen):
            if attached:
                del earlier[endpoint]
            else:
                earlier[endpoint] = self.now
        return earlier

    def _note_change(self, neg: Neg, endpoint: Endpoint, *, attached: bool) -> None:
        self._forget_seen(neg)
        if self.stale:
            neg.unseen.append((self.now + self.behaviour.stale_seconds, endpoint, attached))

    def _forget_seen(self, neg: Neg) -> None:
        while neg.unseen and (neg.unseen[0][0] <= self.now or not self.stale):
            neg.unseen.popleft()
