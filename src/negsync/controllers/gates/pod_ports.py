"""Which Service ports' NEGs should hold a gated pod. Every Service counts, whichever shard serves it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from msgspec import structs

from negsync.annotations.spec import exposed_ports, read_spec
from negsync.annotations.status import read_status
from negsync.endpoints.snapshot import Snapshot
from negsync.endpoints.watcher import Watcher
from negsync.model.cloud import Endpoint
from negsync.model.objects import Pod, Service, ServicePort, Slice, SliceEndpoint, once_per_version
from negsync.model.problems import Reason
from negsync.plan.endpoints.table import Table


def ports_of(
    pod: Pod, service: Service, watcher: Watcher, tables: Sequence[Table], cluster_id: str
) -> Iterator[tuple[int, Endpoint | None]]:
    """Each exposed port that leads to the pod, with the pod's address there if a slice has one."""
    numbers, target = _ports_with_negs(service, cluster_id), read_spec(service).target or "pod"
    if not numbers or target == "node-port" or service.type == "ExternalName":
        return
    snapshot = watcher.snapshot(service, target)
    if not service.ipv4 and not snapshot.slices:
        return
    # Cutting the slices down to this pod makes a check cost little, however large the Service is.
    naming = ((each, _entries_by_pod(each).get(pod.key.name)) for each in snapshot.slices)
    slices = tuple(structs.replace(each, endpoints=tuple(entries)) for each, entries in naming if entries)
    snapshot = replace(snapshot, slices=slices)
    for number in sorted(numbers):
        followed = next((table.port_name for table in tables if table.port == number), None)
        port = service.find_port(number) or (None if followed is None else service.find_port(followed))
        if port and _has_port(pod, port, snapshot):
            addresses = (address for address, entry, _ in snapshot.members(port) if snapshot.pod_of(entry))
            yield number, min(addresses, default=None)


def _ports_with_negs(service: Service, cluster_id: str) -> Set[int]:
    """A NEG that is not going to be created must not hold up a rollout."""
    spec, ports = read_spec(service, cluster_id), exposed_ports(service, cluster_id)
    refused = service.synced and service.synced.reason in (Reason.NOT_ALLOWED, Reason.LIMIT_EXCEEDED)
    if spec.broken or spec.paused or refused:
        return ports & read_status(service.annotations).names.keys()
    return ports


def _has_port(pod: Pod, port: ServicePort, snapshot: Snapshot) -> bool:
    if not snapshot.service.selector:
        return any(each.name == port.name for slice in snapshot.slices for each in slice.ports)
    declared = ((each.name, each.protocol) for each in pod.ports)
    return isinstance(port.target_port, int) or (port.target_port, port.protocol) in declared


@once_per_version
def _entries_by_pod(slice: Slice) -> Mapping[str, list[SliceEndpoint]]:
    by_pod = defaultdict(list)
    for entry in slice.endpoints:
        by_pod[entry.pod].append(entry)
    return by_pod
