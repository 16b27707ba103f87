import json

import pytest

from negsync.model import keys
from negsync.model.cloud import BackendService, BackendServiceRef, Patch
from negsync.plan.observed import BackendState, Freshness
from tests.plan.tables import ZONE, marker, neg, plan, reasons, service

LB = BackendServiceRef("lb")
JOIN = {keys.BACKENDS: json.dumps({"backend_services": {"80": [{"name": "lb", "max_rate_per_endpoint": 5}]}})}
GRANT = {"allow-backend-service": "shop=lb"}


def entry(name, capacity=1.0, description=marker()):  # noqa: B008
    group = (
        f"https://www.googleapis.com/compute/v1/projects/project/zones/{ZONE}/networkEndpointGroups/{name}"
    )
    limits = {"balancingMode": "RATE", "maxRatePerEndpoint": 5.0, "capacityScaler": capacity}
    return {"group": group, "description": description, **limits}


def lb(*entries, freshness=Freshness.FRESH):
    state = BackendState(ref=LB, ever_read=True, freshness=freshness)
    return state.showing(BackendService("print", entries), 0.0)


def asking(name, annotations=JOIN):
    return service({80: name} if name else {}, {80: "web"}, annotations=annotations, joined=[LB])


THEIRS = entry("theirs", description="")
MACHINES = {"group": f"projects/project/zones/{ZONE}/instanceGroups/vms"}
MANY = [entry(f"theirs{number}", description="") for number in range(50)]
# Each has the Service, its NEGs, the backend service, and its entries after the PATCH if there is one.
CASES = {
    "joins": (asking("web"), [neg("web", 1)], lb(THEIRS), [THEIRS, entry("web")]),
    "joined": (asking("web"), [neg("web", 1)], lb(entry("web", 0.5)), None),
    "stale": (asking("web"), [neg("web", 1)], lb(freshness=Freshness.STALE), None),
    "someone else's entry": (asking("web", {}), [neg("web", 1)], lb(entry("web", description="")), None),
    "no longer asked": (asking("web", {}), [neg("web", 1)], lb(THEIRS, entry("web")), [THEIRS]),
    "annotation in error": (asking("web", {keys.BACKENDS: "{"}), [neg("web", 1)], lb(entry("web")), None),
    "renamed": (
        asking("new"),
        [neg("web", 1), neg("new")],
        lb(entry("web", 0.5)),
        [entry("web", 0.5), entry("new", 0.5)],
    ),
    "renamed, joined": (asking("new"), [neg("web", 1), neg("new")], lb(entry("web"), entry("new")), None),
    "renamed, working": (
        asking("new"),
        [neg("web", 1), neg("new", 1)],
        lb(entry("web"), entry("new")),
        [entry("new")],
    ),
    "released, not drained": (asking(None), [neg("web", 1)], lb(entry("web")), None),
    "released, drained": (asking(None), [neg("web")], lb(entry("web")), []),
    "the 50th": (asking("web"), [neg("web", 1)], lb(*MANY[1:]), [*MANY[1:], entry("web")]),
    "the 51st": (asking("web"), [neg("web", 1)], lb(*MANY), None),
    "renamed at the limit": (
        asking("new"),
        [neg("web", 1), neg("new", 1)],
        lb(*MANY[1:], entry("web")),
        None,
    ),
    "released past the limit": (asking(None), [neg("web")], lb(*MANY, entry("web")), MANY),
    "renamed beside instance groups": (
        asking("new"),
        [neg("web", 1), neg("new", 1)],
        lb(MACHINES, entry("web")),
        None,
    ),
    "released beside instance groups": (asking(None), [neg("web")], lb(MACHINES, entry("web")), [MACHINES]),
    "released, the rest at 0": (asking(None), [neg("web")], lb(entry("web"), entry("x", 0, "")), None),
}


@pytest.mark.parametrize(("service", "negs", "state", "expected"), CASES.values(), ids=CASES)
def test_the_entries_of_a_backend_service(service, negs, state, expected):
    steps = plan(service, *negs, backends=[state], flags=GRANT).steps
    patches = [list(step.write.backends) for step in steps if isinstance(step.write, Patch)]
    assert patches == ([] if expected is None else [expected])


def test_without_a_grant_a_backend_service_is_neither_read_nor_written():
    made = plan(asking("web"), neg("web", 1), backends=[lb(freshness=Freshness.STALE)])
    assert (made.steps, made.reads, reasons(made)) == ((), (), ["BackendServiceError"])
