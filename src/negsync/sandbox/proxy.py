"""A fault-injecting HTTP proxy in front of the real API server. Clients speak plain HTTP to it."""

import http.client
import json
import queue
import select
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

from negsync.sandbox.access import Access
from negsync.sandbox.proxy_faults import Action, Faults, Request, Watch

_POLL_SECONDS = 0.05
_FORWARDED_HEADERS = ("Accept", "Authorization", "Content-Type", "User-Agent")
_RELAYED_HEADERS = ("Content-Type", "Retry-After")


class Proxy(Faults):
    """Serves while entered. `kubeconfig` is the administrator's, pointed at the proxy."""

    def __init__(self, upstream: Access) -> None:
        super().__init__()
        self._upstream = upstream
        self._tls = ssl.create_default_context(cafile=upstream.ca_file)

    def __enter__(self) -> Self:
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        self.kubeconfig = self._upstream.write_kubeconfig(server=self.url)
        threading.Thread(target=self._server.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()
        self.cut_off()
        self._server.shutdown()
        self._server.server_close()

    def connect_upstream(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(urlsplit(self._upstream.url).netloc, context=self._tls)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128
    proxy: Proxy


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self._upstream = self.server.proxy.connect_upstream()
        # When either side hangs up, so does the proxy on the other.
        with suppress(OSError, http.client.HTTPException):
            super().handle()
        self._upstream.close()

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: `Proxy.requests` is the log."""

    def _serve(self) -> None:
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), body)
        rule = self.server.proxy.admit(request)
        if rule is None:
            self._forward(request)
        elif rule.action is Action.FAIL:
            headers = {} if rule.retry_after is None else {"Retry-After": rule.retry_after}
            self._reply(
                request, rule.status, json.dumps(_failure(rule.status, rule.message)).encode(), headers
            )
        elif rule.action is Action.EXPIRE:
            self._start_stream(request)
            self._end_stream_as_expired()
        elif rule.action is Action.DELAY:
            rule.cleared.wait(rule.seconds)
            self._forward(request)
        else:
            if rule.action is Action.HANG:
                self._hold_until(rule.cleared.is_set)
            elif rule.action is Action.LOSE_REPLY:
                self._send_upstream(request).read()
            self.close_connection = True

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _send_upstream(self, request: Request) -> http.client.HTTPResponse:
        headers = {name: self.headers[name] for name in _FORWARDED_HEADERS if name in self.headers}
        self._upstream.request(request.method, self.path, request.body or None, headers)
        return self._upstream.getresponse()

    def _forward(self, request: Request) -> None:
        if not request.is_watch:
            self._relay_whole(request, self._send_upstream(request))
            return
        # Tracked before it is sent, so that a fault set from now on cannot miss it.
        with self.server.proxy.track(request) as watch:
            response = self._send_upstream(request)
            if response.status == 200:
                self._relay_watch(watch, response)
            else:
                self._relay_whole(request, response)

    def _relay_whole(self, request: Request, response: http.client.HTTPResponse) -> None:
        headers = {name: value for name, value in response.getheaders() if name in _RELAYED_HEADERS}
        self._reply(request, response.status, response.read(), headers)

    def _reply(self, request: Request, status: int, body: bytes, headers: dict[str, str]) -> None:
        request.status = status
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _relay_watch(self, watch: Watch, response: http.client.HTTPResponse) -> None:
        # Read on another thread, so that this one notices faults and hang-ups while no event comes.
        events: queue.SimpleQueue[bytes] = queue.SimpleQueue()

        def read_events() -> None:
            with suppress(OSError, http.client.HTTPException, ValueError):
                while event := response.readline():
                    events.put(event)
            events.put(b"")

        upstream_socket = self._upstream.sock
        reader = threading.Thread(target=read_events, daemon=True)
        reader.start()
        try:
            self._start_stream(watch.request)
            self._relay_events(watch, events)
        finally:
            if upstream_socket:
                with suppress(OSError):
                    upstream_socket.shutdown(socket.SHUT_RDWR)
            reader.join()
            self._upstream.close()

    def _relay_events(self, watch: Watch, events: queue.SimpleQueue[bytes]) -> None:
        while not self._client_left():
            event = None
            with suppress(queue.Empty):
                event = events.get(timeout=_POLL_SECONDS)
            if watch.fault is Action.HANG:
                self._hold_until(lambda: watch.fault is not Action.HANG)
            if watch.fault is Action.EXPIRE:
                self._end_stream_as_expired()
                return
            if watch.fault:
                break
            if event is not None:
                self._write_chunk(event)
                if not event:
                    return
        self.close_connection = True

    def _start_stream(self, request: Request) -> None:
        request.status = 200
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def _end_stream_as_expired(self) -> None:
        status = _failure(410, "too old resource version") | {"reason": "Expired"}
        self._write_chunk(json.dumps({"type": "ERROR", "object": status}).encode() + b"\n")
        self._write_chunk(b"")

    def _write_chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _hold_until(self, released: Callable[[], bool]) -> None:
        while not released() and not self._client_left(_POLL_SECONDS):
            pass

    def _client_left(self, wait: float = 0) -> bool:
        # A client that awaits a reply sends nothing, so its socket turns readable only by closing.
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        return bool(poller.poll(wait * 1000))


def _failure(code: int, message: str) -> dict[str, object]:
    return {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": message}
