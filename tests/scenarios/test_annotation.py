"""How negsync reads the `hybrid-neg` annotation."""

import pytest

from negsync.model import keys
from negsync.model.objects import ServicePort
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import FULL, warning

TWO_PORTS = '{"exposed_ports":{"80":{"name":"web"},"443":{"name":"web-tls"}}}'


def create(world, annotation=None, **options):
    world.start()
    world.web(annotation=annotation, **options)


def synced(world, annotation=None, **options):
    create(world, annotation, **options)
    world.wait_for_reason("Synced")


def test_each_port_gets_a_neg_in_every_zone_even_where_it_has_no_endpoint(world):
    create(world, TWO_PORTS, endpoints=[], ports={"http": 80, "https": 443, "admin": 9000})
    world.cluster.put_slice("web", [(POD_A, A)], {"http": 8080, "https": 8443, "admin": 9000})

    world.wait_for_ips({A: {POD_A}, B: set()})
    world.wait_for_ips({A: {POD_A}, B: set()}, "web-tls")
    assert (world.by_hand.endpoints(A, "web"), world.by_hand.endpoints(A, "web-tls")) == (
        {(POD_A, 8080)},
        {(POD_A, 8443)},
    )
    groups = {"80": "web", "443": "web-tls"}
    world.eventually(lambda: world.status() == {"network_endpoint_groups": groups, "zones": [A, B]})
    assert not any(("10.0.0.1", 9000) in neg.endpoints for neg in world.by_hand.negs())


def test_a_port_may_be_named_and_the_status_has_its_number(world):
    synced(world, '{"exposed_ports":{"http":{"name":"web"}}}')
    assert world.ips() == FULL
    assert world.status()["network_endpoint_groups"] == {"80": "web"}


def test_where_tcp_and_udp_share_a_number_tcp_is_meant(world):
    ports = [{"name": "quic", "port": 80, "protocol": "UDP"}, {"name": "http", "port": 80}]
    create(world, endpoints=[], ports=ports)
    world.cluster.put_slice(
        "web", [POD_A], [{"name": "quic", "port": 7000, "protocol": "UDP"}, {"name": "http", "port": 8080}]
    )
    world.eventually(lambda: world.by_hand.endpoints(A, "web") == {(POD_A, 8080)})


def test_a_port_with_no_name_gets_the_generated_one(world):
    synced(world, '{"exposed_ports":{"80":{}}}')
    name = world.generated_name()
    assert world.status()["network_endpoint_groups"] == {"80": name}
    assert world.ips(name) == FULL


def test_a_name_in_the_status_stands_when_the_annotation_drops_it(world):
    synced(world)
    world.cluster.annotate("web", {keys.NEG: '{"exposed_ports":{"80":{}},"witness":1}'})
    warning(world, "UnknownKey")
    world.cluster.put_slice("web", [(POD_A, A)])

    world.wait_for_ips({A: {POD_A}, B: set()})
    assert world.status()["network_endpoint_groups"] == {"80": "web"}
    assert world.ips(world.generated_name()) == {}


@pytest.mark.parametrize("text", ["{}", '{"exposed_ports":{}}', None, "null", '{"ingress":true}'])
def test_an_annotation_with_no_port_releases_the_negs(world, text):
    synced(world)
    world.cluster.annotate("web", {keys.NEG: text})

    world.eventually(lambda: not world.cluster.finalizers())
    assert world.ips() == {}
    assert keys.NEG_STATUS not in world.cluster.annotations("web")
    world.eventually(lambda: world.cluster.condition("web") == {})


@pytest.mark.parametrize(
    "text",
    [
        '{"ingress":true,"exposed_ports":{"80":{"name":"web"}}}',
        '{\n  "exposed_ports": {\n\t"80": {"name": "web"}\n  }\n}\n',
        '{"exposed_ports":{"80":{"name":"web",},},}',
        '{"exposed_ports":{80:{"name":"web"}}}',
        "{'exposed_ports':{'80':{'name':'web'}}}",
        '{"Exposed_Ports":{"80":{"Name":"web"}}}',
        '{"exposed_ports":{"80":null}}',
    ],
    ids=["ingress", "lines", "trailing commas", "bare number", "single quotes", "letter case", "null"],
)
def test_it_is_read_as_people_type_it(world, text):
    synced(world, text)
    name = world.status()["network_endpoint_groups"]["80"]
    assert (name == "web") == ("web" in text)
    assert world.ips(name) == FULL
    assert world.cluster.events("web", type="Warning") == []


def test_an_unknown_key_beside_the_ports_is_only_a_warning(world):
    synced(world, '{"exposed_ports":{"80":{"name":"web"}},"colour":"red"}')
    assert "colour" in warning(world, "UnknownKey")
    assert world.ips() == FULL


ERRORS = {
    "exposed_port": '{"exposed_port":{"80":{"name":"web"}}}',
    "empty": "",
    "duplicate": '{"exposed_ports":{"80":{"name":"web-new"},"80":{}}}',
    "by number or by name": '{"exposed_ports":{"80":{"name":"web-new"},"http":{}}}',
    "two ports": '{"exposed_ports":{"80":{"name":"web-new"},"443":{"name":"web-new"}}}',
    "invalid NEG name": '{"exposed_ports":{"80":{"name":"Web_1"},"443":{"name":"web-new"}}}',
    "curly quotes": "{\u201cexposed_ports\u201d:{}}",
    "aliases": '{"a": &none {}, "exposed_ports": *none}',
    "64 KiB": '{"exposed_ports":{}' + " " * (64 << 10) + "}",
    "deeper than 10": '{"exposed_ports":{},"a":' + "[" * 10 + "]" * 10 + "}",
    "does not parse": '{"exposed_ports":{"443":{"name":"web-new"}}',
}


@pytest.mark.parametrize("cause", ERRORS)
def test_an_error_names_its_cause_and_the_negs_go_on(world, cause):
    synced(world, ports={"http": 80, "https": 443})
    status = world.status()
    world.cluster.annotate("web", {keys.NEG: ERRORS[cause]})

    condition = world.wait_for_reason("InvalidAnnotation")
    assert condition["status"] == "False"
    assert cause in condition["message"]
    assert cause in warning(world, "InvalidAnnotation")
    world.cluster.put_slice("web", [(POD_A, A), ("10.0.1.2", B)])
    world.wait_for_ips({A: {POD_A}, B: {"10.0.1.2"}})
    assert (world.status(), world.ips("web-new"), world.cloud.requests("delete")) == (status, {}, [])


def test_a_new_service_in_error_gets_no_neg_until_it_is_mended(world):
    create(world, '{"exposed_ports":{"80":{"name":"web"}}')
    world.wait_for_reason("InvalidAnnotation")
    assert (world.ips(), world.status()) == ({}, None)

    world.cluster.annotate("web", {keys.NEG: '{"exposed_ports":{"80":{"name":"web"}}}'})
    world.wait_for_reason("Synced")
    assert world.ips() == FULL


def test_a_port_that_the_service_lacks_is_flagged_and_the_others_go_on(world):
    create(world, TWO_PORTS)
    assert "443" in world.wait_for_reason("PortNotFound")["message"]
    world.wait_for_ips(FULL)
    world.eventually(world.status)
    assert world.status()["network_endpoint_groups"] == {"80": "web"}
    assert world.ips("web-tls") == {}


def test_the_neg_of_a_port_that_the_service_loses_is_kept_and_emptied(world):
    synced(world, TWO_PORTS, ports={"http": 80, "https": 443})
    world.cluster.put_slice("web", [(POD_A, A), (POD_B, B)], {"http": 8080, "https": 8443})
    world.wait_for_ips(FULL, "web-tls")

    world.cluster.edit_service("web", ports=(ServicePort(80, "http"),))
    world.cluster.put_slice("web", [(POD_A, A), (POD_B, B)])

    world.wait_for_ips({A: set(), B: set()}, "web-tls")
    world.wait_for_reason("PortNotFound")
    assert world.ips() == FULL
    assert set(world.status()["network_endpoint_groups"]) == {"80", "443"}


def test_an_external_name_service_is_told_that_it_gets_no_neg(world):
    create(world, type="ExternalName", externalName="example.invalid")
    assert "ExternalName" in world.wait_for_reason("UnsupportedService")["message"]
    assert (world.cloud.writes(), world.status()) == ([], None)
