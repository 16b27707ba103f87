"""Reads the addresses out of one slice, for one port name."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from sys import intern

from negsync.endpoints.readiness import Readiness, readiness_of
from negsync.model.address_map import AddressMap
from negsync.model.cloud import Endpoint
from negsync.model.objects import Key, Slice, SliceEndpoint

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}")
_PADDING = re.compile(r"(?<![0-9])0+(?=[0-9])")
_UNUSABLE = {"0.": "in 0.0.0.0/8", "127.": "loopback", "169.254.": "link-local"}
_UNUSABLE |= {f"{octet}.": "multicast" for octet in range(224, 240)}
_UNUSABLE_PREFIX = re.compile("|".join(map(re.escape, _UNUSABLE)))


def by_service(slice: Slice) -> list[Key]:
    return [Key(slice.key.namespace, slice.service)] if slice.service else []


def usable_ip(text: str) -> str:
    """The address as the cloud spells it. Raises a ValueError that says why it cannot be an endpoint."""
    if not _IPV4.fullmatch(text):
        # Kubernetes reads 10.0.0.010 as decimal.
        text = intern(_PADDING.sub("", text))
        if not _IPV4.fullmatch(text):
            raise ValueError("malformed")
    if unusable := _UNUSABLE_PREFIX.match(text):
        raise ValueError(_UNUSABLE[unusable[0]])
    return text


def members(
    slice: Slice, port_name: str, address_map: AddressMap, skipped: list[str]
) -> Iterator[tuple[Endpoint, SliceEndpoint]]:
    """Every usable address, ready or not. The ready ones that are not usable are added to `skipped`."""
    port = next((each for each in slice.ports if each.name == port_name), None)
    if port is None or not slice.endpoints:
        return
    if port.port is None or not 1 <= port.port <= 65535:
        skipped.append(f"slice {slice.key.name} (its port {port.port} is not from 1 to 65535)")
        return
    for endpoint in slice.endpoints:
        for address in endpoint.addresses:
            try:
                yield Endpoint(address_map.translate(usable_ip(address)), port.port), endpoint
            except ValueError as error:
                if readiness_of(endpoint) is Readiness.READY:
                    skipped.append(f"{address[:50]} ({error})")


@dataclass(frozen=True, slots=True)
class SliceView:
    # By Kubernetes zone.
    ready: Mapping[str, frozenset[Endpoint]]
    serving: tuple[Endpoint, ...]
    # Unready endpoints that name a pod. That pod may only be waiting for its readiness gate.
    unready: tuple[tuple[Endpoint, SliceEndpoint], ...]
    skipped: tuple[str, ...]


def view_of(slice: Slice, port_name: str, address_map: AddressMap) -> SliceView:
    view: SliceView | None = slice.derived.get((port_name, address_map))
    if view is not None:
        return view
    ready: dict[str, set[Endpoint]] = {}
    serving, unready = [], []
    skipped: list[str] = []
    for address, endpoint in members(slice, port_name, address_map, skipped):
        readiness = readiness_of(endpoint)
        if readiness is Readiness.READY:
            ready.setdefault(endpoint.zone, set()).add(address)
        elif readiness is Readiness.SERVING:
            serving.append(address)
        elif readiness is Readiness.UNREADY and endpoint.pod:
            unready.append((address, endpoint))
    frozen = {zone: frozenset(addresses) for zone, addresses in ready.items()}
    view = slice.derived[port_name, address_map] = SliceView(
        frozen, tuple(serving), tuple(unready), tuple(skipped)
    )
    return view
