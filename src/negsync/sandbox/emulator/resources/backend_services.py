"""The calls on backend services, and the rules for their backends."""

import base64
import math
import re
from copy import deepcopy

from negsync.sandbox.emulator import errors
from negsync.sandbox.emulator.calls import Call, region_of
from negsync.sandbox.emulator.errors import Json
from negsync.sandbox.emulator.resources.operations import Operations
from negsync.sandbox.emulator.state import BackendService, Cloud, Neg, link, path_of

_NEG_PATH = re.compile(r"projects/([^/]+)/zones/([^/]+)/networkEndpointGroups/([^/]+)")
_READ_ONLY = ("kind", "id", "name", "selfLink", "region", "creationTimestamp", "fingerprint")
_MOST_BACKENDS = 50
_TARGETS = {
    "RATE": ("maxRatePerEndpoint", "maxRate"),
    "CONNECTION": ("maxConnectionsPerEndpoint", "maxConnections"),
}


def get(cloud: Cloud, call: Call) -> Json:
    return deepcopy(cloud.backend_service(call.path).fields)


def patch(cloud: Cloud, operations: Operations, call: Call) -> Json:
    service = cloud.backend_service(call.path)
    body = deepcopy(call.body)
    also_needed = ["regionHealthChecks.useReadOnly" if call.region else "healthChecks.useReadOnly"]
    if body.get("backends"):
        also_needed.append("networkEndpointGroups.use")
    for permission in also_needed:
        if f"compute.{permission}" in cloud.behaviour.denied_permissions:
            raise errors.forbidden(f"compute.{permission}", call.path)
    if service.open_operations:
        raise errors.not_ready(service.path)

    def patched() -> Json:
        if body.get("fingerprint") != service.fields["fingerprint"]:
            raise errors.stale_fingerprint()
        return merged(cloud, service, body, other_groups_exist=False)

    # Once to refuse it now, and again when it is applied, since things may change by hand in between.
    patched()
    return operations.start(call, "patch", service, lambda: store(cloud, service, patched()))


def merged(cloud: Cloud, service: BackendService, body: Json, *, other_groups_exist: bool) -> Json:
    """Check a patch, and return the fields that it would leave.

    Groups other than NEGs are not modelled: one exists if the service has it, or if `other_groups_exist`.
    """
    fields = _merge(service.fields, {key: value for key, value in body.items() if key not in _READ_ONLY})
    draining = fields.get("connectionDraining")
    seconds = draining.get("drainingTimeoutSec") if isinstance(draining, dict) else None
    if type(seconds) is not int or not 0 <= seconds <= 3600:
        raise errors.invalid("resource.connectionDraining.drainingTimeoutSec", seconds, "Must be 0 to 3600.")
    backends = fields.pop("backends", [])
    if not isinstance(backends, list) or not all(isinstance(backend, dict) for backend in backends):
        raise errors.invalid("resource.backends", backends, "Must be a list of objects.")
    if len(backends) > _MOST_BACKENDS:
        raise errors.invalid("resource.backends", len(backends), f"At most {_MOST_BACKENDS} are allowed.")
    present = {backend["group"] for backend in service.fields.get("backends", ())}
    checked: dict[str, Json] = {}
    for index, backend in enumerate(backends):
        field = f"resource.backends[{index}]"
        group = link(path_of(str(backend.get("group", ""))))
        if group in checked:
            raise errors.invalid(f"{field}.group", group, "Duplicate groups in the backend service.")
        if neg := neg_of(cloud, group):
            if service.region not in ("", region_of(neg.zone)):
                raise errors.invalid(f"{field}.group", group, "Must be in the backend service's region.")
            _check_balancing(field, backend, balancing_mode(fields))
        elif group not in present and not other_groups_exist:
            raise errors.invalid(f"{field}.group", backend.get("group", ""), "Not the URL of a known group.")
        checked[group] = {"capacityScaler": 1.0} | backend | {"group": group}
        _check_capacity(field, checked[group]["capacityScaler"], sole=len(backends) == 1)
    negs = filter(None, (neg_of(cloud, group) for group in checked))
    hybrid = any(neg.fields["networkEndpointType"] == "NON_GCP_PRIVATE_IP_PORT" for neg in negs)
    if hybrid and any("/instanceGroups/" in group for group in checked):
        raise errors.invalid("resource.backends", "", "Hybrid NEGs cannot be mixed with instance groups.")
    if checked:
        fields["backends"] = list(checked.values())
    return fields


def store(cloud: Cloud, service: BackendService, fields: Json) -> None:
    former = [neg for neg, _ in neg_backends(cloud, service)]
    joined = {neg.path: neg.holders.pop(service.path) for neg in former}
    service.fields = fields | {"fingerprint": base64.b64encode(int(cloud.new_id()).to_bytes(8)).decode()}
    for neg, _ in neg_backends(cloud, service):
        neg.holders[service.path] = joined.get(neg.path, cloud.now)
    # The API has whole seconds only, while tests drain for fractions of one.
    seconds = fields["connectionDraining"]["drainingTimeoutSec"]
    if seconds != math.ceil(service.drain_seconds):
        service.drain_seconds = seconds
    if service.proxies:
        for neg in former:
            if service.path not in neg.holders:
                has_endpoints = bool(neg.endpoints or neg.draining)
                service.proxies.remove_backend(neg.path, service.drain_seconds, has_endpoints=has_endpoints)
        for neg, backend in neg_backends(cloud, service):
            service.proxies.put_backend(neg.path, backend)
            for endpoint in neg.endpoints:
                cloud.tell_proxies(neg, endpoint)


def neg_backends(cloud: Cloud, service: BackendService) -> list[tuple[Neg, Json]]:
    backends = service.fields.get("backends", ())
    return [(neg, backend) for backend in backends if (neg := neg_of(cloud, backend["group"]))]


def neg_of(cloud: Cloud, group: str) -> Neg | None:
    """Return None for another kind of group. A NEG that is missing is an error."""
    match = _NEG_PATH.fullmatch(path_of(group))
    if match is None:
        return None
    if match[1] != cloud.project:
        raise errors.not_found(match[0])
    return cloud.neg(match[2], match[3])


def balancing_mode(fields: Json) -> str:
    return "CONNECTION" if fields.get("protocol") in ("TCP", "SSL") else "RATE"


def _check_balancing(field: str, backend: Json, mode: str) -> None:
    if backend.get("preference", "DEFAULT") not in ("DEFAULT", "PREFERRED", "PREFERENCE_UNSPECIFIED"):
        raise errors.invalid(f"{field}.preference", backend["preference"], "Must be DEFAULT or PREFERRED.")
    # Only Application Load Balancers, whose other mode is RATE, balance by custom metrics.
    if backend.get("balancingMode") == "CUSTOM_METRICS" and mode == "RATE":
        _check_custom_metrics(f"{field}.customMetrics", backend.get("customMetrics"))
        return
    if backend.get("balancingMode") != mode:
        why = f"A NEG behind this protocol needs {mode}."
        raise errors.invalid(f"{field}.balancingMode", backend.get("balancingMode", "UTILIZATION"), why)
    targets = [key for keys in _TARGETS.values() for key in keys if key in backend]
    if len(targets) != 1 or targets[0] not in _TARGETS[mode]:
        raise errors.invalid(
            field, mode, f"Needs one of {' and '.join(_TARGETS[mode])}, and no other target."
        )
    value = backend[targets[0]]
    if type(value) not in ((int, float) if targets[0] == "maxRatePerEndpoint" else (int,)) or value < 0:
        raise errors.invalid(f"{field}.{targets[0]}", value, "Must be a number of at least 0.")


def _check_custom_metrics(field: str, metrics: object) -> None:
    if not isinstance(metrics, list) or not metrics or not all(isinstance(each, dict) for each in metrics):
        raise errors.invalid(field, metrics, "CUSTOM_METRICS needs a list of metrics.")
    if len(metrics) > 3 or sum(not each.get("dryRun") for each in metrics) > 2:
        raise errors.invalid(field, len(metrics), "At most 3 are allowed, and 2 that are not dry runs.")
    for index, metric in enumerate(metrics):
        utilization = metric.get("maxUtilization", 0)
        if not metric.get("name") or type(utilization) not in (int, float) or not 0 <= utilization <= 1:
            raise errors.invalid(f"{field}[{index}]", metric, "Needs a name, and a maxUtilization of 0 to 1.")


def _check_capacity(field: str, scaler: float, *, sole: bool) -> None:
    if type(scaler) not in (int, float) or not (scaler == 0 or 0.1 <= scaler <= 1):
        raise errors.invalid(f"{field}.capacityScaler", scaler, "Must be 0, or between 0.1 and 1.")
    if scaler == 0 and sole:
        raise errors.invalid(f"{field}.capacityScaler", scaler, "Cannot be 0 on the only backend.")


def _merge(old: Json, changes: Json) -> Json:
    """JSON merge patch (RFC 7396)."""
    new = dict(old)
    for key, value in changes.items():
        if value is None:
            new.pop(key, None)
        elif isinstance(value, dict) and isinstance(old.get(key), dict):
            new[key] = _merge(old[key], value)
        else:
            new[key] = value
    return new
