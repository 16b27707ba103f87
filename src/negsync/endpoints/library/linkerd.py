"""Reads Linkerd's annotations and Servers. Only subscribers see the result: it never affects a NEG."""

import re
from collections.abc import Iterable

from negsync.kube.decode.servers import Server
from negsync.model import keys
from negsync.model.objects import Pod, Slice

_GATEWAY_IDENTITY = "mirror.linkerd.io/remote-gateway-identity"
_REMOTE_NAME = "mirror.linkerd.io/remote-svc-fq-name"
_OPAQUE_BY_DEFAULT = frozenset({25, 587, 3306, 4444, 5432, 6379, 9300, 11211})
_NUMBER_OR_RANGE = re.compile(r"([0-9]{1,5})(?:\s*-\s*([0-9]{1,5}))?")


def gateway(slice: Slice, service_port: int) -> tuple[str, str]:
    """The identity of a mirrored Service's gateway, and the authority to ask it for. Either may be empty."""
    name = slice.annotations.get(_REMOTE_NAME)
    return slice.annotations.get(_GATEWAY_IDENTITY, ""), f"{name}:{service_port}" if name else ""


def is_opaque(port: int, pod: Pod | None, servers: Iterable[Server]) -> bool:
    """`servers` are those of the pod's namespace."""
    if pod is None:
        return port in _OPAQUE_BY_DEFAULT
    names = {each.name for each in pod.ports if each.container_port == port and each.name}
    if any(each.opaque and each.port in (port, *names) and each.selects(pod) for each in servers):
        return True
    listed = pod.annotations.get(keys.LINKERD_OPAQUE_PORTS)
    if listed is None:
        return port in _OPAQUE_BY_DEFAULT
    return any(item in names or _covers(item, port) for item in map(str.strip, listed.split(",")))


def _covers(item: str, port: int) -> bool:
    match = _NUMBER_OR_RANGE.fullmatch(item)
    return match is not None and int(match[1]) <= port <= int(match[2] or match[1])
