"""Reads the addresses out of one slice, for one port name."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache, partial
from sys import intern
from typing import NamedTuple

from negsync.endpoints.readiness import Readiness, is_finished, precedence, readiness_of
from negsync.model.address_map import AddressMap
from negsync.model.cloud import Endpoint
from negsync.model.objects import Key, Pod, Slice, SliceEndpoint, once_per_version
from negsync.runtime.store import Indexer

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}")
_PADDING = re.compile(r"(?<![0-9])0+(?=[0-9])")
_UNUSABLE = {"0.": "in 0.0.0.0/8", "127.": "loopback", "169.254.": "link-local"}
_UNUSABLE |= {f"{octet}.": "multicast" for octet in range(224, 240)}
_UNUSABLE_PREFIX = re.compile("|".join(map(re.escape, _UNUSABLE)))
_USABLE = re.compile(f"(?!{_UNUSABLE_PREFIX.pattern}){_IPV4.pattern}")


def by_service(slice: Slice) -> list[Key]:
    return [Key(slice.key.namespace, slice.service)] if slice.service else []


def seen_as(address_map: AddressMap, pod: Pod) -> Iterator[str]:
    """The pod's addresses, as the load balancer sees them."""
    if not is_finished(pod):
        yield from map(address_map.translate, filter(_IPV4.fullmatch, pod.ips))


@cache
def by_address(address_map: AddressMap) -> Indexer[Pod]:
    return partial(seen_as, address_map)


def usable_ip(text: str) -> str:
    """The address as the cloud spells it. Raises a ValueError that says why it cannot be an endpoint."""
    if _USABLE.fullmatch(text):
        return text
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
    """One port's addresses in one slice, each with its entry there."""

    # By Kubernetes zone.
    ready: Mapping[str, Mapping[Endpoint, SliceEndpoint]]
    # The addresses that are unready or terminating.
    others: Mapping[Endpoint, SliceEndpoint]
    skipped: tuple[str, ...] = ()
    # The entries that `others` leaves out, because an entry with higher precedence has the same address.
    displaced: Sequence[tuple[Endpoint, SliceEndpoint]] = ()

    @classmethod
    def of(
        cls, entries: Iterable[tuple[Endpoint, SliceEndpoint]], skipped: Iterable[str] = ()
    ) -> "SliceView":
        ready: dict[str, dict[Endpoint, SliceEndpoint]] = {}
        others: dict[Endpoint, SliceEndpoint] = {}
        displaced = []
        for address, entry in entries:
            into = ready.setdefault(entry.zone, {}) if readiness_of(entry) is Readiness.READY else others
            if (existing := into.get(address)) is None:
                into[address] = entry
                continue
            into[address], loser = sorted((existing, entry), key=precedence)
            if into is others:
                displaced.append((address, loser))
        return cls(ready, others, tuple(skipped), tuple(displaced))


# By the slice's key. Addresses that come from no slice, as those of Nodes do, are under None.
Views = Mapping[Key | None, SliceView]


class Member(NamedTuple):
    entry: SliceEndpoint
    slice: Key | None


@once_per_version
def view_of(slice: Slice, port_name: str, address_map: AddressMap) -> SliceView:
    skipped: list[str] = []
    return SliceView.of(members(slice, port_name, address_map, skipped), skipped)


def find_members(views: Views, addresses: Set[Endpoint]) -> dict[Endpoint, Member]:
    """Where each address is listed. If an address is listed twice, `precedence` decides."""
    if not addresses:
        return {}
    found: dict[Endpoint, Member] = {}
    for key, view in views.items():
        for entries in (view.others, *view.ready.values()):
            for address in entries.keys() & addresses:
                if address not in found or precedence(entries[address]) < precedence(found[address].entry):
                    found[address] = Member(entries[address], key)
    return found


def with_another_pod(before: Views, after: Views) -> set[Endpoint]:
    """The addresses that `before` and `after` both list, but for different pods."""
    old = {key: view for key, view in before.items() if view is not after.get(key)}
    new = {key: view for key, view in after.items() if view is not before.get(key)}
    before_groups, after_groups = _groups(old), _groups(new)
    changed = {
        address
        for group in before_groups.keys() | after_groups.keys()
        for address, _ in before_groups.get(group, {}).items() ^ after_groups.get(group, {}).items()
    }
    were, are = find_members(old, changed), find_members(new, changed)
    return {each for each in were.keys() & are.keys() if were[each].entry.pod != are[each].entry.pod}


def _groups(views: Views) -> dict[object, Mapping[Endpoint, SliceEndpoint]]:
    """The ready entries of each slice and zone, and the other entries of each slice."""
    return {
        (key, zone): entries
        for key, view in views.items()
        for zone, entries in ((None, view.others), *view.ready.items())
    }


@once_per_version
def pods_by_ip(slice: Slice) -> Mapping[str, SliceEndpoint]:
    """A terminating pod is left out, because its address may have a new owner."""
    live = (each for each in slice.endpoints if each.pod and not each.terminating)
    return {ip: each for each in sorted(live, key=precedence, reverse=True) for ip in each.addresses}
