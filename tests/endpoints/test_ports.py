import threading

import pytest
from structlog.testing import CapturingLogger

from negsync.endpoints import Address, Cluster, NegsyncError, Update
from negsync.sandbox.manifests import endpoint
from tests.support.subscribers import Subscriber
from tests.support.waiting import eventually

ONE, TWO, THREE = "10.0.0.1", "10.0.0.2", "10.0.0.3"


def test_a_subscriber_gets_the_ready_addresses_and_then_each_change(cluster, namespace, watch):
    cluster.create_service()
    hinted = endpoint(ONE, "z1", pod="web-1", hostname="one") | {"hints": {"forZones": [{"name": "z2"}]}}
    cluster.put_slice("web", [hinted, endpoint(TWO, None, ready=False)])
    updates = watch().subscribe(f"{namespace}/web", 80)
    first = Address(ONE, 8080, "z1", ("z2",), "one", f"{namespace}/web-1")
    assert updates.poll() == [Update("add", (first,))]
    assert updates.poll(0.01) == []

    cluster.put_slice("web", [endpoint(TWO, None, ready=None), endpoint(THREE, terminating=True)])
    assert updates.poll(30) == [Update("add", (Address(TWO, 8080),)), Update("remove", (first,))]


@pytest.mark.parametrize("port", [81, "81", "admin"])
def test_a_port_is_resolved_in_each_slice_by_its_name(cluster, namespace, watch, port):
    cluster.create_service(ports={"http": 80, "admin": 81})
    cluster.put_slice("web", [ONE], {"http": 8080, "admin": 9000})
    cluster.put_slice("web", [TWO], {"admin": 9001}, name="web-2")
    cluster.put_slice("web", [THREE], {"http": 8080}, name="web-3")
    assert Subscriber(watch().subscribe(f"{namespace}/web", port)).read() == {(ONE, 9000), (TWO, 9001)}


def test_a_change_of_the_services_ports_is_followed(cluster, namespace, watch):
    cluster.create_service(ports={"http": 80, "admin": 81})
    cluster.put_slice("web", [ONE], {"http": 8080, "admin": 9000})
    subscriber = Subscriber(watch().subscribe(f"{namespace}/web", 80))
    subscriber.wait_for((ONE, 8080))

    for http, admin, expected in ((81, 80, [(ONE, 9000)]), (81, 82, []), (80, 82, [(ONE, 8080)])):
        ports = [{"name": "http", "port": http}, {"name": "admin", "port": admin}]
        cluster.patch_service("web", {"spec": {"ports": ports}})
        subscriber.wait_for(*expected)


def test_a_port_that_the_service_lacks_is_logged(cluster, namespace, watch, monkeypatch):
    log = CapturingLogger()
    monkeypatch.setattr("negsync.endpoints.library.ports.log", log)
    cluster.create_service()
    updates = watch().subscribe(f"{namespace}/web", 8080)
    assert updates.poll() == [Update("no-endpoints")]
    assert [(call.method_name, call.kwargs["port"]) for call in log.calls] == [("warning", 8080)]


def test_a_hostname_narrows_the_subscription(cluster, namespace, watch):
    cluster.create_service()
    cluster.put_slice("web", [endpoint(ONE, hostname="web-0"), endpoint(TWO, hostname="web-1")])
    subscriber = Subscriber(watch().subscribe(f"{namespace}/web", 80, "web-0"))
    subscriber.wait_for((ONE, 8080))
    # Its address now belongs to another host, which is ready.
    cluster.put_slice("web", [endpoint(ONE, hostname="web-0", ready=False), endpoint(ONE, hostname="web-1")])
    subscriber.wait_for()


def test_an_external_name_service_is_refused(cluster, namespace, watch):
    cluster.create_service(type="ExternalName", externalName="example.invalid")
    with pytest.raises(NegsyncError, match="ExternalName"):
        watch().subscribe(f"{namespace}/web", 80)


def test_an_empty_service_differs_from_a_missing_one(cluster, namespace, watch):
    updates = watch().subscribe(f"{namespace}/web", 80)
    assert updates.poll() == [Update("no-endpoints", exists=False)]
    cluster.create_service()
    assert updates.poll(30) == [Update("no-endpoints", exists=True)]
    cluster.put_slice("web", [(ONE, None)])
    assert updates.poll(30) == [Update("add", (Address(ONE, 8080),))]
    cluster.delete_service()
    assert updates.poll(30) == [Update("remove", (Address(ONE, 8080),)), Update("no-endpoints", exists=False)]


def test_closing_the_cluster_ends_a_readers_loop(namespace, watch):
    opened, seen = watch(), []
    updates = opened.subscribe(f"{namespace}/web", 80)
    reader = threading.Thread(target=lambda: seen.extend(updates), daemon=True)
    reader.start()
    eventually(lambda: seen)
    opened.close()
    eventually(lambda: not reader.is_alive())


def test_bad_arguments_are_named(namespace, watch):
    opened = watch()
    for call, complaint in (
        (lambda: opened.subscribe("web", 80), "such as shop/web"),
        (lambda: opened.subscribe("elsewhere/web", 80), "not among those that are watched"),
        (lambda: opened.subscribe(f"{namespace}/web", 0), "from 1 to 65535"),
        (lambda: opened.subscribe_to_pod("10.0.0", 80), "10.0.0"),
        (lambda: Cluster(namespaces=["a/b"]), "name of a namespace"),
        (lambda: Cluster(endpoint_source="pods"), "slices, endpoints"),
    ):
        with pytest.raises(NegsyncError, match=complaint):
            call()
