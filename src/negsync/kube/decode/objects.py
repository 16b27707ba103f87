"""Turns the API server's JSON into trimmed objects."""

from collections.abc import Iterable, Mapping, Set
from datetime import datetime
from functools import lru_cache
from sys import intern
from typing import TypeVar

import msgspec

from negsync.kube.decode.wire import (
    Meta,
    OnlyMeta,
    WireConditions,
    WireEndpoint,
    WireNode,
    WirePod,
    WireService,
    WireSlice,
)
from negsync.model import keys
from negsync.model.objects import (
    Condition,
    Node,
    PackedLabels,
    Pod,
    Service,
    ServicePort,
    Slice,
    SliceEndpoint,
)
from negsync.model.spelling import misspelt_among

SERVICE_NAME_LABEL = "kubernetes.io/service-name"

Raw = bytes | msgspec.Raw
V = TypeVar("V")


def decode_meta(raw: Raw) -> Meta:
    return msgspec.json.decode(raw, type=OnlyMeta).metadata


def decode_service(raw: Raw, reads_gke: bool = False) -> Service:
    wire = msgspec.json.decode(raw, type=WireService)
    meta, spec = wire.metadata, wire.spec
    ports = (
        ServicePort(each.port, each.name or "", each.protocol or "TCP", each.target_port, each.node_port)
        for each in spec.ports or ()
        if each.port is not None
    )
    kept = {*keys.SERVICE_ANNOTATIONS, *keys.GKE_ANNOTATIONS, *misspelt_among(meta.annotations or ())}
    return Service(
        key=meta.key,
        uid=meta.uid,
        version=meta.resource_version,
        created=_unix(meta.creation_timestamp),
        deleted=_unix(meta.deletion_timestamp) if meta.deletion_timestamp else None,
        labels=_shared_map(meta.labels),
        annotations=_shared_map(meta.annotations, only=kept),
        finalizers=meta.finalizers or (),
        selector=_shared_map(spec.selector),
        type=intern(spec.type),
        ports=_shared(ports),
        ipv4="IPv4" in (spec.ip_families or ["IPv4"]),
        local_traffic=spec.external_traffic_policy == "Local",
        synced=wire.status.condition(keys.SYNCED),
        serving=wire.status.condition(keys.SERVING),
        reads_gke=reads_gke,
    )


def decode_slice(raw: Raw, *, with_metadata: bool = False) -> Slice:
    try:
        wire, partial = msgspec.json.decode(raw, type=WireSlice), False
    except msgspec.ValidationError:
        # The slice may list attached endpoints, so it must not be mistaken for an empty or missing slice.
        wire, partial = WireSlice(decode_meta(raw)), True
    meta = wire.metadata
    owners = (owner.name for owner in meta.owner_references or () if owner.kind == "Service")
    return Slice(
        key=meta.key,
        service=intern((meta.labels or {}).get(SERVICE_NAME_LABEL) or next(owners, "")),
        version=meta.resource_version,
        address_type=intern(wire.address_type),
        ports=_shared(each.of_slice() for each in wire.ports or ()),
        endpoints=tuple(map(_endpoint, wire.endpoints or ())),
        labels=_shared_map(meta.labels if with_metadata else None),
        annotations=_shared_map(meta.annotations if with_metadata else None),
        partial=partial,
    )


def decode_pod(raw: Raw) -> Pod:
    wire = msgspec.json.decode(raw, type=WirePod)
    meta, spec, status = wire.metadata, wire.spec, wire.status
    gates = {each.condition_type for each in spec.readiness_gates or ()}
    ips = [each.ip for each in status.pod_ips or ()] or [status.pod_ip]
    return Pod(
        key=meta.key,
        uid=meta.uid,
        labels=_shared_map(meta.labels),
        annotations=_shared_map(meta.annotations, only={keys.LINKERD_OPAQUE_PORTS}),
        owner=intern(_owner_of(meta)),
        phase=intern(status.phase),
        terminating=meta.deletion_timestamp is not None,
        ips=tuple(intern(ip) for ip in ips if ip),
        host_ip=intern(status.host_ip),
        host_network=spec.host_network,
        node=intern(spec.node_name),
        hostname=spec.hostname,
        subdomain=intern(spec.subdomain),
        ports=_shared(spec.ports()),
        ready=status.condition("Ready") or _FALSE,
        containers_ready=status.condition("ContainersReady") or _FALSE,
        gate=(status.condition(keys.GATE) or _FALSE) if keys.GATE in gates else None,
        other_closed_gates=_not_true(wire, gates - {keys.GATE}),
        pre_stop=any(each.lifecycle and each.lifecycle.pre_stop for each in spec.containers or ()),
    )


def decode_node(raw: Raw) -> Node:
    wire = msgspec.json.decode(raw, type=WireNode)
    labels = wire.metadata.labels or {}
    label_keys = _shared(map(intern, sorted(labels)))
    internal = (each.address for each in wire.status.addresses or () if each.type == "InternalIP")
    return Node(
        key=wire.metadata.key,
        zone=intern(labels.get("topology.kubernetes.io/zone", "")),
        internal_ip=next((address for address in internal if ":" not in address), ""),
        ready=(wire.status.condition("Ready") or _FALSE).holds,
        terminating=wire.metadata.deletion_timestamp is not None,
        labels=PackedLabels(label_keys, tuple(intern(labels[key]) for key in label_keys)),
        taints=_shared(each.key for each in wire.spec.taints or ()),
    )


_FALSE = Condition(False)
_NO_CONDITIONS = WireConditions()


def _endpoint(wire: WireEndpoint) -> SliceEndpoint:
    conditions = wire.conditions or _NO_CONDITIONS
    target = wire.target_ref
    return SliceEndpoint(
        tuple(map(intern, wire.addresses or ())),
        conditions.ready,
        conditions.serving,
        conditions.terminating,
        intern(wire.zone or ""),
        wire.hostname or "",
        intern(wire.node_name or ""),
        target.name if target and target.kind == "Pod" else "",
        _shared(zone.name for zone in wire.hints.for_zones or ()) if wire.hints else (),
    )


def _not_true(pod: WirePod, conditions: Iterable[str]) -> tuple[str, ...]:
    return _shared(name for name in sorted(conditions) if not (pod.status.condition(name) or _FALSE).holds)


def _owner_of(meta: Meta) -> str:
    owner = max(meta.owner_references or (), key=lambda each: bool(each.controller), default=None)
    if owner is None:
        return ""
    # A Deployment names its ReplicaSets after itself and this hash, which saves watching them.
    suffix = "-" + (meta.labels or {}).get("pod-template-hash", "")
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return f"Deployment/{owner.name.removesuffix(suffix)}"
    return f"{owner.kind}/{owner.name}"


def _unix(time: datetime | None) -> float:
    return time.timestamp() if time else 0.0


def _shared(items: Iterable[V]) -> tuple[V, ...]:
    """Equal values are stored once: the pods of a workload have the same labels and ports."""
    shared: tuple[V, ...] = _canonical(tuple(items))
    return shared


def _shared_map(values: dict[str, str] | None, only: Set[str] | None = None) -> Mapping[str, str]:
    return _canonical_map(tuple(item for item in (values or {}).items() if only is None or item[0] in only))


@lru_cache(maxsize=1024)
def _canonical(items: tuple[V, ...]) -> tuple[V, ...]:
    return items


@lru_cache(maxsize=1024)
def _canonical_map(items: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {intern(key): value for key, value in items}
