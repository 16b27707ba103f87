"""The `requests` session that carries every Compute call, raw or through the SDK, for any project."""

from contextvars import ContextVar
from typing import Any

import requests

from negsync.compute.connections import GoogleAdapter
from negsync.compute.credentials import Credentials
from negsync.compute.errors import TokenRefusedError, error_from_reply
from negsync.model.errors import Fault

# The credentials of the call that this thread is making. The SDK could pass a token on as a header, but its
# debug log would then show the token.
caller: ContextVar[Credentials | None] = ContextVar("caller", default=None)

# The Lease is checked before connecting. This is less than the 5 s from our renew deadline to the Lease's
# expiry, so that one slow connect does not carry a write past the expiry.
_CONNECT_TIMEOUT = 4.0
_MAX_CONNECTIONS = 100
_HEADERS = {"User-Agent": "negsync (gzip)", "Accept-Encoding": "gzip", "Content-Type": "application/json"}


class Session(requests.Session):
    """A failed reply raises negsync's error before the SDK sees it."""

    def __init__(self, endpoint: str) -> None:
        super().__init__()
        self.endpoint = endpoint
        self._adapter = GoogleAdapter(pool_maxsize=_MAX_CONNECTIONS)
        # Plain HTTP is for loopback, and gets no proxy.
        self.trust_env = endpoint.startswith("https:")
        self._environment: Any = self.merge_environment_settings(endpoint, {}, None, None, None)

    def request(self, method: str, url: str, *, timeout: float, **parts: Any) -> requests.Response:  # type: ignore[override]
        """Skips what the base class repeats for each call: proxies, trusted CAs, `.netrc` and cookies."""
        headers = _HEADERS | parts.get("headers", {})
        # The SDK would ask for a dated version of the API, and its reads have to agree with the raw lists.
        headers.pop("x-goog-api-version", None)
        credentials = caller.get()
        token = credentials.apply(headers) if credentials else None
        request = requests.PreparedRequest()
        request.prepare(method, url, headers, data=parts.get("data"), params=parts.get("params"))
        reply = self._adapter.send(request, timeout=(_CONNECT_TIMEOUT, timeout), **self._environment)
        # Reading the body returns the connection to the pool.
        body = reply.content
        if reply.status_code == 401 and credentials:
            credentials.refuse(token)
            raise TokenRefusedError(Fault.DENIED, "Google refused the access token; check the credentials")
        if reply.status_code != 200:
            raise error_from_reply(reply.status_code, body)
        return reply
