"""One-to-one translation of address ranges, for clusters behind static NAT."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from itertools import combinations

_UNUSABLE = tuple(map(IPv4Network, ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4")))
# Each range is compared with every other, and with every endpoint.
_MAX_RANGES = 500


@dataclass(frozen=True)
class AddressMap:
    # (source, target), longest prefix first.
    ranges: tuple[tuple[IPv4Network, IPv4Network], ...] = ()

    def translate(self, ip: str) -> str:
        """`ip` is a well-formed IPv4 address. One that is in no range passes unchanged."""
        if not self.ranges:
            return ip
        address = IPv4Address(ip)
        for source, target in self.ranges:
            if address in source:
                return str(target[int(address) - int(source.network_address)])
        return ip

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, str]]) -> "AddressMap":
        ranges = list(dict.fromkeys((_network(source), _network(target)) for source, target in pairs))
        if len(ranges) > _MAX_RANGES:
            raise ValueError(f"it has more than {_MAX_RANGES} ranges")
        for source, target in ranges:
            if source.prefixlen != target.prefixlen:
                raise ValueError(f"{source} and {target} differ in size; give both the same prefix length")
            if source != target and (unusable := next(filter(target.overlaps, _UNUSABLE), None)):
                raise ValueError(f"{target} cannot hold endpoints, because it overlaps {unusable}")
        sources = [source for source, _ in ranges]
        images = [(source, list(_images(source, target, sources))) for source, target in ranges]
        for (source, used), (other_source, other_used) in combinations(images, 2):
            if source == other_source:
                raise ValueError(f"{source} is mapped twice")
            for image in used:
                if any(map(image.overlaps, other_used)):
                    raise ValueError(f"{source} and {other_source} are both mapped into {image}")
        return cls(tuple(sorted(ranges, key=lambda pair: -pair[0].prefixlen)))


def _network(text: str) -> IPv4Network:
    try:
        return IPv4Network(text)
    except ValueError as error:
        raise ValueError(f"{text!r} is not an IPv4 range such as 10.244.0.0/16 ({error})") from None


def _images(source: IPv4Network, target: IPv4Network, sources: list[IPv4Network]) -> Iterator[IPv4Network]:
    """The parts of `target` that are really used: longer prefixes take their addresses elsewhere."""
    parts = [source]
    for inner in sources:
        if inner != source and inner.subnet_of(source):
            parts = [
                rest
                for part in parts
                if not part.subnet_of(inner)
                for rest in (part.address_exclude(inner) if inner.subnet_of(part) else [part])
            ]
    shift = int(target.network_address) - int(source.network_address)
    return (IPv4Network((int(part.network_address) + shift, part.prefixlen)) for part in parts)
