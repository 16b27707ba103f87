"""Connections to Google: which CAs they trust, and how one that has silently died is noticed."""

import os
import socket
import ssl
import time
from functools import cache
from pathlib import Path
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection

from negsync.runtime.logs import log

# Keepalive cannot see beyond a proxy, so a connection that has been idle for longer is not used again.
_IDLE_SECONDS = 30.0
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": 15,
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 3,
    # No probe is sent while a request is unacknowledged. This limits that time, in milliseconds.
    "TCP_USER_TIMEOUT": 10_000,
}
_SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in _TCP_OPTIONS.items()
    if hasattr(socket, name)
]


class GoogleAdapter(HTTPAdapter):
    """Trusts the CAs in `SSL_CERT_FILE`, which requests ignores, as well as the public ones."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._private_cas = _read_private_cas()

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> tuple[Any, Any]:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ca_cert_data": self._private_cas, "socket_options": _SOCKET_OPTIONS}

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        pool.ConnectionCls = _with_idle_limit(type(pool).ConnectionCls)
        return pool


class _IdleLimit(HTTPConnection):
    _answered = float("inf")

    def getresponse(self) -> Any:
        response = super().getresponse()
        self._answered = time.monotonic()
        return response

    @property
    def is_connected(self) -> bool:
        """The pool asks this before it reuses a connection, and reconnects if the answer is no."""
        return time.monotonic() < self._answered + _IDLE_SECONDS and super().is_connected


@cache
def _with_idle_limit(connection: type) -> type:
    """The class of a pool's connections depends on the scheme and on the kind of proxy."""
    return type(connection.__name__, (_IdleLimit, connection), {})


def _read_private_cas() -> str | None:
    if not (path := os.environ.get("SSL_CERT_FILE")):
        return None
    try:
        # The comments in a bundle need not be ASCII, but the text that `ssl` takes must be.
        certificates = Path(path).read_text("ascii", errors="ignore")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
    except (OSError, ValueError) as error:
        # The variable may be meant for another program, and the public CAs may be enough.
        log.warning("SSL_CERT_FILE is not a file of PEM certificates, and is ignored", error=str(error))
        return None
    return certificates
