"""Properties of a subscription, on caches that are filled directly."""

from types import SimpleNamespace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from negsync.endpoints.library.ports import PortSubscription
from negsync.endpoints.watcher import Watcher
from negsync.model.address_map import AddressMap
from negsync.model.objects import Key, Service, ServicePort, Slice, SliceEndpoint, SlicePort
from negsync.runtime.store import Store
from tests.support.subscribers import Subscriber

WEB = Service(Key("shop", "web"), ports=(ServicePort(80, "http"), ServicePort(81, "admin")))

keys = st.sampled_from([Key("shop", "a"), Key("shop", "b"), Key("shop", "c"), Key("other", "a")])
conditions = st.sampled_from([True, False, None])
ips = st.sampled_from([f"10.0.0.{host}" for host in range(1, 5)])
endpoints = st.builds(
    SliceEndpoint,
    st.lists(ips, min_size=1, max_size=2).map(tuple),
    conditions,
    conditions,
    conditions,
    st.sampled_from(["", "z1", "z2"]),
)
slices = st.builds(
    Slice,
    keys,
    st.sampled_from(["web", "web", "web", "api"]),
    address_type=st.sampled_from(["IPv4", "IPv4", "IPv4", "FQDN"]),
    ports=st.tuples(
        st.builds(SlicePort, st.sampled_from(["http", "http", "admin"]), st.integers(8080, 8081))
    ),
    endpoints=st.lists(endpoints, max_size=3).map(tuple),
)
# A slice is written, a key is deleted, or a list replaces everything.
events = st.one_of(slices, slices, keys, st.lists(slices, max_size=3))


def subscribed(service):
    sources = SimpleNamespace(services=Store(), slices=Store())
    subscriber = Subscriber(PortSubscription(Watcher(sources, AddressMap()), service.key, 80))
    sources.services.replace("", [service])
    sources.slices.replace("", [])
    return sources.slices, subscriber


def ready_set(stored):
    return {
        (ip, port.port)
        for each in stored
        if (each.key.namespace, each.service, each.address_type) == ("shop", "web", "IPv4")
        for port in each.ports
        if port.name == "http"
        for endpoint in each.endpoints
        if endpoint.ready is not False and not endpoint.terminating
        for ip in endpoint.addresses
    }


@settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(st.lists(st.tuples(events, st.booleans()), max_size=12))
def test_any_sequence_of_slice_events_leaves_a_subscriber_with_exactly_the_ready_set(steps):
    store, subscriber = subscribed(WEB)
    truth = {}
    for event, reads in steps:
        if isinstance(event, Slice):
            truth[event.key] = event
            store.put(event)
        elif isinstance(event, Key):
            truth.pop(event, None)
            store.remove(event)
        else:
            truth = {each.key: each for each in event}
            store.replace("", event)
        if reads:
            assert subscriber.read() == ready_set(truth.values())
    assert subscriber.read() == ready_set(truth.values())
    assert (subscriber.updates[-1].event == "no-endpoints") == (not subscriber.addresses)


def test_nothing_is_removed_from_a_subscriber_on_partial_knowledge():
    def listing(ip, **fields):
        return Slice(
            Key("shop", "a"), "web", "", "IPv4", (SlicePort("http", 8080),), (SliceEndpoint((ip,)),), **fields
        )

    store, subscriber = subscribed(Service(WEB.key, ports=WEB.ports, selector={"app": "web"}))
    store.put(listing("10.0.0.1"))
    assert subscriber.read() == {("10.0.0.1", 8080)}
    store.remove(Key("shop", "a"))
    assert subscriber.read() == {("10.0.0.1", 8080)}
    store.put(listing("10.0.0.2", partial=True))
    assert subscriber.read() == {("10.0.0.1", 8080), ("10.0.0.2", 8080)}
    store.put(listing("10.0.0.2"))
    assert subscriber.read() == {("10.0.0.2", 8080)}
