import pytest

from negsync.runtime.fair_queue import FairQueue, Priority
from tests.support.manual_clock import ManualClock

URGENT = Priority.URGENT


def queue_of(*names):
    """Each letter of a name is one level of its path."""
    queue = FairQueue(ManualClock())
    for name in names:
        queue.put((URGENT, *name), name)
    return queue


def test_every_level_takes_turns():
    queue = queue_of("ax1", "ax2", "ax3", "ay1", "bx1", "bx2")
    assert list(iter(queue.pop, None)) == ["ax1", "bx1", "ay1", "bx2", "ax2", "ax3"]
    assert len(queue) == 0


def busy_queue(clock, branches):
    """Each branch has had ten turns, and has many items left."""
    queue = FairQueue(clock)
    for branch in branches:
        for item in range(100):
            queue.put((URGENT, branch, item), branch)
    for _ in range(10 * len(branches)):
        queue.pop()
    return queue


def turns(queue, count, **newcomers):
    for branch, items in newcomers.items():
        for item in range(items):
            queue.put((URGENT, branch, item), branch)
    return [queue.pop() for _ in range(count)]


def test_a_quiet_branch_gets_two_turns_in_three_beside_any_number_of_busy_ones():
    assert turns(busy_queue(ManualClock(), range(40)), 9, quiet=6).count("quiet") == 6


def test_a_busy_branch_is_never_shut_out():
    queue = busy_queue(ManualClock(), ["busy"])
    assert "busy" in turns(queue, 3, new=100)
    assert "busy" in turns(queue, 3)


@pytest.mark.parametrize(("rest", "first"), [(1, "new"), (600, "busy")])
def test_a_branch_that_was_empty_is_taken_for_busy_until_its_turns_have_faded(rest, first):
    clock = ManualClock()
    queue = busy_queue(clock, ["busy"])
    turns(queue, 90)
    clock.sleep(rest)
    assert turns(queue, 1, busy=1, new=1) == [first]


def test_a_quiet_branch_is_not_held_back_by_a_busy_group():
    queue = FairQueue(ManualClock(), grouping_level=1)
    for group, turns_taken in (("busier", 20), ("busy", 4)):
        for item in range(turns_taken + 1):
            queue.put((URGENT, group, "noisy", item), "noisy")
        for _ in range(turns_taken):
            queue.pop(lambda path, group=group: path[1:2] in ((), (group,)))
    queue.put((URGENT, "busier", "quiet", 0), "quiet")
    assert queue.pop() == "quiet"


def test_a_branch_that_is_refused_keeps_its_turn():
    queue = queue_of("a1", "b1", "b2")
    assert queue.pop(lambda path: "a" not in path) == "b1"
    assert queue.pop(lambda path: False) is None
    assert list(iter(queue.pop, None)) == ["a1", "b2"]


def test_a_replacement_keeps_its_place_and_a_removal_leaves_no_branch():
    queue = queue_of("a1", "b1", "c1")
    queue.put((URGENT, "a", "1"), "newer")
    assert queue.remove((URGENT, "b", "1")) == "b1"
    assert list(iter(queue.pop, None)) == ["newer", "c1"]


def test_higher_priorities_go_first_but_shut_out_no_lower_one():
    queue = FairQueue(ManualClock())
    priorities = (URGENT, Priority.NORMAL, Priority.BACKGROUND)
    for priority in reversed(priorities):
        for item in range(200):
            queue.put((priority, item), priority)
    order = [queue.pop() for _ in range(110)]
    assert order[:3] == [URGENT, URGENT, Priority.NORMAL]
    assert [order.count(each) for each in priorities] == [67, 33, 10]
