from ipaddress import IPv4Network

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from negsync.config.values import address_map
from negsync.model.address_map import AddressMap


def test_the_longest_prefix_wins_and_other_addresses_pass():
    nat = address_map("10.244.0.0/16=100.64.0.0/16,10.244.5.0/24=192.168.0.0/24")
    translated = [nat.translate(ip) for ip in ("10.244.1.2", "10.244.5.9", "10.244.255.255", "10.245.0.0")]
    assert translated == ["100.64.1.2", "192.168.0.9", "100.64.255.255", "10.245.0.0"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("10.0.0.0/16=100.64.0.0/24", "differ in size"),
        ("10.0.0.0/24=100.64.0.0/24,10.0.0.0/24=100.64.1.0/24", "mapped twice"),
        ("10.0.0.0/16=100.64.0.0/16,10.1.0.0/24=100.64.3.0/24", "both mapped into"),
        ("10.0.0.1/24=100.64.0.0/24", "not an IPv4 range"),
        ("fd00::/64=fd01::/64", "not an IPv4 range"),
        ("10.0.0.0/24=127.0.0.0/24", "cannot hold endpoints"),
        ("10.0.0.0/8=169.0.0.0/8", "cannot hold endpoints"),
    ],
)
def test_a_map_that_is_not_one_to_one_is_refused(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        address_map(text)


@st.composite
def pairs(draw):
    prefix = draw(st.integers(28, 31))
    return tuple(
        IPv4Network((f"10.0.{third}.{draw(st.integers(0, 31))}", prefix), strict=False) for third in (0, 1)
    )


@settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(st.lists(pairs(), max_size=4, unique_by=lambda pair: pair[0]))
def test_a_map_is_accepted_exactly_when_no_two_addresses_meet(ranges):
    images = {}
    for source, target in sorted(ranges, key=lambda pair: pair[0].prefixlen):
        images.update(zip(map(str, source), map(str, target), strict=True))
    texts = [(str(source), str(target)) for source, target in ranges]
    if len(set(images.values())) < len(images):
        with pytest.raises(ValueError, match="both mapped into"):
            AddressMap.of(texts)
    else:
        nat = AddressMap.of(texts)
        assert {ip: nat.translate(ip) for ip in images} == images
