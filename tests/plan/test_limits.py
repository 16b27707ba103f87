"""The limits for tenants, and protected Services."""

import pytest
from msgspec.structs import replace

from negsync.annotations.names import generated_name
from negsync.annotations.spec import wants
from negsync.model import keys
from negsync.model.objects import Key
from negsync.plan.inputs import OtherServices
from negsync.plan.result import Memory
from negsync.plan.service import plan_service
from tests.plan.tables import ACTIVE, RELEASING, WEB, given, neg, phases, plan, reasons, service, writes
from tests.plan.test_backends import GRANT, JOIN, LB, entry, lb

OWN_PREFIX = {"allow-neg-name": "*={namespace}-*"}
GENERATED = generated_name("prod1", WEB, 80)
# Each has the Service, its NEGs, and the writes. None stands for NotAllowed and no write.
NAMES = {
    "covered": (service({80: "shop-web"}), [], ["create shop-web"]),
    "another namespace's": (service({80: "bank-web"}), [], None),
    "generated": (service({80: None}), [], [f"create {GENERATED}"]),
    "generated, and written out": (service({80: GENERATED}), [], [f"create {GENERATED}"]),
    "generated for another cluster": (service({80: generated_name("prod2", WEB, 80)}), [], None),
    "generated for another Service": (
        service({80: generated_name("prod1", Key("bank", "web"), 80)}),
        [],
        None,
    ),
    "forged as listed": (service({80: "web"}, {80: "web"}), [], None),
    "forged as listed, and not named": (service({80: None}, {80: "web"}), [], None),
    "forged as being created": (service({80: "web"}, bindings=[("web", 80, ACTIVE)]), [], None),
    "exists": (service({80: "web"}, {80: "web"}), [neg("web")], ["attach web 1"]),
    "exists in another zone": (service({80: "web"}), [neg("web", 1, zone="far")], ["create web"]),
}


@pytest.mark.parametrize(("service", "negs", "expected"), NAMES.values(), ids=NAMES)
def test_which_names_may_be_created(service, negs, expected):
    made = plan(service, *negs, flags=OWN_PREFIX)
    assert (writes(made), "NotAllowed" in reasons(made)) == (expected or [], expected is None)
    assert bool(made.memory.owned) == (expected is not None)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"flags": OWN_PREFIX}, "NotAllowed"), ({"without_room": {"new"}}, "LimitExceeded")],
)
def test_a_refused_rename_leaves_the_old_name_active(options, reason):
    made = plan(service({80: "new"}, {80: "web"}), neg("web", 2), ready=(1, 2), **options)
    assert (writes(made), phases(made), reasons(made)) == (["attach web 1"], {"web": ACTIVE}, [reason])


def test_a_service_that_may_not_choose_a_name_does_not_keep_it_from_one_that_may():
    squatter = service({80: "shop-web"}, {80: "shop-web"}, key=Key("bank", "web"), created=1)
    others = OtherServices({"shop-web": [squatter]})
    asking = service({80: "shop-web"}, created=2)
    assert writes(plan(asking, others=others)) == []
    assert writes(plan(asking, others=others, flags=OWN_PREFIX)) == ["create shop-web"]


def test_a_name_that_has_lost_its_room_is_not_remembered_as_owned():
    before = given(service({80: "web"}), without_room={"web"})
    made = plan_service(replace(before, memory=Memory(owned={"web"})))
    assert (writes(made), made.memory.owned) == ([], set())


@pytest.mark.parametrize(
    ("grants", "attached", "expected"),
    [
        ("shop=10.0.0.0/31", (), ["attach web 1"]),
        ("shop=10.0.0.0/31", (2,), ["attach web 1"]),
        ("shop=10.0.0.0/31", (1, 2, 3), ["detach web 3"]),
        ("bank=10.0.0.0/8", (), []),
        ("s*=10.0.0.2,bank=10.0.0.1", (), ["attach web 2"]),
    ],
)
def test_an_address_out_of_range_is_neither_attached_nor_detached(grants, attached, expected):
    flags = {"allow-address-range": grants}
    made = plan(service({80: "web"}, {80: "web"}), neg("web", *attached), ready=(1, 2), flags=flags)
    assert (writes(made), reasons(made)) == (expected, ["EndpointsSkipped"])


def test_a_neg_whose_record_is_lost_is_still_known_by_addresses_that_are_out_of_range():
    made = plan(service({80: None}), neg("web", 1), flags={"allow-address-range": "bank=10.0.0.0/8"})
    assert (writes(made), phases(made)) == ([], {"web": ACTIVE})


def protected(ports, listed=None, annotations=None, **fields):
    return service(ports, listed, annotations={keys.PROTECTED: "true", **(annotations or {})}, **fields)


RELEASED = protected({}, bindings=[("web", 80, RELEASING)])
# Each has the Service, its NEGs, the writes, and whether a release is reported as held back.
PROTECTED = {
    "no annotation": (protected(None, {80: "web"}), [neg("web", 2)], ["attach web 1"], True),
    "one port": (
        protected({443: "tls"}, {80: "web", 443: "tls"}),
        [neg("web", 2), neg("tls", 1, 2)],
        ["attach web 1"],
        True,
    ),
    "no record either": (protected(None), [neg("web", 2)], ["attach web 1"], True),
    "no record, and empty": (protected(None), [neg("web")], [], True),
    "no record, beside a port with the same pods": (
        protected({443: "tls"}),
        [neg("web", 1, 2), neg("tls", 1, 2)],
        [],
        True,
    ),
    "moved to another port": (protected({443: "web"}, {80: "web"}), [neg("web", 1, 2)], [], False),
    "renamed": (
        protected({80: "new"}, {80: "web"}),
        [neg("web", 1, 2), neg("new", 1, 2)],
        ["delete web"],
        False,
    ),
    "released before": (RELEASED, [neg("web")], [], False),
    "deleted": (protected({80: "web"}, {80: "web"}, deleted=999.0), [neg("web", 1)], ["delete web"], False),
}


@pytest.mark.parametrize(("service", "negs", "expected", "held_back"), PROTECTED.values(), ids=PROTECTED)
def test_what_a_protected_service_keeps(service, negs, expected, held_back):
    made = plan(service, *negs, ready=(1, 2))
    assert (writes(made), reasons(made)) == (expected, ["Protected"] * held_back)
    assert made.active or not held_back


def test_only_what_a_protected_service_released_before_is_left_to_the_garbage_collector():
    assert wants(protected(None), "web", "prod1")
    assert not wants(RELEASED, "web", "prod1")
    assert not wants(protected(None, deleted=999.0), "web", "prod1")


@pytest.mark.parametrize(("annotations", "expected"), [(JOIN, []), ({}, ["Protected"])])
def test_a_protected_service_stays_in_its_backend_service(annotations, expected):
    asking = protected({80: "web"}, {80: "web"}, annotations, joined=[LB])
    made = plan(asking, neg("web", 1), backends=[lb(entry("web"))], flags=GRANT)
    assert (writes(made), reasons(made), made.memory.status.joined) == ([], expected, {LB})
