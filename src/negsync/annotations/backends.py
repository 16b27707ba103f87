"""The `backend-services` annotation, in gke-autoneg-controller's form."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from negsync.annotations.lenient import (
    AnnotationError,
    Pairs,
    fields_of,
    pairs_of,
    port_of,
    read_lenient,
    shown,
)
from negsync.annotations.names import NAME_RULE, RESOURCE_NAME
from negsync.model.cloud import BackendServiceRef

_RATE, _CONNECTIONS = "max_rate_per_endpoint", "max_connections_per_endpoint"
_KEYS = ("name", "region", _RATE, _CONNECTIONS, "initial_capacity", "capacity_scaler")


@dataclass(frozen=True, slots=True)
class Membership:
    port: int | str
    service: BackendServiceRef
    max_rate: float | None
    max_connections: int | None
    # Both from 0 to 1.
    initial_capacity: float | None
    capacity: float | None


@dataclass(frozen=True, slots=True)
class BackendAnnotation:
    memberships: tuple[Membership, ...] = ()
    # The good entries still count. While there is any error, no backend is removed for being unlisted.
    errors: tuple[str, ...] = ()


@lru_cache(maxsize=4096)
def parse_backend_annotation(text: str) -> BackendAnnotation:
    try:
        fields = fields_of(read_lenient(text), "its value")
        if unknown := [key for key in fields if key != "backend_services"]:
            raise AnnotationError(
                f'it has the unknown key {shown(unknown[0])}; only "backend_services" is read'
            )
        ports = pairs_of(fields.get("backend_services"), '"backend_services"')
    except AnnotationError as error:
        return BackendAnnotation(errors=(str(error),))
    memberships: dict[object, Membership] = {}
    errors = []
    for key, entries in ports:
        for entry in [entries] if isinstance(entries, Pairs | str) else entries or []:
            try:
                membership = _membership(port_of(key), fields_of(entry, "an entry"))
                if (identity := (membership.port, membership.service)) in memberships:
                    raise AnnotationError(f"{membership.service.name} is listed twice")
                memberships[identity] = membership
            except AnnotationError as error:
                errors.append(f"port {key[:70]}: {error}")
    return BackendAnnotation(tuple(memberships.values()), tuple(errors))


def _membership(port: int | str, fields: dict[str, Any]) -> Membership:
    if unknown := [key for key in fields if key not in _KEYS]:
        raise AnnotationError(f"an entry has the unknown key {shown(unknown[0])}")
    service = _backend_service(fields)
    # gke-autoneg-controller writes 0 for the one that is not used.
    rate, connections = _number(fields, _RATE) or None, _number(fields, _CONNECTIONS) or None
    if (rate is None) == (connections is None):
        raise AnnotationError(f"{service.name} needs either {_RATE} or {_CONNECTIONS}")
    if connections and not connections.is_integer():
        raise AnnotationError(f"{_CONNECTIONS} must be a whole number")
    capacities = _capacity(fields, "initial_capacity"), _capacity(fields, "capacity_scaler")
    return Membership(port, service, rate, int(connections) if connections else None, *capacities)


def _backend_service(fields: dict[str, Any]) -> BackendServiceRef:
    name, region = fields.get("name"), fields.get("region") or "global"
    if name is None:
        raise AnnotationError('an entry has no "name"')
    for value in (name, region):
        if not isinstance(value, str) or not RESOURCE_NAME.fullmatch(value):
            raise AnnotationError(f"{shown(value)} is an invalid name: use {NAME_RULE}")
    return BackendServiceRef(name, "" if region == "global" else region)


def _number(fields: dict[str, Any], key: str) -> float | None:
    if fields.get(key) is None:
        return None
    try:
        number = float(fields[key])
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < 2**31:
        raise AnnotationError(f"{key} must be a number that is not negative, not {shown(fields[key])}")
    return number


def _capacity(fields: dict[str, Any], key: str) -> float | None:
    percent = _number(fields, key)
    if percent and not 10 <= percent <= 100:
        raise AnnotationError(f"{key} is a percentage: 0, or 10 to 100, not {shown(fields[key])}")
    return None if percent is None else percent / 100
