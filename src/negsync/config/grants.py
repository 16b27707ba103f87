"""The settings that say which names and addresses each namespace may use."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from socket import inet_aton

from negsync.config.values import pairs_of

# This entry turns a limit on, and grants nothing.
NO_GRANT = "*="


@dataclass(frozen=True)
class Grants:
    """Pairs of a namespace glob and a name glob. In the latter, `{namespace}` stands for the namespace.

    A pair with an empty name glob grants nothing. It is kept because any pair turns a limit on.
    """

    pairs: tuple[tuple[str, str], ...] = ()

    def in_cluster(self, cluster_id: str) -> "Grants":
        return Grants(tuple((space, glob.replace("{cluster}", cluster_id)) for space, glob in self.pairs))

    def globs_for(self, namespace: str) -> list[str]:
        globs = (glob for space, glob in self.pairs if glob and fnmatchcase(namespace, space))
        return [glob.replace("{namespace}", namespace) for glob in globs]

    def cover(self, namespace: str, name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in self.globs_for(namespace))


@dataclass(frozen=True)
class AddressGrants:
    """Pairs of a namespace glob and an address range. As in `Grants`, a pair may grant nothing."""

    pairs: tuple[tuple[str, ipaddress.IPv4Network | None], ...] = ()

    def uncovered(self, namespace: str, ips: Iterable[str]) -> set[str]:
        """A Service may have thousands of addresses, so they are compared as plain numbers."""
        granted = (cidr for space, cidr in self.pairs if cidr and fnmatchcase(namespace, space))
        ranges = [range(int(cidr[0]), int(cidr[-1]) + 1) for cidr in granted]
        numbers = {ip: int.from_bytes(inet_aton(ip)) for ip in ips}
        return {ip for ip, number in numbers.items() if not any(number in each for each in ranges)}


def grants(text: str) -> Grants:
    return Grants(tuple(pairs_of(text, "shop=web-*", empty_values=True)))


def name_grants(text: str) -> Grants:
    """Refuses an entry that can match nothing, because every name would then be refused."""
    parsed = grants(text)
    for space, glob in parsed.pairs:
        if not re.fullmatch(r"[-a-z0-9*?!\[\]]+", space + re.sub(r"\{(namespace|cluster)\}", "", glob)):
            rule = "use lower-case globs, and {namespace} or {cluster} only after the ="
            raise ValueError(f"{f'{space}={glob}'!r} can match no name; {rule}")
    return parsed


def address_grants(text: str) -> AddressGrants:
    pairs = pairs_of(text, "shop=10.0.0.0/16", empty_values=True)
    return AddressGrants(tuple((space, _address_range(cidr) if cidr else None) for space, cidr in pairs))


def _address_range(text: str) -> ipaddress.IPv4Network:
    try:
        written = ipaddress.IPv4Interface(text)
    except ValueError:
        raise ValueError(f"{text!r} is not an IPv4 range such as 10.0.0.0/16") from None
    if written.ip != written.network.network_address:
        raise ValueError(f"{text!r} does not start its range; write {written.network}, or {written.ip}/32")
    return written.network
