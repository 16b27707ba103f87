"""Opens the listening sockets of the probes, the metrics and the webhook."""

import socket

from negsync.model.errors import NegsyncError


def listen(flag: str, host: str, port: int) -> socket.socket:
    """An empty host means every address, in IPv6 too where the machine has it."""
    both = host in ("", "::") and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=both, backlog=1024)
    except OSError as error:
        raise NegsyncError(f"cannot listen on {host}:{port}: {error.strerror}; change --{flag}") from error
