"""The demo's stand-in for a load balancer, as docs/sandbox.md describes it."""

import pytest

from negsync.sandbox.demo import load_balancer
from negsync.sandbox.emulator import Emulator

PODS = {("10.0.0.1", 80): "pod a", ("10.0.1.1", 80): "pod b"}


@pytest.fixture
def alive():
    return dict(PODS)


@pytest.fixture
def lb(alive, monkeypatch):
    monkeypatch.setattr(load_balancer, "HEALTH_SECONDS", 0)
    cloud = Emulator()
    for zone, endpoint in zip(("us-central1-a", "us-central1-b"), PODS, strict=True):
        cloud.by_hand.create_neg(zone, "web", endpoints=[endpoint])
    lb = load_balancer.LoadBalancer(cloud, lambda *endpoint: alive.get(endpoint))
    assert [lb.handle("PUT", path)[0] for path in ("/api", "/api/web")] == [200, 200]
    return lb


def answers(lb):
    return {lb.handle("GET", "/api")[1] for _ in range(4)}


def test_a_dead_endpoint_fails_requests_until_the_health_check_finds_it(lb, alive):
    a, b = "200: pod a answers at 10.0.0.1:80.", "200: pod b answers at 10.0.1.1:80."
    del alive["10.0.1.1", 80]
    assert answers(lb) == {a, "502: nothing answers at 10.0.1.1:80."}
    lb.check_health()
    assert answers(lb) == {a}
    alive |= PODS
    lb.check_health()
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
