from negsync.cloudcache.patch_queue import PatchQueue
from negsync.model.cloud import BackendServiceRef
from negsync.plan.observed import BackendState, Freshness
from tests.support.stepped import SteppedClock


def test_a_subscriber_that_is_woken_and_never_plans_loses_its_place():
    clock, woken = SteppedClock(), []
    queue = PatchQueue(woken.append, clock)
    old, new = (
        BackendState(ref=BackendServiceRef("lb"), freshness=Freshness.FRESH, revision=n) for n in (1, 2)
    )
    for subscriber in ("broken", "web"):
        queue.planned(subscriber, old, new, waits=True)
    queue.planned("web", new, new, waits=True)
    assert (woken, queue.start("web", new)) == (["broken"], False)

    clock.sleep(6)
    queue.advance(new)
    queue.planned("web", new, new, waits=True)
    assert (woken, queue.start("web", new)) == (["broken", "web"], True)
