"""Lets `responses` answer the Compute client, which bypasses the part of requests that it patches."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import requests
import responses
import urllib3


def _through_requests(pool, method, path, body, headers, *, timeout, **options):
    port = "" if pool.port in (80, 443) else f":{pool.port}"
    url, timeouts = (
        f"{pool.scheme}://{pool.host}{port}{path}",
        (timeout.connect_timeout, timeout.read_timeout),
    )
    reply = requests.request(method, url, data=body, headers=headers, timeout=timeouts, allow_redirects=False)
    return SimpleNamespace(status=reply.status_code, data=reply.content)


@contextmanager
def mock_http():
    with (
        responses.RequestsMock() as mock,
        patch.object(urllib3.HTTPConnectionPool, "urlopen", _through_requests),
    ):
        yield mock
