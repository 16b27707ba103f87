"""One table of cases for the hold policies: when each applies, when it does not, and for how long.

Every case starts with pod `old` ready and working at 10.0.0.1:8080. It then changes the `Scene`, and says
which policy keeps that endpoint attached, and for how many seconds.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pytest
from msgspec.structs import replace

from negsync.endpoints.readiness import Readiness
from negsync.endpoints.snapshot import Snapshot
from negsync.model import keys
from negsync.model.address_map import AddressMap
from negsync.model.cloud import EVERY_BACKEND_SERVICE, BackendService, BackendServiceRef
from negsync.model.objects import Key, Slice, SliceEndpoint, SlicePort
from negsync.plan.endpoints import holds
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.endpoints.table import Phase
from negsync.plan.observed import NEVER, BackendState, UnseenDrain
from negsync.plan.result import Memory
from negsync.plan.service import plan_service
from tests.plan.tables import NOW, ZONE, at, given, marker, neg, service, writes

(ADDRESS,) = at(1)
RETIRED_ZONE, FORMER_UID = "us-central1-b", "11111111-2222-3333-4444-555555555555"
HEALTHY, UNHEALTHY, DRAINING = ("HEALTHY",), ("UNHEALTHY",), ("DRAINING",)
GRACE, TIMEOUT, SETTLE, A_DAY = 5, 30, 10, 86400


def pod(name, host, **conditions):
    return SliceEndpoint((f"10.0.0.{host}",), zone=ZONE, pod=name, **conditions)


OLD, NEW = pod("old", 1), pod("new", 2)
UNREADY, STARTING = pod("old", 1, ready=False), pod("new", 2, ready=False)
TERMINATING = pod("old", 1, ready=False, serving=True, terminating=True)
STOPPED = pod("old", 1, ready=False, serving=False, terminating=True)
STRANGER = pod("stranger", 1, ready=False)


@dataclass
class Scene:
    # What the EndpointSlice lists. None means that it was deleted, and that an empty one is left.
    pods: list[SliceEndpoint] | None
    # By the last number of each attached address, the health that is shown for it.
    attached: Mapping[int, tuple[str, ...]] = field(default_factory=lambda: {1: ()})
    # The same for the NEG of a zone that is no longer configured. The case is then about that NEG.
    retired: Mapping[int, tuple[str, ...]] | None = None
    # The pods that have the address outside the Service's slices, if that is known.
    owners: Mapping[str, Readiness] | None = None
    annotations: Mapping[str, str] = field(default_factory=dict)
    flags: Mapping[str, str] = field(default_factory=dict)
    slice_port: str = "http"
    slices_synced: bool = True
    has_port: bool = True
    taken_over: bool = False
    # The leader has just started, so it has not seen the usual start.
    new_leader: bool = False
    # The NEG has an open detach that an earlier leader began.
    open_detach: bool = False


FAIL_OPEN, PROTECTED = {keys.FAIL_OPEN: "true"}, {keys.PROTECTED: "true"}
NO_HANDOVER = {"handover-timeout": "0s"}
REPLACED, BOTH = {1: HEALTHY, 2: HEALTHY}, {1: (), 2: ()}
FORMER = {"taken_over": True, "new_leader": True}
MAY_DRAIN = {"open_detach": True, "new_leader": True}
LEAVES = None

# By policy, each case's scene, and the seconds for which that policy holds the endpoint.
# LEAVES means that no policy does, and another policy's name means that it does instead.
CASES = {
    holds.endpoints_unknown: {
        "the slices cannot be read": (Scene([NEW], REPLACED, slices_synced=False), NEVER),
        "it is listed under a port name that the Service lost": (Scene([OLD], slice_port="web"), NEVER),
        "the slices are known": (Scene([NEW], REPLACED), LEAVES),
    },
    holds.protected_port: {
        "the pod is ready on another port": (Scene([OLD], has_port=False, annotations=PROTECTED), NEVER),
        "the pod has stopped": (Scene([STOPPED], has_port=False, annotations=PROTECTED), "among_the_last"),
        "the Service is not protected": (Scene([OLD], has_port=False), "among_the_last"),
    },
    holds.waiting_to_move: {
        "the other half is moving": (Scene([OLD, NEW], {2: UNHEALTHY}, retired=REPLACED), NEVER),
        "the other half has moved": (Scene([OLD, NEW], {2: HEALTHY}, retired={1: HEALTHY}), "moving"),
    },
    holds.moving: {
        "it is not in the new NEG": (Scene([OLD], {}, retired={1: HEALTHY}), NEVER),
        "it is unhealthy in the new NEG": (Scene([OLD], {1: UNHEALTHY}, retired={1: HEALTHY}), NEVER),
        "it is healthy in the new NEG": (Scene([OLD], {1: HEALTHY}, retired={1: HEALTHY}), LEAVES),
        "it is unhealthy in both": (
            Scene([OLD], {1: UNHEALTHY}, retired={1: UNHEALTHY}),
            "awaiting_replacement",
        ),
        "the handover is off": (
            Scene([OLD], {1: UNHEALTHY}, retired={1: HEALTHY}, flags=NO_HANDOVER),
            LEAVES,
        ),
    },
    holds.last_terminating: {
        "there is no other pod": (Scene([TERMINATING]), NEVER),
        "the ready pod is not attached": (Scene([TERMINATING, NEW]), NEVER),
        "a ready pod works": (Scene([TERMINATING, NEW], REPLACED), LEAVES),
        "it no longer serves": (Scene([STOPPED]), LEAVES),
    },
    holds.failing_open: {
        "no pod is ready": (Scene([UNREADY], annotations=FAIL_OPEN), NEVER),
        "another pod works": (Scene([UNREADY, NEW], REPLACED, annotations=FAIL_OPEN), LEAVES),
        "it has left the slices": (Scene([], annotations=FAIL_OPEN), "among_the_last"),
    },
    holds.former_cluster: {
        "this cluster has no pod": (Scene([], **FORMER), NEVER),
        "this cluster's pod is unhealthy": (Scene([NEW], {1: HEALTHY, 2: UNHEALTHY}, **FORMER), NEVER),
        "this cluster's pod works": (Scene([NEW], REPLACED, **FORMER), LEAVES),
        "it is unhealthy": (Scene([NEW], {1: UNHEALTHY}, **FORMER), LEAVES),
        "it was this cluster's pod": (Scene([], taken_over=True), "among_the_last"),
        "the NEG was not taken over": (Scene([], new_leader=True), "among_the_last"),
    },
    holds.unseen_drain: {
        "a detach is open, and no health is shown": (Scene([NEW], BOTH, **MAY_DRAIN), NEVER),
        "health is shown": (Scene([NEW], REPLACED, **MAY_DRAIN), "awaiting_replacement"),
        "no detach is open": (Scene([NEW], BOTH, new_leader=True), "awaiting_replacement"),
        "its pod is terminating": (Scene([TERMINATING, NEW], BOTH, **MAY_DRAIN), "awaiting_replacement"),
        "no pod has its address": (Scene([NEW], BOTH, owners={}, **MAY_DRAIN), "awaiting_replacement"),
    },
    holds.awaiting_replacement: {
        "it is healthy, and the new pod is not": (Scene([NEW], {1: HEALTHY, 2: UNHEALTHY}), NEVER),
        "it is healthy, and the new pod is unready": (Scene([STARTING], {1: HEALTHY}), NEVER),
        "its pod is still ready": (Scene([NEW], owners={"old": Readiness.READY}), NEVER),
        "its pod is terminating, and answers": (Scene([NEW], owners={"old": Readiness.SERVING}), NEVER),
        "its pod has been deleted": (Scene([NEW], {1: HEALTHY}, owners={}), LEAVES),
        "a terminating pod had its address before": (
            Scene([NEW], owners={"old": Readiness.READY, "stranger": Readiness.GONE}),
            NEVER,
        ),
        "it is terminating, and more load balancers find it healthy than the new pod": (
            Scene([TERMINATING, NEW], {1: HEALTHY * 2, 2: HEALTHY + UNHEALTHY}),
            NEVER,
        ),
        "it is terminating, and the same load balancers find the new pod healthy": (
            Scene([TERMINATING, NEW], {1: HEALTHY + UNHEALTHY, 2: HEALTHY + UNHEALTHY}),
            LEAVES,
        ),
        "it is not known to work": (Scene([NEW]), TIMEOUT),
        "the new pod is healthy": (Scene([NEW], REPLACED), LEAVES),
        "it is unhealthy": (Scene([NEW], {1: UNHEALTHY}), LEAVES),
        "it is draining": (Scene([NEW], {1: DRAINING}), LEAVES),
        "another pod has its address": (
            Scene([NEW], {1: HEALTHY}, owners={"stranger": Readiness.READY}),
            LEAVES,
        ),
        "the handover is off": (Scene([NEW], {1: HEALTHY}, flags=NO_HANDOVER), LEAVES),
    },
    holds.among_the_last: {
        "no pod is left": (Scene([]), GRACE),
        "--handover-timeout is shorter": (Scene([], flags={"handover-timeout": "2s"}), 2),
        "another pod has its address": (Scene([STRANGER]), LEAVES),
    },
    holds.unready_together: {
        "there is no other pod": (Scene([UNREADY]), GRACE),
        "the only ready pod is unhealthy": (Scene([UNREADY, NEW], {1: HEALTHY, 2: UNHEALTHY}), GRACE),
        "it had left the slices": (Scene([STARTING], owners={"old": Readiness.UNREADY}), GRACE),
        "another pod works": (Scene([UNREADY, NEW], REPLACED), LEAVES),
        "another pod has its address": (Scene([STRANGER]), LEAVES),
    },
    holds.slice_deleted: {
        "its slice is gone": (Scene(None, flags=NO_HANDOVER), GRACE),
        "its slice is empty": (Scene([], flags=NO_HANDOVER), LEAVES),
        "another pod has its address": (Scene(None, owners={"stranger": Readiness.READY}), LEAVES),
    },
}


def plan_scene(scene, now, memory):
    web = service({80: "web"}, {80: "web"}, annotations=scene.annotations)
    web = replace(web, selector={"app": "web"})
    web = web if scene.has_port else replace(web, ports=web.ports[1:])
    zones = {ZONE: scene.attached} | ({RETIRED_ZONE: scene.retired} if scene.retired else {})
    description = marker(uid=FORMER_UID) if scene.taken_over else marker()
    known = {"health_at": now, "unseen_drains": (UnseenDrain(frozenset(at(1, 2))),) * scene.open_detach}
    negs = [
        neg("web", *hosts, zone=zone, description=description, health=shown(hosts), **known)
        for zone, hosts in zones.items()
    ]
    flags = {"gate-settle": f"{SETTLE}s", "take-over": FORMER_UID, **scene.flags}
    owners = {ADDRESS.ip: scene.owners and {Key("shop", name): each for name, each in scene.owners.items()}}
    # One backend service holds the NEGs of both zones, so the retired one has no reason to go on following.
    refs = [each.ref for each in negs]
    listed = BackendService("", (), members={BackendServiceRef("lb", ""): frozenset(refs)})
    every = BackendState(
        ref=EVERY_BACKEND_SERVICE, service=listed, ever_read=True, joined_at=dict.fromkeys(refs, 0.0)
    )
    made = given(web, *negs, backends=[every], flags=flags, now=now, address_owners=owners)

    ports = (SlicePort(scene.slice_port, 8080),) * scene.has_port + (SlicePort("https", 8443),)
    key = Key("shop", "empty" if scene.pods is None else "web")
    slices = (Slice(key, "web", ports=ports, endpoints=tuple(scene.pods or ())),)
    snapshot = Snapshot(web, slices, scene.slices_synced, AddressMap())
    desired = {
        number: DesiredEndpoints.of(snapshot.port(port), made.config, "shop", made.status)
        for number, port in ((None, None), *((each.port, each) for each in web.ports))
    }
    return plan_service(replace(made, desired=desired, memory=memory))


def shown(hosts):
    return {address: health for host, health in hosts.items() if health for address in at(host)}


class Change:
    """Plans the usual start, and then the scene as time passes."""

    def __init__(self, scene):
        self.scene, self.memory = scene, Memory()
        start = Scene([OLD], annotations=scene.annotations, taken_over=scene.taken_over)
        for now in () if scene.new_leader or scene.retired else (NOW - 2 * SETTLE, NOW - SETTLE):
            self.memory = plan_scene(start, now, self.memory).memory

    def after(self, seconds):
        """Returns the endpoint's row."""
        self.plan = plan_scene(self.scene, NOW + seconds, self.memory)
        self.memory = self.plan.memory
        zone = RETIRED_ZONE if self.scene.retired else ZONE
        return next(neg.row(ADDRESS) for ref, neg in self.memory.tables[80].negs.items() if ref.zone == zone)

    @property
    def detaches(self):
        return "detach web 1" in writes(self.plan)


def cases(wanted):
    return [
        pytest.param(policy.__name__, scene, result, id=f"{policy.__name__}: {title}")
        for policy, of_policy in CASES.items()
        for title, (scene, result) in of_policy.items()
        if wanted(result)
    ]


def is_time(result):
    return isinstance(result, int | float)


@pytest.mark.parametrize(("policy", "scene", "seconds"), cases(is_time))
def test_a_policy_holds_the_endpoint_until_its_limit(policy, scene, seconds):
    change = Change(scene)
    for waited in (0, min(seconds, A_DAY) - 0.1):
        row = change.after(waited)
        assert (row.phase, row.hold and row.hold.limit, change.detaches) == (Phase.HELD, seconds, False)
        assert policy in row.policies
    if seconds != NEVER:
        assert change.plan.requeue_at <= NOW + seconds
        change.after(seconds)
        assert change.detaches


@pytest.mark.parametrize(("policy", "scene", "other"), cases(lambda result: not is_time(result)))
def test_a_policy_does_not_hold_the_endpoint(policy, scene, other):
    change = Change(scene)
    row = change.after(0)
    if other is LEAVES:
        assert change.detaches
    else:
        assert (next(iter(row.policies)), policy in row.policies, change.detaches) == (other, False, False)


def test_every_policy_has_cases_of_both_kinds():
    kinds = {policy: {is_time(result) for _, result in each.values()} for policy, each in CASES.items()}
    assert kinds == {policy: {True, False} for policy in holds.POLICIES}


@pytest.mark.parametrize(
    ("scene", "stalls"),
    [
        (Scene([NEW], {1: HEALTHY, 2: UNHEALTHY}), True),
        (Scene([OLD], {1: UNHEALTHY}, retired={1: HEALTHY}), True),
        (Scene([], **FORMER), True),
        (Scene([TERMINATING]), False),
        (Scene([UNREADY], annotations=FAIL_OPEN), False),
    ],
    ids=["awaiting_replacement", "moving", "former_cluster", "last_terminating", "failing_open"],
)
def test_only_a_wait_for_a_replacement_stalls(scene, stalls):
    change = Change(scene)
    assert [change.after(waited).stalled for waited in (0, TIMEOUT - 0.1, TIMEOUT)] == [False, False, stalls]


def test_a_replacement_that_only_has_to_settle_extends_the_limit():
    change = Change(Scene([NEW]))
    change.after(0)
    change.scene = Scene([NEW], {1: (), 2: ()})
    change.after(TIMEOUT - 1)
    assert change.after(TIMEOUT + 1).phase is Phase.HELD
    change.after(TIMEOUT - 1 + SETTLE)
    assert change.detaches


def test_a_limit_begins_only_when_an_earlier_policy_with_no_limit_ends():
    change = Change(Scene([], slices_synced=False))
    change.after(0)
    change.scene = Scene([])
    phases = [change.after(A_DAY + waited).phase for waited in (0, GRACE - 0.1, GRACE)]
    assert phases == [Phase.HELD, Phase.HELD, Phase.DRAINING]
