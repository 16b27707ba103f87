"""The controller behind a proxy that breaks its connection to the API server."""

import pytest

from negsync.sandbox.manifests import endpoint_slice
from negsync.sandbox.proxy import Proxy
from tests.support.shared_process import FILLED, Subject, module_world
from tests.support.waiting import consistently, eventually
from tests.support.world import POD_A, POD_B, A, B

pytestmark = pytest.mark.xdist_group("e2e-kubernetes-faults")

SLICES = "endpointslices"


@pytest.fixture(scope="module")
def running(control_plane, tmp_path_factory):
    with (
        Proxy(control_plane) as proxy,
        module_world(control_plane, tmp_path_factory.mktemp("faults"), proxy.kubeconfig) as world,
    ):
        yield world, proxy, world.start(watch_timeout="1s", drift_period="200ms")


@pytest.fixture
def proxy(running):
    proxy = running[1]
    eventually(lambda: proxy.open_watches(path=SLICES))
    yield proxy
    proxy.clear()


@pytest.fixture
def web(running):
    return Subject(running[0])


def test_a_silent_watch_is_given_up_at_its_deadline_and_caught_up(web, proxy):
    web.synced()
    with proxy.black_hole(path=SLICES, watch=True):
        web.put_slice([("10.0.0.2", A), (POD_B, B)])
        # New watches get no answer either, so only a list can have shown the change.
        web.wait_for_ips({A: {"10.0.0.2"}, B: {POD_B}})


@pytest.mark.parametrize("form", ["event", "status"])
def test_after_a_410_it_lists_again_and_what_was_deleted_goes(web, proxy, form):
    web.put_slice([("10.0.0.2", A)], number=2)
    web.create().wait_for_ips({A: {POD_A, "10.0.0.2"}, B: {POD_B}})

    if form == "event":
        expired = proxy.expire_next_watches(path=SLICES, times=None)
    else:
        expired = proxy.fail(410, path=SLICES, watch=True)
    eventually(lambda: expired.hits)
    with proxy.delay(60, path=SLICES, watch=False) as held_list:
        eventually(lambda: held_list.hits)
        web.delete_slice(2)
        expired.clear()

    web.wait_for_ips(FILLED)


def test_nothing_is_removed_on_partial_knowledge(web, proxy, running):
    web.synced()
    stray = ("10.0.0.99", 8080)

    with proxy.cut_off(path=SLICES) as outage:
        eventually(lambda: outage.hits >= 2)
        web.world.by_hand.attach(A, web.name, [stray])
        reads = len(web.requests("listEndpoints"))
        eventually(lambda: len(web.requests("listEndpoints")) > reads)
        consistently(lambda: web.requests("detach") == [])
        # A restart would not bring the API server back.
        assert running[2].process.health.route()[0] == 200

    web.wait_for_ips(FILLED)


def test_an_odd_object_never_stops_a_watch(web):
    web.synced()
    oddities = [
        {"endpoints": None},
        {"ports": None},
        {"ports": [{"name": "http"}]},
        {"ports": [{}]},
        {"endpoints": [{"addresses": [POD_A], "zone": A, "conditions": {}, "hints": {}, "targetRef": {}}]},
    ]
    for number, oddity in enumerate(oddities):
        web.cluster.create(endpoint_slice(f"{web.name}-odd-{number}", web.name, ["10.0.0.9"]) | oddity)
    web.cluster.create(endpoint_slice(f"{web.name}-nobodys", None, ["10.0.0.9"]))
    web.cluster.create_service(f"{web.name}-portless", [], clusterIP="None")
    year_zero = {"type": "Odd", "status": "True", "reason": "Odd", "message": ""}
    year_zero["lastTransitionTime"] = "0000-06-01T00:00:00Z"
    web.cluster.patch_service(f"{web.name}/status", {"status": {"conditions": [year_zero]}})

    web.put_slice([(POD_A, A), ("10.0.1.2", B)])
    web.wait_for_ips({A: {POD_A}, B: {"10.0.1.2"}})
    web.annotate("{}")
    web.wait_for_ips({})
