import uuid

import pytest

from negsync.model import keys
from negsync.sandbox import manifests
from negsync.sandbox.emulator.errors import ErrorKind
from negsync.sandbox.emulator.faults import HttpError
from negsync.tools import leases
from tests.support.commands import LOCAL, made_by_negsync, negsync, put_lease, synced_once
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B, C

FULL = {A: {POD_A}, B: {POD_B}}
EMPTY = {A: set(), B: set()}
RELEASE = ("--release", "--force", "--yes")
JOINS = {keys.BACKENDS: {"backend_services": {"80": [{"name": "lb", "max_rate_per_endpoint": 10}]}}}


def cleanup(world, *args, **settings):
    return negsync(world, "cleanup", *args, **{"only": LOCAL, **settings})


def finalizers(world):
    return world.cluster.service()["metadata"].get("finalizers", [])


@pytest.fixture(autouse=True)
def _alone(monkeypatch):
    """Another test's controller that serves every namespace would rightly be a reason to refuse."""
    listed = leases.leases_with_settings
    monkeypatch.setattr(
        leases,
        "leases_with_settings",
        lambda *args: [each for each in listed(*args) if "namespaces" in each.settings],
    )


@pytest.fixture
def left_over(world):
    world.web()
    synced_once(world)
    return world


def test_it_refuses_while_the_lease_is_live(world):
    world.web()
    world.start()
    world.wait_for_reason("Synced")
    for mode in (("--keep-negs", "--yes"), RELEASE):
        result = cleanup(world, *mode)
        assert result.code == 2
        assert f"Lease {world.namespace}/negsync is live" in result.err
    assert "is live" in negsync(world, "cleanup", *RELEASE, leader_election_namespace="default").err
    assert (world.ips(), finalizers(world)) == (FULL, [keys.FINALIZER])


def test_it_refuses_while_another_shard_of_the_namespace_lives_and_not_once_that_expired(left_over):
    holder = {"holderIdentity": "other", "leaseDurationSeconds": 3600}
    put_lease(
        left_over, "other", left_over.flags(), renewTime=manifests.timestamp()[:-1] + ".000000Z", **holder
    )
    assert "other is live" in cleanup(left_over, *RELEASE, leader_election_id="negsync").err
    put_lease(left_over, "other", left_over.flags(), renewTime="2020-01-01T00:00:00.000000Z", **holder)
    assert cleanup(left_over, *RELEASE, leader_election_id="negsync").code == 0


def test_a_shard_that_crashed_is_not_taken_for_the_one_that_was_meant(left_over):
    crashed = {"holderIdentity": "other", "renewTime": "2020-01-01T00:00:00.000000Z"}
    put_lease(left_over, "other", left_over.flags(), **crashed)
    assert "choose one with --leader-election-id" in cleanup(left_over, *RELEASE).err
    assert left_over.ips() == FULL


def test_a_lease_left_behind_does_not_hide_a_controller_that_was_moved(left_over, new_cluster):
    left_over.start(leader_election_namespace=new_cluster().namespace)
    eventually(lambda: "is live" in cleanup(left_over, *RELEASE, "--dry-run").err)


def test_one_who_can_see_no_lease_may_not_assume_that_none_is_live(world, control_plane):
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "leases"}}
    rule = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "list"]}
    world.cluster.create(head | {"kind": "Role", "rules": [rule]})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "leases"}
    subject = {"kind": "ServiceAccount", "name": "tenant", "namespace": world.namespace}
    world.cluster.create(head | {"kind": "RoleBinding", "subjects": [subject], "roleRef": role})
    kubeconfig = control_plane.write_kubeconfig(
        token=control_plane.service_account_token(world.namespace, "tenant")
    )

    def refused():
        result = negsync(world, "cleanup", "--keep-negs", "--yes", kubeconfig=kubeconfig)
        assert result.code == 2
        assert "cannot tell whether a controller runs" in result.err

    eventually(refused)


def test_a_yes_is_only_for_the_plan_that_was_shown(world, monkeypatch):
    def answer_late(*args, **options):
        world.cluster.put_slice("web", [(POD_A, A), (POD_B, B)])
        controller = world.start()
        world.wait_for_ips(FULL)
        controller.stop()
        return True

    world.web(endpoints=[])
    synced_once(world)
    monkeypatch.setattr("click.confirm", answer_late)
    result = cleanup(world, "--release")
    assert (result.code, world.ips(), finalizers(world)) == (2, FULL, [keys.FINALIZER])
    assert "the plan has changed" in result.err


def test_negs_that_the_settings_given_miss_are_named_before_the_question(world):
    for name in ("web", "lent"):
        world.web(name)
    for zone in (A, B):
        world.by_hand.create_neg(zone, "lent")
    synced_once(world, "web", "lent", allow_adopt="*=lent")
    assert "--network" in cleanup(world, "--release", "--dry-run", network="other").out
    for zone in (A, B):
        world.by_hand.delete_neg(zone, "web")
    result = cleanup(world, "--release", allow_adopt="", stdin="y\n")
    assert (result.code, world.ips("lent")) == (1, FULL)
    assert world.status("lent")
    for words in ("check --allow-adopt", "check --project-id"):
        assert words in result.err.partition("Go ahead?")[0]
        assert words in result.out
    assert (cleanup(world, *RELEASE).code, world.ips("lent"), world.status()) == (0, EMPTY, None)


def test_negs_that_were_taken_over_are_not_those_of_a_cluster_that_is_gone(world):
    gone = str(uuid.uuid4())
    made_by_negsync(world, uid=gone)
    world.web()
    synced_once(world, take_over=gone)
    result = cleanup(world, *RELEASE, "--cluster-uid", gone, project_id=world.cloud.project)
    assert (result.code, world.ips()) == (2, FULL)
    assert "by --take-over on Lease" in result.err


def test_a_live_holder_is_noticed_though_its_clock_is_wrong(world, monkeypatch):
    world.web()
    world.start()
    world.wait_for_reason("Synced")
    monkeypatch.setattr("negsync.tools.leases.Lease.is_live", lambda self, wall: False)
    assert "is live" in cleanup(world, *RELEASE).err
    assert world.ips() == FULL


def test_keep_negs_lets_go_of_services_and_pods_and_needs_no_cloud(left_over):
    cluster, before = left_over.cluster, left_over.status()
    cluster.patch_service("web", {"metadata": {"finalizers": [keys.FINALIZER, "example.com/other"]}})
    cluster.create_pod("gated", ip="10.0.0.7", readiness_gates=[keys.GATE])
    assert cluster.condition("web", keys.SERVING)
    assert cleanup(left_over, "--keep-negs", stdin="y\n").code == 0
    assert cluster.condition("web", keys.SERVING) == {}
    assert (finalizers(left_over), cluster.condition(), left_over.status()) == (
        ["example.com/other"],
        {},
        before,
    )
    assert cluster.pod_condition("gated", keys.GATE)["status"] == "True"
    assert (left_over.ips(), left_over.cloud.requests("list"), left_over.cloud.writes()) == (FULL, [], [])
    assert cleanup(left_over, "--keep-negs").out == "Nothing to do.\n"


def test_nothing_changes_without_a_yes_or_without_force(left_over):
    before = left_over.cluster.service()
    for args, stdin, code, words in (
        (["--release", "--force"], "n\n", 1, "Go ahead?"),
        (["--release", "--force"], "", 1, "--yes gives it"),
        ([*RELEASE, "--dry-run"], "", 1, "Nothing was changed"),
        (["--release", "--yes"], "", 2, "add --force"),
    ):
        result = cleanup(left_over, *args, stdin=stdin)
        assert result.code == code
        assert words in result.err + result.out
        assert f"{A}/web" in result.out
    assert cleanup(left_over, "--keep-negs", "-o", "json").code == 2
    assert (left_over.cluster.service(), left_over.cloud.writes()) == (before, [])


def test_release_touches_only_what_this_cluster_owns(world):
    for name in ("web", "lent", "leaving"):
        world.web(name)
    for zone in (A, B):
        world.by_hand.create_neg(zone, "lent")
    synced_once(world, "web", "lent", "leaving", allow_adopt="*=lent")
    world.cluster.delete_service("leaving")
    world.by_hand.create_neg(C, "orphan", description=world.marker("gone"))
    made_by_negsync(world, "theirs", "web", uid=str(uuid.uuid4()))
    world.by_hand.create_neg(A, "unmarked", endpoints=[(POD_A, 8080)])
    forged = {"network_endpoint_groups": {"80": "unmarked", "81": "theirs"}, "zones": [A]}
    world.cluster.create_service("forged", annotations={keys.NEG_STATUS: forged})

    result = cleanup(world, *RELEASE, "-o", "json")
    assert (result.code, result.json["left"], result.json["done"]) == (0, [], True)
    assert {neg.name for neg in world.by_hand.negs()} == {"lent", "theirs", "unmarked"}
    assert (world.ips("lent"), world.ips("theirs"), world.ips("unmarked")) == (EMPTY, FULL, {A: {POD_A}})
    assert (world.status(), world.status("lent"), finalizers(world)) == (None, None, [])
    assert world.cluster.service("leaving") is None
    assert not world.cluster.get("Lease", "negsync")["spec"].get("holderIdentity")


def test_empty_negs_need_no_force(world):
    world.web(endpoints=[])
    synced_once(world)
    assert (cleanup(world, "--release", "--yes").code, world.ips()) == (0, {})


def test_a_neg_that_a_backend_service_holds_is_emptied_and_named(left_over):
    left_over.by_hand.create_backend_service("lb")
    left_over.by_hand.put_backend("lb", A, "web")
    result = cleanup(left_over, *RELEASE)
    assert (result.code, left_over.ips(), left_over.status()) == (1, {A: set()}, None)
    assert f"Left: NEG {A}/web: NEG web is held by backend service global/lb" in result.out


def test_a_release_that_fails_in_one_zone_leaves_no_deleted_neg_in_the_status(left_over):
    left_over.cloud.faults.add(HttpError(ErrorKind.FORBIDDEN), "delete", zone=B)
    result = cleanup(left_over, *RELEASE)
    assert (result.code, list(left_over.ips())) == (1, [B])
    assert f"cannot delete {B}/web" in result.out
    assert A not in (left_over.status() or {"zones": []})["zones"]


def test_the_negs_of_a_paused_service_stay(left_over):
    left_over.cluster.annotate("web", {keys.PAUSED: "true"})
    result = cleanup(left_over, *RELEASE)
    assert (result.code, left_over.ips(), finalizers(left_over)) == (1, FULL, [])
    assert "which is paused" in result.out
    assert left_over.status()


@pytest.mark.parametrize("gone", [False, True])
def test_a_backend_service_that_negsync_joined_is_left_first(world, gone):
    world.by_hand.create_backend_service("lb", drain_seconds=0.3)
    world.web(annotations=JOINS)
    synced_once(world, allow_backend_service="*=lb")
    assert world.by_hand.neg(A, "web").held_by
    if gone:
        settings = {"project_id": world.cloud.project, "allow_backend_service": "*=lb", "kubeconfig": "/none"}
        result = cleanup(world, *RELEASE, "--cluster-uid", world.uid, **settings)
    else:
        result = cleanup(world, *RELEASE)
        assert keys.BACKENDS_STATUS not in world.cluster.annotations()
    assert (result.code, world.ips()) == (0, {}), result.out
    assert not world.by_hand.backend_service("lb").get("backends")


def test_a_cluster_that_is_gone_is_cleaned_up_by_its_uid(world):
    gone, settings = str(uuid.uuid4()), {"project_id": world.cloud.project}
    made_by_negsync(world, "ours")
    made_by_negsync(world, uid=gone)
    world.by_hand.create_neg(C, "far", description=world.marker(uid=gone), network="other")
    assert "not gone" in cleanup(world, *RELEASE, "--cluster-uid", world.uid, **settings).err
    assert "add --force" in cleanup(world, "--release", "--yes", "--cluster-uid", gone, **settings).err
    result = cleanup(world, *RELEASE, "--cluster-uid", gone, kubeconfig="/none", **settings)
    assert (result.code, {neg.name for neg in world.by_hand.negs()}) == (0, {"ours"})


@pytest.mark.parametrize(
    "args",
    [[], ["--keep-negs", "--release"], ["--keep-negs", "--force"], ["--release", "--cluster-uid", "x"]],
)
def test_flags_that_do_not_go_together_are_an_error(world, args):
    result = cleanup(world, *args)
    assert (result.code, result.out) == (2, "")
    assert result.err.splitlines()[-1].startswith("negsync: ")


def test_a_protected_service_is_released_like_any_other(left_over):
    left_over.cluster.annotate("web", {keys.PROTECTED: "true", keys.NEG: None})
    assert cleanup(left_over, *RELEASE).code == 0
    assert (left_over.ips(), finalizers(left_over)) == ({}, [])
