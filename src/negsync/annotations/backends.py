"""The `backend-services` annotation, in gke-autoneg-controller's form."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct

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
from negsync.model import keys
from negsync.model.cloud import BackendServiceRef

_RATE, _CONNECTIONS = "max_rate_per_endpoint", "max_connections_per_endpoint"
_KEYS = (
    "name",
    "region",
    _RATE,
    _CONNECTIONS,
    "custom_metrics",
    "initial_capacity",
    "capacity_scaler",
    "preference",
    "preferred_region",
)
_METRIC_KEYS = ("name", "max_utilization", "dry_run")
_METRIC_NAME = re.compile(r"[a-zA-Z]([-_.a-zA-Z0-9]{0,62}[a-zA-Z0-9])?")
_REGION = re.compile(r"[a-z]+(-[a-z]+)+[0-9]+")


class Autoneg(NamedTuple):
    """The facts about a Service that the defaults of Autoneg's annotation depend on."""

    service_name: str
    # The text of the Service's sync annotation.
    sync: str | None


class CustomMetric(NamedTuple):
    name: str
    max_utilization: float
    dry_run: bool


class Membership(Struct, frozen=True):
    port: int | str
    service: BackendServiceRef
    max_rate: float | None
    max_connections: int | None
    # Both from 0 to 1.
    initial_capacity: float | None
    capacity: float | None
    custom_metrics: tuple[CustomMetric, ...] = ()
    preference: str | None = None
    preferred_region: str | None = None

    def preference_in(self, zone: str) -> str | None:
        """None leaves the backend's preference as it is."""
        if self.preferred_region:
            return "PREFERRED" if zone.rpartition("-")[0] == self.preferred_region else "DEFAULT"
        return self.preference


@dataclass(frozen=True, slots=True)
class BackendAnnotation:
    memberships: tuple[Membership, ...] = ()
    # The good entries still count. While there is any error, no backend is removed for being unlisted.
    errors: tuple[str, ...] = ()


@lru_cache(maxsize=4096)
def parse_backend_annotation(text: str, autoneg: Autoneg | None = None) -> BackendAnnotation:
    """With `autoneg`, the entries get the defaults that Autoneg would give them."""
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
                port, fields = port_of(key), fields_of(entry, "an entry")
                membership = _membership(port, _as_autoneg(autoneg, port, fields) if autoneg else fields)
                if (identity := (membership.port, membership.service)) in memberships:
                    raise AnnotationError(f"{membership.service.name} is listed twice")
                memberships[identity] = membership
            except AnnotationError as error:
                errors.append(f"port {key[:70]}: {error}")
    return BackendAnnotation(tuple(memberships.values()), tuple(errors))


def _as_autoneg(autoneg: Autoneg, port: int | str, written: dict[str, Any]) -> dict[str, Any]:
    """Spells out what an entry means to Autoneg."""
    fields = {**written, "name": written.get("name") or _default_name(autoneg.service_name, str(port))}
    if fields.get("custom_metrics"):
        fields[_RATE] = fields[_CONNECTIONS] = None
    elif _number(fields, _RATE):
        fields[_CONNECTIONS] = None
    scaler = "capacity_scaler"
    given = next((key for key in (scaler, "initial_capacity") if _capacity(fields, key) is not None), None)
    if _syncs_capacity(autoneg.sync):
        fields[scaler] = fields[given] if given else 100
    elif given == scaler:
        fields["initial_capacity"] = fields.pop(scaler)
    if not fields.get("preference") and not fields.get("preferred_region"):
        fields["preference"] = "DEFAULT"
    return fields


def _default_name(service_name: str, port: str) -> str:
    name = f"{service_name}-{port}"
    # When Autoneg shortens a name, the port loses its last digit.
    return name if len(name) <= 63 else f"{service_name[: 63 - len(port)]}-{port[:-1]}"


def _syncs_capacity(sync: str | None) -> bool:
    try:
        return sync is not None and _boolean(fields_of(read_lenient(sync), "its value"), "capacity_scaler")
    except AnnotationError as error:
        raise AnnotationError(f"capacity_scaler depends on {keys.AUTONEG_SYNC}: {error}") from None


def _membership(port: int | str, fields: dict[str, Any]) -> Membership:
    _refuse_unknown(fields, _KEYS, "an entry")
    service, metrics = _backend_service(fields), _custom_metrics(fields.get("custom_metrics"))
    # gke-autoneg-controller writes 0 for the one that is not used.
    rate, connections = _number(fields, _RATE) or None, _number(fields, _CONNECTIONS) or None
    if sum(map(bool, (rate, connections, metrics))) != 1:
        raise AnnotationError(
            f"{service.name} needs either {_RATE} or {_CONNECTIONS}, or else custom_metrics"
        )
    if connections and not connections.is_integer():
        raise AnnotationError(f"{_CONNECTIONS} must be a whole number")
    capacities = _capacity(fields, "initial_capacity"), _capacity(fields, "capacity_scaler")
    return Membership(
        port,
        service,
        rate,
        int(connections) if connections else None,
        *capacities,
        metrics,
        *_preference(fields),
    )


def _refuse_unknown(fields: dict[str, Any], known: tuple[str, ...], what: str) -> None:
    if unknown := [key for key in fields if key not in known]:
        raise AnnotationError(f"{what} has the unknown key {shown(unknown[0])}")


def _custom_metrics(value: Any) -> tuple[CustomMetric, ...]:
    if value is not None and type(value) is not list:
        raise AnnotationError(f"custom_metrics must be a list, not {shown(value)}")
    metrics = tuple(_custom_metric(fields_of(each, "a custom metric")) for each in value or ())
    if len(metrics) > 3 or sum(not each.dry_run for each in metrics) > 2:
        raise AnnotationError("custom_metrics takes up to three metrics, and two that are not dry runs")
    if len({each.name for each in metrics}) < len(metrics):
        raise AnnotationError("custom_metrics lists a name twice")
    return metrics


def _custom_metric(fields: dict[str, Any]) -> CustomMetric:
    _refuse_unknown(fields, _METRIC_KEYS, "a custom metric")
    name, utilization = fields.get("name") or "", _number(fields, "max_utilization") or 0.0
    if not isinstance(name, str) or not _METRIC_NAME.fullmatch(name):
        rule = "up to 64 letters, digits and inner dots, dashes or underscores, with a letter first"
        raise AnnotationError(f"{shown(name)} is an invalid metric name: use {rule}")
    if utilization > 1:
        raise AnnotationError(f"max_utilization is from 0 to 1, not {shown(fields['max_utilization'])}")
    return CustomMetric(name, utilization, _boolean(fields, "dry_run"))


def _preference(fields: dict[str, Any]) -> tuple[str | None, str | None]:
    """The preference, or else the preferred region."""
    preference, region = fields.get("preference") or None, fields.get("preferred_region") or None
    if preference not in (None, "PREFERRED", "DEFAULT"):
        raise AnnotationError(f"preference is PREFERRED or DEFAULT, not {shown(preference)}")
    if region and not (isinstance(region, str) and _REGION.fullmatch(region)):
        raise AnnotationError(f"preferred_region is a region such as us-central1, not {shown(region)}")
    return preference, None if preference else region


def _boolean(fields: dict[str, Any], key: str) -> bool:
    text = str(fields.get(key) or "false").lower()
    if text not in ("true", "false"):
        raise AnnotationError(f"{key} is true or false, not {shown(fields[key])}")
    return text == "true"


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
    return None if percent is None else round(percent / 100, 5)
