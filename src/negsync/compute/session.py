"""The `requests` session that carries every Compute call, raw or through the SDK, for any project."""

from contextvars import ContextVar
from typing import Any
from urllib.parse import urlencode

import requests
from requests.structures import CaseInsensitiveDict

from negsync.compute.connections import GoogleAdapter
from negsync.compute.credentials import Credentials
from negsync.compute.errors import TokenRefusedError, error_from_reply
from negsync.model.errors import Fault

# The credentials of the call that this thread is making. The SDK could pass a token on as a header, but its
# debug log would then show the token.
caller: ContextVar[Credentials | None] = ContextVar("caller", default=None)
# The SDK has no way to add to a query, so it passes this header, and the session makes `fields` of it.
FIELD_MASK = "x-goog-fieldmask"

# The Lease is checked before connecting. This is less than the 5 s from our renew deadline to the Lease's
# expiry, so that one slow connect does not carry a write past the expiry.
_CONNECT_TIMEOUT = 4.0
_MAX_CONNECTIONS = 100
_HEADERS = {"User-Agent": "negsync (gzip)", "Accept-Encoding": "gzip", "Content-Type": "application/json"}


class _Adapter(GoogleAdapter):
    """Leaves out the work for each call that one host with no cookies does not need."""

    _pool: Any = None

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        self._pool = self._pool or super().get_connection_with_tls_context(*arguments, **options)
        return self._pool

    def request_url(self, request: requests.PreparedRequest, proxies: Any) -> str:
        # Only plain HTTP through a proxy would need the whole URL.
        return "/" + str(request.url).split("/", 3)[3]

    def build_response(self, req: requests.PreparedRequest, resp: Any) -> requests.Response:
        reply = requests.Response()
        reply.request, reply.status_code, reply.raw = req, resp.status, resp
        return reply


class Session(requests.Session):
    """A failed reply raises negsync's error before the SDK sees it."""

    def __init__(self, endpoint: str) -> None:
        super().__init__()
        self.endpoint = endpoint
        self._adapter = _Adapter(pool_maxsize=_MAX_CONNECTIONS)
        # Plain HTTP is for loopback, and gets no proxy.
        self.trust_env = endpoint.startswith("https:")
        self._environment: Any = self.merge_environment_settings(endpoint, {}, None, None, None)

    def request(self, method: str, url: str, *, timeout: float, **parts: Any) -> requests.Response:  # type: ignore[override]
        """The base class looks up proxies and `.netrc`, and parses the URL, which doubles a call's CPU."""
        headers = _HEADERS | parts.get("headers", {})
        # The SDK would ask for a dated version of the API, and its reads have to agree with the raw lists.
        headers.pop("x-goog-api-version", None)
        credentials = caller.get()
        token = credentials.apply(headers) if credentials else None
        params = dict(parts.get("params") or ())
        if FIELD_MASK in headers:
            params["fields"] = headers.pop(FIELD_MASK)
        query = urlencode(params, safe=",")
        request = requests.PreparedRequest()
        request.method, request.body = method, parts.get("data")
        request.url = f"{url}?{query}" if query else url
        request.headers = CaseInsensitiveDict(headers)
        request.prepare_content_length(request.body)
        reply = self._adapter.send(request, timeout=(_CONNECT_TIMEOUT, timeout), **self._environment)
        # Reading the body, here in one piece, returns the connection to the pool.
        body = reply._content = reply.raw.read(decode_content=True)
        if reply.status_code == 401 and credentials:
            credentials.refuse(token)
            raise TokenRefusedError(Fault.DENIED, "Google refused the access token; check the credentials")
        if reply.status_code != 200:
            raise error_from_reply(reply.status_code, body)
        return reply
