"""The calls on NEGs themselves: insert, get, delete and the two lists."""

import re

from negsync.sandbox.emulator import errors
from negsync.sandbox.emulator.behaviour import Annotations, InUse, Overlap
from negsync.sandbox.emulator.calls import Call
from negsync.sandbox.emulator.errors import Json
from negsync.sandbox.emulator.paging import list_body, page, require_partial_success
from negsync.sandbox.emulator.resources.operations import Operations
from negsync.sandbox.emulator.state import HYBRID, Cloud, Neg, link, path_of

_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_NETWORK = re.compile(r"(projects/[^/]+/)?global/networks/[^/]+")
_ZONAL_TYPES = (HYBRID, "GCE_VM_IP_PORT", "GCE_VM_IP")
_MAX_DESCRIPTION = 2048


def insert(cloud: Cloud, operations: Operations, call: Call) -> Json:
    neg = build(cloud, call.zone, call.body)
    if "compute.networks.use" in cloud.behaviour.denied_permissions:
        raise errors.forbidden("compute.networks.use", path_of(neg.fields["network"]))
    limit = cloud.behaviour.negs_per_region
    if limit is not None and cloud.count_negs(call.region) >= limit:
        call.failure = call.failure or errors.neg_quota(limit, call.region)
    if call.failure is None:
        add(cloud, neg)
    return operations.start(call, "insert", neg, lambda: None)


def get(cloud: Cloud, call: Call) -> Json:
    return _render(cloud, cloud.neg(call.zone, call.name))


def delete(cloud: Cloud, operations: Operations, call: Call) -> Json:
    neg = writable(cloud, call)
    if cloud.behaviour.in_use == InUse.REFUSED:
        _require_unused(neg)
    return operations.start(call, "delete", neg, lambda: remove(cloud, neg))


def list_zone(cloud: Cloud, call: Call) -> Json:
    listed = _listed(cloud, call.zone)
    names, token = page(cloud, call, listed)
    return list_body("networkEndpointGroupList", [_render(cloud, listed[name]) for name in names], token)


def list_all_zones(cloud: Cloud, call: Call) -> Json:
    unreachable = [zone for zone in cloud.negs if zone in cloud.behaviour.unreachable_zones]
    require_partial_success(call, unreachable)
    listed = {
        neg.path: neg
        for zone in cloud.negs
        if zone not in unreachable
        for neg in _listed(cloud, zone).values()
    }
    paths, token = page(cloud, call, listed)
    found: dict[str, list[Json]] = {zone: [] for zone in cloud.negs}
    for path in paths:
        found[listed[path].zone].append(_render(cloud, listed[path]))
    items = {
        f"zones/{zone}": {"networkEndpointGroups": negs} if negs else _warning(zone, zone in unreachable)
        for zone, negs in found.items()
    }
    body = list_body("networkEndpointGroupAggregatedList", items, token)
    if unreachable:
        body["unreachables"] = [f"zones/{zone}" for zone in unreachable]
    return body


def writable(cloud: Cloud, call: Call) -> Neg:
    neg = cloud.neg(call.zone, call.name)
    if neg.open_operations and cloud.behaviour.overlap == Overlap.NOT_READY:
        raise errors.not_ready(neg.path)
    return neg


def build(cloud: Cloud, zone: str, body: Json) -> Neg:
    """Check the body of an insert, and return the NEG that it would add."""
    existing = cloud.zone_negs(zone)
    name = body.get("name", "")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise errors.invalid("resource.name", name, f"Must be a match of regex '{_NAME.pattern}'")
    kind = body.get("networkEndpointType", "GCE_VM_IP_PORT")
    if kind not in _ZONAL_TYPES:
        raise errors.invalid("resource.networkEndpointType", kind, "Not a type of zonal NEG.")
    if kind == HYBRID and "subnetwork" in body:
        raise errors.invalid("resource.subnetwork", body["subnetwork"], "A hybrid NEG has no subnetwork.")
    path = cloud.neg_path(zone, name)
    fields = {
        "kind": "compute#networkEndpointGroup",
        "id": cloud.new_id(),
        "creationTimestamp": cloud.timestamp(),
        "selfLink": link(path),
        "name": name,
        "networkEndpointType": kind,
        "zone": link(f"projects/{cloud.project}/zones/{zone}"),
        "network": link(_network_path(cloud, body.get("network", "global/networks/default"))),
        **_optional_fields(body),
    }
    if name in existing:
        raise errors.already_exists(path)
    return Neg(zone, name, path, fields)


def add(cloud: Cloud, neg: Neg) -> None:
    cloud.negs[neg.zone][neg.name] = neg
    if cloud.stale:
        neg.listed_from = cloud.now + cloud.behaviour.stale_seconds


def remove(cloud: Cloud, neg: Neg) -> None:
    cloud.require_alive(neg)
    _require_unused(neg)
    del cloud.negs[neg.zone][neg.name]
    if cloud.stale:
        deleted = cloud.deleted_negs[neg.zone]
        deleted[neg.name] = neg
        cloud.at(cloud.now + cloud.behaviour.stale_seconds, lambda: deleted.pop(neg.name, None))


def require_port(field: str, port: object) -> int:
    if type(port) is not int or not 1 <= port <= 65535:
        raise errors.invalid(field, port, "Must be a port between 1 and 65535.")
    return port


def _optional_fields(body: Json) -> Json:
    fields: Json = {}
    if description := body.get("description"):
        if not isinstance(description, str) or len(description) > _MAX_DESCRIPTION:
            raise errors.invalid(
                "resource.description", description, f"At most {_MAX_DESCRIPTION} characters."
            )
        fields["description"] = description
    if annotations := body.get("annotations"):
        if not isinstance(annotations, dict) or not all(isinstance(v, str) for v in annotations.values()):
            raise errors.invalid("resource.annotations", annotations, "Must map strings to strings.")
        fields["annotations"] = dict(annotations)
    if body.get("defaultPort") is not None:
        fields["defaultPort"] = require_port("resource.defaultPort", body["defaultPort"])
    return fields


def _network_path(cloud: Cloud, network: object) -> str:
    match = _NETWORK.fullmatch(path_of(str(network)))
    if match is None:
        raise errors.invalid("resource.network", network, "The URL is malformed.")
    path = match[0] if match[1] else f"projects/{cloud.project}/{match[0]}"
    if path not in cloud.networks:
        raise errors.not_found(path)
    return path


def _require_unused(neg: Neg) -> None:
    if neg.holders:
        raise errors.in_use(neg.path, next(iter(neg.holders)))


def _listed(cloud: Cloud, zone: str) -> dict[str, Neg]:
    negs = cloud.zone_negs(zone)
    if not cloud.stale:
        return negs
    candidates = (*cloud.deleted_negs[zone].values(), *negs.values())
    return {neg.name: neg for neg in candidates if neg.listed_from <= cloud.now}


def _render(cloud: Cloud, neg: Neg) -> Json:
    body: Json = neg.fields | {"size": len(cloud.readable_endpoints(neg))}
    annotations = body.pop("annotations", None)
    if annotations and cloud.behaviour.annotations == Annotations.RETURNED:
        body["annotations"] = dict(annotations)
    return body


def _warning(zone: str, unreachable: bool) -> Json:
    scope = f"zones/{zone}"
    if unreachable:
        code, message = "UNREACHABLE", f"The scope '{scope}' is unreachable."
    else:
        code, message = "NO_RESULTS_ON_PAGE", f"There are no results for scope '{scope}' on this page."
    return {"warning": {"code": code, "message": message, "data": [{"key": "scope", "value": scope}]}}
