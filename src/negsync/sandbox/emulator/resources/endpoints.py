"""The calls on a NEG's endpoints: attach, detach and list."""

from copy import copy
from functools import lru_cache
from ipaddress import IPv4Address

from negsync.sandbox.emulator import errors
from negsync.sandbox.emulator.behaviour import AttachDuringDrain, BadEndpoint, Behaviour, Drain, Redundant
from negsync.sandbox.emulator.calls import Call, Endpoint
from negsync.sandbox.emulator.errors import ApiError, Json
from negsync.sandbox.emulator.paging import list_body, page
from negsync.sandbox.emulator.resources import negs
from negsync.sandbox.emulator.resources.operations import Operations, Step
from negsync.sandbox.emulator.state import HYBRID, BackendService, Cloud, Health, Neg, link

_MAX_PER_CALL = 500
_MAX_PER_NEG = 10_000


def attach(cloud: Cloud, operations: Operations, call: Call) -> Json:
    neg = negs.writable(cloud, call)
    batch = _parse_batch(neg, call.body)
    behaviour = copy(cloud.behaviour)
    allowed = [endpoint for endpoint in batch if endpoint[0] not in behaviour.refused_ips]
    refusal = _refusal(behaviour, batch, allowed)
    if refusal and behaviour.bad_endpoint == BadEndpoint.REFUSED:
        raise refusal
    if behaviour.redundant == Redundant.REFUSED:
        _require_absent(neg, batch)
    _require_attachable(behaviour, neg, allowed)

    def apply() -> None:
        cloud.require_alive(neg)
        if refusal and behaviour.bad_endpoint != BadEndpoint.PARTLY_APPLIED:
            raise refusal
        if behaviour.redundant == Redundant.FAILED_OPERATION:
            _require_absent(neg, batch)
        # Again, because other operations may have finished since this one was accepted.
        _require_attachable(behaviour, neg, allowed)
        for endpoint in allowed:
            if behaviour.attach_during_drain == AttachDuringDrain.CANCELS_DRAIN:
                neg.draining.pop(endpoint, None)
            cloud.add_endpoint(neg, endpoint)
        if refusal:
            raise refusal

    return operations.start(call, "AttachNetworkEndpoints", neg, apply)


def detach(cloud: Cloud, operations: Operations, call: Call) -> Json:
    neg = negs.writable(cloud, call)
    batch = _parse_batch(neg, call.body)
    redundant, drain = cloud.behaviour.redundant, cloud.behaviour.drain
    if redundant == Redundant.REFUSED:
        _require_attached(neg, batch)

    def begin() -> tuple[float, Step] | None:
        cloud.require_alive(neg)
        if redundant == Redundant.FAILED_OPERATION:
            _require_attached(neg, batch)
        seconds = 0.0
        if drain != Drain.UNLISTED_AT_ONCE:
            seconds = max((cloud.backend_services[path].drain_seconds for path in neg.holders), default=0.0)
        ends = cloud.now
        for endpoint in batch:
            if endpoint in neg.endpoints:
                # A second detach joins the drain that is under way.
                ends = max(ends, neg.draining.setdefault(endpoint, cloud.now + seconds))
                cloud.tell_proxies(neg, endpoint)
                if drain != Drain.LISTED_UNTIL_DRAINED:
                    cloud.remove_endpoint(neg, endpoint)
        if ends > cloud.now:
            return ends, finish
        finish()
        return None

    def finish() -> None:
        for endpoint in batch:
            if endpoint in neg.draining and neg.draining[endpoint] <= cloud.now:
                del neg.draining[endpoint]
                cloud.remove_endpoint(neg, endpoint)

    return operations.start(call, "DetachNetworkEndpoints", neg, begin)


def list_endpoints(cloud: Cloud, call: Call) -> Json:
    neg = cloud.neg(call.zone, call.name)
    health_status = call.body.get("healthStatus", "SKIP")
    if health_status not in ("SHOW", "SKIP"):
        raise errors.invalid("resource.healthStatus", health_status, "Must be SHOW or SKIP.")
    holders = [cloud.backend_services[path] for path in neg.holders] if health_status == "SHOW" else []
    by_key = {f"{ip}:{port}": (ip, port) for ip, port in cloud.readable_endpoints(neg)}
    keys, token = page(cloud, call, by_key)
    items = []
    for key in keys:
        ip, port = endpoint = by_key[key]
        item: Json = {"networkEndpoint": {"ipAddress": ip, "port": port, "instance": ""}}
        for service in holders:
            if service.shows_health and (state := health(cloud, service, neg, endpoint)):
                entry = {"backendService": {"backendService": link(service.path)}, "healthState": state.value}
                item.setdefault("healths", []).append(entry)
        items.append(item)
    return list_body("networkEndpointGroupsListNetworkEndpoints", items, token)


def health(cloud: Cloud, service: BackendService, neg: Neg, endpoint: Endpoint) -> Health | None:
    """What the load balancer thinks, whether or not it shows it. None until it has checked."""
    if endpoint not in neg.endpoints:
        return None
    if endpoint in neg.draining:
        return Health.DRAINING
    if endpoint in neg.forced_health:
        return neg.forced_health[endpoint]
    if service.proxies:
        verdict = service.proxies.verdict(neg.path, endpoint)
        return None if verdict is None else Health.HEALTHY if verdict else Health.UNHEALTHY
    known_since = max(neg.endpoints[endpoint], neg.holders[service.path])
    return service.initial_health if cloud.now >= known_since + service.health_delay else None


def _parse_batch(neg: Neg, body: Json) -> list[Endpoint]:
    entries = body.get("networkEndpoints")
    if not isinstance(entries, list) or not 1 <= len(entries) <= _MAX_PER_CALL:
        raise errors.invalid("resource.networkEndpoints", "", f"Must hold 1 to {_MAX_PER_CALL} endpoints.")
    if neg.fields["networkEndpointType"] != HYBRID:
        raise errors.invalid("resource.instance", "", "An endpoint of this type of NEG needs a VM instance.")
    batch: dict[Endpoint, None] = {}
    for entry in entries:
        if not isinstance(entry, dict):
            raise errors.invalid("resource.networkEndpoints", entry, "Must be an object.")
        if "instance" in entry:
            raise errors.invalid("resource.instance", entry["instance"], "A hybrid endpoint has no instance.")
        ip = entry.get("ipAddress", "")
        if not isinstance(ip, str) or not _is_routable_ipv4(ip):
            raise errors.invalid("resource.ipAddress", ip, "Must be a routable IPv4 address.")
        batch[
            ip, negs.require_port("resource.port", entry.get("port", neg.fields.get("defaultPort", "")))
        ] = None
    return list(batch)


@lru_cache(maxsize=4096)
def _is_routable_ipv4(text: str) -> bool:
    try:
        ip = IPv4Address(text)
    except ValueError:
        return False
    return not (ip.is_unspecified or ip.is_loopback or ip.is_link_local or ip.is_multicast)


def _refusal(behaviour: Behaviour, batch: list[Endpoint], allowed: list[Endpoint]) -> ApiError | None:
    if len(allowed) == len(batch):
        return None
    if not behaviour.names_refused_ip:
        return errors.unnamed_bad_endpoint()
    ip, _ = min(set(batch).difference(allowed))
    return errors.invalid("resource.ipAddress", ip, "The address is not allowed in this network.")


def _require_absent(neg: Neg, batch: list[Endpoint]) -> None:
    for ip, port in batch:
        if (ip, port) in neg.endpoints and (ip, port) not in neg.draining:
            raise errors.invalid("resource.ipAddress", ip, f"The endpoint with port {port} already exists.")


def _require_attached(neg: Neg, batch: list[Endpoint]) -> None:
    for ip, port in batch:
        if (ip, port) not in neg.endpoints:
            raise errors.invalid("resource.ipAddress", ip, f"The endpoint with port {port} does not exist.")


def _require_attachable(behaviour: Behaviour, neg: Neg, batch: list[Endpoint]) -> None:
    if behaviour.attach_during_drain == AttachDuringDrain.REFUSED:
        for ip, port in batch:
            if (ip, port) in neg.draining:
                raise errors.invalid("resource.ipAddress", ip, f"The endpoint with port {port} is draining.")
    if len(neg.endpoints) + sum(endpoint not in neg.endpoints for endpoint in batch) > _MAX_PER_NEG:
        raise errors.invalid(
            "resource.networkEndpoints", "", f"A NEG holds at most {_MAX_PER_NEG} endpoints."
        )
