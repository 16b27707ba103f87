"""Kubernetes requests as raw JSON, with a deadline on every call.

A request is sent again only if the API server did not carry it out: once with fresh credentials after a 401,
and after the wait that a 429 or a Retry-After asks for.
"""

import copy
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import msgspec
import urllib3
from kubernetes.client.api_client import ApiClient
from kubernetes.client.exceptions import ApiException
from kubernetes.config.config_exception import ConfigException

from negsync.kube import transport
from negsync.kube.credentials import load_configuration
from negsync.kube.throttle import Target, Throttle
from negsync.model.errors import KubeError

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

Query = Mapping[str, str | int]
V = TypeVar("V")

_CONNECT_TIMEOUT = 5.0
# How long one call goes on trying while it is throttled.
_LONGEST_RETRY_WAIT = 30.0
# Several copies of a page are in memory while it is read, so its size sets the process's peak memory.
_PAGE_SIZE = 100
# Credentials that arrive expired, as when clocks disagree, are still used for this long.
_LEAST_LIFETIME = 10.0


class _ListMeta(msgspec.Struct, rename={"version": "resourceVersion", "token": "continue"}):
    version: str = ""
    token: str = ""


class _Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


_decode_page = msgspec.json.Decoder(_Page).decode


@dataclass
class _Connection:
    api: ApiClient
    # The Unix time when its credentials expire.
    expires: float
    # Why the last attempt to replace it failed.
    failure: KubeError | None = None


class KubeClient:
    """Safe to share between threads. Every failure is a `KubeError`."""

    def __init__(
        self, kubeconfig: str | None = None, context: str | None = None, stop: threading.Event | None = None
    ) -> None:
        """Setting `stop` fails the requests that are waiting to be sent again."""
        self._source = (kubeconfig, context)
        self._stop = stop or threading.Event()
        self._throttle = Throttle()
        self._longest_retry_wait = _LONGEST_RETRY_WAIT
        self._reload_lock = threading.Lock()
        # Copies of this client share the list, so that all of them get credentials that are read again.
        self._shared = [self._connect()]

    @property
    def host(self) -> str:
        return str(self._shared[0].api.configuration.host)

    def without_waiting(self) -> Self:
        """For a caller that retries by itself. A throttled request fails at once, until its wait is over."""
        client = copy.copy(self)
        client._longest_retry_wait = 0.0
        return client

    def get(self, path: str, query: Query | None = None) -> Any:
        return self.read(path, msgspec.json.decode, query)

    def read(self, path: str, decode: Callable[[bytes], V], query: Query | None = None) -> V:
        data = self.request("GET", path, query=query)
        try:
            return decode(data)
        except msgspec.DecodeError as error:
            raise KubeError(0, f"{self.host}{path} did not answer as Kubernetes does: {error}") from error

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: object = None,
        content_type: str = JSON,
        timeout: float = 30.0,
    ) -> bytes:
        response = self.open(method, path, query=query, body=body, content_type=content_type, timeout=timeout)
        with self._transport_errors():
            return response.data

    def pages(self, path: str, query: Query | None = None) -> Iterator[tuple[list[msgspec.Raw], str]]:
        """Each page of a consistent list, with the list's resource version."""
        token = ""
        while True:
            page = self.read(path, _decode_page, {"limit": _PAGE_SIZE, **(query or {}), "continue": token})
            yield page.items or [], page.metadata.version
            token = page.metadata.token
            if not token:
                return

    def open(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: object = None,
        content_type: str = JSON,
        timeout: float,
    ) -> urllib3.BaseHTTPResponse:
        """A successful response whose body is still unread.

        `timeout` bounds each read, and also the whole time spent waiting for the server to stop throttling.
        """

        def send(api: ApiClient) -> urllib3.BaseHTTPResponse:
            request = api.param_serialize(
                method,
                path,
                query_params=[(name, value) for name, value in (query or {}).items() if value != ""],
                header_params={"Accept": JSON, "Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
            )
            timeouts = (min(timeout, _CONNECT_TIMEOUT), timeout)
            response: urllib3.BaseHTTPResponse = api.call_api(*request, _request_timeout=timeouts).response
            return response

        give_up = time.monotonic() + min(timeout, self._longest_retry_wait)
        with self._transport_errors():
            while True:
                self._wait_out_throttling((method, path), give_up)
                connection = self._shared[0]
                if time.time() >= connection.expires:
                    connection = self._reload(connection)
                response = send(connection.api)
                if response.status == 401:
                    response.drain_conn()
                    response = send(self._reload(connection).api)
                if 200 <= response.status < 300:
                    return response
                if not self._throttle.note((method, path), response):
                    raise KubeError(response.status, _describe_refusal(response))
                response.drain_conn()

    def lines(self, response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
        """The whole lines of a streamed response, as they arrive."""
        pending = b""
        with self._transport_errors():
            while chunk := response.read1(1 << 16):
                *whole, pending = (pending + chunk).split(b"\n")
                yield from filter(None, whole)

    def _wait_out_throttling(self, target: Target, give_up: float) -> None:
        delay, status = self._throttle.delay(target)
        if delay and (time.monotonic() + delay > give_up or self._stop.wait(delay)):
            raise KubeError(
                status, f"the Kubernetes API is overloaded: it answered {status}, and asks for a wait"
            )

    def _connect(self) -> _Connection:
        configuration, self.context, self.namespace, expires = load_configuration(*self._source)
        return _Connection(transport.connect(configuration), max(expires, time.time() + _LEAST_LIFETIME))

    def _reload(self, stale: _Connection) -> _Connection:
        """Reads the credentials again, once for all the threads that need new ones together."""
        earlier_failure = stale.failure
        with self._reload_lock:
            if self._shared[0] is not stale:
                return self._shared[0]
            # Otherwise each waiting thread would wait out a hanging plugin in turn.
            if stale.failure and stale.failure is not earlier_failure:
                raise stale.failure
            # Someone may have switched contexts since: that must never move us to another cluster.
            self._source = (self._source[0], None if self.context == "in-cluster" else self.context)
            try:
                fresh = self._connect()
                if fresh.api.configuration.host != self.host:
                    raise KubeError(401, f"context {self.context} now names another server; restart negsync")
            except KubeError as error:
                stale.failure = error
                raise
            self._shared[0] = fresh
            return fresh

    @contextmanager
    def _transport_errors(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, ApiException, ConfigException, OSError, ValueError) as error:
            cause = error.reason if isinstance(error, ApiException) else error.__cause__ or error
            detail = " ".join(str(cause).split())
            raise KubeError(0, f"cannot reach the Kubernetes API at {self.host}: {detail}") from error


def _describe_refusal(response: urllib3.BaseHTTPResponse) -> str:
    if response.status == 401:
        return "the Kubernetes API refused the credentials; log in again, or check --kubeconfig"
    with suppress(msgspec.DecodeError, KeyError, TypeError):
        return str(msgspec.json.decode(response.data)["message"])
    return f"the Kubernetes API answered {response.status} {response.reason}"
