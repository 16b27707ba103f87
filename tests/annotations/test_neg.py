import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from negsync.annotations.names import RESOURCE_NAME, generated_name, was_generated_for
from negsync.annotations.neg import NegAnnotation, parse_neg_annotation
from negsync.model.objects import Key

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

USUAL = {"exposed_ports": {"80": {"name": "web"}, "443": {}}}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(USUAL),
        json.dumps(USUAL, separators=(",", ":")),
        json.dumps(USUAL, indent="\t").replace("\n", "\r\n"),
        "\ufeff" + json.dumps(USUAL).replace(" ", "\u00a0"),
        '{"exposed_ports":{"80":{"name":"web",},"443":{},},}',
        "{exposed_ports:{80:{name:web},443:{}}}",
        "{'exposed_ports':{'80':{'name':'web'},'443':{}}}",
        '{"EXPOSED_PORTS":{"80":{"Name":"web"},"443":null},"Ingress":false}',
        '{"exposed_ports":{" 80":{"name":"w\\u0065b"},"443":{"name":""}}}',
        '{"exposed_ports":{"80":{"name":"web"},"443":{"name":null}}}',
        "exposed_ports:\n  80: {name: web}\n  443: {}\n",
    ],
)
def test_these_all_mean_the_same(text):
    assert parse_neg_annotation(text) == NegAnnotation(((80, "web"), (443, None)))


@pytest.mark.parametrize("text", ["{}", " { } ", "null", '{"exposed_ports":{}}', '{"exposed_ports":null}'])
def test_these_release(text):
    assert parse_neg_annotation(text) == NegAnnotation()


def test_a_name_is_never_read_as_another_type():
    parsed = parse_neg_annotation("{exposed_ports:{http:{name:no},HTTPS:{name:'null'}}}")
    assert parsed.exposed == (("http", "no"), ("https", "null"))


@pytest.mark.parametrize(
    ("rest", "exposed"), [('"exposed_ports":{"80":{}}', ((80, None),)), ('"ingress":true', ())]
)
def test_gkes_zones_key_is_explained(rest, exposed):
    parsed = parse_neg_annotation(f'{{{rest},"zones":["*"]}}')
    assert (parsed.exposed, parsed.error, parsed.ignored) == (exposed, None, ())
    [warning] = parsed.warnings
    assert "asks GKE" in warning and "--neg-zones" in warning


def test_unknown_keys_are_warnings():
    parsed = parse_neg_annotation('{"exposed_ports":{"80":{"nmae":"web"}},"colour":1}')
    assert (parsed.exposed, parsed.error) == (((80, None),), None)
    assert parsed.warnings == (
        "the unknown key 'colour' is ignored",
        "the unknown key 'nmae' of port 80 is ignored",
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"exposedPorts":{"80":{}}}', "unknown key 'exposedports'"),
        ('{"zones":["*"]}', 'no "exposed_ports"'),
        ('{"ingress":true,"zones":{"exposed_ports":{"80":{}}}}', 'no "exposed_ports"'),
        ('{"ingress":true,"80":{}}', "unknown key '80'"),
        ('{"ingress":{"exposed_ports":{"80":{}}}}', 'there is no "exposed_ports"'),
        ('{"exposed_ports":{},"80":{}}', "check the braces"),
        ('{"exposed_ports":{"80":{"443":{}}}}', "check the braces"),
        (" \n", "empty"),
        ("# a comment", "empty"),
        ("true", "must be an object"),
        ('"{}"', "must be an object"),
        ('{"exposed_ports":[80]}', "not a list"),
        ('{"exposed_ports":{"80":"web"}}', "must be an object"),
        ('{"exposed_ports"}', "has no value"),
        ('{"exposed_ports":}', "has no value"),
        ('{"exposed_ports":{"80":{}},"exposed_ports":{}}', "twice"),
        ('{"exposed_ports":{"80":{},"080":{}}}', "duplicate"),
        ('{"exposed_ports":{"0":{}}}', "not a port"),
        ('{"exposed_ports":{"65536":{}}}', "not a port"),
        ('{"exposed_ports":{"80/TCP":{}}}', "not a port"),
        ('{"exposed_ports":{"80":{"name":"1web"}}}', "invalid NEG name"),
        ('{"exposed_ports":{"80":{"name":"web\\n"}}}', "invalid NEG name"),
        ('{"exposed_ports":{"80":{"name":["web"]}}}', "invalid NEG name"),
        ('{"exposed_ports":{"80":{"name":"' + "w" * 64 + '"}}}', "invalid NEG name"),
        ('{"exposed_ports":{{ .Values.ports }}}', "template"),
        ('{}\n---\n{"exposed_ports":{"80":{}}}', "more than one document"),
        ("[" * 11 + "]" * 11, "deeper than 10"),
        ("[" * 60_000, "nest"),
        ('"' + '\\"' * 32_000, "does not parse"),
        ("{\x00}", "does not parse"),
        ("{\ud800}", "does not parse"),
    ],
    ids=lambda value: ascii(value[:45]),
)
def test_an_error_names_its_cause(text, cause):
    parsed = parse_neg_annotation(text)
    assert parsed.exposed == ()
    assert cause in parsed.error


SLIPS = "{}[]:,\"' \n\\#&*!|>?%@`~-x1"
FRAGMENTS = [*SLIPS, "exposed_ports", "name", "80", "web", "null", "!!map", "---", "<<"]


@seeded
@given(st.text() | st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join))
def test_no_text_crashes_it_or_yields_what_the_cloud_would_refuse(text):
    for candidate in (text, '{"exposed_ports":{' + text + "}}"):
        parsed = parse_neg_annotation(candidate)
        assert not (parsed.error and parsed.exposed)
        assert parsed.error is None or (parsed.error.isprintable() and len(parsed.error) < 1000)
        assert all(name is None or RESOURCE_NAME.fullmatch(name) for _, name in parsed.exposed)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(USUAL, separators=(",", ":")),
        json.dumps({"ingress": True, **USUAL}, indent=1),
        "{ingress: true, exposed_ports: {80: {}}}",
    ],
)
def test_no_typo_releases_the_negs(text):
    """At every place: a character added, changed or dropped, two swapped, and the rest cut off."""
    for place in range(len(text)):
        before, rest = text[:place], text[place:]
        typos = [before, before + rest[1:2] + rest[0] + rest[2:], before + rest[1:]]
        typos += [before + typed + rest[skip:] for typed in SLIPS for skip in (0, 1)]
        for typo in typos:
            parsed = parse_neg_annotation(typo)
            assert parsed.error or parsed.exposed, typo


@pytest.mark.parametrize(
    ("cluster_id", "service", "port", "name"),
    [
        ("prod1", "shop/web", 80, "k8s1-prod1-shop-web-80-28d3eee8"),
        (
            "0f3c9a7e-51b2",
            "payments-settlement-europe/ledger-reconciliation-api",
            8443,
            "k8s1-0f3c9a7e-payments-settlement-europe-ledger-reconc-9b1da71d",
        ),
    ],
)
def test_generated_names_are_the_go_controllers(cluster_id, service, port, name):
    assert generated_name(cluster_id, Key.parse(service), port) == name
    assert was_generated_for(name, Key.parse(service), port)
    assert not was_generated_for(name, Key.parse(service), port + 1)


def test_an_unclosed_brace_is_reported_on_a_line_that_exists():
    assert "line 1:" in parse_neg_annotation("{oops").error
