"""`negsync traffic`, and what the other commands say of `--capacity`."""

import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios
from contextlib import contextmanager

import pytest

from negsync.model import keys
from negsync.sandbox.emulator import ErrorKind, HttpError
from tests.harness.scenes import hold, on_8080
from tests.harness.site import joining
from tests.support.commands import command_line, made_by_negsync, negsync, synced_once
from tests.support.world import POD_B, A, B, C

GRANT = {"allow_backend_service": "*=lb"}
ERASE_LINE = "\x1b[2K"


@pytest.fixture
def shared(world):
    """This cluster's NEGs, and in a zone that it does not use, an unmarked one at half capacity."""
    made_by_negsync(world)
    hold(world, shows_health=True)
    world.by_hand.create_neg(C, "theirs", endpoints=on_8080("10.8.0.1", "10.8.0.2"))
    world.by_hand.put_backend("lb", C, "theirs", capacityScaler=0.5)
    return world


def rows(result):
    fields = ("cluster", "neg", "zone", "endpoints", "healthy", "capacity", "share")
    return [tuple(each[field] for field in fields) for each in result.json["backends"]]


def test_each_neg_has_its_owner_health_capacity_and_share(shared):
    shared.by_hand.set_health(B, "web", (POD_B, 8080), "UNHEALTHY")
    result = negsync(shared, "traffic", "lb", "-o", "json")
    assert rows(result) == [
        ("prod1", "web", A, 1, 1, 100, 50),
        ("prod1", "web", B, 1, 0, 100, 0),
        (None, "theirs", C, 2, 2, 50, 50),
    ]
    assert [each["service"] for each in result.json["backends"]] == [f"{shared.namespace}/web"] * 2 + [None]
    assert result.code == 0 and not shared.cloud.writes()


def test_a_regional_backend_service_shows_no_health_and_needs_no_cluster(world):
    made_by_negsync(world)
    world.by_hand.create_backend_service("lb", region="us-central1")
    world.by_hand.put_backend("lb", A, "web", region="us-central1")
    flags = {"only": ("compute-endpoint", "project-id"), "kubeconfig": "/nonexistent"}
    result = negsync(world, "traffic", "lb", "--region", "us-central1", "-o", "json", **flags)
    assert rows(result) == [("prod1", "web", A, 1, None, 100, 100)]


@pytest.mark.parametrize(
    ("name", "denied", "words"),
    [
        ("other", None, "there is no backend service global/other"),
        ("lb", "getBackendService", "cannot read backend service global/lb"),
        ("lb", "listEndpoints", f"cannot read {A}/web"),
        ("../lb", None, "is not a name"),
    ],
)
def test_what_is_missing_takes_one_line(shared, name, denied, words):
    if denied:
        shared.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), denied)
    result = negsync(shared, "traffic", name)
    (line,) = (each for each in result.err.splitlines() if not each.startswith("Looking at"))
    assert (result.code, result.out) == (2, "") and words in line


def test_a_markers_text_stays_text(shared):
    marker = shared.marker().replace("prod1", r"[red]\u001b[2J")
    shared.by_hand.create_neg(A, "odd", description=marker)
    shared.by_hand.put_backend("lb", A, "odd")
    assert r"[red]\x1b[2J" in negsync(shared, "traffic", "lb").out


@contextmanager
def terminal(command, lines=40):
    """Runs the command at 80 columns with no color. Yields a function that reads until some text shows."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", lines, 80, 0, 0))
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "80", "LINES": str(lines)}
    with subprocess.Popen(command, stdout=theirs, env=env) as process, open(ours, "rb", 0) as screen:
        os.close(theirs)

        def read_until(text):
            shown = b""
            while text.encode() not in shown:
                shown += screen.read(1)
            return shown.decode()

        try:
            yield read_until
        finally:
            process.send_signal(signal.SIGTERM)


def test_watch_redraws_in_place_within_80_columns_and_outlasts_an_error(shared):
    with terminal(command_line(shared, "traffic", "lb", "--watch", "--interval=100ms")) as read_until:
        first = re.sub(r"\x1b\[[\d;?]*\w", "", read_until("nearness to the client"))
        assert max(map(len, first.splitlines())) <= 80
        assert re.search(r"prod1 +2 +2 +100% +67% █{7} ", first)
        shared.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "getBackendService", times=1)
        assert ERASE_LINE in read_until("Trying again")
        shared.by_hand.put_backend("lb", C, "theirs", capacityScaler=0)
        read_until("100% ██████████")


def test_watch_says_how_many_lines_do_not_fit_in_the_window(shared):
    with terminal(command_line(shared, "traffic", "lb", "--watch"), lines=6) as read_until:
        shown = read_until("leave out --watch.").splitlines()
    assert len(shown) == 6 and "5 more lines; enlarge the window" in shown[-1]


def test_status_watch_redraws_in_place_and_splits_no_address(world):
    addresses = [f"100.127.255.{number}" for number in (101, 102, 103)]
    world.web(endpoints=[(ip, A) for ip in addresses])
    made_by_negsync(world, ips=(None, None))
    command = command_line(world, "status", "-n", world.namespace, "--watch", "--interval=100ms")
    with terminal(command) as read_until:
        first = read_until("NoBackendService")
        assert all(f"{ip}:8080" in first for ip in addresses)
        assert ERASE_LINE in read_until("Checked at")


def test_plan_shows_what_the_capacity_would_change_and_what_is_held_back(world):
    world.by_hand.create_backend_service("lb")
    world.web(annotations=joining("lb"))
    synced_once(world, **GRANT)

    def plan(capacity):
        report = negsync(world, "plan", "-o", "json", capacity=capacity, **GRANT).json
        return [each["remark"] for each in report["writes"]], [each["reason"] for each in report["problems"]]

    assert plan(50) == ([f"change {A}/web, {B}/web (capacity 50%)"], [])
    assert plan(0) == ([], ["LastBackend"])
    world.by_hand.create_neg(C, "theirs", endpoints=on_8080("10.8.0.1"))
    world.by_hand.put_backend("lb", C, "theirs")
    assert plan(0) == ([f"change {A}/web, {B}/web (capacity 0%)"], [])


@pytest.mark.parametrize(("paused", "cause"), [("false", "something else owns"), ("true", "is paused")])
def test_status_names_a_service_that_the_capacity_does_not_reach(shared, paused, cause):
    shared.web(annotations={keys.PAUSED: paused})

    def warnings(capacity):
        found = negsync(shared, "status", "-A", "-o", "json", capacity=capacity).json["warnings"]
        return [each for each in found if each["reason"] == "CapacityNotApplied"]

    (warning,) = warnings(0)
    assert warning["service"] == f"{shared.namespace}/web" and cause in warning["message"]
    assert not warnings(100)
