from negsync.runtime.fair_queue import FairQueue


def queue_of(*names):
    """Each letter of a name is one level of its path."""
    queue = FairQueue()
    for name in names:
        queue.put(tuple(name), name)
    return queue


def test_every_level_takes_turns():
    queue = queue_of("ax1", "ax2", "ax3", "ay1", "bx1", "bx2")
    assert list(iter(queue.pop, None)) == ["ax1", "bx1", "ay1", "bx2", "ax2", "ax3"]
    assert len(queue) == 0


def test_a_branch_that_is_refused_keeps_its_turn():
    queue = queue_of("a1", "b1", "b2")
    assert queue.pop(lambda path: path[0] != "a") == "b1"
    assert queue.pop(lambda path: False) is None
    assert list(iter(queue.pop, None)) == ["a1", "b2"]


def test_a_replacement_keeps_its_place_and_a_removal_leaves_no_branch():
    queue = queue_of("a1", "b1", "c1")
    queue.put(("a", "1"), "newer")
    assert queue.remove(("b", "1")) == "b1"
    assert list(iter(queue.pop, None)) == ["newer", "c1"]
