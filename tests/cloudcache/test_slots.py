import pytest

from negsync.cloudcache.slots import Slots
from negsync.model.objects import Key


def fill(slots, holders):
    while holder := next((each for each in holders if slots.has_room(*each)), None):
        slots.take(*holder)


@pytest.mark.parametrize("size", [16, 24, 32, 480])
@pytest.mark.parametrize(
    ("namespaces", "services", "zones", "newcomer"),
    [
        ("n", "s", "a", (Key("n", "other"), "a")),
        ("n", range(500), "a", (Key("n", "other"), "b")),
        ("n", range(500), "abc", (Key("other", "s"), "a")),
        (range(500), "s", "a", (Key("other", "s"), "b")),
    ],
    ids=["one Service", "a namespace in one zone", "one namespace", "one zone"],
)
def test_a_group_takes_most_slots_but_leaves_room_for_others(size, namespaces, services, zones, newcomer):
    slots = Slots(size)
    fill(slots, [(Key(space, name), zone) for space in namespaces for name in services for zone in zones])
    assert size / 2 <= slots.used < size
    assert slots.has_room(*newcomer)


@pytest.mark.parametrize(("size", "namespaces"), [(24, 5), (320, 2), (320, 40), (480, 40)])
def test_namespaces_that_hold_many_leave_the_last_slots_to_one_that_holds_few(size, namespaces):
    slots = Slots(size)
    holders = [(Key(space, name), zone) for name in range(10) for zone in "ab" for space in range(namespaces)]
    for holder in holders * 10:
        if slots.has_room(*holder):
            slots.take(*holder)
    assert slots.used == size * 7 / 8
    for zone in "ab":
        assert slots.has_room(Key("quiet", "web"), zone)
        slots.take(Key("quiet", "web"), zone)


def test_many_groups_fill_every_slot_and_no_more():
    slots = Slots(24)
    fill(slots, [(Key(each, "web"), each) for each in range(100)])
    assert slots.used == 24
    slots.give_back(Key(0, "web"), 0)
    assert slots.has_room(Key("new", "web"), "zone")
