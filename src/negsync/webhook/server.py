"""An HTTPS server for small POST requests.

A fixed number of threads each accept a connection, shake hands, answer one request and close. So a client
blocks only its own thread, for a bounded time and with bounded memory. Connections are not kept open,
because closing an idle one could cross with the API server's next request, which would then skip the webhook.
"""

import io
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from negsync.model.errors import NegsyncError
from negsync.runtime.logs import log
from negsync.runtime.sockets import listen

# A route takes the request's body, and returns the reply's JSON.
Route = Callable[[bytes], bytes]

# An update holds a Service twice, and Kubernetes allows a Service 256 KiB of annotations.
MAX_BODY = 1 << 20
_MAX_HEADERS = 16 << 10
# Parsing takes many times a body's size in memory, and takes the processor from the controller.
_ROUTES_AT_ONCE = 4
_THREADS = 64
# A client has this many seconds for its handshake and its whole request together.
_CLIENT_TIMEOUT = 2.0


class BadRequestError(Exception):
    """Raised by a route for a body that it cannot read."""


class Server:
    def __init__(self, certificate: Callable[[], ssl.SSLContext], routes: Mapping[str, Route]) -> None:
        self._certificate = certificate
        self._routes = routes
        self._running_routes = threading.Semaphore(_ROUTES_AT_ONCE)
        self._stopped = threading.Event()

    @contextmanager
    def listening(self, address: tuple[str, int]) -> Iterator[None]:
        with listen("webhook-bind-address", *address) as listener:
            accept = partial(self._accept, listener)
            try:
                for _ in range(_THREADS):
                    threading.Thread(target=accept, name="webhook", daemon=True).start()
                yield
            finally:
                self._stopped.set()
                # On Linux, this wakes the threads that wait in `accept`. Other systems refuse it.
                with suppress(OSError):
                    listener.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket) -> None:
        while not self._stopped.is_set():
            try:
                plain, _ = listener.accept()
            except OSError:
                # The process may be out of file descriptors, so an immediate retry would spin.
                self._stopped.wait(0.1)
                continue
            try:
                self._serve_connection(plain)
            except OSError as error:
                log.debug("A webhook connection was dropped", error=str(error))
            except Exception:
                log.exception("A webhook connection failed")

    def _serve_connection(self, plain: socket.socket) -> None:
        deadline = time.monotonic() + _CLIENT_TIMEOUT
        with plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Python applies a timeout to the handshake as a whole.
            plain.settimeout(_CLIENT_TIMEOUT)
            with self._certificate().wrap_socket(plain, server_side=True) as connection:
                request, reply = _BoundedReader(connection, deadline), io.BytesIO()
                _Exchange(io.BufferedReader(request), reply, self._answer).handle_one_request()
                connection.settimeout(_CLIENT_TIMEOUT)
                connection.sendall(reply.getvalue())

    def _answer(self, path: str, body: bytes) -> tuple[HTTPStatus, bytes]:
        if path not in self._routes:
            return HTTPStatus.NOT_FOUND, f"the paths are {', '.join(self._routes)}".encode()
        try:
            with self._running_routes:
                return HTTPStatus.OK, self._routes[path](body)
        except BadRequestError as error:
            return HTTPStatus.BAD_REQUEST, str(error).encode(errors="replace")
        except NegsyncError as error:
            log.warning("The webhook could not decide on a request", path=path, error=str(error))
        except Exception:
            log.exception("The webhook failed on a request", path=path)
        # The API server then follows the webhook's failure policy.
        return HTTPStatus.INTERNAL_SERVER_ERROR, b"negsync could not decide; see its log"


class _BoundedReader(io.RawIOBase):
    """Limits a request's total time and size. A socket's own timeout starts again with each byte."""

    def __init__(self, connection: socket.socket, deadline: float) -> None:
        self._connection = connection
        self._deadline = deadline
        self._bytes_left = _MAX_HEADERS + MAX_BODY

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._bytes_left <= 0:
            raise ConnectionAbortedError("the request is too large")
        # If this process was the slow one, what has already arrived is still read after the deadline.
        self._connection.settimeout(max(self._deadline - time.monotonic(), 0))
        count = self._connection.recv_into(buffer)
        self._bytes_left -= count
        return count


class _Exchange(BaseHTTPRequestHandler):
    """Parses one HTTP request, and writes its reply."""

    def __init__(
        self,
        request: io.BufferedIOBase,
        reply: io.BufferedIOBase,
        answer: Callable[[str, bytes], tuple[HTTPStatus, bytes]],
    ) -> None:
        # The base class's constructor is skipped, because it would read from the socket with no limits.
        self.rfile, self.wfile = request, reply
        self._answer = answer

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            status, body = HTTPStatus.LENGTH_REQUIRED, b"the request needs a Content-Length"
        elif len(length) > 20 or int(length) > MAX_BODY:
            status, body = HTTPStatus.REQUEST_ENTITY_TOO_LARGE, b"the request is larger than 1 MiB"
        else:
            status, body = self._answer(self.path.partition("?")[0], self.rfile.read(int(length)))
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if status is HTTPStatus.OK else "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """A line for each request would drown the log."""
