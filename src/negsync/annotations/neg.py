"""The `hybrid-neg` annotation: which ports get a NEG, and under which names."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from negsync.annotations.lenient import AnnotationError, fields_of, pairs_of, port_of, read_lenient, shown
from negsync.annotations.names import CLUSTER, NAME_RULE, RESOURCE_NAME

_GKE_ZONES = (
    '"zones" is ignored: it asks GKE for NEGs in zones that have no pod, and negsync always makes one in each'
    " of its NEG zones (see --neg-zones)"
)


@dataclass(frozen=True, slots=True)
class NegAnnotation:
    # Each port's number or name, with its NEG's name if one is given.
    exposed: tuple[tuple[int | str, str | None], ...] = ()
    warnings: tuple[str, ...] = ()
    error: str | None = None
    # The unknown keys.
    ignored: tuple[str, ...] = ()
    # It has `"ingress": true`, which asks GKE for an Ingress's NEGs and means nothing to negsync.
    ingress: bool = False


@lru_cache(maxsize=4096)
def parse_neg_annotation(text: str, cluster_id: str = "") -> NegAnnotation:
    """Without a `cluster_id`, names keep their `{cluster}`."""
    try:
        return _parse(text, cluster_id)
    except AnnotationError as error:
        unquoted = re.search(r":\s*[-\w]*\{cluster\}", text)
        advice = f"; put a name with {CLUSTER} in quotes" if unquoted else ""
        return NegAnnotation(error=f"{error}{advice}")


def _parse(text: str, cluster_id: str) -> NegAnnotation:
    fields = fields_of(read_lenient(text), "its value")
    ingress = str(fields.get("ingress")).lower() == "true"
    # On its own, "zones" asks for nothing, and is taken for a mistake so that it releases no NEG.
    has_zones = type(fields.get("zones")) is list and (ingress or "exposed_ports" in fields)
    known = ("exposed_ports", "ingress", "zones") if has_zones else ("exposed_ports", "ingress")
    unknown = [key for key in fields if key not in known]
    if unknown and "exposed_ports" not in fields:
        raise AnnotationError(f'it has the unknown key {shown(unknown[0])}, and no "exposed_ports"')
    if isinstance(fields.get("ingress"), list) and "exposed_ports" not in fields:
        raise AnnotationError(f'"ingress" is {shown(fields["ingress"])}, and there is no "exposed_ports"')
    warnings = _ignored(unknown) + ([_GKE_ZONES] if has_zones else [])
    exposed: dict[int | str, str | None] = {}
    for key, value in pairs_of(fields.get("exposed_ports"), '"exposed_ports"'):
        port = port_of(key)
        if port in exposed:
            raise AnnotationError(f"port {port} is a duplicate: it is listed twice")
        attributes = fields_of(value, f"the value of port {port}")
        name = _name(attributes.pop("name", None), cluster_id)
        warnings += _ignored(attributes, f" of port {port}")
        unknown += attributes
        if name and name in exposed.values():
            raise AnnotationError(f"the NEG name {name} is on two ports")
        exposed[port] = name
    return NegAnnotation(tuple(exposed.items()), tuple(warnings), ignored=tuple(unknown), ingress=ingress)


def _name(written: object, cluster_id: str) -> str | None:
    # To the Go controller, an empty name is no name.
    if written in (None, ""):
        return None
    name = written.replace(CLUSTER, cluster_id or CLUSTER) if isinstance(written, str) else written
    if not (isinstance(name, str) and RESOURCE_NAME.fullmatch(name.replace(CLUSTER, "x"))):
        source = "" if name == written else f", from {shown(written)},"
        raise AnnotationError(f"{shown(name)}{source} is an invalid NEG name: use {NAME_RULE}")
    return name


def _ignored(unknown: Collection[str], where: str = "") -> list[str]:
    # A brace in the wrong place moves a port out of the list, and ignoring it would release its NEG.
    if stray := next(filter(str.isdigit, unknown), None):
        raise AnnotationError(f'port {shown(stray)} is not directly in "exposed_ports"; check the braces')
    return [f"the unknown key {shown(key)}{where} is ignored" for key in unknown]
