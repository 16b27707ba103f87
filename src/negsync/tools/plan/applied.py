"""Changes a `ClusterView`'s caches to what they would hold once some Service manifests were applied."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from negsync.annotations.spec import is_managed, read_spec
from negsync.config import values
from negsync.config.manifests import Manifest, ManifestError
from negsync.endpoints.readiness import is_finished
from negsync.kube.decode.objects import decode_service
from negsync.model import keys
from negsync.model.errors import NegsyncError
from negsync.model.objects import Key, Pod, Service, Slice, SliceEndpoint, SlicePort
from negsync.runtime.store import by_namespace
from negsync.tools.cluster_view import ClusterView

_WITH_NODE_PORTS = ("NodePort", "LoadBalancer")


def pretend_applied(view: ClusterView, manifests: Iterable[Manifest]) -> list[str]:
    """Returns what had to be assumed."""
    assumptions = []
    for manifest in manifests:
        service = _decode(manifest, view.config.settings.read_gke_annotations)
        if not view.covers(service.key):
            # Without -n, a Service that names no namespace would be planned in the context's.
            fix = "give every Service in the file its namespace, and leave out -n"
            raise _error(manifest, f"Service {service.key} is not in namespace {view.namespace}; {fix}")
        live, spec = view.watcher.services.get(service.key), manifest.body.get("spec", {})
        service = _merged(service, live, spec, view.cloud.process.clock.wall())
        if cause := view.outside_shard(service.key.namespace, service):
            assumptions.append(f"{service.key} is left out: {cause}")
        elif is_managed(service):
            _require_node_ports(manifest, service)
            assumptions += _predict_slices(view, service, live, spec)
        view.watcher.services.put(service)
    return assumptions


def _error(manifest: Manifest, cause: str) -> NegsyncError:
    return ManifestError(manifest.file, manifest.line(), cause)


def _decode(manifest: Manifest, reads_gke: bool) -> Service:
    body = {field: value for field, value in manifest.body.items() if field != "status"}
    try:
        service = decode_service(json.dumps(body).encode(), reads_gke)
        values.namespace(service.key.namespace)
        values.object_name(service.key.name)
    except (msgspec.DecodeError, ValueError) as error:
        raise _error(manifest, f"Kubernetes would refuse this Service: {error}") from None
    return service


def _merged(applied: Service, live: Service | None, spec: dict[str, Any], now: float) -> Service:
    """Takes the fields that a person writes from the file, and the other fields from the cluster."""
    stored = live or Service(applied.key, created=now, reads_gke=applied.reads_gke)
    annotations = {key: text for key, text in stored.annotations.items() if key in keys.WRITTEN_KEYS}
    annotations |= {key: text for key, text in applied.annotations.items() if key not in keys.STATUS_KEYS}
    keeps_node_ports = applied.type in _WITH_NODE_PORTS
    allocated = {(port.port, port.protocol): port.node_port for port in stored.ports if keeps_node_ports}
    ports = tuple(
        replace(
            port,
            target_port=port.target_port or port.port,
            node_port=port.node_port or allocated.get((port.port, port.protocol), 0),
        )
        for port in applied.ports
    )
    return replace(
        stored,
        labels={**stored.labels, **applied.labels},
        annotations=annotations,
        selector=applied.selector,
        type=applied.type,
        ports=ports,
        ipv4=applied.ipv4 if "ipFamilies" in spec else stored.ipv4,
        local_traffic=applied.local_traffic,
    )


def _require_node_ports(manifest: Manifest, service: Service) -> None:
    spec = read_spec(service)
    if spec.target == "node-port" and service.type in _WITH_NODE_PORTS:
        for port in filter(None, map(service.find_port, spec.ports)):
            if not port.node_port:
                raise _error(manifest, f"the node port of port {port.port} is yet to be chosen; set nodePort")


def _predict_slices(
    view: ClusterView, service: Service, live: Service | None, spec: dict[str, Any]
) -> list[str]:
    """Kubernetes would write new slices for another selector or other ports."""
    if live and _routing(live) == _routing(service):
        return []
    if not service.selector:
        return [f"{service.key} has no selector, so its EndpointSlices are taken to stay as they are"]
    old = view.watcher.slices_of(service.key)
    # A slice that names no pod was written by someone else.
    changes: dict[Key, Slice | None] = {
        each.key: None for each in old if not each.endpoints or any(entry.pod for entry in each.endpoints)
    }
    publish_all = spec.get("publishNotReadyAddresses") is True
    changes |= {each.key: each for each in _slices(view, service, old, publish_all)}
    view.watcher.slices.update(changes)
    what = "has a new selector or ports" if live else "is new"
    return [f"{service.key} {what}, so its endpoints are predicted from the pods that run now"]


def _routing(service: Service) -> object:
    return service.selector, {(port.name, port.protocol, port.target_port) for port in service.ports}


def _slices(view: ClusterView, service: Service, old: list[Slice], publish_all: bool) -> list[Slice]:
    zones = {entry.node: entry.zone for each in old for entry in each.endpoints if entry.node}
    by_ports: defaultdict[tuple[SlicePort, ...], list[SliceEndpoint]] = defaultdict(list, {(): []})
    for pod in filter(service.selects, view.watcher.pods.lookup(by_namespace, service.key.namespace)):
        addresses = tuple(ip for ip in pod.ips if ":" not in ip)
        if is_finished(pod) or not addresses:
            continue
        if pod.node and pod.node not in zones:
            node = view.watcher.nodes.get(Key("", pod.node))
            zones[pod.node] = node.zone if node else ""
        entry = SliceEndpoint(
            addresses,
            ready=publish_all or (pod.ready.holds and not pod.terminating),
            serving=pod.ready.holds,
            terminating=pod.terminating,
            zone=zones.get(pod.node, ""),
            node=pod.node,
            pod=pod.key.name,
        )
        by_ports[tuple(_slice_ports(service, pod))].append(entry)
    namespace, name = service.key
    return [
        Slice(Key(namespace, f"{name} predicted {index}"), name, ports=ports, endpoints=tuple(entries))
        for index, (ports, entries) in enumerate(by_ports.items())
    ]


def _slice_ports(service: Service, pod: Pod) -> Iterator[SlicePort]:
    # Reversed, so that the first of two container ports with one name wins.
    named = {(each.name, each.protocol): each.container_port for each in reversed(pod.ports)}
    for port in service.ports:
        target = port.target_port
        if number := target if isinstance(target, int) else named.get((target, port.protocol)):
            yield SlicePort(port.name, number, port.protocol)
