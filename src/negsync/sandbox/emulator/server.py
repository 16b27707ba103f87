"""The emulator over HTTP on loopback, with a thread for each connection."""

import socket
import socketserver
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl

import msgspec

from negsync.sandbox.emulator import control, errors
from negsync.sandbox.emulator.calls import Reply
from negsync.sandbox.emulator.core import Emulator
from negsync.sandbox.emulator.errors import Json


class EmulatorServer:
    """A context manager. On exit it raises the first exception of any request, such as `on_request`'s."""

    def __init__(
        self,
        emulator: Emulator | None = None,
        *,
        port: int = 0,
        tls: tuple[Path | str, Path | str] | None = None,
        check_token: Callable[[str], bool] | None = None,
    ) -> None:
        """`tls` is a certificate file and its key. `check_token` gets the bearer token, or "" for none."""
        self.emulator = emulator or Emulator()
        self.check_token = check_token
        # The Authorization header of the latest API requests, oldest first.
        self.authorizations: deque[str | None] = deque(maxlen=1000)
        self._stopping = threading.Event()
        self._blocked: set[threading.Event] = set()
        context = None
        if tls is not None:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
        self._listener = _Listener(port, context, self._answer)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._listener.server_address[1]}"

    def __enter__(self) -> Self:
        threading.Thread(
            target=self._listener.serve_forever, args=(0.05,), name="emulator", daemon=True
        ).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._listener.stop()
        for woken in self._blocked.copy():
            woken.set()
        if self._listener.failure is not None:
            raise self._listener.failure

    def _answer(self, verb: str, target: str, authorization: str | None, content: bytes) -> Reply:
        path, _, query = target.partition("?")
        try:
            body = msgspec.json.decode(content, type=Json) if content else {}
        except msgspec.DecodeError:
            return Reply(400, errors.invalid("resource", "", "Must be a JSON object.").as_body())
        if path.startswith(control.PREFIX):
            return control.control(self.emulator, verb, path, dict(parse_qsl(query)), body)
        self.authorizations.append(authorization)
        scheme, _, token = (authorization or "").partition(" ")
        token = token if scheme.lower() == "bearer" else ""
        check_token = self.check_token
        if check_token is not None and not check_token(token):
            return Reply(401, errors.unauthenticated().as_body())
        params = dict(parse_qsl(query))
        reply = self.emulator.handle(verb, path, params, body, token)
        if reply.delay:
            self._stopping.wait(reply.delay)
        reply = reply if reply.blocks_on is None else self._wait(reply.blocks_on)
        if "fields" in params and reply.status == 200 and isinstance(reply.body, dict):
            # Of a partial response's syntax, only a list of top-level fields is understood.
            asked = params["fields"].split(",")
            return reply._replace(body={key: value for key, value in reply.body.items() if key in asked})
        return reply

    def _wait(self, operation_path: str) -> Reply:
        deadline = time.monotonic() + self.emulator.owner_of(operation_path).behaviour.wait_timeout
        woken = threading.Event()
        self._blocked.add(woken)
        try:
            while True:
                reply, next_change = self.emulator.follow(operation_path, woken.set)
                left = deadline - time.monotonic()
                if next_change is None or left <= 0 or self._stopping.is_set():
                    return reply
                woken.wait(min(next_change, left))
        finally:
            self._blocked.discard(woken)


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 4096

    def __init__(
        self, port: int, tls: ssl.SSLContext | None, answer: Callable[[str, str, str | None, bytes], Reply]
    ) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer = answer
        self.failure: Exception | None = None
        self._tls = tls
        self._connections: set[socket.socket] = set()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        if self._tls is not None:
            # The handshake waits for the first read, so that a slow client holds up its own thread only.
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self._connections.add(connection)
        return connection, address

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def handle(self) -> None:
        # Clients that time out, or are killed, are routine here.
        with suppress(OSError):
            super().handle()

    def _serve(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or "Transfer-Encoding" in self.headers:
            self.close_connection = True
            self._send(Reply(411, "Length Required"))
            return
        content = self.rfile.read(int(length))
        try:
            reply = self.server.answer(self.command, self.path, self.headers.get("Authorization"), content)
        except Exception as error:
            self.server.failure = self.server.failure or error
            reply = Reply(500, f"The emulator failed: {error!r}")
        if reply.lost:
            self.close_connection = True
        else:
            self._send(reply)

    def _send(self, reply: Reply) -> None:
        if isinstance(reply.body, str):
            kind, content = "text/html", reply.body.encode()
        else:
            kind, content = "application/json", msgspec.json.encode(reply.body)
        head = (
            f"HTTP/1.1 {reply.status} {HTTPStatus(reply.status).phrase}\r\n"
            f"Content-Type: {kind}; charset=UTF-8\r\nContent-Length: {len(content)}\r\n\r\n"
        )
        self.wfile.write(head.encode() + content)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = _serve
