"""The real reflector against a hub in memory, which is checked after every single write."""

import itertools
import json
import random
from collections import deque
from types import SimpleNamespace

import pytest
import structlog

from negsync.controllers.reflect.hub import Hub
from negsync.controllers.reflect.reflector import Reflector
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.endpoints.watcher import Watcher
from negsync.kube.decode.objects import decode_slice
from negsync.kube.lease import Term
from negsync.model import keys
from negsync.model.address_map import AddressMap
from negsync.model.errors import KubeError
from negsync.model.objects import Key, Service, Slice, SliceEndpoint, SlicePort
from negsync.runtime.store import Store
from tests.support.manual_clock import ManualClock

WEB = Key("shop", "web")
ONE, TWO, THREE = "10.0.0.1", "10.0.0.2", "10.0.0.3"


@pytest.fixture(autouse=True)
def quiet():
    with structlog.testing.capture_logs():
        yield


def ready_in(slices):
    return {
        (entry.addresses[0], port.port)
        for slice in slices
        for port in slice.ports
        for entry in slice.endpoints
        if entry.ready
    }


class Clusters:
    """A source, and the hub's API server. The reflector's cache of the hub lags until `deliver`."""

    def __init__(self):
        self.clock, self.source, self.cache = ManualClock(), Store(), Store()
        self.hub, self.undelivered, self.requests = {}, deque(), []
        # What has been ready in the source ever since the hub showed it.
        self.steady = set()
        # Takes a method, and returns "refused", "unanswered" or None.
        self.fault = lambda method: None
        self._versions = itertools.count(1)
        self._services, self._hub_services = Store(), Store()
        self._services.replace("", [Service(WEB, annotations={keys.REFLECT: "true"})])
        self._hub_services.replace("", [Service(WEB, annotations={keys.ACCEPT_FROM: "edge1"})])
        self.source.replace("", [])
        self.cache.replace("", [])
        self.restart()

    def restart(self):
        self.deliver()
        settings = ReflectSettings(cluster_id="edge1", target_context="hub")
        stores = {"services": self._hub_services, "endpointslices": self.cache}
        hub = Hub(self, SimpleNamespace(store=lambda kind, namespaces: stores[kind.plural]), settings)
        watcher = Watcher(SimpleNamespace(services=self._services, slices=self.source), AddressMap())
        events = SimpleNamespace(record=lambda *event, warning: None)
        self._reflector = Reflector(settings, watcher, hub, events, Term(self.clock), None, self.clock)

    def put(self, name, ips, port=8080, unready=()):
        entries = tuple(SliceEndpoint((ip,), ip not in unready) for ip in ips)
        self.source.put(Slice(Key("shop", name), "web", ports=(SlicePort("", port),), endpoints=entries))
        self.steady &= ready_in(self.source.all())

    def delete(self, name):
        self.source.remove(Key("shop", name))
        self.steady &= ready_in(self.source.all())

    def withdraw(self):
        self._services.remove(WEB)
        self.steady.clear()

    def deliver(self, count=None):
        for _ in range(len(self.undelivered) if count is None else count):
            self.cache.update(self.undelivered.popleft())

    def reconcile(self):
        try:
            return self._reflector.reconcile(WEB)
        except KubeError as error:
            assert error.status == 500
            return None

    def settle(self):
        """Reconciles without moving the clock. Returns when the reflector wants to run again."""
        for _ in range(5):
            self.deliver()
            again = self.reconcile()
            if not self.undelivered:
                return again
        raise AssertionError("it keeps writing")

    def ips(self):
        return {ip for ip, _ in ready_in(self.hub.values())}

    def read(self, path, decode):
        self.requests.append("GET")
        if found := self.hub.get(Key("shop", path.rpartition("/")[2])):
            return found
        raise KubeError(404, "not found")

    def request(self, method, path, body, **options):
        self.requests.append(method)
        key, fault = Key("shop", path.rpartition("/")[2]), self.fault(method)
        version = body.get("metadata", body.get("preconditions")).get("resourceVersion")
        if fault == "refused":
            raise KubeError(500, "refused")
        if key not in self.hub and method == "DELETE":
            raise KubeError(404, "not found")
        if version and version != (key in self.hub and self.hub[key].version):
            raise KubeError(409, "it has changed")
        if method == "DELETE":
            del self.hub[key]
        else:
            assert len(body["endpoints"]) <= 1000
            body["metadata"] |= {"namespace": "shop", "resourceVersion": str(next(self._versions))}
            self.hub[key] = decode_slice(json.dumps(body).encode(), with_metadata=True)
        self.undelivered.append({key: self.hub.get(key)})

        shown = ready_in(self.hub.values())
        assert self.steady <= shown
        self.steady = shown & ready_in(self.source.all())
        if fault == "unanswered":
            raise KubeError(500, "no answer")


def synced(**slices):
    clusters = Clusters()
    for name, ips in slices.items():
        clusters.put(name, ips)
    clusters.settle()
    clusters.requests.clear()
    return clusters


@pytest.mark.parametrize("seed", range(40))
def test_an_endpoint_that_stays_in_the_source_is_in_the_hub_after_every_write(seed):
    chance, clusters = random.Random(seed), Clusters()
    ips = [f"10.0.0.{index}" for index in range(1, 6)]
    clusters.fault = lambda method: chance.choice(["refused", "unanswered", *[None] * 10])
    for _ in range(60):
        for _ in range(chance.randint(1, 3)):
            name = chance.choice("abc")
            if chance.random() < 0.2:
                clusters.delete(name)
            else:
                listed, port = chance.sample(ips, chance.randint(0, 4)), chance.choice([8080, 8080, 9090])
                clusters.put(name, listed, port, unready=chance.sample(ips, 1))
        clusters.deliver(chance.randint(0, len(clusters.undelivered)) if chance.random() < 0.5 else None)
        clusters.clock.sleep(chance.choice([0, 1, 6]))
        if chance.random() < 0.05:
            clusters.restart()
        clusters.reconcile()

    clusters.fault = lambda method: None
    clusters.clock.sleep(clusters.settle() or 0)
    assert clusters.settle() is None

    def contents(slices):
        return sorted(
            (each.ports[0].port, sorted((x.addresses, x.ready) for x in each.endpoints)) for each in slices
        )

    assert contents(clusters.hub.values()) == contents(clusters.source.all())


def test_two_full_slices_swap_their_endpoints():
    first, second = ([f"10.{n}.{index // 250}.{index % 250 + 1}" for index in range(1000)] for n in (1, 2))
    clusters = synced(a=first, b=second)
    clusters.put("b", first + second)
    clusters.put("a", second)
    clusters.put("b", first)
    assert len(clusters.steady) == 2000
    clusters.settle()
    assert sorted(each.endpoints[0].addresses[0] for each in clusters.hub.values()) == [first[0], second[0]]


def test_a_slice_that_only_the_cache_still_has_is_not_relied_on():
    clusters = synced(a=[ONE, TWO], b=[ONE])
    clusters.delete("b")
    clusters.reconcile()
    clusters.put("b", [ONE])
    clusters.put("a", [TWO])
    clusters.reconcile()
    assert clusters.ips() == {ONE, TWO}


@pytest.mark.parametrize("names", ["xyz", "cab"], ids=["new names", "the same names"])
def test_slices_that_are_deleted_and_written_again_lose_nothing(names):
    clusters = synced(a=[ONE], b=[TWO], c=[THREE])
    steps = [(clusters.delete, name) for name in "abc"]
    steps += [(clusters.put, name, [ip]) for name, ip in zip(names, (ONE, TWO, THREE), strict=True)]
    for change, *arguments in steps:
        change(*arguments)
        clusters.steady = {(ip, 8080) for ip in (ONE, TWO, THREE)}
        clusters.settle()
        clusters.clock.sleep(0.8)
    assert len(clusters.hub) == 3


def test_the_ready_endpoints_of_a_deleted_slice_leave_after_five_seconds_and_others_at_once():
    clusters = synced(a=[ONE], b=[TWO], c=[THREE])
    clusters.delete("a")
    clusters.put("b", [])
    assert (clusters.settle(), clusters.ips()) == (5, {ONE, THREE})
    clusters.clock.sleep(4)
    assert (clusters.settle(), clusters.ips()) == (1, {ONE, THREE})
    clusters.clock.sleep(1)
    assert (clusters.settle(), clusters.ips()) == (None, {THREE})
    clusters.delete("c")
    clusters.withdraw()
    assert (clusters.settle(), clusters.hub) == (None, {})


def test_after_a_failed_add_no_ready_endpoint_is_removed_but_one_can_turn_unready():
    clusters = synced(a=[ONE], b=[TWO])
    clusters.put("new", [THREE])
    clusters.put("a", [])
    clusters.put("b", [TWO], unready=[TWO])
    faults = iter(["refused"])
    clusters.fault = lambda method: next(faults, None)
    clusters.reconcile()
    assert clusters.ips() == {ONE}
    clusters.settle()
    assert clusters.ips() == {THREE}


def test_a_pod_that_is_replaced_costs_one_write():
    clusters = synced(a=[ONE], b=[TWO])
    clusters.put("a", [THREE])
    clusters.settle()
    assert (clusters.requests, clusters.ips()) == (["PATCH"], {TWO, THREE})
