import pytest

from negsync.model.cloud import Change, NegRef, Verb
from negsync.model.errors import CloudError, Fault
from negsync.plan.observed import BatchState, Failure, Freshness, PendingOperation
from negsync.plan.service import plan_service
from tests.plan.tables import NOW, ZONE, at, being_deleted, given, neg, plan, reasons, service, writes

SYNCED = service({80: "web"}, listed={80: "web"})


def pending(verb, host, age):
    return (PendingOperation(Change(verb, NegRef(ZONE, "web"), at(host)), at(host), accepted=NOW - age),)


def attaches(**fields):
    return {Verb.ATTACH: BatchState(**fields)}


def denied(retry_in):
    return {Verb.ATTACH: Failure(CloudError(Fault.DENIED, "no"), 1, True, NOW + retry_in)}


CASES = {
    "in sync": (neg("web", 1), {}, []),
    "a new pod": (neg("web", 1), {"ready": [1, 2]}, ["attach web 2"]),
    "a replaced pod": (neg("web", 1, 2), {"ready": [1, 3]}, ["attach web 3", "detach web 2"]),
    "endpoints unknown": (neg("web", 1, 2), {"ready": [1, 3], "source": {"unknown": "x"}}, ["attach web 3"]),
    "a pod in doubt": (neg("web", 1, 2), {"source": {"doubtful": at(2)}}, []),
    "the last terminating pod": (neg("web", 2), {"source": {"serving": at(2)}}, ["attach web 1"]),
    "another terminating pod": (neg("web", 1, 2), {"source": {"serving": at(2)}}, ["detach web 2"]),
    "its replacement's NEG is going": (being_deleted(neg("web", 1, 2)), {"source": {"serving": at(2)}}, []),
    "contents unread": (neg("web", endpoints=None), {}, []),
    "contents stale": (neg("web", 2, freshness=Freshness.STALE), {}, []),
    "size suspect": (neg("web", freshness=Freshness.SUSPECT), {}, ["attach web 1"]),
    "attach in flight": (neg("web", pending=pending(Verb.ATTACH, 1, 1)), {}, []),
    "back during its detach": (neg("web", 1, pending=pending(Verb.DETACH, 1, 1)), {}, []),
    "back during its drain": (neg("web", 1, pending=pending(Verb.DETACH, 1, 6)), {}, ["attach web 1"]),
    "paced": (neg("web", batches=attaches(last_sent=NOW - 0.5)), {}, []),
    "backing off": (neg("web", failures=denied(1)), {}, []),
    "backoff over": (neg("web", failures=denied(0)), {}, ["attach web 1"]),
    "halves of a refused batch": (
        neg("web", batches=attaches(suspects=(at(1, 2), at(3)))),
        {"ready": [1, 2, 3, 4]},
        ["attach web 4", "attach web 1,2", "attach web 3"],
    ),
}


@pytest.mark.parametrize(("state", "options", "expected"), CASES.values(), ids=CASES)
def test_the_writes(state, options, expected):
    assert writes(plan(SYNCED, state, **options)) == expected


@pytest.mark.parametrize(
    ("state", "changed", "urgent"),
    [
        (neg("web", 1), True, []),
        (neg("web", 1, check_at=NOW), True, [False]),
        (neg("web", 1, endpoints=None), False, [False]),
        (neg("web", 1, endpoints=None), True, [True]),
        (neg("web", 1, 2, endpoints=None), False, [True]),
        (neg("web", 1, freshness=Freshness.SUSPECT), False, [True]),
    ],
)
def test_a_read_is_urgent_only_when_something_is_likely_to_be_wrong(state, changed, urgent):
    assert [read.urgent for read in plan(SYNCED, state, changed=changed).reads] == urgent


def test_a_write_that_is_held_back_is_reported_and_planned_again_when_it_falls_due():
    made = plan(SYNCED, neg("web", failures=denied(30)))
    assert (reasons(made), made.requeue_at) == (["PermissionDenied"], NOW + 30)
    assert made.permits(Change(Verb.ATTACH, NegRef(ZONE, "web"), at(1)))
    assert not made.permits(Change(Verb.DETACH, NegRef(ZONE, "web"), at(1)))


def test_planning_changes_nothing_and_gives_the_same_frozen_plan_again():
    inputs = given(SYNCED, neg("web", 1, 2), ready=[1, 3])
    before, first = repr(inputs), plan_service(inputs)
    assert (plan_service(inputs), repr(inputs)) == (first, before)
    with pytest.raises(AttributeError, match="immutable"):
        first.steps = ()


def test_a_neg_that_may_be_gone_holds_no_replacement():
    assert neg("web", 1).surely_attached() == at(1)
    assert neg("web", 1, freshness=Freshness.UNCONFIRMED).surely_attached() == at()
