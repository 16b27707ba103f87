import json

import pytest

from negsync.model import keys
from negsync.model.objects import Key
from negsync.plan.inputs import OtherServices
from negsync.plan.ownership import resolve_ownership
from tests.plan.tables import UID, ZONE, given, marker, neg, service

ASKING, LISTING = service({80: "web"}, created=2), service({80: "web"}, {80: "web"}, created=2)
SIBLING = Key("shop", "api")
GO = {
    "description": "",
    "annotations": {"created-by": "k8s-hybrid-neg-controller", "k8s-service": "shop/web"},
}
LENT = {"flags": {"allow-adopt": "shop=web"}}


def rival(created, ports=None):
    other = service({80: "web"} if ports is None else ports, key=SIBLING, created=created)
    return {"others": OtherServices({"web": [other] if ports is None else []}, by_key={SIBLING: other})}


def claiming(uid):
    claims = json.dumps({"claims": {"web": uid}})
    return service({80: "web"}, {80: "web"}, annotations={keys.UNLISTED_STATUS: claims})


CASES = {
    "marked": (ASKING, neg("web"), {}, "owned"),
    "another cluster's": (
        LISTING,
        neg("web", description=marker(uid="other")),
        {},
        "other to the --take-over",
    ),
    "another namespace's": (ASKING, neg("web", description=marker(Key("bank", "web"))), {}, "bank/web"),
    "a sibling's": (
        LISTING,
        neg("web", description=marker(SIBLING)),
        rival(3),
        "belongs to Service shop/api",
    ),
    "inherited": (ASKING, neg("web", description=marker(SIBLING)), rival(1, ports={}), "owned"),
    "a sibling in error": (ASKING, neg("web", description=marker(SIBLING)), rival(1, ports="{"), "shop/api"),
    "unmarked": (LISTING, neg("web", description=""), {}, "shop=web to the --allow-adopt"),
    "lent": (ASKING, neg("web", description=""), LENT, "borrowed"),
    "lent, an older rival": (
        ASKING,
        neg("web", description=""),
        LENT | rival(1),
        "is used by Service shop/api",
    ),
    "lent, listed": (LISTING, neg("web", description=""), LENT | rival(1), "borrowed"),
    "lent, rivals unknown": (
        ASKING,
        neg("web", description=""),
        LENT | {"others": OtherServices(loaded=False)},
        "undecided",
    ),
    "Go, listed": (LISTING, neg("web", 9, **GO), {}, "may be another cluster's"),
    "Go, claimed": (claiming(UID), neg("web", 9, **GO), {}, "owned"),
    "Go, claimed elsewhere": (claiming("other"), neg("web", 9, **GO), {}, "may be another cluster's"),
    "Go, empty": (ASKING, neg("web", **GO), {}, "owned"),
    "Go, one of our endpoints": (ASKING, neg("web", 1, 9, **GO), {}, "owned"),
    "Go, unread": (ASKING, neg("web", 1, endpoints=None, **GO), {}, "undecided"),
    "Go, a twin's": (ASKING, neg("web", 9, **GO), {}, "may be another cluster's"),
    "another cluster's, in another zone": (
        ASKING,
        neg("web", description=marker(uid="x"), zone="far"),
        {},
        "missing",
    ),
    "not yet made, an older rival": (ASKING, neg("other"), rival(1), "is wanted by Service shop/api too"),
    "not yet made, a younger rival": (ASKING, neg("other"), rival(3), "missing"),
}


@pytest.mark.parametrize(("service", "state", "options", "expected"), CASES.values(), ids=CASES)
def test_who_may_write_a_neg(service, state, options, expected):
    owner = resolve_ownership(given(service, state, **options), "web")
    found = {
        "borrowed": owner.borrowed,
        "owned": owner.writable,
        "undecided": owner.undecided,
        "missing": owner.missing,
    }
    if ZONE in owner.conflicts:
        assert expected in owner.conflicts[ZONE].message and not owner.writable
    else:
        assert next(word for word, zones in found.items() if ZONE in zones) == expected
