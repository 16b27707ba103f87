"""Upgrading from what a release stored, and going back to it. rollback.py does both with the real release."""

import runpy

from tests.compat import handover, library, serving, stored
from tests.compat.pins import assert_kept, each_release, load
from tests.compat.reflection import Reflection
from tests.harness.scenes import status_of
from tests.support.waiting import eventually

pytestmark = each_release


def test_annotations_the_finalizer_and_conditions_keep_their_names(release):
    assert_kept(load(release, "names"), library.stored_names())


def test_an_upgrade_changes_nothing_and_every_neg_keeps_following_its_pods(release, world):
    stored.restore(world, load(release, "state"))
    handover.assert_takes_over(world, world.start)


def test_an_upgrade_finishes_what_the_release_began_and_can_release_the_rest(release, world):
    state = load(release, "state")
    stored.restore(world, state)
    world.by_hand.set_backends("terraform", [])
    world.start(**stored.SETTINGS, **handover.BRISK)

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


def test_the_release_reads_what_is_stored_today_as_it_reads_its_own(release, world):
    readers = runpy.run_path(str(release / "readers.py"))

    def as_read(state):
        marked = dict(state["negs"])
        for service, backends in state["backends"].items():
            marked |= {f"{service} {each['group']}": each for each in backends}
        return {
            "statuses": {
                name: readers["read_status"](each["annotations"]) for name, each in state["services"].items()
            },
            "markers": {
                name: readers["read_marker"](each.get("description", "")) for name, each in marked.items()
            },
            # The release would never remove a finalizer that it does not know.
            "finalizers": {name: each["finalizers"] for name, each in state["services"].items()},
        }

    pinned = load(release, "state")
    stored.build(world, world.start)
    today = stored.snapshot(world)
    assert as_read(today) == as_read(pinned)


def test_reflected_slices_are_taken_over_and_keep_their_form(release, control_plane, tmp_path):
    pinned = load(release, "reflect")
    with Reflection(control_plane, release, tmp_path) as reflection:
        [old] = [reflection.hub.create(each)["metadata"] for each in pinned["slices"]]
        reflection.set_pods("10.244.0.2")
        with reflection.running() as address:
            [updated] = reflection.wait_for_addresses("100.64.0.2")
            assert updated["metadata"]["uid"] == old["uid"]

            reflection.set_pods("10.244.0.1")
            reflection.hub.delete_slice(old["name"])

            def check():
                assert_kept(pinned, serving.describe(address) | {"slices": reflection.snapshot()})

            eventually(check, timeout=10)
