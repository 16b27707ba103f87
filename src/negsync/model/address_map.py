"""One-to-one translation of address ranges, for clusters behind static NAT."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network
from itertools import pairwise
from typing import NamedTuple

_UNUSABLE = tuple(map(IPv4Network, ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4")))


class _Span(NamedTuple):
    """The addresses from `start` up to `end` for which `source` is the longest matching prefix."""

    start: int
    end: int
    shift: int
    source: IPv4Network


@dataclass(frozen=True)
class AddressMap:
    # (source, target), longest prefix first.
    ranges: tuple[tuple[IPv4Network, IPv4Network], ...] = ()

    def __hash__(self) -> int:
        # The map is part of a cache key for every slice, and hashing thousands of ranges would be slow.
        return len(self.ranges)

    def translate(self, ip: str) -> str:
        """`ip` is a well-formed IPv4 address. One that is in no range passes unchanged."""
        if not self.ranges:
            return ip
        address = int(IPv4Address(ip))
        span = self._spans[bisect_right(self._spans, address, key=lambda each: each.start) - 1]
        return str(IPv4Address(address + span.shift)) if span.start <= address < span.end else ip

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, str]]) -> "AddressMap":
        targets: dict[IPv4Network, IPv4Network] = {}
        for source, target in ((_network(source), _network(target)) for source, target in pairs):
            if source.prefixlen != target.prefixlen:
                raise ValueError(f"{source} and {target} differ in size; give both the same prefix length")
            if source != target and (unusable := next(filter(target.overlaps, _UNUSABLE), None)):
                raise ValueError(f"{target} cannot hold endpoints, because it overlaps {unusable}")
            if targets.setdefault(source, target) != target:
                raise ValueError(f"{source} is mapped twice")
        made = cls(tuple(sorted(targets.items(), key=lambda pair: -pair[0].prefixlen)))
        for first, second in pairwise(sorted(made._spans, key=lambda each: each.start + each.shift)):
            if second.start + second.shift < first.end + first.shift:
                shared = max(targets[first.source], targets[second.source], key=lambda each: each.prefixlen)
                raise ValueError(f"{first.source} and {second.source} are both mapped into {shared}")
        return made

    @cached_property
    def _spans(self) -> Sequence[_Span]:
        return [span for span in _split(self.ranges) if span.start < span.end]


def _network(text: str) -> IPv4Network:
    try:
        return IPv4Network(text)
    except ValueError as error:
        raise ValueError(f"{text!r} is not an IPv4 range such as 10.244.0.0/16 ({error})") from None


def _split(ranges: Iterable[tuple[IPv4Network, IPv4Network]]) -> Iterator[_Span]:
    """Cuts nested ranges into spans that do not overlap, in order. Sorting puts a range before its parts."""
    # What is left of each range around the current address, the innermost last.
    around: list[_Span] = []
    for source, target in sorted(ranges):
        start = int(source.network_address)
        end = start + source.num_addresses
        while around and around[-1].end <= start:
            yield around.pop()
        if around:
            yield around[-1]._replace(end=start)
            around[-1] = around[-1]._replace(start=end)
        around.append(_Span(start, end, int(target.network_address) - start, source))
    yield from reversed(around)
