import pytest

from negsync.model import keys
from negsync.sandbox import manifests
from negsync.sandbox.emulator import AttachDuringDrain, Delay, ErrorKind, HttpError
from tests.harness import gated
from tests.harness.base import A, B
from tests.harness.gated import IP

ENDPOINT = (IP, 8080)
ATTACHED, EMPTY = {A: {IP}, B: set()}, {A: set(), B: set()}


def refuse_attaches(world, **which):
    return world.cloud.faults.add(HttpError(ErrorKind.UNAVAILABLE), "attach", **which)


def test_a_gated_pod_is_attached_while_unready_and_opens_only_at_healthy(world):
    gated.service(world)
    controller = gated.start(world, gate_settle="1h")
    gated.load_balancer(world)
    gated.pod(world)
    gated.pod(world, "ungated", "10.0.0.8", readiness_gates=(), ready=False)
    gated.pod(world, "booting", "10.0.0.9", ready=False)
    assert gated.wait_for(world, "Settling")["status"] == "False"
    assert world.ips() == ATTACHED
    assert world.cluster.pod_condition("new")["status"] == "False"

    world.by_hand.set_health(A, "web", ENDPOINT, "UNHEALTHY")
    assert gated.wait_for(world, "WaitingForHealth", saying="UNHEALTHY")["status"] == "False"
    assert controller.samples("negsync_gates_waiting", namespace=world.namespace) == [1]
    assert controller.metric("negsync_gate_longest_wait_seconds") > 0

    world.by_hand.set_health(A, "web", ENDPOINT, "HEALTHY")
    gated.opens(world, "LoadBalancerHealthy")
    world.eventually(
        lambda: controller.metric("negsync_gate_wait_seconds_count", outcome="LoadBalancerHealthy") == 1
    )
    world.eventually(lambda: controller.samples("negsync_gates_waiting") == [])
    assert gated.gate(world, "booting") == gated.gate(world, "ungated") == {}


def test_where_no_health_is_shown_it_opens_once_settled_and_polling_ends(world):
    gated.service(world)
    gated.start(world)
    gated.pod(world)
    gated.opens(world, "Attached")
    assert world.ips() == ATTACHED

    world.advance(5)
    world.cloud.clear_requests()
    world.consistently(lambda: not world.cloud.requests("listEndpoints"), 300)
    assert world.ips() == ATTACHED


def test_healthy_mode_waits_for_health_and_writes_nothing_meanwhile(world):
    gated.service(world, readiness="healthy")
    gated.start(world)
    gated.pod(world)
    gated.wait_for(world, "WaitingForHealth", saying="shows no health")
    patches = world.kube.patches
    world.consistently(lambda: world.kube.patches == patches, 120)

    world.cluster.annotate("web", {keys.READINESS: "attached"})
    gated.opens(world, "Attached")


def test_a_new_leader_does_not_tell_an_attached_pod_that_it_is_not_attached(world):
    first = gated.start(world)
    gated.service(world, readiness="healthy")
    gated.pod(world)
    gated.load_balancer(world)
    gated.wait_for(world, "WaitingForHealth", saying="shows no health")
    first.stop()

    world.cloud.faults.add(Delay(5), "listEndpoints")
    gated.start(world)

    world.consistently(lambda: gated.gate(world)["reason"] == "WaitingForHealth", 30)


def test_a_pod_that_cannot_be_attached_stays_closed_unless_a_timeout_is_set(world):
    refuse_attaches(world)
    gated.service(world)
    patient = gated.start(world)
    gated.pod(world)
    gated.wait_for(world, "WaitingForAttach", saying="NEG web of Service web")
    gated.stays_closed(world)
    patient.stop()

    # The hour counts from when the containers became ready, not from when this controller starts.
    world.advance(55 * 60)
    gated.start(world, gate_timeout="1h")
    gated.stays_closed(world, seconds=150)
    gated.opens(world, "TimedOut")


def test_a_timeout_comes_with_no_other_event(world):
    world.cloud.behaviour.denied_permissions = {"compute.networkEndpointGroups.create"}
    gated.service(world)
    gated.start(world, gate_timeout="40s", gate_settle="1h")
    world.wait_for_reason("PermissionDenied")
    gated.pod(world)
    assert gated.wait_for(world, "TimedOut", saying="has no NEG yet")["status"] == "True"


def test_a_neg_that_cannot_be_read_keeps_the_gate_closed(world):
    gated.service(world)
    gated.start(world)
    world.wait_for_reason("Synced")
    fault = world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "listEndpoints")
    gated.pod(world)
    gated.wait_for(world, "NegUnreadable", saying="denied")
    gated.stays_closed(world)
    world.cloud.faults.clear(fault)
    gated.opens(world, "Attached")


@pytest.mark.parametrize(
    "service",
    [
        {"annotations": {keys.NEG: None}},
        {"annotations": {keys.TARGET: "node-port"}, "type": "NodePort"},
        {"ports": [{"name": "admin", "port": 80, "targetPort": "admin"}]},
    ],
    ids=["not annotated", "node port", "a port that the pod lacks"],
)
def test_a_pod_that_no_neg_should_hold_opens_after_the_settle_time(world, service):
    gated.service(world, **service)
    hesitant = gated.start(world, gate_settle="1h")
    gated.pod(world)
    assert gated.wait_for(world, "WaitingForService")["status"] == "False"
    hesitant.stop()
    gated.start(world)
    gated.opens(world, "NoNeg")


@pytest.mark.parametrize(
    "annotations", [{keys.NEG: "{oops"}, {keys.PAUSED: "true"}], ids=["broken", "paused"]
)
def test_a_service_that_cannot_say_what_it_wants_still_wants_what_its_status_lists(world, annotations):
    refuse_attaches(world)
    gated.service(world)
    gated.start(world)
    world.wait_for_reason("Synced")
    world.cluster.annotate("web", annotations)
    gated.pod(world)
    gated.wait_for(world, "WaitingForAttach")
    gated.stays_closed(world)


def test_a_pod_of_two_services_waits_for_both(world):
    fault = refuse_attaches(world, name="web2")
    gated.service(world)
    gated.service(world, "web2")
    gated.start(world)
    gated.pod(world)
    gated.wait_for(world, "WaitingForAttach", saying="NEG web2")
    gated.stays_closed(world)
    world.cloud.faults.clear(fault)
    gated.opens(world, "Attached")
    assert world.ips("web") == world.ips("web2") == ATTACHED


def test_a_pod_waits_for_another_shards_service(world):
    gated.service(world, labels={"shard": "two"})
    gated.start(world, service_selector="shard=one")
    gated.pod(world)
    gated.wait_for(world, "WaitingForNeg")
    gated.stays_closed(world)
    gated.start(world, service_selector="shard=two", gate_settle="1h")
    gated.opens(world, "Attached")
    assert world.ips() == ATTACHED


def test_the_gate_looks_for_the_translated_address(world):
    gated.service(world)
    gated.start(world, address_map="10.0.0.0/16=100.64.0.0/16")
    gated.pod(world)
    gated.opens(world, "Attached")
    assert world.ips()[A] == {"100.64.0.7"}


def test_the_gate_looks_for_the_host_port(world):
    gated.service(world, annotations={keys.TARGET: "host-port"})
    gated.start(world)
    port = {"name": "http", "containerPort": 8080, "hostPort": 30080}
    gated.pod(world, containers=[{"name": "app", "image": "example.invalid/app", "ports": [port]}])
    world.cluster.edit_pod("new", host_ip="172.16.0.9")
    gated.opens(world, "Attached")
    assert world.by_hand.endpoints(A, "web") == {("172.16.0.9", 30080)}


def test_a_pod_whose_containers_stop_being_ready_is_detached_and_says_so(world):
    gated.service(world, readiness="healthy")
    gated.start(world)
    gated.pod(world)
    gated.wait_for(world, "WaitingForHealth")
    world.cluster.edit_pod("new", containers_ready=False)
    world.wait_for_ips(EMPTY)
    gated.wait_for(world, "WaitingForContainers")
    world.cluster.edit_pod("new", containers_ready=True)
    gated.wait_for(world, "WaitingForHealth")
    assert world.ips() == ATTACHED


def test_an_address_that_is_still_draining_from_an_earlier_pod_does_not_count(world):
    world.cloud.behaviour.attach_during_drain = AttachDuringDrain.REFUSED
    gated.service(world)
    gated.start(world)
    gated.load_balancer(world, shows_health=False, drain_seconds=3600)
    gated.pod(world, "old", readiness_gates=())
    world.wait_for_ips(ATTACHED)
    world.cluster.delete_pod("old")
    world.eventually(lambda: world.by_hand.neg(A, "web").draining)
    gated.pod(world)
    gated.wait_for(world, "WaitingForDrain")
    gated.stays_closed(world)


def test_waiting_pods_share_polls_that_keep_to_their_part_of_the_budget(world):
    gated.service(world, readiness="healthy")
    gated.start(world, compute_reads_per_minute=300)
    for index in range(5):
        gated.pod(world, f"new-{index}", f"10.0.0.{index + 10}")
    for index in range(5):
        gated.wait_for(world, "WaitingForHealth", f"new-{index}")
    world.cloud.clear_requests()

    def polls():
        return [each.time for each in world.cloud.requests("listEndpoints") if each.zone == A]

    world.eventually(lambda: len(polls()) >= 3)
    # 40% of 300 a minute, over two zones, is one poll of each a second.
    assert polls()[2] - polls()[0] >= 2


def terminating(ip, zone, serving=True):
    return manifests.endpoint(ip, zone, ready=False, serving=serving, terminating=True)


def test_a_terminating_pod_is_detached_at_once_while_a_ready_one_is_attached(world):
    world.start()
    world.web(endpoints=[("10.0.0.1", A), ("10.0.1.1", B)])
    world.wait_for_ips({A: {"10.0.0.1"}, B: {"10.0.1.1"}})
    world.cluster.put_slice("web", [terminating("10.0.0.1", A), ("10.0.1.1", B)])
    world.wait_for_ips({A: set(), B: {"10.0.1.1"}})


def test_the_last_terminating_pods_stay_until_a_ready_one_is_attached_or_they_stop_serving(world):
    world.start()
    world.web(endpoints=[("10.0.0.1", A), ("10.0.1.1", B)])
    world.wait_for_ips({A: {"10.0.0.1"}, B: {"10.0.1.1"}})
    fault = refuse_attaches(world)
    last = terminating("10.0.0.1", A)
    world.cluster.put_slice("web", [last, terminating("10.0.1.1", B, serving=False), ("10.0.1.2", B)])
    world.wait_for_ips({A: {"10.0.0.1"}, B: set()})
    world.eventually(lambda: fault.hits > 3)
    assert world.ips()[A] == {"10.0.0.1"}
    world.cloud.faults.clear(fault)
    world.wait_for_ips({A: set(), B: {"10.0.1.2"}})


@pytest.mark.parametrize("annotation", [None, {"exposed_ports": {"80": {"name": "refused"}}}])
def test_a_pod_waits_for_the_negs_that_stay_when_an_edit_is_held_back(world, annotation):
    gated.start(world, allow_neg_name="shop=web")
    gated.service(world, readiness="healthy", annotations={keys.PROTECTED: "true"})
    gated.load_balancer(world)
    world.cluster.annotate("web", {keys.NEG: annotation})
    gated.pod(world, ports={"http": 8080})
    gated.stays_closed(world, seconds=30)
    world.by_hand.set_health(A, "web", (gated.IP, 8080), "HEALTHY")
    world.eventually(lambda: gated.gate(world)["status"] == "True")
