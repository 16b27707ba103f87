"""Kubernetes requests as raw JSON, with a deadline on every call and no hidden retry."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import msgspec
import urllib3
from kubernetes.client.api_client import ApiClient
from kubernetes.client.exceptions import ApiException
from kubernetes.config.config_exception import ConfigException

from negsync.kube.credentials import load_configuration
from negsync.model.errors import KubeError

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

Query = Mapping[str, str | int]
V = TypeVar("V")

_CONNECT_TIMEOUT = 5.0
# A page is held whole, more than once, while it is read. That sets the process's peak memory.
_PAGE_SIZE = 100


class _ListMeta(msgspec.Struct, rename={"version": "resourceVersion", "token": "continue"}):
    version: str = ""
    token: str = ""


class _Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


_decode_page = msgspec.json.Decoder(_Page).decode


class KubeClient:
    """Safe to share between threads. Every failure is a `KubeError`."""

    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._source = (kubeconfig, context)
        self._reload_lock = threading.Lock()
        self._api = self._connect()

    @property
    def host(self) -> str:
        return str(self._api.configuration.host)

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
        """A successful response whose body is still unread. `timeout` bounds each read."""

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

        with self._transport_errors():
            api = self._api
            response = send(api)
            if response.status == 401:
                response.drain_conn()
                response = send(self._reload(api))
            if not 200 <= response.status < 300:
                raise KubeError(response.status, _describe_refusal(response))
            return response

    def lines(self, response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
        """The whole lines of a streamed response, as they arrive."""
        pending = b""
        with self._transport_errors():
            while chunk := response.read1(1 << 16):
                *whole, pending = (pending + chunk).split(b"\n")
                yield from filter(None, whole)

    def _connect(self) -> ApiClient:
        configuration, self.context, self.namespace = load_configuration(*self._source)
        configuration.retries = False
        configuration.keep_alive = True
        configuration.connection_pool_maxsize = 32
        api = ApiClient(configuration)
        api.user_agent = "negsync"
        return api

    def _reload(self, refused: ApiClient) -> ApiClient:
        """Reads the credentials again, once for all the threads that were refused together."""
        with self._reload_lock:
            if self._api is refused:
                # Someone may have switched contexts since: that must never move us to another cluster.
                context = None if self.context == "in-cluster" else self.context
                self._source = (self._source[0], context)
                api = self._connect()
                if api.configuration.host != self.host:
                    raise KubeError(401, f"context {self.context} now names another server; restart negsync")
                self._api = api
            return self._api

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
