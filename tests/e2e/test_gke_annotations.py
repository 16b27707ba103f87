"""GKE's annotations, with the real process, API server and commands."""

from negsync.model import keys
from tests.harness.base import POD_A, POD_B, A, B
from tests.harness.scenes import FULL, exposing, wait_for_event
from tests.support.commands import LOCAL, negsync
from tests.support.waiting import eventually


def test_the_commands_follow_the_flag_and_a_restart_repeats_no_event(world):
    world.cluster.put_slice("web", [(POD_A, A), (POD_B, B)])
    world.cluster.create_service(annotations={keys.GKE_NEG: exposing("web")})
    world.cluster.create_service("typo", annotations={"solutions.cloud.google.com/hybrid_neg": "{}"})
    controller = world.start(read_gke_annotations=True)
    world.wait_for_reason("Synced")
    wait_for_event(world, "AnnotationIgnored", f"did you mean {keys.NEG}?", service="typo")
    annotations = world.cluster.annotations()
    assert (world.ips(), annotations[keys.GKE_NEG_STATUS]) == (FULL, annotations[keys.NEG_STATUS])
    assert negsync(world, "status", "-A", only=LOCAL).code == 0
    assert negsync(world, "status", "-A", only=LOCAL, read_gke_annotations=False).code == 1
    controller.stop()

    controller = world.start()
    world.wait_for_reason("InvalidAnnotation")
    # A namespace's Warnings are posted in order, so a repeat would have come before this one.
    world.cluster.annotate("typo", {"negsync.dev/pause": "true"})
    wait_for_event(world, "AnnotationIgnored", keys.PAUSED, service="typo")
    assert [each["count"] for each in world.cluster.events("typo")] == [1, 1]
    assert world.ips() == FULL
    controller.stop()

    result = negsync(world, "cleanup", "--release", "--force", "--yes", only=LOCAL)
    assert result.code == 0, result.err
    eventually(lambda: world.ips() == {})
    assert list(world.cluster.annotations()) == [keys.GKE_NEG]
