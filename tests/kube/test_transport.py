"""Certificates, proxies and throttling, against a small server on loopback."""

import json
import os
import ssl
import threading
import time

import pytest
from kubernetes.client.configuration import Configuration
from urllib3 import ProxyManager

from negsync.kube import transport
from negsync.kube.client import KubeClient
from negsync.model.errors import KubeError
from tests.support.google import serving
from tests.support.network import old_style_certificates, tunnel


class Server:
    def __init__(self, folder):
        self.folder = folder
        # The statuses and Retry-After headers that come before any success.
        self.refusals = []
        self.times = []

    def answer(self, path, headers, body):
        self.times.append(time.monotonic())
        status, retry_after = self.refusals.pop(0) if self.refusals else (200, None)
        return status, {} if retry_after is None else {"Retry-After": retry_after}, '{"major": "1"}'

    def client(self, host="127.0.0.1", stop=None, **cluster):
        cluster = {name.replace("_", "-"): value for name, value in cluster.items()}
        defaults = {"server": self.url.replace("127.0.0.1", host), "certificate-authority": "ca.crt"}
        document = {
            "current-context": "only",
            "clusters": [{"name": "only", "cluster": {k: v for k, v in (defaults | cluster).items() if v}}],
            "users": [{"name": "only", "user": {}}],
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        }
        (self.folder / "config").write_text(json.dumps(document))
        return KubeClient(str(self.folder / "config"), stop=stop)

    def is_reached(self, *arguments, **cluster):
        return self.client(*arguments, **cluster).get("/version") == {"major": "1"}


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    with serving(server.answer, old_style_certificates(tmp_path)) as server.url:
        yield server


@pytest.fixture
def strict(monkeypatch):
    """Gives older Pythons the default that urllib3 has from 3.13."""
    create = transport.create_urllib3_context

    def create_strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(transport, "create_urllib3_context", create_strict)
    monkeypatch.setattr("urllib3.connection.create_urllib3_context", create_strict)


def test_a_ca_without_key_identifiers_is_accepted_and_still_verified(server, strict, tmp_path, monkeypatch):
    assert server.is_reached()
    assert server.is_reached(tls_server_name="kube.test")
    with pytest.raises(KubeError, match="doesn't match"):
        server.is_reached(tls_server_name="other.test")

    (tmp_path / "other").mkdir()
    old_style_certificates(tmp_path / "other")
    for ca in ("other/ca.crt", None):
        with pytest.raises(KubeError, match="CERTIFICATE_VERIFY_FAILED"):
            server.is_reached(certificate_authority=ca)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
    assert server.is_reached(certificate_authority=None)
    with pytest.raises(KubeError, match="CERTIFICATE_VERIFY_FAILED"):
        server.is_reached(certificate_authority="other/ca.crt")


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_verification_can_still_be_turned_off(server):
    assert server.is_reached(certificate_authority=None, insecure_skip_tls_verify=True)


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_https_proxy_is_used_with_its_password_but_not_for_loopback(server, strict, monkeypatch, scheme):
    with tunnel(monkeypatch, "user:p%40ss@", scheme) as connects:
        assert server.is_reached("kube.test")
        assert server.is_reached()
        with pytest.raises(KubeError, match="doesn't match"):
            server.is_reached("other.test")
    assert connects == [("kube.test", "user:p@ss"), ("other.test", "user:p@ss")]


def test_the_kubeconfigs_proxy_goes_before_no_proxy(server, monkeypatch):
    with tunnel(monkeypatch) as connects:
        url = os.environ["HTTPS_PROXY"]
        monkeypatch.delenv("HTTPS_PROXY")
        monkeypatch.setenv("NO_PROXY", "*")
        assert server.is_reached(proxy_url=url)
    assert connects == [("127.0.0.1", "")]


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("10.96.0.1:443", "localhost, 10.96.0.0/12", False),
        ("10.96.0.1:443", "10.96.0.1", False),
        ("10.96.0.1:443", ".svc,kubernetes.default", True),
        ("api.eks.test", ".eks.test", False),
        ("api.eks.test", "ks.test", True),
    ],
)
def test_no_proxy_takes_addresses_ranges_and_domains(monkeypatch, host, no_proxy, proxied):
    with tunnel(monkeypatch):
        monkeypatch.setenv("NO_PROXY", no_proxy)
        api = transport.connect(Configuration(f"https://{host}"))
    assert isinstance(api.rest_client.pool_manager, ProxyManager) == proxied


def test_an_unusable_proxy_is_named_without_its_password(server, monkeypatch):
    with (
        tunnel(monkeypatch, "user:s3cret@", "ftp://"),
        pytest.raises(KubeError, match="HTTPS_PROXY") as raised,
    ):
        server.client("kube.test")
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("refusal", [(429, None), (503, "0"), (429, "Wed, 21 Oct 2015 07:28:00 GMT")])
def test_a_throttled_write_is_sent_again_after_a_second_at_least(server, refusal):
    server.refusals = [refusal]
    assert server.client().request("POST", "/events", body={})
    first, second = server.times
    assert second >= first + 1


def test_a_server_error_without_retry_after_is_not_retried(server):
    server.refusals = [(503, None)]
    with pytest.raises(KubeError, match="503"):
        server.client().get("/version")


@pytest.mark.parametrize("way", ["timeout", "stop", "without waiting"])
def test_a_call_that_may_not_wait_fails_and_is_not_sent_again_early(server, way):
    stop = threading.Event()
    client = server.client(stop=stop)
    client = client.without_waiting() if way == "without waiting" else client
    if way == "stop":
        stop.set()
    server.refusals = [(429, "9" * 400)]
    for _ in range(2):
        with pytest.raises(KubeError, match="overloaded") as raised:
            client.request("GET", "/version", timeout=10 if way == "timeout" else 30)
        assert (raised.value.status, len(server.times)) == (429, 1)
    assert client.get("/another")
