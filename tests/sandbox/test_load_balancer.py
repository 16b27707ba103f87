"""The demo's stand-in for a load balancer, as docs/sandbox.md describes it."""

import pytest

from negsync.sandbox.demo import load_balancer
from negsync.sandbox.emulator import Emulator
from tests.support.manual_clock import ManualClock

PODS = {("10.0.0.1", 80): "pod a", ("10.0.1.1", 80): "pod b"}


@pytest.fixture
def alive():
    return dict(PODS)


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def cloud(clock):
    return Emulator(clock.now)


@pytest.fixture
def lb(alive, cloud, clock):
    for zone, (ip, port) in zip(("us-central1-a", "us-central1-b"), PODS, strict=True):
        cloud.by_hand.create_neg(zone, "web", endpoints=[(ip, port)])
        cloud.by_hand.set_answering(ip, [port])
    lb = load_balancer.LoadBalancer(cloud, lambda *endpoint: alive.get(endpoint))
    assert [lb.handle("PUT", path)[0] for path in ("/api", "/api/web")] == [200, 200]
    clock.sleep(1)
    assert lb.handle("GET", "/api")[0] == 200
    return lb


def answers(lb):
    return {lb.handle("GET", "/api")[1] for _ in range(4)}


def test_a_dead_endpoint_fails_requests_until_the_health_check_finds_it(lb, alive, cloud, clock):
    a, b = "200: pod a answers at 10.0.0.1:80.", "200: pod b answers at 10.0.1.1:80."
    del alive["10.0.1.1", 80]
    cloud.by_hand.set_answering("10.0.1.1", [])
    assert answers(lb) == {a, "502: nothing answers at 10.0.1.1:80."}
    clock.sleep(1)
    assert answers(lb) == {a}
    alive |= PODS
    cloud.by_hand.set_answering("10.0.1.1", [80])
    clock.sleep(1)
    assert answers(lb) == {a, b}


@pytest.mark.parametrize("edit", [("PUT", "/api/web?capacity=0"), ("DELETE", "/api/web")])
def test_a_neg_that_is_drained_or_removed_gets_no_request(lb, edit):
    assert lb.handle(*edit)[0] == 200
    assert lb.handle("GET", "/api")[0] == 502


@pytest.mark.parametrize(
    ("verb", "target", "complaint"),
    [
        ("GET", "/", "Use GET or PUT"),
        ("GET", "/other", "was not found"),
        ("PUT", "/api", "already exists"),
        ("PUT", "/api/other", "no NEG other"),
        ("PUT", "/api/web?capacity=half", "half"),
        ("PUT", "/api/web?capacity=7", "capacityScaler"),
    ],
)
def test_a_mistake_is_named(lb, verb, target, complaint):
    status, text = lb.handle(verb, target)
    assert status == 400 and complaint in text


@pytest.mark.parametrize(("capacity", "expected"), [(0.1, 10), (1, 55)])
def test_requests_are_shared_by_capacity(lb, cloud, capacity, expected):
    cloud.by_hand.put_backend("api", "us-central1-b", "web", capacityScaler=capacity)
    assert sum("pod b" in lb.handle("GET", "/api")[1] for _ in range(110)) == pytest.approx(expected, abs=1)
