"""Reads a legacy Endpoints object as slices: one for each address family and set of ports."""

import hashlib
from functools import partial
from sys import intern

import msgspec
from msgspec import Struct

from negsync.kube.decode.objects import Raw, decode_meta
from negsync.kube.decode.wire import Meta, Reference, Wire, WirePort
from negsync.kube.resources import Kind
from negsync.model.objects import Key, Slice, SliceEndpoint, SlicePort

_OVER_CAPACITY = "endpoints.kubernetes.io/over-capacity"


class Endpoints(Struct, frozen=True):
    key: Key
    # There is always a slice, so that a Service with no endpoints differs from one whose endpoints are not
    # known. The slices have no zones, because only the Nodes know those.
    slices: tuple[Slice, ...]


class _Address(Wire):
    ip: str = ""
    hostname: str = ""
    node_name: str | None = None
    target_ref: Reference | None = None


class _Subset(Wire):
    addresses: list[_Address] | None = None
    not_ready_addresses: list[_Address] | None = None
    ports: list[WirePort] | None = None


class _Endpoints(Wire):
    metadata: Meta
    subsets: list[_Subset] | None = None


def decode_endpoints(raw: Raw, *, with_metadata: bool = False) -> Endpoints:
    try:
        wire = msgspec.json.decode(raw, type=_Endpoints)
        incomplete = (wire.metadata.annotations or {}).get(_OVER_CAPACITY) == "truncated"
    except msgspec.ValidationError:
        wire, incomplete = _Endpoints(decode_meta(raw)), True
    meta = wire.metadata
    slices = (
        Slice(
            key=Key(meta.key.namespace, _slice_name(meta.name, family, ports)),
            service=meta.name,
            address_type=family,
            ports=ports,
            endpoints=tuple(endpoints),
            labels=(meta.labels or {}) if with_metadata else {},
            annotations=(meta.annotations or {}) if with_metadata else {},
            partial=incomplete,
        )
        for (family, ports), endpoints in _by_family_and_ports(wire).items()
    )
    return Endpoints(meta.key, tuple(slices))


def _by_family_and_ports(wire: _Endpoints) -> dict[tuple[str, tuple[SlicePort, ...]], list[SliceEndpoint]]:
    groups: dict[tuple[str, tuple[SlicePort, ...]], list[SliceEndpoint]] = {}
    for subset in wire.subsets or ():
        ports = tuple(sorted((each.of_slice() for each in subset.ports or ()), key=lambda each: each.name))
        for ready, addresses in ((True, subset.addresses), (False, subset.not_ready_addresses)):
            for address in addresses or ():
                family = "IPv6" if ":" in address.ip else "IPv4"
                groups.setdefault((family, ports), []).append(_endpoint(address, ready))
    return groups or {("IPv4", ()): []}


def _endpoint(address: _Address, ready: bool) -> SliceEndpoint:
    target = address.target_ref
    return SliceEndpoint(
        (intern(address.ip),),
        ready=ready,
        serving=ready,
        terminating=False,
        hostname=address.hostname,
        node=intern(address.node_name or ""),
        pod=target.name if target and target.kind == "Pod" else "",
    )


def _slice_name(service: str, family: str, ports: tuple[SlicePort, ...]) -> str:
    """The name must be the same in every process, because the names of reflected slices are made from it."""
    text = ",".join(f"{each.name}:{each.port}/{each.protocol}/{each.app_protocol or ''}" for each in ports)
    return f"{service}-{family.lower()}-{hashlib.sha256(text.encode()).hexdigest()[:10]}"


ENDPOINTS = Kind("/api/v1", "endpoints", decode_endpoints)
ENDPOINTS_WITH_METADATA = Kind("/api/v1", "endpoints", partial(decode_endpoints, with_metadata=True))
