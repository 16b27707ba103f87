from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise

import pytest

from negsync.kube.client import KubeClient
from negsync.kube.decode.objects import decode_service
from negsync.kube.informers import Informers
from negsync.kube.resources import SERVICES, SLICES
from negsync.runtime.clock import Clock
from tests.support.waiting import eventually


@pytest.fixture
def watch(proxy, namespace):
    with ExitStack() as stack:

        def start(kind=SERVICES, timeout=45):
            informers = Informers(KubeClient(str(proxy.kubeconfig)), Clock(), timeout)
            stack.callback(informers.stop)
            return informers, informers.store(kind, [namespace])

        yield start


def names(store):
    return {each.key.name for each in store.all()}


def test_a_later_page_shows_nothing_if_it_fails_and_is_asked_for_again_if_throttled(cluster, proxy, watch):
    for number in range(251):
        cluster.create({"kind": "EndpointSlice", "metadata": {"name": f"s{number}"}, "addressType": "IPv4"})
    with proxy.fail(410, query={"continue": True}):
        informers, store = watch(SLICES)
        eventually(informers.errors)
        assert (store.synced(), store.all()) == (False, [])
    eventually(store.synced)
    assert (len(store.all()), informers.errors()) == (251, [])

    proxy.forget_requests()
    proxy.fail(429, retry_after="2", times=1, query={"continue": True})
    informers, store = watch(SLICES)
    eventually(store.synced)
    first, throttled, again, _ = proxy.requests(watch=False)
    assert (len(store.all()), "continue" in first.query, throttled.status) == (251, False, 429)
    assert again.query == throttled.query
    assert again.time >= throttled.time + 2


def test_a_watch_that_the_server_ends_is_resumed_from_the_last_event(cluster, proxy, watch):
    _, store = watch(timeout=1)
    eventually(store.synced)
    version = int(cluster.create_service()["metadata"]["resourceVersion"])
    eventually(lambda: names(store) == {"web"})

    def resumed():
        pairs = pairwise(proxy.requests())
        return any(a.is_watch and b.is_watch and int(b.query["resourceVersion"]) >= version for a, b in pairs)

    eventually(resumed)


def test_failures_are_retried_with_backoff_and_are_no_trouble_of_the_process(proxy, watch):
    with proxy.fail(403) as refusal:
        informers, store = watch()
        eventually(lambda: refusal.hits >= 3)
        first, second, third = (request.time for request in proxy.requests()[:3])
        assert second - first >= 0.2
        assert third - second >= 0.4
        assert informers.trouble() is None
    eventually(store.synced)


def test_an_unreadable_object_keeps_its_last_copy_and_stops_nothing(cluster, proxy, watch):
    def decode(raw):
        if b"odd-label" in bytes(raw):
            raise ValueError("odd")
        return decode_service(raw)

    cluster.create_service("odd")
    _, store = watch(replace(SERVICES, decode=decode))
    eventually(store.synced)
    cluster.patch_service("odd", {"metadata": {"labels": {"odd-label": "x"}}})
    cluster.create_service("watched")
    eventually(lambda: names(store) == {"odd", "watched"})

    with proxy.cut_off():
        eventually(lambda: not store.synced())
        cluster.create_service("listed")
    eventually(lambda: names(store) == {"odd", "watched", "listed"})


def test_after_an_unexpected_error_the_store_is_not_synced_until_it_is_listed_again(cluster, watch):
    broken = [True]

    def decode(raw):
        if broken:
            raise TypeError("a bug")
        return decode_service(raw)

    _, store = watch(replace(SERVICES, decode=decode))
    eventually(store.synced)
    cluster.create_service()
    eventually(lambda: not store.synced())
    broken.clear()
    eventually(lambda: store.synced() and names(store) == {"web"})
