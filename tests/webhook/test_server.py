"""The HTTPS server and its certificate, with real sockets on loopback."""

import http.client
import json
import socket
import ssl
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from unittest import mock

import pytest

from negsync.model import keys
from negsync.model.errors import KubeError, NegsyncError
from negsync.runtime.clock import Clock
from negsync.sandbox.processes import reserved_port
from negsync.webhook.certificates import MountedCertificate
from negsync.webhook.keypair import KeyPair
from negsync.webhook.server import MAX_BODY, Server
from tests.support.admission import WEB, review, routes, service
from tests.support.tools import HOME_NAMESPACE
from tests.support.waiting import eventually

GOOD = review("services", "CREATE", service())


@cache
def pair(name):
    """The files of a Secret. Each name has a certificate of its own."""
    issued = KeyPair.issue([f"negsync-webhook.{HOME_NAMESPACE}.svc"], datetime.now(UTC))
    return {"ca.crt": issued.certificate, "tls.crt": issued.certificate, "tls.key": issued.key}


def write(folder, files):
    for name, data in files.items():
        (folder / name).write_bytes(data)


class Client:
    def __init__(self, port):
        self.address = ("127.0.0.1", port)

    def connect(self, trusting="first"):
        context = ssl.create_default_context(cadata=pair(trusting)["ca.crt"].decode())
        plain = socket.create_connection(self.address, timeout=60)
        return context.wrap_socket(plain, server_hostname=f"negsync-webhook.{HOME_NAMESPACE}.svc")

    def send(self, data, trusting="first"):
        with self.connect(trusting) as connection, closing(http.client.HTTPResponse(connection)) as reply:
            connection.sendall(data)
            reply.begin()
            return reply.status, reply.read()

    def post(self, body=GOOD, path="/validate-service?timeout=5s", trusting="first"):
        return self.send(
            f"POST {path} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body, trusting
        )


@contextmanager
def serving(folder, client_timeout=60):
    write(folder, pair("first"))
    answers = routes([service()], KubeError(0, "down"), readiness_gates="true") | {"/bug": lambda body: 1 / 0}
    server = Server(MountedCertificate(str(folder)).current, answers)
    limits = mock.patch.multiple("negsync.webhook.server", _THREADS=2, _CLIENT_TIMEOUT=client_timeout)
    deaths = mock.patch("threading.excepthook")
    with limits, deaths as on_death, reserved_port() as port, server.listening(("127.0.0.1", port)):
        yield Client(port)
        on_death.assert_not_called()


@pytest.fixture
def client(tmp_path):
    with serving(tmp_path) as client:
        yield client


def test_a_review_is_answered(client):
    status, body = client.post()
    assert (status, json.loads(body)) == (
        200,
        {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": "1", "allowed": True},
        },
    )


def test_malformed_bodies_are_refused(client):
    for body in (
        b"",
        b"{",
        b"[]",
        b'{"apiVersion":"\xff"}',
        b'{"x":' + b"[" * 100_000,
        GOOD.replace(b"admission.k8s.io/v1", b"admission.k8s.io/v2"),
        review("services", "CREATE", None),
        review("services", "UPDATE", service(), {"metadata": 1}),
        review("services", "DELETE", None, service(), namespace="shop/secrets"),
    ):
        assert client.post(body)[0] == 400, body[:100]
    crowded = {"metadata": {}, "spec": {"containers": [{}] * 1001}}
    assert client.post(review("pods", "CREATE", crowded), "/mutate-pod")[0] == 400


def test_a_bad_request_is_refused_without_waiting_for_its_body(client):
    for head, status in {
        f"POST /mutate-pod HTTP/1.1\r\nContent-Length: {MAX_BODY + 1}": 413,
        f"POST /mutate-pod HTTP/1.1\r\nContent-Length: {'9' * 5000}": 413,
        "POST /mutate-pod HTTP/1.1\r\nContent-Length: -1": 411,
        "POST /mutate-pod HTTP/1.1\r\nTransfer-Encoding: chunked": 411,
        "POST /other HTTP/1.1\r\nContent-Length: 0": 404,
        "GET /mutate-pod HTTP/1.1": 501,
    }.items():
        assert client.send(f"{head}\r\n\r\n".encode())[0] == status, head[:100]


def test_the_largest_body_is_read_but_headers_of_that_size_are_not(client):
    assert client.post(GOOD.ljust(MAX_BODY))[0] == 200
    with pytest.raises(OSError):
        client.send(b"POST /other HTTP/1.1\r\n" + b"X: %s\r\n" % (b"x" * 60_000) * 30 + b"\r\n")


def test_a_failure_is_left_to_the_failure_policy(client):
    protected = service(WEB | {keys.PROTECTED: "true"})
    assert client.post(review("services", "DELETE", None, protected))[0] == 500
    assert client.post(path="/bug")[0] == 500


def test_a_client_that_never_shakes_hands_delays_no_other(client):
    with socket.create_connection(client.address) as silent:
        assert client.post()[0] == 200
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.recv(1)


def test_silent_clients_are_dropped_and_start_no_thread(tmp_path):
    with serving(tmp_path, client_timeout=0.1) as client, ExitStack() as stack:
        threads = set(threading.enumerate())
        silent = [stack.enter_context(socket.create_connection(client.address, timeout=60)) for _ in range(6)]
        assert silent[0].recv(1) == b""
        assert {each for each in threading.enumerate() if each.name == "webhook"} <= threads
        assert [each.recv(1) for each in silent] == [b""] * 6
        eventually(lambda: answers(client))


def answers(client):
    """On a loaded machine, even this client can be too slow for a short timeout."""
    with suppress(OSError):
        return client.post()[0] == 200
    return False


def test_a_client_that_sends_a_byte_at_a_time_is_dropped(tmp_path):
    with serving(tmp_path, client_timeout=0.3) as client, pytest.raises(OSError), client.connect() as slow:
        slow.sendall(b"POST /mutate-pod HTTP/1.1\r\nContent-Length: 1000\r\n\r\n")
        for _ in range(999):
            slow.sendall(b" ")
            Clock().sleep(0.02)


def test_a_new_certificate_is_used_once_both_files_are_whole(client, tmp_path):
    new = pair("second")
    (tmp_path / "tls.crt").unlink()
    for step in ({}, {"tls.crt": new["tls.crt"][:500]}, {"tls.crt": new["tls.crt"]}, {"tls.key": b""}):
        write(tmp_path, step)
        assert client.post(trusting="first")[0] == 200
    write(tmp_path, new)
    assert client.post(trusting="second")[0] == 200


def test_an_unusable_directory_is_named(tmp_path):
    for files, complaint in (
        ({}, r"cannot read .*tls\.crt: No such file"),
        ({"tls.crt": pair("first")["tls.crt"]}, r"cannot read .*tls\.key: No such file"),
        ({"tls.key": b"junk"}, "not a PEM certificate and its unencrypted key"),
        ({"tls.key": pair("second")["tls.key"]}, "not a PEM certificate and its unencrypted key"),
    ):
        write(tmp_path, files)
        with pytest.raises(NegsyncError, match=complaint):
            MountedCertificate(str(tmp_path))


def test_an_address_that_is_taken_is_named(client, tmp_path):
    second = Server(MountedCertificate(str(tmp_path)).current, {})
    with pytest.raises(NegsyncError, match="--webhook-bind-address"), second.listening(client.address):
        pass
