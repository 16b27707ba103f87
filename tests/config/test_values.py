import pytest

from negsync.config.grants import address_grants, grants, name_grants
from negsync.config.values import duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("100ms", 0.1), ("1.5s", 1.5), ("30s1m", 90), ("1h2m3s4ms", 3723.004), ("8760h", 365 * 86400)],
)
def test_a_duration_is_read_as_seconds(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize("text", ["", "10", "-1s", "-0", "1m-1s", "1 s", "1S", "1.2.3s", "10mm"])
def test_text_that_is_no_duration_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="is not a duration such as 500ms"):
        duration(text)


@pytest.mark.parametrize("text", ["8760h1s", "9" * 20 + "h", "9" * 400 + "s"])
def test_a_duration_of_more_than_a_year_is_refused(text):
    with pytest.raises(ValueError, match="is more than a year"):
        duration(text)


def test_a_grant_can_name_the_namespace_that_it_is_for():
    granted = grants("team-*={namespace}-*")
    assert granted.cover("team-a", "team-a-web")
    assert not granted.cover("team-a", "team-b-web")
    assert not granted.cover("shop", "shop-web")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("10.0.0.0/16", "is not a pair such as shop=10.0.0.0/16"),
        ("shop=10.0.0.0/33", "'10.0.0.0/33' is not an IPv4 range such as"),
        ("shop=10.0/16", "'10.0/16' is not an IPv4 range"),
        ("shop=fd00::/8", "'fd00::/8' is not an IPv4 range"),
        ("shop=10.0.3.1/16", "write 10.0.0.0/16, or 10.0.3.1/32"),
    ],
)
def test_a_bad_address_range_is_refused_with_the_right_form(text, words):
    with pytest.raises(ValueError, match=words):
        address_grants(text)


def test_an_address_range_includes_both_of_its_ends():
    ips = ["9.255.255.255", "10.0.0.0", "10.0.255.255", "10.1.0.0"]
    assert address_grants("shop=10.0.0.0/16").uncovered("shop", ips) == {ips[0], ips[3]}


@pytest.mark.parametrize(
    "entry", ["*={Namespace}-*", "*=${namespace}-*", "{namespace}=shop-*", "Shop=shop-*"]
)
def test_a_grant_of_names_that_can_match_nothing_is_refused(entry):
    with pytest.raises(ValueError, match="can match no name"):
        name_grants(f"*={{namespace}}-[a-z]*,{entry}")
