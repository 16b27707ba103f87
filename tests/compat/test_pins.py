"""The comparison itself: additions pass, and removals and changes fail."""

import pytest

from tests.compat.outputs import shape
from tests.compat.pins import RELEASES, broken

PINNED = {"flag": {"default": "4", "choices": ["a", "b"], "hidden": True}}


def test_there_is_a_release_to_compare_with():
    assert "0.1.0" in [release.name for release in RELEASES]


def test_additions_pass():
    more = {"default": "4", "choices": ["c", "b", "a"], "hidden": True, "repeats": True}
    assert broken(PINNED, {"flag": more, "other": {}}) == []


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"default": "5"}, "/flag/default was '4', and is now '5'"),
        ({"default": 4}, "/flag/default was '4', and is now 4"),
        ({"hidden": 1}, "/flag/hidden was True, and is now 1"),
        ({"choices": ["a"]}, "/flag/choices has lost 'b'"),
        ({"choices": "ab"}, "/flag/choices was ['a', 'b'], and is now 'ab'"),
    ],
)
def test_a_change_fails(change, complaint):
    assert broken(PINNED, {"flag": PINNED["flag"] | change}) == [complaint]


def test_a_removal_fails():
    assert broken(PINNED, {}) == ["/flag is gone"]


def test_json_may_gain_keys_and_enum_values_but_no_types():
    neg = {"port": 80, "role": "current"}
    pinned = shape([[neg]])
    assert not broken(pinned, shape([[neg, {"port": 81, "role": "new", "more": None}]]))
    for negs in ([], [neg | {"port": "80"}], [neg, neg | {"port": None}], [neg | {"role": "new"}]):
        assert broken(pinned, shape([negs]))
