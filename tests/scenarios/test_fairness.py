"""The trouble is in other namespaces, and `shop/web` then changes. The periods are the real ones."""

import cProfile
import itertools
import math
from bisect import bisect_right

import pytest
from msgspec.structs import replace

from negsync.model import keys
from negsync.model.objects import Key, Slice, SliceEndpoint, SlicePort
from negsync.sandbox.emulator import Delay, Emulator, ErrorKind, HttpError
from tests.harness import gated
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import hold, make_negs, on_8080, start_synced, written
from tests.harness.tenants import Tenants
from tests.harness.wiring import classify

PROMISE = 5
# This pod of `web` stays, so that no detach has to wait for a handover.
STEADY = "10.0.0.9"
WRITES = "negsync_namespace_writes_total"


def start_beside(world, **settings):
    """`web` and its neighbours are in sync, and the start-up checks are over."""
    make_negs(world, ips={A: {STEADY, POD_A}, B: {POD_B}}, description=world.marker())
    world.web(endpoints=[(STEADY, A), (POD_A, A), (POD_B, B)])
    controller = world.start(**settings)
    negs = len(world.by_hand.negs())
    # The checks take a few seconds, and the rate limit forgets them a minute later.
    world.advance(65)
    assert len(world.cloud.requests("listEndpoints")) == negs
    world.cloud.clear_requests()
    return controller


def replace_pods(world, zones=(A, B), within=PROMISE):
    """Replaces `web`'s pod in each of the zones, and waits for all the attaches and detaches to be sent."""
    new = {zone: f"10.7.{index}.{int(world.now()) % 250}" for index, zone in enumerate(zones)}
    pods, since = {A: POD_A, B: POD_B} | new, world.now()
    world.cluster.put_slice("web", [(STEADY, A), *((ip, zone) for zone, ip in pods.items())])
    world.advance(within)
    sent = [each for each in world.cloud.writes() if each.name == "web" and each.time >= since]
    expected = [(method, zone) for method in ("attach", "detach") for zone in zones]
    assert sorted((each.method, each.zone) for each in sent if each.status == 200) == expected


def times(requests):
    return [each.time for each in requests]


def most_in_a_minute(requests):
    started = times(requests)
    return max(bisect_right(started, time + 60) - index for index, time in enumerate(started))


def longest_silence(requests):
    return max(later - earlier for earlier, later in itertools.pairwise(times(requests)))


def test_no_service_starves_another(world):
    """Another namespace spends the whole write limit, on drains and on endpoints that are refused."""
    noisy = Tenants(world, 10, pods=2)
    noisy.drain_for(3600)
    world.cloud.behaviour.refused_ips = {
        f"100.64.{high}.{low}" for high in (0, 1) for low in range(50, 256, 7)
    }
    controller = start_beside(world, compute_writes_per_minute=240)
    noisy.churn(2, 60, add=1, remove=1)

    for _ in range(3):
        world.advance(15)
        replace_pods(world)

    assert most_in_a_minute(world.cloud.writes()) >= 0.9 * 240
    assert controller.metric(WRITES, namespace="noisy-0") > 200


@pytest.mark.parametrize("namespaces", [1, 30])
def test_long_drains_leave_slots_for_another_namespaces_detach(world, namespaces):
    noisy = Tenants(world, 60, namespaces, pods=4)
    noisy.drain_for(240)
    controller = start_beside(world)
    noisy.churn(1, 6, remove=1)
    world.advance(7)
    assert 250 <= controller.metric("negsync_operations_in_flight") == len(world.cloud.writes()) < 6 * 60

    replace_pods(world, within=0.1)


def test_one_namespace_may_drain_300_negs_in_one_zone_while_nobody_else_needs_a_slot(world):
    noisy = Tenants(world, 300, pods=2)
    noisy.drain_for(240)
    world.start()
    world.advance(150)
    noisy.churn(1, 1, zones=[A], remove=1)
    world.advance(2)

    assert len(world.cloud.requests("detach")) == 300


@pytest.mark.parametrize(("services", "namespaces", "period"), [(30, 1, 2), (40, 40, 5)])
def test_churn_beyond_the_write_limit_neither_silences_negsync_nor_delays_another(
    world, services, namespaces, period
):
    noisy = Tenants(world, services, namespaces)
    start_beside(world, compute_writes_per_minute=300, handover_timeout="0s")
    # What this leaves waiting takes the rest of the minute.
    noisy.churn(period, 22, add=1, remove=1)

    world.advance(17)
    replace_pods(world, [A])
    world.advance(33)
    replace_pods(world, [A])

    writes = world.cloud.writes()
    assert 0.9 * 300 <= most_in_a_minute(writes) <= 300
    assert longest_silence(writes) < 1.1


def test_a_quiet_service_goes_ahead_of_the_busy_ones_in_its_own_namespace(world):
    noisy = Tenants(world, 30)
    home = world.in_namespace("noisy-0")
    start_beside(home, compute_writes_per_minute=300)
    noisy.churn(2, 16, add=1, remove=1)
    world.advance(12)

    replace_pods(home, [A])


@pytest.mark.parametrize(("services", "namespaces"), [(520, 1), (40, 40)])
def test_a_zone_that_hangs_does_not_stop_another(world, services, namespaces):
    noisy = Tenants(world, services, namespaces, zones=(B,))
    for key in noisy.pods:
        make_negs(world, key.name, {A: ()}, description=world.in_namespace(key.namespace).marker(key.name))
    start_beside(world, compute_reads_per_minute=2000)
    hanging = world.cloud.faults.add(Delay(3600), zone=B)
    for key in noisy.pods:
        noisy.change(key, B, add=1)

    # The first calls time out after 30 s, and their writes fail after 90 s.
    for seconds in (1, 40, 60):
        world.advance(seconds)
        replace_pods(world, [A], within=0.1)
    assert hanging.hits > 25


@pytest.mark.parametrize("others", [2, 7])
def test_any_number_of_zones_that_hang_do_not_stop_another(world, others):
    zones = (A, B, *(f"us-central1-{letter}" for letter in "cdefgh"[: others - 1]))
    world.cloud = Emulator(world.now, zones=zones)
    world.by_hand = world.cloud.by_hand
    noisy = Tenants(world, 24, 24, zones=zones)
    make_negs(world, ips=dict.fromkeys(zones[2:], ()), description=world.marker())
    start_beside(world, neg_zones=",".join(zones))
    for zone in zones[1:]:
        world.cloud.faults.add(Delay(3600), zone=zone)
        for key in noisy.pods:
            noisy.change(key, zone, add=1)
        world.advance(2)

    for seconds in (1, 40, 60):
        world.advance(seconds)
        replace_pods(world, [A], within=0.1)


def test_more_hanging_zones_than_threads_stop_no_other_once_their_calls_have_timed_out(world):
    zones = (A, B, *(f"us-central1-{letter}" for letter in "cdefghijklmnopqr"))
    world.cloud = Emulator(world.now, zones=zones)
    world.by_hand = world.cloud.by_hand
    noisy = Tenants(world, 2, 2, zones=zones)
    make_negs(world, ips=dict.fromkeys(zones[2:], ()), description=world.marker())
    controller = start_beside(world, neg_zones=",".join(zones))
    hangs = [world.cloud.faults.add(Delay(3600), zone=zone) for zone in zones[1:]]
    for key, zone in itertools.product(noisy.pods, zones[1:]):
        noisy.change(key, zone, add=1)
    world.advance(200)
    assert all(hang.hits for hang in hangs)
    world.cloud.clear_requests()

    for seconds in (1, 40, 60):
        world.advance(seconds)
        replace_pods(world, [A], within=0.1)
    # The zone's drift checks are reads, and go on once in each period.
    lists = [each for each in world.cloud.requests("list") if each.zone == A]
    assert len(lists) >= 101 // controller.config.settings.drift_period


def test_writes_go_on_while_reads_are_throttled(world):
    controller = start_beside(world)
    world.cloud.behaviour.reads_per_minute = 0
    world.advance(120)
    assert controller.metric("negsync_throttled_seconds_total", kind="read", cause="cloud") > 60

    replace_pods(world, within=0.1)


def test_a_region_that_is_throttled_does_not_stop_another(world):
    east = "us-east4-a"
    world.cloud = Emulator(world.now, zones=(A, B, east))
    world.by_hand = world.cloud.by_hand
    noisy = Tenants(world, 10, zones=(A, B, east))
    make_negs(world, ips={east: ()}, description=world.marker())
    start_beside(world, neg_zones=f"{A},{B},{east}")
    throttled = world.cloud.faults.add(HttpError(ErrorKind.RATE_LIMITED), "attach", zone=east)
    noisy.churn(1, 30, zones=[east], add=1)
    world.advance(20)

    replace_pods(world, within=0.1)
    assert 4 <= throttled.hits <= 6


def test_a_neg_that_is_throttled_pauses_alone(world):
    noisy = Tenants(world, 1)
    start_beside(world)

    def throttle(request):
        if request.is_write and request.name == "noisy-svc-0":
            raise classify(403, ["RESOURCE_OPERATION_RATE_EXCEEDED"], "Operation rate exceeded for resource")

    world.cloud.on_request = throttle
    noisy.churn(1, 30, zones=[A], add=1)
    world.advance(20)

    replace_pods(world, within=0.1)
    assert 4 <= len(written(world, "noisy-svc-0")) <= 6


@pytest.mark.parametrize("namespaces", [1, 4, 20])
def test_patches_that_hang_hold_up_no_other_namespace(world, namespaces):
    start_beside(world)
    hung = []

    def hang(before, after):
        if after.key.namespace.startswith("noisy"):
            hung.append(after.key)
            world.timeline.sleep(30)

    world.kube.on_patch = hang
    for number in range(40):
        world.in_namespace(f"noisy-{number % namespaces}").web(f"new-{number}")
    world.advance(1)

    replace_pods(world, within=0.1)
    assert len(hung) >= 3
    # A new Service needs a patch of its own. Four such namespaces leave a worker for it from the start, and
    # any number do once each has had a patch hang.
    world.advance(0 if namespaces <= 4 else 130)
    world.web("fresh")
    world.wait_for_reason("Synced", "fresh", timeout=1)


def test_a_burst_of_200_services_does_not_wait_for_the_limit(world):
    burst = Tenants(world, 200)
    start_beside(world)
    world.cloud.behaviour.operation_latency = 2
    for number, key in enumerate(burst.pods):
        burst.change(key, (A, B)[number % 2], add=1, remove=1)

    world.advance(0.5)

    assert len(world.cloud.writes()) == 400


def test_a_refused_batch_is_halved_while_others_use_up_the_limit(world):
    noisy = Tenants(world, 10)
    start_beside(world, compute_writes_per_minute=300)
    noisy.churn(1, 35, add=1, remove=1)
    world.advance(12)
    world.cloud.behaviour.refused_ips = {"10.0.0.3"}
    world.cluster.put_slice("web", [(STEADY, A), (POD_A, A), ("10.0.0.2", A), ("10.0.0.3", A), (POD_B, B)])

    world.wait_for_ips({A: {STEADY, POD_A, "10.0.0.2"}, B: {POD_B}}, timeout=25)


# Readiness gates.


def unhealthy_pods(world, pods, services=1):
    """Gated pods of another namespace, in slices of 100, which are attached and never become healthy."""
    home, names = world.in_namespace("noisy"), [f"sick-{number}" for number in range(services)]
    pattern = gated.pod(home, "pattern", labels={})
    home.cluster.delete_pod("pattern")
    for index, name in enumerate(names):
        ips = {
            f"{name}-{each}": f"100.{64 + index}.{each // 250}.{each % 250}"
            for each in range(pods // services)
        }
        make_negs(home, name, {A: ips.values(), B: ()}, description=home.marker(name))
        hold(home, name, backend_service=name, shows_health=True, initial_health="UNHEALTHY")
        exposed = {keys.NEG: {"exposed_ports": {"80": {"name": name}}}}
        home.cluster.create_service(name, annotations=exposed, selector={"app": name})
        entries = [SliceEndpoint((ip,), False, zone=A, pod=pod) for pod, ip in ips.items()]
        for pod, ip in ips.items():
            world.kube.pods.put(replace(pattern, key=Key("noisy", pod), labels={"app": name}, ips=(ip,)))
        for first in range(0, len(entries), 100):
            part = {"ports": (SlicePort("http", 8080),), "endpoints": tuple(entries[first : first + 100])}
            world.kube.slices.put(Slice(Key("noisy", f"{name}-{first}"), name, **part))
    return home


def start_gates(world, **settings):
    gated.service(world)
    controller = gated.start(world, **settings)
    gated.load_balancer(world)
    return controller


def gate_opens_promptly(world):
    """`web` gets a pod, which passes its health check a few seconds after it is attached."""
    gated.pod(world)
    world.eventually(lambda: world.by_hand.endpoints(A, "web") == on_8080(gated.IP), PROMISE)
    world.advance(3)
    world.by_hand.set_health(A, "web", (gated.IP, 8080), "HEALTHY")
    world.eventually(lambda: gated.gate(world).get("reason") == "LoadBalancerHealthy", PROMISE)


@pytest.mark.parametrize(("pods", "services"), [(2000, 1), (50, 50)])
def test_unhealthy_pods_do_not_keep_another_namespaces_gate_closed(world, pods, services):
    unhealthy_pods(world, pods, services)
    controller = start_gates(world)
    world.advance(10)
    assert controller.metric("negsync_gates_waiting", namespace="noisy") == pods
    world.cloud.clear_requests()
    since = world.now()

    gate_opens_promptly(world)

    world.advance(since + 30 - world.now())
    polls = [each for each in world.cloud.requests("listEndpoints") if each.name != "web"]
    # However many pods wait, each NEG is read ever more seldom.
    pages = math.ceil(pods / services / 500)
    assert 0 < len(polls) <= 7 * services * pages


def count_calls(action):
    """Function calls stand in for CPU time, which differs from run to run."""
    with cProfile.Profile() as profile:
        action()
    return sum(entry.callcount for entry in profile.getstats())


def test_ten_times_the_waiting_pods_cost_at_most_twelve_times_the_work(world):
    def work(pods):
        fresh = type(world)()
        unhealthy_pods(fresh, pods)
        gated.start(fresh)
        return count_calls(lambda: fresh.advance(10))

    assert work(300) <= 12 * work(30)


def test_a_change_among_waiting_pods_wakes_only_the_pod_that_it_concerns(world):
    home = unhealthy_pods(world, 200)
    controller = gated.start(world)
    world.advance(10)
    before = controller.metric("controller_runtime_reconcile_total", controller="gate")

    world.by_hand.set_health(A, "sick-0", ("100.64.0.7", 8080), "HEALTHY")
    gated.opens(home, "LoadBalancerHealthy", "sick-0-7")
    part = world.kube.slices.objects[Key("noisy", "sick-0-100")]
    world.kube.slices.put(replace(part, endpoints=part.endpoints[1:]))
    gated.wait_for(home, "WaitingForAttach", "sick-0-100")
    home.web("unrelated")
    world.advance(10)

    assert controller.metric("controller_runtime_reconcile_total", controller="gate") - before < 10


@pytest.mark.parametrize(("services", "namespaces"), [(7, 1), (12, 12)], ids=["84% of the limit", "144%"])
def test_a_gate_opens_while_churn_uses_up_the_reads(world, services, namespaces):
    noisy = Tenants(world, services, namespaces)
    start_gates(world, compute_reads_per_minute=250)
    world.cloud.behaviour.operation_latency = 0.5
    noisy.churn(4, 60, add=1, remove=1)
    world.advance(50)
    assert sum(not each.is_write for each in world.cloud.requests()) > 0.7 * 250

    gate_opens_promptly(world)


def test_a_gate_names_the_rate_limit_while_the_end_of_its_attach_cannot_be_read(world):
    noisy = Tenants(world, 10)
    start_gates(world, compute_reads_per_minute=20)
    world.advance(120)
    world.cloud.behaviour.operation_latency = 2
    noisy.churn(4, 40, add=1)
    world.advance(30)

    gated.pod(world)

    gated.wait_for(world, "WaitingForAttach", saying="raise --compute-reads-per-minute")


# Metrics.


def test_waits_and_writes_are_counted(world):
    noisy = Tenants(world, 1)
    controller = start_beside(world, compute_writes_per_minute=10, handover_timeout="0s")
    assert controller.samples(WRITES) == [0, 0]
    assert controller.samples("negsync_scheduler_wait_seconds_count", kind="write") == [0]

    noisy.churn(1, 4, add=1, remove=1)
    world.advance(60)

    writes = len(world.cloud.writes())
    assert (controller.metric(WRITES, namespace="noisy-0"), controller.metric(WRITES)) == (writes, writes)
    assert controller.metric("negsync_scheduler_wait_seconds_count", kind="write") == writes
    assert 4 == controller.metric("negsync_scheduler_wait_seconds_bucket", kind="write", le="0.1") < writes
    assert controller.metric("negsync_scheduler_wait_seconds_bucket", kind="write", le="900.0") == writes


def test_the_series_of_a_namespace_goes_after_its_last_service(world):
    controller = start_synced(world)
    world.cluster.delete_service()
    world.advance(300)
    assert controller.samples(WRITES, namespace="shop") == [len(world.cloud.writes())]

    world.advance(301)

    assert controller.samples(WRITES) == []


def test_many_namespaces_that_wait_for_the_write_limit_leave_a_thread_for_another(world):
    noisy = Tenants(world, 20, 20, pods=2)
    start_beside(world, compute_writes_per_minute=240)
    noisy.churn(4, 90, add=1, remove=1)

    for _ in range(3):
        world.advance(25)
        replace_pods(world, zones=(A,))

    detached = {each.name for each in world.cloud.requests("detach") if each.time > world.now() - 45}
    assert detached >= {key.name for key in noisy.pods}


def test_an_attach_does_not_wait_behind_a_detach_that_has_no_slot(world):
    draining = Tenants(world, 1, pods=220, zones=(A,), prefix="draining")
    (key,) = draining.pods
    make_negs(world, key.name, {B: ()}, description=world.in_namespace(key.namespace).marker(key.name))
    draining.drain_for(3600)
    noisy = Tenants(world, 20, 20)
    start_beside(world, compute_writes_per_minute=240)
    draining.churn(1.5, 300, remove=1)
    world.advance(330)
    assert len(world.cloud.requests("detach")) < 200
    noisy.churn(3, 60, add=1)
    world.advance(40)

    draining.change(key, A, add=1)
    world.advance(15)

    assert key.name in {each.name for each in world.cloud.requests("attach")}
