"""NEGs that carry this cluster's marker, and that no Service wants."""

import json

from negsync.model import keys
from tests.harness.base import C
from tests.harness.scenes import (
    A_LONG_WHILE,
    OTHER_UID,
    STRANGER,
    STRANGERS,
    make_go_negs,
    make_negs,
    written,
)


def make_orphan(world, name="orphan", ips=STRANGERS):
    make_negs(world, name, ips, description=world.marker(name))


def test_an_orphan_in_any_zone_is_deleted_after_the_grace(world):
    make_orphan(world, ips={**STRANGERS, C: {STRANGER}})
    started = world.now()
    world.start()
    world.wait_for_ips({}, "orphan", timeout=A_LONG_WHILE)
    assert min(request.time for request in world.cloud.writes()) >= started + 600


def test_the_sweep_spares_whatever_may_be_wanted_or_is_not_this_clusters(world):
    unserved = json.dumps(json.loads(world.marker()) | {"service": "elsewhere/web"})
    make_negs(world, "unserved", STRANGERS, description=unserved)
    make_negs(world, "twin", STRANGERS, description=world.marker("gone", uid=OTHER_UID))
    make_negs(world, "unmarked", STRANGERS)
    make_go_negs(world, "go", STRANGERS, "gone")
    for name in ("paused", "unparsable", "other-shard", "orphan"):
        make_orphan(world, name)
    world.web("paused", annotation={}, annotations={keys.PAUSED: "true"})
    world.web("unparsable", annotation='{"exposed_ports":')
    world.web("other-shard", annotation={}, labels={"shard": "other"})

    world.start(namespaces=world.namespace, service_selector="shard!=other", allow_adopt="*=*")
    world.wait_for_ips({}, "orphan", timeout=A_LONG_WHILE)
    world.advance(A_LONG_WHILE)
    assert {request.name for request in world.cloud.writes()} == {"orphan"}


def test_report_counts_orphans_and_deletes_none(world):
    make_orphan(world)
    controller = world.start(orphans="report")
    world.eventually(lambda: controller.metric("negsync_orphan_negs") == 2)
    world.advance(A_LONG_WHILE)
    assert written(world) == []


def test_a_failed_confirmation_counts_as_wanting_the_neg(world):
    world.start()
    world.kube.failure_rate = 1
    make_orphan(world)
    world.eventually(lambda: world.kube.lists >= 3, timeout=A_LONG_WHILE)
    assert written(world) == []
    world.kube.failure_rate = 0
    world.wait_for_ips({}, "orphan")
