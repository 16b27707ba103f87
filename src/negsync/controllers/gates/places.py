"""Which NEGs should hold a gated pod directly. Every Service counts, whichever shard serves it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from msgspec import structs

from negsync.annotations.spec import ServiceSpec, is_managed, read_spec
from negsync.annotations.status import Status, read_status
from negsync.config.cluster import ClusterConfig
from negsync.endpoints.snapshot import Snapshot
from negsync.model.cloud import Endpoint, NegRef
from negsync.model.objects import Pod, Service, ServicePort, Slice, SliceEndpoint
from negsync.model.problems import Reason


@dataclass(frozen=True, slots=True)
class Place:
    """One NEG name, of one Service port, that should hold the pod."""

    service: str
    port: int
    readiness: str
    # One for each zone. Empty while the status annotation names no NEG for the port.
    negs: tuple[NegRef, ...]
    # None while no slice gives the pod an address that a NEG could hold.
    endpoint: Endpoint | None
    # In a rename, the NEGs of the port's other names. The load balancer may be using any.
    twins: tuple[NegRef, ...] = ()


def places_of(
    pod: Pod,
    services: Iterable[Service],
    take_snapshot: Callable[[Service, str], Snapshot],
    config: ClusterConfig,
) -> list[Place]:
    """`services` are those that select the pod, or whose slices name it. The order is stable."""
    if config.excludes(pod.key.namespace):
        return []
    managed = sorted(filter(is_managed, services), key=lambda service: service.key)
    return [
        place
        for service in managed
        if _attaches_pods(service, spec := read_spec(service))
        for place in _places_in(pod, spec, take_snapshot(service, spec.target or "pod"), config)
    ]


def _attaches_pods(service: Service, spec: ServiceSpec) -> bool:
    released = service.deleted and not spec.paused
    return not (released or spec.target == "node-port" or service.type == "ExternalName")


def _places_in(pod: Pod, spec: ServiceSpec, snapshot: Snapshot, config: ClusterConfig) -> Iterator[Place]:
    service = snapshot.service
    status = read_status(service.annotations)
    if not service.ipv4 and not snapshot.slices:
        return
    snapshot = replace(snapshot, slices=tuple(_naming(pod, snapshot.slices)))
    for number, given in sorted(_asked(service, spec, status).items()):
        port = service.find_port(number)
        if port is None or not _has_port(pod, port, snapshot):
            continue
        addresses = (address for address, entry, _ in snapshot.members(port) if snapshot.pod_of(entry))
        endpoint = min(addresses, default=None)
        groups = _negs_by_name(status, number, given, config)
        for group in groups:
            twins = tuple(ref for each in groups if each is not group for ref in each)
            yield Place(service.key.name, number, spec.readiness, group, endpoint, twins)


def _asked(service: Service, spec: ServiceSpec, status: Status) -> Mapping[int, str | None]:
    """The ports whose NEGs a pod waits for. A name that a limit refuses must not hold up a rollout."""
    refused = service.synced and service.synced.reason in (Reason.NOT_ALLOWED, Reason.LIMIT_EXCEEDED)
    if spec.broken or spec.paused or refused:
        return status.names
    return {**status.names, **spec.ports} if spec.protected else spec.ports


def _negs_by_name(
    status: Status, port: int, given: str | None, config: ClusterConfig
) -> list[tuple[NegRef, ...]]:
    """The zonal NEGs of the name that the status lists, and then those of each other name in a rename."""
    name = status.names.get(port)
    if not name:
        return [()]
    others = {given or name, *(each for of, each in status.in_use() if of == port)} - {name}
    # Another shard may have other zones than this shard.
    zones = sorted({*status.zones, *config.zones})
    listed = tuple(NegRef(zone, name) for zone in status.zones)
    return [listed, *(tuple(NegRef(zone, other) for zone in zones) for other in sorted(others))]


def _has_port(pod: Pod, port: ServicePort, snapshot: Snapshot) -> bool:
    if not snapshot.service.selector:
        return any(each.name == port.name for slice in snapshot.slices for each in slice.ports)
    declared = ((each.name, each.protocol) for each in pod.ports)
    return isinstance(port.target_port, int) or (port.target_port, port.protocol) in declared


def _naming(pod: Pod, slices: Iterable[Slice]) -> Iterator[Slice]:
    """Cuts each slice down to this pod, so that checking a pod costs little however large its Service is."""
    for slice in slices:
        by_pod: dict[str, list[SliceEndpoint]] | None = slice.derived.get(_naming)
        if by_pod is None:
            by_pod = defaultdict(list)
            for entry in slice.endpoints:
                by_pod[entry.pod].append(entry)
            slice.derived[_naming] = by_pod
        if entries := by_pod.get(pod.key.name):
            yield structs.replace(slice, endpoints=tuple(entries))
