"""A connection that a NAT or a proxy has silently dropped must not hold up the next call."""

import socket
from types import SimpleNamespace

import pytest
from urllib3.util import connection

from negsync.compute import connections
from negsync.sandbox.emulator import EmulatorServer
from tests.support.google import certificate_of
from tests.support.network import tunnel
from tests.support.stepped import SteppedClock, compute_on

ZONE = "us-central1-a"


@pytest.fixture
def sockets(monkeypatch):
    """A duplicate of each socket that the client opens, because TLS takes the original over."""
    opened, create = [], connection.create_connection

    def record(*arguments, **options):
        created = create(*arguments, **options)
        opened.append(created.dup())
        return created

    monkeypatch.setattr(connection, "create_connection", record)
    yield opened
    for each in opened:
        each.close()


@pytest.fixture(params=["direct", "through a proxy"])
def compute(request, control_plane, monkeypatch):
    tls = certificate_of(control_plane)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(control_plane.ca_file))
    with EmulatorServer(tls=tls) as server, tunnel(monkeypatch):
        if request.param == "direct":
            monkeypatch.delenv("HTTPS_PROXY")
        yield compute_on(server.url, SteppedClock())


def test_the_kernel_probes_an_idle_connection_and_gives_up_on_a_silent_one(compute, sockets):
    compute.list_negs(ZONE)
    [opened] = sockets
    assert opened.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert opened.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 15
    assert opened.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 10_000


def test_a_connection_is_reused_unless_it_has_been_idle_for_long(compute, sockets, monkeypatch):
    clock, opened = SteppedClock(), []
    monkeypatch.setattr(connections, "time", SimpleNamespace(monotonic=clock.now))
    for idle in (0, 29, 29, 31, 1):
        clock.sleep(idle)
        compute.list_negs(ZONE)
        opened.append(len(sockets))
    assert opened == [1, 1, 1, 2, 2]
