"""Checks that a controller takes over what another version has stored, and changes none of it."""

import json

from negsync.model import keys
from tests.compat import stored
from tests.compat.pins import assert_kept
from tests.support.waiting import eventually
from tests.support.world import A

NEW_POD = "10.0.0.99"
# Drift checks and the sweep come round at once, so that a NEG taken for an orphan is deleted in the test.
BRISK = {"drift_period": "100ms", "orphan_grace": "200ms"}


def assert_takes_over(world, start):
    """On the state of `stored.build`. Returns the deletes that the cloud refused."""
    before = stored.snapshot(world)
    world.cloud.clear_requests()
    controller = start(**stored.SETTINGS, **BRISK)
    served = [name for name, service in before["services"].items() if service["finalizers"]]
    eventually(lambda: all(controller.samples("negsync_service_synced", service=name) for name in served))
    goal = _drift_checks(world) + 6
    eventually(lambda: _drift_checks(world) >= goal)
    assert not _effective_writes(world), _effective_writes(world)
    after = stored.snapshot(world)
    assert (after["negs"], after["backends"]) == (before["negs"], before["backends"])
    assert_kept(_statuses(before), _statuses(after))

    # A controller that disowned the NEGs would write nothing either, so each must follow a new pod.
    for each in before["slices"]:
        endpoints = [*each["endpoints"], {"addresses": [NEW_POD], "zone": A}]
        world.cluster.patch("EndpointSlice", each["metadata"]["name"], {"endpoints": endpoints})
    for neg in world.by_hand.negs():
        if neg.zone == A and neg.endpoints:
            eventually(lambda neg=neg: NEW_POD in world.ips(neg.name)[A])
    controller.stop()
    others = [
        write
        for write in _effective_writes(world)
        if (write.method, write.endpoints) != ("attach", ((NEW_POD, 8080),))
    ]
    assert not others, others
    assert_kept(_statuses(before), _statuses(stored.snapshot(world)))
    return sorted({f"{write.zone}/{write.name}" for write in world.cloud.requests("delete")})


def _drift_checks(world):
    return sum(request.zone == A for request in world.cloud.requests("list"))


def _effective_writes(world):
    """The cloud refuses to delete a NEG that a backend service holds, and trying is how negsync finds out."""
    return [
        write
        for write in world.cloud.writes()
        if write.method != "delete" or (write.zone, write.name) not in stored.HELD
    ]


def _statuses(state):
    return {name: _status(service) for name, service in state["services"].items()}


def _status(service):
    """As texts, which must be equal. Only the list of unlisted NEGs may have other keys beside it."""
    annotations = service["annotations"]
    unlisted = json.loads(annotations.get(keys.UNLISTED_STATUS, '{"negs":[]}'))
    return {
        "status": annotations.get(keys.NEG_STATUS),
        "backend services": annotations.get(keys.BACKENDS_STATUS),
        "unlisted": json.dumps(unlisted["negs"]),
        "finalizers": " ".join(service["finalizers"]),
        "synced": " ".join(
            f"{each['status']} {each['reason']}"
            for each in service["conditions"]
            if each["type"] == keys.SYNCED
        ),
    }
