import msgspec
import pytest

from negsync.endpoints import Address, Update
from negsync.endpoints.library.linkerd import is_opaque
from negsync.kube.decode.servers import decode_server
from negsync.model.objects import Key, Pod, PodPort
from negsync.sandbox import manifests
from tests.support.subscribers import Subscriber, grant, legacy_endpoints, subset

OPAQUE_PORTS = "config.linkerd.io/opaque-ports"
IDENTITY = "mirror.linkerd.io/remote-gateway-identity"
MIRRORED = {IDENTITY: "gateway.east", "mirror.linkerd.io/remote-svc-fq-name": "web.shop.svc.east"}
IP = "10.0.0.1"


def pod(listed=None):
    annotations = {} if listed is None else {OPAQUE_PORTS: listed}
    return Pod(Key("shop", "a"), labels={"app": "db"}, annotations=annotations, ports=(PodPort(7000, "sql"),))


@pytest.mark.parametrize(
    ("listed", "port", "expected"),
    [
        (None, 3306, True),
        (None, 7000, False),
        ("", 3306, False),
        ("80, 7000", 7000, True),
        ("80", 3306, False),
        ("6990-7000", 7000, True),
        ("7001-7010", 7000, False),
        ("sql", 7000, True),
        ("sql", 7001, False),
        ("1-2-3,,²," + "9" * 5000, 7000, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_pods_annotation_replaces_the_default_opaque_ports(listed, port, expected):
    assert is_opaque(port, pod(listed), []) is expected


def expression(operator, **fields):
    return {"podSelector": {"matchExpressions": [{"key": "app", "operator": operator, **fields}]}}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, True),
        ({"port": 7000}, True),
        ({"port": 7001}, False),
        ({"proxyProtocol": "HTTP/1"}, False),
        ({"podSelector": None}, False),
        ({"podSelector": {"matchLabels": {"app": "web"}}}, False),
        (expression("In", values=["db"]), True),
        (expression("NotIn", values=["db"]), False),
        (expression("Exists"), True),
        (expression("DoesNotExist"), False),
    ],
)
def test_a_server_makes_the_port_that_it_selects_opaque(changes, expected):
    spec = {"podSelector": {}, "port": "sql", "proxyProtocol": "opaque"} | changes
    server = decode_server(msgspec.json.encode({"metadata": {"name": "db"}, "spec": spec}))
    assert is_opaque(7000, pod("80"), [server]) is expected


@pytest.mark.parametrize("source", ["slices", "endpoints"])
def test_a_changed_gateway_identity_is_published_again(cluster, namespace, watch, source):
    cluster.create_service()
    manifest = manifests.endpoint_slice("web", "web", [(IP, None)])
    manifest = legacy_endpoints("web", subset([IP])) if source == "endpoints" else manifest
    subscriber = Subscriber(watch(details=True, endpoint_source=source).subscribe(f"{namespace}/web", "http"))
    for identity in ("gateway.east", "gateway.new"):
        manifest["metadata"]["annotations"] = MIRRORED | {IDENTITY: identity}
        cluster.put(manifest)
        address = Address(IP, 8080, identity=identity, authority="web.shop.svc.east:80")
        subscriber.wait_for_last(Update("add", (address,)))


def test_an_endpoint_with_a_pod_has_no_gateway_and_follows_the_pods_annotation(cluster, namespace, watch):
    cluster.create_service()
    cluster.create_pod("web-1", ip=IP)
    cluster.put_slice("web", [manifests.endpoint(IP, None, pod="web-1")])
    cluster.patch("EndpointSlice", "web-1", {"metadata": {"annotations": MIRRORED}})
    updates = watch(details=True).subscribe(f"{namespace}/web", 80)
    assert updates.poll() == [Update("add", (Address(IP, 8080, pod=f"{namespace}/web-1"),))]
    cluster.patch("Pod", "web-1", {"metadata": {"annotations": {OPAQUE_PORTS: "http"}}})
    assert updates.poll(30) == [Update("add", (Address(IP, 8080, pod=f"{namespace}/web-1", opaque=True),))]


def test_details_do_without_what_may_not_be_read(cluster, namespace, watch, control_plane):
    rules = [("", "services", "list watch"), ("discovery.k8s.io", "endpointslices", "list watch")]
    cluster.create_service()
    cluster.put_slice("web", [manifests.endpoint(IP, None, pod="web-1")])
    updates = watch(grant(cluster, control_plane, rules), details=True).subscribe(f"{namespace}/web", 80)
    assert updates.poll() == [Update("add", (Address(IP, 8080, pod=f"{namespace}/web-1"),))]
