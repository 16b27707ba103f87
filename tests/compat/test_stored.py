"""Upgrading from what a release stored."""

import json

from negsync.config.options import build
from negsync.config.settings import Settings
from negsync.model import keys
from negsync.model.objects import Key
from negsync.tools.leases import get_lease
from tests.compat import stored
from tests.compat.records import each_release, load
from tests.compat.reflection import Reflection
from tests.harness.scenes import status_of
from tests.support.waiting import eventually
from tests.support.world import A

pytestmark = each_release

NEW_POD = "10.0.0.99"
# Drift checks and the sweep come round at once, so that a NEG taken for an orphan is deleted in the test.
BRISK = {"drift_period": "100ms", "orphan_grace": "200ms"}


def drift_checks(world):
    return sum(request.zone == A for request in world.cloud.requests("list"))


def effective_writes(world):
    """The cloud refuses to delete a NEG that a backend service holds, and trying is how negsync finds out."""
    return [
        write
        for write in world.cloud.writes()
        if write.method != "delete" or (write.zone, write.name) not in stored.HELD
    ]


def stored_facts(state):
    """By Service and by key. A later release may store more facts, but has to keep these."""
    facts = {}
    for name, service in state["services"].items():
        annotations = dict(service["annotations"])
        unlisted = {"negs": []} | json.loads(annotations.pop(keys.UNLISTED_STATUS, "{}"))
        conditions = {each["type"]: (each["status"], each["reason"]) for each in service["conditions"]}
        found = annotations | unlisted | conditions | {"finalizers": service["finalizers"]}
        facts |= {(name, key): value for key, value in found.items()}
    return facts


def assert_facts_kept(before, after):
    old, new = stored_facts(before), stored_facts(after)
    assert {key: new.get(key) for key in old} == old


def test_an_upgrade_changes_nothing_and_every_neg_keeps_following_its_pods(release, world):
    stored.restore(world, load(release, "state"))
    before = stored.snapshot(world)
    world.cloud.clear_requests()
    controller = world.start(**stored.SETTINGS, **BRISK)
    served = [name for name, service in before["services"].items() if service["finalizers"]]
    eventually(lambda: all(controller.samples("negsync_service_synced", service=name) for name in served))
    goal = drift_checks(world) + 6
    eventually(lambda: drift_checks(world) >= goal)
    assert effective_writes(world) == []
    after = stored.snapshot(world)
    assert (after["negs"], after["backends"]) == (before["negs"], before["backends"])
    assert_facts_kept(before, after)

    # A controller that disowned the NEGs would write nothing either, so each must follow a new pod.
    for each in before["slices"]:
        endpoints = [*each["endpoints"], {"addresses": [NEW_POD], "zone": A}]
        world.cluster.patch("EndpointSlice", each["metadata"]["name"], {"endpoints": endpoints})
    in_use = [neg.name for neg in world.by_hand.negs() if neg.zone == A and neg.endpoints]
    for name in in_use:
        eventually(lambda name=name: NEW_POD in world.ips(name)[A])
    controller.stop()
    writes = {(write.method, write.name, write.endpoints) for write in effective_writes(world)}
    assert writes == {("attach", name, ((NEW_POD, 8080),)) for name in in_use}
    assert_facts_kept(before, stored.snapshot(world))


def test_an_upgrade_finishes_what_the_release_began_and_can_release_the_rest(release, world):
    state = load(release, "state")
    stored.restore(world, state)
    world.by_hand.set_backends("terraform", [])
    world.start(**stored.SETTINGS, **BRISK)

    def finished():
        assert world.status("renaming") == status_of("renamed")
        assert world.status("retired") == status_of("retired")
        assert not stored.HELD & {(neg.zone, neg.name) for neg in world.by_hand.negs()}

    def only_borrowed_negs_are_left():
        assert world.cluster.list("Service") == []
        left = {neg.name: world.ips(neg.name) for neg in world.by_hand.negs()}
        assert left == {"borrowed": stored.EMPTY, "borrowed-next": stored.EMPTY}

    eventually(finished)
    for name in state["services"]:
        world.cluster.delete_service(name)
    eventually(only_borrowed_negs_are_left)


def test_the_settings_on_a_lease_are_read_whole(release, cluster):
    text = json.dumps(load(release, "lease")).replace("$NAMESPACE", cluster.namespace)
    metadata = {"name": "negsync", "annotations": {keys.LEASE_SETTINGS: text}}
    cluster.create({"kind": "Lease", "metadata": metadata})

    read = get_lease(cluster.kube, Key(cluster.namespace, "negsync")).settings
    assert read == json.loads(text)
    settings = build(Settings, {name: (value, name) for name, value in read.items()})
    assert (settings.namespaces, settings.resync_period) == ((cluster.namespace,), 5400)


def test_reflected_slices_are_taken_over_and_keep_their_form(release, control_plane, tmp_path):
    recorded = load(release, "reflected")
    with Reflection(control_plane, release, tmp_path) as reflection:
        [old] = [reflection.hub.create(each)["metadata"] for each in recorded]
        reflection.set_pods("10.244.0.2")
        with reflection.running():
            [updated] = reflection.wait_for_addresses("100.64.0.2")
            assert updated["metadata"]["uid"] == old["uid"]

            reflection.set_pods("10.244.0.1")
            assert reflection.snapshot() == recorded
