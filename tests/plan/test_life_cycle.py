from itertools import product

import pytest

from negsync.annotations.names import generated_name
from negsync.annotations.status import Binding, Phase, Status, read_status
from negsync.model import keys
from negsync.plan.lifecycle.bindings import TRANSITIONS, Event
from negsync.plan.observed import Freshness
from tests.plan.tables import (
    ACTIVE,
    NOW,
    RELEASING,
    REPLACED,
    WEB,
    being_deleted,
    neg,
    phases,
    plan,
    service,
    writes,
)

AUTO = generated_name("prod1", WEB, 80)
LISTED = {80: "old"}
RELEASED = [("old", 80, RELEASING)]

# Each has the Service, its NEGs, and the phases and writes that are planned.
CASES = {
    "new": (service({80: "web"}), [], {"web": ACTIVE}, ["create web"]),
    "new with no name": (service({80: None}), [], {AUTO: ACTIVE}, [f"create {AUTO}"]),
    "the listed name stands": (service({80: None}, LISTED), [neg("old", 1)], {"old": ACTIVE}, []),
    "moved to another port": (service({443: "old"}, LISTED), [neg("old", 1)], {"old": ACTIVE}, []),
    "renamed": (
        service({80: "new"}, LISTED),
        [neg("old")],
        {"old": REPLACED, "new": ACTIVE},
        ["attach old 1", "create new"],
    ),
    "renamed and filled": (
        service({80: "new"}, LISTED),
        [neg("old", 1), neg("new", 1)],
        {"old": REPLACED, "new": ACTIVE},
        ["delete old"],
    ),
    "renamed to a NEG that is still being deleted": (
        service({80: "new"}, LISTED),
        [neg("old", 1), being_deleted(neg("new", 1))],
        {"old": REPLACED, "new": ACTIVE},
        [],
    ),
    "renamed to a NEG that may be gone": (
        service({80: "new"}, LISTED),
        [neg("old", 1), neg("new", 1, freshness=Freshness.UNCONFIRMED)],
        {"old": REPLACED, "new": ACTIVE},
        [],
    ),
    "rename finished": (service({80: "new"}, LISTED), [neg("new", 1)], {"new": ACTIVE}, []),
    "removed": (service({}, LISTED), [neg("old", 1)], {"old": RELEASING}, ["delete old"]),
    "deleted": (service(LISTED, LISTED, deleted=NOW), [neg("old", 1)], {"old": RELEASING}, ["delete old"]),
    "release finished": (service({}, LISTED, RELEASED), [], {}, []),
    "annotation in error": (service("{", LISTED), [neg("old")], {"old": ACTIVE}, ["attach old 1"]),
    "port name unresolved": (
        service({"gone": None}, LISTED),
        [neg("old", 1)],
        {"old": ACTIVE},
        ["detach old 1"],
    ),
    "released, port exposed again": (
        service({80: "new"}, LISTED, RELEASED),
        [neg("old", 1), neg("new", 1)],
        {"old": RELEASING, "new": ACTIVE},
        ["delete old"],
    ),
    "released, asked for again": (
        service(LISTED, None, RELEASED),
        [neg("old")],
        {"old": ACTIVE},
        ["attach old 1"],
    ),
    "released, annotation in error": (service("{", None, RELEASED), [neg("old", 1)], {"old": RELEASING}, []),
    "released, left to the collector": (
        service({80: "new"}, {80: "new"}, [(AUTO, 80, RELEASING)]),
        [neg(AUTO), neg("new", 1)],
        {AUTO: RELEASING, "new": ACTIVE},
        [],
    ),
    "record lost, same endpoints": (service({80: None}), [neg("old", 1)], {"old": ACTIVE}, []),
    "record lost, same port number": (
        service({80: None}),
        [neg("old", 2)],
        {"old": ACTIVE},
        ["attach old 1", "detach old 2"],
    ),
    "record lost, and renamed": (
        service({80: "new"}),
        [neg("old", 1)],
        {"old": REPLACED, "new": ACTIVE},
        ["create new"],
    ),
    "record lost, contents unread": (service({80: None}), [neg("old", 1, endpoints=None)], {}, []),
    "not on a whole record": (
        service({80: "new"}, {80: "new"}),
        [neg("old", 2), neg("new", 1)],
        {"old": RELEASING, "new": ACTIVE},
        ["delete old"],
    ),
}


@pytest.mark.parametrize(("service", "negs", "expected_phases", "expected_writes"), CASES.values(), ids=CASES)
def test_the_phases_and_their_writes(service, negs, expected_phases, expected_writes):
    made = plan(service, *negs, flags={"handover-timeout": "0s"})
    assert (phases(made), sorted(writes(made))) == (expected_phases, sorted(expected_writes))


def test_the_table_covers_every_phase_and_event():
    assert set(TRANSITIONS) == set(product(Phase, Event))


@pytest.mark.parametrize(
    ("service", "waits"),
    [
        (service({}, LISTED), True),
        (service({}, LISTED, RELEASED), False),
        (service(LISTED, LISTED, RELEASED), True),
        (service(LISTED, LISTED), False),
        (service(LISTED, LISTED, deleted=NOW), False),
    ],
)
def test_a_release_begins_and_is_called_off_only_once_that_is_stored(service, waits):
    assert [step.record_first for step in plan(service, neg("old")).steps] == [waits]


def test_a_service_in_sync_stores_no_phase():
    made = plan(synced := service(LISTED, LISTED), neg("old", 1))
    assert made.memory.status.changes_to(synced) == {}
    assert keys.UNLISTED_STATUS not in synced.annotations


def test_the_stored_form_of_a_phase():
    status = Status(bindings={"old": Binding("old", 80, RELEASING)})
    text = status.annotations()[keys.UNLISTED_STATUS]
    assert text == '{"negs":[],"bindings":[{"name":"old","port":80,"phase":"Releasing"}]}'
    assert read_status({keys.UNLISTED_STATUS: text}) == status


@pytest.mark.parametrize("bindings", ["null", "7", "[7]", '[{"name":"old","port":1e999,"phase":"Later"}]'])
def test_phases_that_cannot_be_read_leave_the_rest_of_the_record(bindings):
    text = f'{{"negs":[{{"zone":"a","name":"old","port":80}}],"bindings":{bindings}}}'
    assert read_status({keys.UNLISTED_STATUS: text}).bindings == {"old": ("old", 80, REPLACED)}
