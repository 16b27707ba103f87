"""HTTP connections to the Compute API.

requests works out the proxy and the trusted CAs, once. Calls then go straight to its connection pool, because
a `requests.Session` repeats that work for every call, at more than twice the CPU.
"""

from collections.abc import Mapping
from functools import cached_property, partialmethod
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import requests
import urllib3

from negsync.compute.credentials import Credentials
from negsync.compute.errors import TokenRefusedError, error_from_reply
from negsync.compute.trust import TrustingAdapter
from negsync.model.errors import Fault

# The Lease is checked before connecting. This is less than the 5 s from our renew deadline to the Lease's
# expiry, so that one slow connect does not carry a write past the expiry.
_CONNECT_TIMEOUT = 4.0
_MAX_CONNECTIONS = 100
_HEADERS = {"User-Agent": "negsync (gzip)", "Accept-Encoding": "gzip", "Content-Type": "application/json"}


class Reply(NamedTuple):
    """The parts of a `requests.Response` that the SDK reads."""

    content: bytes
    status_code: int = 200
    headers: Mapping[str, str] = {}


class Transport:
    """The SDK uses this as its session. A failed reply raises negsync's error before the SDK sees it."""

    def __init__(self, endpoint: str, credentials: Credentials | None) -> None:
        self._endpoint = endpoint
        self._origin = "{}://{}".format(*urlsplit(endpoint))
        self._credentials = credentials
        self._adapter = TrustingAdapter(pool_maxsize=_MAX_CONNECTIONS)

    def request(
        self,
        method: str,
        url: str,
        *,
        timeout: float,
        params: Mapping[str, str] | list[tuple[str, str]] | None = None,
        data: bytes | str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        all_headers = {**_HEADERS, **(headers or {})}
        token = self._credentials.apply(all_headers) if self._credentials else None
        reply = self._pool.urlopen(
            method,
            url.removeprefix(self._origin) + (f"?{urlencode(params)}" if params else ""),
            data,
            all_headers,
            retries=False,
            redirect=False,
            assert_same_host=False,
            timeout=urllib3.Timeout(connect=_CONNECT_TIMEOUT, read=timeout),
        )
        if reply.status == 401 and self._credentials:
            self._credentials.refuse(token)
            raise TokenRefusedError(Fault.DENIED, "Google refused the access token; check the credentials")
        if reply.status != 200:
            raise error_from_reply(reply.status, reply.data)
        return Reply(reply.data)

    post = partialmethod(request, "POST")
    delete = partialmethod(request, "DELETE")

    @cached_property
    def _pool(self) -> urllib3.HTTPConnectionPool:
        with requests.Session() as session:
            # Plain HTTP is for loopback, and gets no proxy.
            session.trust_env = self._endpoint.startswith("https:")
            found = session.merge_environment_settings(self._endpoint, {}, None, None, None)
        request = requests.Request("GET", self._endpoint).prepare()
        pool = self._adapter.get_connection_with_tls_context(request, found["verify"], found["proxies"])
        self._adapter.cert_verify(pool, self._endpoint, found["verify"], None)  # type: ignore[no-untyped-call]
        assert isinstance(pool, urllib3.HTTPConnectionPool)
        return pool
