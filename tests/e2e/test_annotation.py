"""How the real process reads the `hybrid-neg` annotation."""

import pytest

from negsync.annotations.names import generated_name
from negsync.model import keys
from negsync.model.objects import Key
from tests.support.shared_process import FILLED, Subject, module_world
from tests.support.waiting import eventually
from tests.support.world import CLUSTER_ID, POD_A, POD_B, A, B

pytestmark = pytest.mark.xdist_group("e2e-annotation")

TWO_PORTS = '{"exposed_ports":{"80":{"name":"NAME"},"443":{"name":"NAME-tls"}}}'


@pytest.fixture(scope="module")
def world(control_plane, tmp_path_factory):
    with module_world(control_plane, tmp_path_factory.mktemp("annotation")) as made:
        made.start_process()
        yield made


@pytest.fixture
def web(world):
    return Subject(world)


def test_each_port_gets_a_neg_in_every_zone_even_where_it_has_no_endpoint(web):
    web.create(TWO_PORTS, endpoints=[], ports={"http": 80, "https": 443, "admin": 9000})
    web.put_slice([(POD_A, A)], {"http": 8080, "https": 8443, "admin": 9000})

    web.wait_for_ips({A: {POD_A}, B: set()})
    web.wait_for_ips({A: {POD_A}, B: set()}, "-tls")
    assert (web.endpoints(A), web.endpoints(A, "-tls")) == ({(POD_A, 8080)}, {(POD_A, 8443)})
    groups = {"80": web.name, "443": f"{web.name}-tls"}
    eventually(lambda: web.status() == {"network_endpoint_groups": groups, "zones": [A, B]})
    assert not any(("10.0.0.1", 9000) in neg.endpoints for neg in web.world.by_hand.negs())


def test_a_port_may_be_named_and_the_status_has_its_number(web):
    web.synced('{"exposed_ports":{"http":{"name":"NAME"}}}')
    assert web.ips() == FILLED
    assert web.status()["network_endpoint_groups"] == {"80": web.name}


def test_where_tcp_and_udp_share_a_number_tcp_is_meant(web):
    ports = [{"name": "quic", "port": 80, "protocol": "UDP"}, {"name": "http", "port": 80}]
    web.create(endpoints=[], ports=ports)
    web.put_slice(
        [POD_A], [{"name": "quic", "port": 7000, "protocol": "UDP"}, {"name": "http", "port": 8080}]
    )
    eventually(lambda: web.endpoints(A) == {(POD_A, 8080)})


def test_a_port_with_no_name_gets_the_generated_one(web):
    web.synced('{"exposed_ports":{"80":{}}}')
    name = generated_name(CLUSTER_ID, Key(web.cluster.namespace, web.name), 80)
    assert web.status()["network_endpoint_groups"] == {"80": name}
    assert web.world.ips(name) == FILLED


def test_a_name_in_the_status_stands_when_the_annotation_drops_it(web):
    web.synced()
    web.annotate('{"exposed_ports":{"80":{}},"witness":1}')
    web.wait_for_warning("UnknownKey")
    web.put_slice([(POD_A, A)])

    web.wait_for_ips({A: {POD_A}, B: set()})
    assert web.status()["network_endpoint_groups"] == {"80": web.name}
    assert web.world.ips(generated_name(CLUSTER_ID, Key(web.cluster.namespace, web.name), 80)) == {}


@pytest.mark.parametrize("text", ["{}", '{"exposed_ports":{}}', None, "null", '{"ingress":true}'])
def test_an_annotation_with_no_port_releases_the_negs(web, text):
    web.synced()
    web.annotate(text)

    eventually(lambda: not web.cluster.service(web.name)["metadata"].get("finalizers"))
    assert web.ips() == {}
    assert keys.NEG_STATUS not in web.cluster.annotations(web.name)
    eventually(lambda: web.cluster.condition(web.name) == {})


@pytest.mark.parametrize(
    "text",
    [
        '{"ingress":true,"exposed_ports":{"80":{"name":"NAME"}}}',
        '{\n  "exposed_ports": {\n\t"80": {"name": "NAME"}\n  }\n}\n',
        '{"exposed_ports":{"80":{"name":"NAME",},},}',
        '{"exposed_ports":{80:{"name":"NAME"}}}',
        "{'exposed_ports':{'80':{'name':'NAME'}}}",
        '{"Exposed_Ports":{"80":{"Name":"NAME"}}}',
        '{"exposed_ports":{"80":null}}',
    ],
    ids=["ingress", "lines", "trailing commas", "bare number", "single quotes", "letter case", "null"],
)
def test_it_is_read_as_people_type_it(web, text):
    web.synced(text)
    name = web.status()["network_endpoint_groups"]["80"]
    assert (name == web.name) == ("NAME" in text)
    assert web.world.ips(name) == FILLED
    assert web.cluster.events(web.name, type="Warning") == []


def test_an_unknown_key_beside_the_ports_is_only_a_warning(web):
    web.synced('{"exposed_ports":{"80":{"name":"NAME"}},"colour":"red"}')
    assert "colour" in web.wait_for_warning("UnknownKey")
    assert web.ips() == FILLED


ERRORS = {
    "exposed_port": '{"exposed_port":{"80":{"name":"NAME"}}}',
    "empty": "",
    "duplicate": '{"exposed_ports":{"80":{"name":"NAME-new"},"80":{}}}',
    "by number or by name": '{"exposed_ports":{"80":{"name":"NAME-new"},"http":{}}}',
    "two ports": '{"exposed_ports":{"80":{"name":"NAME-new"},"443":{"name":"NAME-new"}}}',
    "invalid NEG name": '{"exposed_ports":{"80":{"name":"Web_1"},"443":{"name":"NAME-new"}}}',
    "curly quotes": "{\u201cexposed_ports\u201d:{}}",
    "aliases": '{"a": &none {}, "exposed_ports": *none}',
    "64 KiB": '{"exposed_ports":{}' + " " * (64 << 10) + "}",
    "deeper than 10": '{"exposed_ports":{},"a":' + "[" * 10 + "]" * 10 + "}",
    "does not parse": '{"exposed_ports":{"443":{"name":"NAME-new"}}',
}


@pytest.mark.parametrize("cause", ERRORS)
def test_an_error_names_its_cause_and_the_negs_go_on(web, cause):
    status = web.synced(ports={"http": 80, "https": 443}).status()
    web.annotate(ERRORS[cause])

    condition = web.wait_for_reason("InvalidAnnotation")
    assert condition["status"] == "False"
    assert cause in condition["message"]
    assert cause in web.wait_for_warning("InvalidAnnotation")
    web.put_slice([(POD_A, A), ("10.0.1.2", B)])
    web.wait_for_ips({A: {POD_A}, B: {"10.0.1.2"}})
    assert (web.status(), web.ips("-new"), web.requests("delete")) == (status, {}, [])


def test_a_new_service_in_error_gets_no_neg_until_it_is_mended(web):
    web.create('{"exposed_ports":{"80":{"name":"NAME"}}').wait_for_reason("InvalidAnnotation")
    assert (web.ips(), web.status()) == ({}, None)

    web.annotate('{"exposed_ports":{"80":{"name":"NAME"}}}')
    web.wait_for_reason("Synced")
    assert web.ips() == FILLED


def test_a_port_that_the_service_lacks_is_flagged_and_the_others_go_on(web):
    assert "443" in web.create(TWO_PORTS).wait_for_reason("PortNotFound")["message"]
    web.wait_for_ips(FILLED)
    eventually(web.status)
    assert web.status()["network_endpoint_groups"] == {"80": web.name}
    assert web.ips("-tls") == {}


def test_the_neg_of_a_port_that_the_service_loses_is_kept_and_emptied(web):
    web.synced(TWO_PORTS, ports={"http": 80, "https": 443})
    web.put_slice([(POD_A, A), (POD_B, B)], {"http": 8080, "https": 8443})
    web.wait_for_ips(FILLED, "-tls")

    web.cluster.patch_service(web.name, {"spec": {"ports": [{"name": "http", "port": 80}]}})
    web.put_slice([(POD_A, A), (POD_B, B)])

    web.wait_for_ips({A: set(), B: set()}, "-tls")
    web.wait_for_reason("PortNotFound")
    assert web.ips() == FILLED
    assert set(web.status()["network_endpoint_groups"]) == {"80", "443"}


def test_an_external_name_service_is_told_that_it_gets_no_neg(web):
    web.create(type="ExternalName", externalName="example.invalid")
    assert "ExternalName" in web.wait_for_reason("UnsupportedService")["message"]
    assert (web.writes(), web.status()) == ([], None)
