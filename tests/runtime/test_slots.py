import pytest

from negsync.cloudcache.dispatcher import Threads, holder_of
from negsync.model.objects import Key
from negsync.runtime.scheduler import MAX_THREADS
from negsync.runtime.slots import Slots


def holder(zone, namespace, name="web", project="project"):
    return holder_of(project, zone, Key(namespace, name))


def fill(slots, holders):
    """The holders take turns until none has room."""
    while holders := [each for each in holders if slots.has_room(each)]:
        for holder in holders:
            if slots.has_room(holder):
                slots.take(holder)


@pytest.mark.parametrize("size", [100, 360, 480])
@pytest.mark.parametrize(
    ("zones", "namespaces", "services", "newcomer"),
    [
        ("a", "n", "s", ("a", "n", "other")),
        ("a", "n", range(500), ("a", "other", "s")),
        ("abc", "n", range(500), ("a", "other", "s")),
        ("ab", range(20), "s", ("a", "other", "s")),
        ("a", range(500), "s", ("b", "other", "s")),
    ],
    ids=["one Service", "a namespace in one zone", "one namespace", "many namespaces", "one zone"],
)
def test_a_group_takes_most_slots_but_leaves_room_for_others(size, zones, namespaces, services, newcomer):
    slots = Slots(size, 0, 1 / 24, 1 / 12, 1)
    fill(slots, [holder(zone, space, name) for name in services for space in namespaces for zone in zones])
    assert 0.45 * size <= slots.used < size
    assert slots.has_room(holder(*newcomer))


def test_many_groups_fill_every_slot_and_no_more():
    slots = Slots(24, 1, 1)
    fill(slots, [(each, each) for each in range(100)])
    assert slots.used == 24
    slots.give_back((0, 0))
    assert slots.has_room(("new", "new"))


def test_targets_that_hung_leave_a_quarter_of_the_slots_until_a_call_returns_in_time():
    slots, namespaces = Slots(8, 2), [(each,) for each in range(20)]
    for namespace in namespaces:
        slots.take(namespace)
        slots.give_back(namespace, hung=True)
    fill(slots, namespaces)
    assert (slots.used, slots.has_room(("other",))) == (6, True)

    slots.give_back(namespaces[0])
    slots.take(namespaces[-1])
    assert (slots.has_room(namespaces[0]), slots.has_room(namespaces[-2])) == (True, False)


@pytest.mark.parametrize("zones", range(2, 13))
@pytest.mark.parametrize("pool", ["reads", "writes"])
def test_all_other_zones_leave_a_thread_to_the_last(zones, pool):
    slots = getattr(Threads(zones), pool)
    for zone in range(zones - 1):
        fill(slots, [holder(zone, namespace) for namespace in range(50)])
    assert slots.has_room(holder("last", 0))


@pytest.mark.parametrize("zones", range(1, 7))
@pytest.mark.parametrize("pool", ["reads", "writes"])
def test_neither_a_project_nor_a_zone_of_every_project_takes_all_threads(zones, pool):
    slots = getattr(Threads(zones, projects=40), pool)
    fill(slots, [holder(zone, space) for zone in ("global", *range(zones)) for space in range(50)])
    assert all(slots.has_room(holder(zone, 0, project="other")) for zone in range(zones))

    slots = getattr(Threads(zones, projects=40), pool)
    fill(slots, [holder(0, 0, project=project) for project in range(40)])
    assert all(slots.has_room(holder(1, 0, project=project)) for project in range(40))


def test_the_pools_leave_threads_for_the_schedulers_other_jobs():
    assert sum(pool.size for pool in vars(Threads(3)).values()) <= MAX_THREADS - 4
