"""Works out a hub Service's slices from the source's. Hubs store these names and labels, so they stay."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from negsync.controllers.reflect.settings import ReflectSettings
from negsync.endpoints.addresses import usable_ip
from negsync.endpoints.readiness import precedence
from negsync.kube.decode.objects import SERVICE_NAME_LABEL
from negsync.model import keys
from negsync.model.objects import Key, Service, Slice, SliceEndpoint

MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
MANAGER = "reflect.negsync.dev"
SOURCE_CLUSTER = keys.PREFIX + "source-cluster"
SOURCE_NAMESPACE = keys.PREFIX + "source-namespace"
SOURCE_SLICE = keys.PREFIX + "source-slice"
# Others may add labels and annotations, so only this hash shows that one of negsync's should be removed.
_METADATA_HASH = keys.PREFIX + "metadata-hash"
# These describe a write to the source's object, and would be false of the hub's.
_NOT_COPIED = (
    keys.PREFIX,
    "kubectl.kubernetes.io/last-applied-configuration",
    "endpoints.kubernetes.io/last-change-trigger-time",
)
_MOST_ENDPOINTS = 1000


def is_reflection(slice: Slice) -> bool:
    return slice.labels.get(MANAGED_BY) == MANAGER


def source_namespace(reflection: Slice) -> str:
    """The namespace of the source slice that `reflection` was copied from."""
    return reflection.labels.get(SOURCE_NAMESPACE, "")


def source_of(reflection: Slice) -> tuple[str, str, str]:
    """The namespace, name and address type of the source slice that `reflection` was copied from."""
    name = reflection.annotations.get(SOURCE_SLICE, "")
    return source_namespace(reflection), name, reflection.address_type


def reflect(
    source: Slice, hub: Service, stored: Sequence[Slice], settings: ReflectSettings, *, keep: bool
) -> list[Slice]:
    """Returns the hub's copies of `source`. With `keep`, no endpoint is removed from a `stored` copy."""
    if source.partial and not source.endpoints:
        return []
    identity = (source.key.namespace, source.key.name, source.address_type)
    copies = [each for each in stored if source_of(each) == identity]
    pending = _translated(source, settings)
    # An endpoint stays in the slice that it is in: between the two writes of a move, the hub could miss it.
    parts: dict[str, list[SliceEndpoint]] = {}
    for each in sorted(copies, key=lambda each: each.key):
        current = (pending.pop(old.addresses, old if keep else None) for old in each.endpoints)
        parts[each.key.name] = [endpoint for endpoint in current if endpoint]
    waiting, index = list(pending.values()), 0
    while waiting or index == 0:
        part = parts.setdefault(_name(source, hub, settings.cluster_id, index), [])
        room = _MOST_ENDPOINTS - len(part)
        part += waiting[:room]
        waiting, index = waiting[room:], index + 1
    first = _name(source, hub, settings.cluster_id, 0)
    template = _template(source, hub, settings.cluster_id)
    return [
        replace(template, key=Key(hub.key.namespace, name), endpoints=tuple(endpoints))
        for name, endpoints in parts.items()
        if endpoints or name == first
    ]


def temporary_copy(stored: Slice, addresses: Set[str]) -> Slice:
    """Lists those addresses as `stored` does. It names no source slice, so it is deleted when it can be."""
    prefix = stored.key.name.rpartition("-")[0]
    return replace(
        stored,
        key=Key(stored.key.namespace, f"{prefix}-{_hash(stored.key, stored.version)}"),
        annotations={**stored.annotations, SOURCE_SLICE: ""},
        endpoints=tuple(each for each in stored.endpoints if not addresses.isdisjoint(each.addresses)),
    )


def is_current(stored: Slice, wanted: Slice) -> bool:
    return (
        (stored.address_type, stored.ports, stored.endpoints)
        == (wanted.address_type, wanted.ports, wanted.endpoints)
        and wanted.labels.items() <= stored.labels.items()
        and wanted.annotations.items() <= stored.annotations.items()
    )


def manifest(slice: Slice, hub: Service) -> dict[str, Any]:
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": slice.key.name,
            "labels": dict(slice.labels),
            "annotations": dict(slice.annotations),
            # The owner makes Kubernetes delete the slices with the Service, even if no reflector is running.
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Service", "name": hub.key.name, "uid": hub.uid}
            ],
        },
        "addressType": slice.address_type,
        "ports": [
            _present(name=each.name, port=each.port, protocol=each.protocol, appProtocol=each.app_protocol)
            for each in slice.ports
        ],
        "endpoints": [
            _present(
                addresses=list(each.addresses),
                conditions=_present(ready=each.ready, serving=each.serving, terminating=each.terminating),
                zone=each.zone or None,
                hostname=each.hostname or None,
            )
            for each in slice.endpoints
        ],
    }


def _translated(source: Slice, settings: ReflectSettings) -> dict[tuple[str, ...], SliceEndpoint]:
    """The endpoints as the hub should list them, by their addresses."""
    found: dict[tuple[str, ...], SliceEndpoint] = {}
    for each in source.endpoints:
        addresses = each.addresses
        if source.address_type == "IPv4":
            addresses = tuple(map(settings.address_map.translate, _usable(addresses)))
        superseded = addresses in found and precedence(found[addresses]) <= precedence(each)
        if addresses and each.node not in settings.skip_node and not superseded:
            # The source's Node names, pod names and zone hints would mean other things in the hub.
            found[addresses] = replace(each, addresses=addresses, node="", pod="", zone_hints=())
    return found


def _usable(addresses: Iterable[str]) -> Iterator[str]:
    """The hub would refuse a whole slice for one bad address."""
    for address in addresses:
        with suppress(ValueError):
            yield usable_ip(address)


def _template(source: Slice, hub: Service, cluster_id: str) -> Slice:
    labels = _copied(source.labels) | {
        SERVICE_NAME_LABEL: hub.key.name,
        MANAGED_BY: MANAGER,
        SOURCE_CLUSTER: cluster_id,
        SOURCE_NAMESPACE: source.key.namespace,
    }
    annotations = _copied(source.annotations) | {SOURCE_SLICE: source.key.name}
    annotations[_METADATA_HASH] = _hash(labels, annotations, hub.uid)
    return Slice(
        hub.key,
        hub.key.name,
        address_type=source.address_type,
        ports=source.ports,
        labels=labels,
        annotations=annotations,
    )


def _name(source: Slice, hub: Service, cluster_id: str, index: int) -> str:
    """The name has at most 63 characters, because other programs may put it in a label."""
    return f"{hub.key.name[:29]}-{cluster_id[:16]}-{_hash(cluster_id, source.key, hub.key.name, index)}"


def _hash(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:16]


def _copied(metadata: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in metadata.items() if not key.startswith(_NOT_COPIED)}


def _present(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
