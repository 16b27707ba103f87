"""The safety rules of docs/guarantees.md. The others are tested beside the features that they guard."""

import pytest

from negsync.model import keys
from negsync.model.objects import ServicePort
from negsync.sandbox.emulator import ErrorKind, HttpError, OperationError, SlowOperation
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import A_LONG_WHILE, FULL, OTHER_UID, start_synced


def test_at_rest_it_writes_nothing(world):
    start_synced(world)
    world.cloud.clear_requests()
    world.advance(10)
    patches, events = world.kube.patches, world.cluster.events()

    world.advance(2 * A_LONG_WHILE)
    assert len(world.cloud.requests("listEndpoints")) >= 4
    assert world.cloud.writes() == []
    assert world.cluster.events() == events

    world.cluster.put_slice("web", [("10.0.0.2", A), (POD_B, B)])
    world.advance(A_LONG_WHILE)
    assert world.ips() == {A: {"10.0.0.2"}, B: {POD_B}}
    assert sorted(each.method for each in world.cloud.writes()) == ["attach", "detach"]
    assert world.kube.patches == patches
    summaries = world.cluster.events()[len(events) :]
    assert sorted(each["reason"] for each in summaries) == ["Attached", "Detached"]


def test_nothing_is_removed_on_partial_knowledge_while_the_slice_watch_is_broken(world):
    start_synced(world)
    world.kube.slices.break_watch()
    world.by_hand.attach(A, "web", [("10.0.0.99", 8080)])
    world.advance(A_LONG_WHILE)
    assert world.cloud.requests("detach") == []

    world.kube.slices.relist()
    world.wait_for_ips(FULL)


def test_nothing_is_removed_on_partial_knowledge_when_slices_lag_a_renamed_port(world):
    start_synced(world)
    world.cluster.edit_service("web", ports=(ServicePort(80, "web"),))
    world.cluster.put_slice("web", [("10.0.0.2", A)], {"web": 8080}, name="web-2")

    world.wait_for_ips({A: {POD_A, "10.0.0.2"}, B: {POD_B}})
    world.consistently(lambda: world.cloud.requests("detach") == [], 120)

    world.cluster.put_slice("web", [(POD_A, A)], {"web": 8080})
    world.wait_for_ips({A: {POD_A, "10.0.0.2"}, B: set()})


def test_status_is_true(world):
    """A Service with no pods, whose NEG cannot be made in one zone."""
    fault = world.cloud.faults.add(OperationError(), "insert", zone=B, name="web")
    world.start()
    world.web(endpoints=[])

    def names_nothing_missing():
        status = world.status()
        if status and not set(status["zones"]) <= set(world.ips()):
            pytest.fail(f"the status lists a NEG that does not exist: {status}")
        return status

    assert B in world.wait_for_reason("CloudError")["message"]
    world.eventually(lambda: names_nothing_missing() and fault.hits >= 2)
    assert world.status() == {"network_endpoint_groups": {"80": "web"}, "zones": [A]}

    world.cloud.faults.clear()
    world.eventually(lambda: names_nothing_missing()["zones"] == [A, B])
    world.wait_for_reason("Synced")


def test_status_is_true_again_after_it_is_lost_with_no_cloud_write(world):
    start_synced(world)
    status, writes = world.status(), world.cloud.writes()
    world.cluster.annotate("web", {keys.NEG_STATUS: None})
    world.eventually(lambda: world.status() == status)
    assert world.cloud.writes() == writes


def test_status_is_true_while_a_release_is_failing(world):
    start_synced(world)
    status = world.status()
    fault = world.cloud.faults.add(OperationError(), "delete", name="web")
    world.cluster.annotate("web", {keys.NEG: "{}"})
    world.eventually(lambda: fault.hits >= 4)
    assert world.status() == status

    world.cloud.faults.clear()
    world.eventually(lambda: world.status() is None)
    assert world.ips() == {}


def test_failures_stay_small(world):
    """One Service has a bad annotation, one a port that is denied, and one an operation that hangs."""
    world.start()
    world.web("broken", "{")
    world.wait_for_reason("InvalidAnnotation", "broken")
    hangs = world.cloud.faults.add(SlowOperation(600), "attach", name="stuck")
    world.web("stuck")
    world.eventually(lambda: hangs.hits)
    world.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), name="web-tls")

    two_ports = '{"exposed_ports":{"80":{"name":"web"},"443":{"name":"web-tls"}}}'
    world.web(annotation=two_ports, ports={"http": 80, "https": 443})
    world.wait_for_reason("PermissionDenied")
    world.wait_for_ips(FULL)
    world.cluster.put_slice("web", [("239.1.1.1", A), ("10.0.0.2", A), (POD_B, B)])
    world.wait_for_ips({A: {"10.0.0.2"}, B: {POD_B}})
    world.web("newcomer")
    world.wait_for_reason("Synced", "newcomer")
    assert world.ips("newcomer") == FULL


def test_failures_stay_small_when_a_zone_is_down(world):
    start_synced(world)
    world.cloud.behaviour.unreachable_zones = {B}

    world.cluster.put_slice("web", [("10.0.0.2", A), ("10.0.1.2", B)])
    world.wait_for_ips({A: {"10.0.0.2"}, B: {POD_B}})
    assert B in world.wait_for_reason("CloudError")["message"]
    world.web("newcomer")
    world.wait_for_ips({A: {POD_A}}, "newcomer")

    world.cloud.behaviour.unreachable_zones = set()
    world.wait_for_ips({A: {"10.0.0.2"}, B: {"10.0.1.2"}})
    world.wait_for_ips(FULL, "newcomer")
    world.wait_for_reason("Synced")


@pytest.mark.parametrize("owner", ["nobody", "another cluster"])
def test_a_foreign_neg_is_never_written(world, owner):
    world.start()
    # The NEG appears after the zones have been listed.
    world.advance(1)
    description = world.marker("web", OTHER_UID) if owner == "another cluster" else ""
    world.by_hand.create_neg(A, "web", description=description, endpoints=[("10.9.9.9", 80)])
    # Whoever can edit a Service can forge this.
    forged = {keys.NEG_STATUS: {"network_endpoint_groups": {"80": "web"}, "zones": [A]}}
    world.web(annotations=forged)

    way_out = f"{OTHER_UID} to the --take-over list" if description else "--allow-adopt"
    world.eventually(lambda: way_out in world.wait_for_reason("Conflict")["message"])
    world.cluster.delete_service("web")
    world.eventually(lambda: world.cluster.service("web") is None)

    assert world.by_hand.endpoints(A, "web") == {("10.9.9.9", 80)}
    # Until the zone is next listed, an insert may be tried, and refused.
    assert [each for each in world.cloud.writes() if each.zone == A and each.status != 409] == []
