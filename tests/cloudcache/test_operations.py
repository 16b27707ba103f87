"""Operations are followed against the emulator, on a clock that the test moves."""

import pytest
from structlog.testing import capture_logs

from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.dispatcher import Caller, Dispatcher, Threads
from negsync.cloudcache.operations import Operations
from negsync.compute.errors import CredentialsError, UnconfirmedError
from negsync.config.cluster import ClusterConfig
from negsync.config.settings import Settings
from negsync.model.cloud import BackendServiceRef, Change, Create, Delete, Endpoint, Neg, NegRef, Patch, Verb
from negsync.model.errors import Fault
from negsync.model.objects import Key
from negsync.sandbox.emulator import (
    Emulator,
    EmulatorServer,
    ErrorKind,
    HttpError,
    OperationError,
    SlowOperation,
)
from tests.support.stepped import PROJECT, SteppedClock, compute_on, new_metrics

ZONE = "us-central1-a"
WEB = NegRef(ZONE, "web")
PODS = [Endpoint(f"10.0.0.{number}", 8080) for number in range(1, 41)]
NEW = Neg(NegRef(ZONE, "new"), "our marker", network=f"projects/{PROJECT}/global/networks/default")
ATTACH = Change(Verb.ATTACH, WEB, frozenset({Endpoint("10.0.9.9", 8080)}))
DETACH = Change(Verb.DETACH, WEB, frozenset(PODS[:1]))
TIMEOUT = 300


class Rig:
    """NEG `web` holds PODS, operations take 2 s, and the rate limit is 100 reads a minute."""

    def __init__(self, server, clock):
        self.cloud, self.run_for = server.emulator, clock.run_for
        self.compute = compute_on(server.url, clock, reads=100)
        config = ClusterConfig(Settings(), "prod1", "uid", PROJECT, (ZONE,))
        cache = CloudCache(config, clock, new_metrics(), lambda *_: None)
        self._operations = Operations(
            cache, Dispatcher(Threads(1), clock, clock, new_metrics()), clock, clock
        )
        self.cloud.behaviour.wait_returns_at_once = True
        self.cloud.behaviour.operation_latency = 2
        self.cloud.by_hand.create_neg(*WEB, endpoints=PODS)

    def start(self, write):
        """Returns the list that gets the outcome."""
        outcomes = []
        operation = self.compute.send(write, lambda: True)
        self._operations.track(
            operation,
            write,
            Caller(self.compute, Key("shop", "web")),
            outcomes.append,
            lambda in_flight: None,
        )
        return outcomes

    def drain_for(self, seconds):
        self.cloud.by_hand.create_backend_service("lb", drain_seconds=seconds)
        self.cloud.by_hand.put_backend("lb", *WEB)

    def hide_operations(self, kind=ErrorKind.FORBIDDEN):
        self.cloud.faults.add(HttpError(kind), "wait")


@pytest.fixture
def rig():
    clock = SteppedClock()
    with EmulatorServer(Emulator(clock.now)) as server:
        yield Rig(server, clock)


def test_a_wait_that_returns_early_is_repeated_with_backoff_until_the_end(rig):
    outcomes = rig.start(ATTACH)
    rig.run_for(1.9)
    assert outcomes == []
    rig.run_for(60)
    assert outcomes == [None]
    assert len(rig.cloud.requests("wait")) == 5


def test_a_failed_operation_ends_with_its_error(rig):
    rig.cloud.faults.add(OperationError(ErrorKind.QUOTA, with_http_status=False))
    outcomes = rig.start(Create(NEW))
    rig.run_for(10)
    assert [error.fault for error in outcomes] == [Fault.QUOTA]


def test_an_attach_that_never_ends_fails_at_the_timeout(rig):
    rig.cloud.faults.add(SlowOperation(3600), "attach")
    outcomes = rig.start(ATTACH)
    rig.run_for(TIMEOUT - 1)
    assert outcomes == []
    rig.run_for(10)
    assert [error.fault for error in outcomes] == [Fault.UNAVAILABLE]


def test_a_draining_detach_is_no_failure(rig):
    rig.drain_for(3600)
    outcomes = rig.start(DETACH)
    rig.run_for(3599)
    assert outcomes == []
    rig.run_for(40)
    assert outcomes == [None]


def test_an_operation_is_still_followed_after_an_outage(rig):
    outcomes = rig.start(ATTACH)
    rig.cloud.behaviour.down = True
    rig.run_for(60)
    rig.cloud.behaviour.down = False
    rig.run_for(6)
    assert outcomes == [None]


@pytest.mark.parametrize("trouble", [CredentialsError(Fault.DENIED, "no token"), RuntimeError("a bug")])
def test_trouble_of_our_own_neither_loses_an_operation_nor_passes_for_a_missing_permission(rig, trouble):
    def fail():
        raise trouble

    outcomes = rig.start(ATTACH)
    rig.compute.client.authorize = fail
    rig.run_for(5)
    del rig.compute.client.authorize
    rig.run_for(10)
    assert outcomes == [None]
    assert not rig.cloud.requests("listEndpoints")


def test_many_drains_leave_reads_for_following_an_attach(rig):
    rig.drain_for(3600)
    for pod in PODS[:30]:
        rig.start(Change(Verb.DETACH, WEB, frozenset({pod})))
    rig.run_for(12)
    outcomes = rig.start(ATTACH)
    rig.run_for(5)
    assert outcomes == [None]


def test_a_detach_is_seen_to_end_while_urgent_reads_use_up_the_rate_limit(rig):
    outcomes = rig.start(DETACH)
    for _ in range(3):
        for _ in range(80):
            rig.compute.limiter.acquire("read", "global")
        rig.run_for(60.5)
    assert outcomes == [None]


@pytest.mark.parametrize("kind", [ErrorKind.FORBIDDEN, ErrorKind.NOT_FOUND])
@pytest.mark.parametrize("write", [ATTACH, DETACH, Delete(Neg(WEB))], ids=lambda write: write.verb)
def test_an_unreadable_operation_is_confirmed_by_its_effect(rig, kind, write):
    rig.hide_operations(kind)
    outcomes = rig.start(write)
    rig.run_for(1.9)
    assert outcomes == []
    rig.run_for(10)
    assert outcomes == [None]
    assert len(rig.cloud.requests("wait")) == 1


def test_an_unreadable_patch_is_confirmed_by_the_fingerprint(rig):
    rig.drain_for(0)
    rig.hide_operations()
    ref = BackendServiceRef("lb")
    outcomes = rig.start(Patch(ref, rig.compute.get_backend_service(ref), ()))
    rig.run_for(1.9)
    assert outcomes == []
    rig.run_for(10)
    assert outcomes == [None]


def test_a_missing_permission_is_one_warning_and_is_tried_again_later(rig):
    rig.hide_operations()
    with capture_logs() as logs:
        for write in (ATTACH, DETACH):
            rig.start(write)
            rig.run_for(400)
        assert len(rig.cloud.requests("wait")) == 1
        outcomes = rig.start(Create(NEW))
        rig.run_for(10)

    assert outcomes == [None]
    assert len(rig.cloud.requests("wait")) == 2
    assert [line["log_level"] for line in logs] == ["warning"]


def test_an_unreadable_write_with_no_effect_stays_in_flight_until_the_timeout(rig):
    rig.hide_operations()
    rig.cloud.faults.add(OperationError())
    outcomes = rig.start(ATTACH)
    rig.run_for(TIMEOUT - 1)
    assert outcomes == []
    rig.run_for(10)
    assert [type(error) for error in outcomes] == [UnconfirmedError]


def test_a_neg_that_someone_else_made_does_not_confirm_our_insert(rig):
    rig.hide_operations()
    rig.cloud.faults.add(OperationError(ErrorKind.ALREADY_EXISTS))
    outcomes = rig.start(Create(NEW))
    rig.cloud.by_hand.create_neg(*NEW.ref, description="theirs")
    rig.run_for(5)
    assert [error.fault for error in outcomes] == [Fault.EXISTS]


def test_an_unreadable_attach_ends_when_its_neg_is_gone(rig):
    rig.hide_operations()
    outcomes = rig.start(ATTACH)
    rig.cloud.by_hand.delete_neg(*WEB)
    rig.run_for(5)
    assert [error.fault for error in outcomes] == [Fault.NOT_FOUND]
