"""Serves /healthz, /readyz and /metrics. It imports little, so that it can answer before the SDKs load."""

import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from negsync.runtime.sockets import listen

# A check returns what is wrong, or None.
Check = Callable[[], str | None]
# A route returns the status, the content type and the body.
Route = Callable[[], tuple[int, str, bytes]]


class Checks:
    """The named checks behind one probe."""

    def __init__(self) -> None:
        self._checks: dict[str, Check] = {}

    def set(self, name: str, check: Check) -> None:
        self._checks[name] = check

    def remove(self, name: str) -> None:
        self._checks.pop(name, None)

    def troubles(self) -> list[str]:
        return [f"{name}: {trouble}" for name, check in list(self._checks.items()) if (trouble := check())]

    def route(self) -> tuple[int, str, bytes]:
        troubles = self.troubles()
        return 503 if troubles else 200, "text/plain", "\n".join([*(troubles or ["ok"]), ""]).encode()


class _Server(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, routes: Mapping[str, Route]) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.routes = listener, routes


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        route = self.server.routes.get(self.path.partition("?")[0].rstrip("/"))
        status, content_type, body = route() if route else (404, "text/plain", b"not found\n")
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """A line for each probe would drown the log."""


def serve(flag: str, address: tuple[str, int] | None, routes: Mapping[str, Route]) -> None:
    """Serves until the process ends. With no address, nothing is served."""
    if address is not None:
        server = _Server(listen(flag, *address), routes)
        threading.Thread(target=server.serve_forever, args=(3600,), name=flag, daemon=True).start()
