"""The rules of the election, on the real API server and a clock that the test moves."""

import re

import pytest

from negsync.kube.client import KubeClient
from negsync.kube.lease import Elector, LeaseTimings, lease_key
from negsync.model.errors import KubeError
from negsync.model.objects import Key
from tests.support.stepped import SteppedClock
from tests.support.waiting import consistently, eventually


@pytest.fixture
def clock():
    return SteppedClock()


@pytest.fixture
def elector(kube, namespace, clock):
    def make(client=kube, annotations=None, **timings):
        return Elector(client, Key(namespace, "lease"), clock, LeaseTimings(**timings), annotations or {})

    return make


@pytest.fixture
def spec(cluster):
    return lambda: (cluster.get("Lease", "lease") or {})["spec"]


def leads(elector):
    return bool(elector.term and elector.term.is_leading())


def wins(elector):
    elector.attempt()
    return leads(elector)


def test_the_record_is_the_one_that_client_go_writes(elector, spec, clock):
    first, second = elector(), elector()
    assert wins(first)
    taken = spec()
    assert (taken["holderIdentity"], taken["leaseDurationSeconds"]) == (first.identity, 15)
    assert taken["leaseTransitions"] == 0
    assert re.fullmatch(r"[-\d]+T[:\d]+\.\d{6}Z", taken["renewTime"])

    clock.sleep(2)
    assert wins(first)
    assert spec()["renewTime"] > spec()["acquireTime"] == taken["acquireTime"]

    first.release()
    assert not leads(first)
    assert wins(second)
    assert (spec()["holderIdentity"], spec()["leaseTransitions"]) == (second.identity, 1)
    assert spec()["acquireTime"] > taken["acquireTime"]


def test_a_lease_that_is_renewed_is_never_taken(elector, clock):
    leader, standby = elector(), elector()
    assert wins(leader)
    term = leader.term
    for _ in range(10):
        clock.sleep(9)
        assert wins(leader) and not wins(standby)
    assert leader.term is term


@pytest.mark.parametrize("duration", [5, 60])
def test_a_standby_waits_the_holders_duration_from_when_it_saw_the_last_change(elector, clock, duration):
    elector(duration=duration).attempt()
    clock.sleep(3600)
    standby, first_seen = elector(), clock.now()

    while not wins(standby):
        assert 0 < standby.next_attempt_in() <= 2
        clock.sleep(standby.next_attempt_in())

    assert clock.now() - first_seen == duration


def test_a_renew_time_in_the_future_does_not_hold_the_lease(elector, cluster, clock):
    elector().attempt()
    cluster.patch("Lease", "lease", {"spec": {"renewTime": "2999-01-01T00:00:00.000000Z"}})
    standby = elector()
    assert not wins(standby)
    clock.sleep(15)
    assert wins(standby)


def test_a_term_ends_at_the_renew_deadline_and_stays_over(elector, clock):
    leader = elector()
    leader.attempt()
    term = leader.term
    clock.sleep(9.9)
    assert term.is_leading()
    clock.sleep(0.1)
    assert not term.is_leading()
    assert wins(leader) and not term.is_leading()


def test_the_deadline_counts_from_the_start_of_a_slow_renewal(elector, proxy, clock):
    leader = elector(KubeClient(str(proxy.kubeconfig)), renew_deadline=90)
    proxy.delay(0, method="POST", when=lambda request: not clock.sleep(80))
    assert wins(leader)
    clock.sleep(10)
    assert not leads(leader)


def test_a_throttled_renewal_neither_waits_nor_comes_back_early_nor_extends_the_term(elector, proxy, clock):
    leader = elector(KubeClient(str(proxy.kubeconfig)), renew_deadline=90)
    assert wins(leader)
    proxy.fail(429, retry_after="15", times=1, method="PUT")
    for _ in range(2):
        clock.sleep(45)
        with pytest.raises(KubeError, match="429"):
            leader.attempt()
    assert not leads(leader)
    leader.release()
    assert [request.status for request in proxy.requests(method="PUT")] == [429]


def test_of_two_that_race_for_a_free_lease_one_wins(elector, proxy):
    former, quick = elector(), elector()
    former.attempt()
    former.release()
    slow = elector(KubeClient(str(proxy.kubeconfig)), renew_deadline=90)
    proxy.delay(0, method="PUT", when=lambda request: wins(quick))

    with pytest.raises(KubeError) as caught:
        slow.attempt()

    assert (caught.value.status, leads(quick), leads(slow)) == (409, True, False)


def test_a_renewal_whose_reply_is_lost_does_not_cost_the_lease(elector, proxy, clock):
    leader = elector(KubeClient(str(proxy.kubeconfig)), renew_deadline=90)
    leader.attempt()
    term = leader.term
    clock.sleep(2)
    with proxy.lose_reply(method="PUT"), pytest.raises(KubeError):
        leader.attempt()
    assert wins(leader) and leader.term is term


def test_a_leader_that_finds_another_holder_stops_and_does_not_release(elector, cluster, spec):
    leader = elector()
    leader.attempt()
    cluster.patch("Lease", "lease", {"spec": {"holderIdentity": "another"}})

    assert not wins(leader)
    leader.release()
    assert spec()["holderIdentity"] == "another"


def test_deleting_the_lease_does_not_make_two_leaders(elector, cluster):
    leader, standby = elector(), elector()
    assert wins(leader) and not wins(standby)
    cluster.delete("Lease", "lease")

    assert not wins(standby)
    assert wins(leader)


def test_other_peoples_annotations_and_labels_survive_a_renewal(elector, cluster):
    leader = elector(annotations={"ours": "1"})
    leader.attempt()
    cluster.patch("Lease", "lease", {"metadata": {"annotations": {"theirs": "2"}, "labels": {"a": "b"}}})
    leader.attempt()

    metadata = cluster.get("Lease", "lease")["metadata"]
    assert (metadata["annotations"], metadata["labels"]) == ({"ours": "1", "theirs": "2"}, {"a": "b"})


@pytest.mark.parametrize("body", [b"<html>", b"[]", b"{}"])
def test_a_reply_that_is_not_a_lease_is_an_ordinary_failure(elector, body):
    class WrongServer:
        def without_waiting(self):
            return self

        def request(self, *arguments, **options):
            return body

    with pytest.raises(KubeError, match="not a Lease"):
        elector(WrongServer()).attempt()


def test_the_namespace_comes_from_the_flag_before_the_variable(monkeypatch):
    monkeypatch.setenv("POD_NAMESPACE", "of-the-pod")
    assert [lease_key("x", given).namespace for given in ("given", "")] == ["given", "of-the-pod"]


def test_the_lease_passes_to_client_go_and_back(elector, control_plane, namespace, spec, clock):
    ours = elector(duration=600, renew_deadline=90)
    assert wins(ours)

    with control_plane.contend_for_lease(namespace, "lease", lease_seconds=8) as theirs:
        eventually(lambda: "acquire leader lease" in theirs.log.read_text(), timeout=90)
        consistently(lambda: spec()["holderIdentity"] == ours.identity, 2.5)
        ours.release()
        holder = eventually(lambda: spec()["holderIdentity"])
        assert holder != ours.identity

        # Its renewals keep us out for longer than its lease lasts.
        for _ in range(3):
            assert not wins(ours)
            seen = spec()
            eventually(lambda seen=seen: spec() != seen)
            clock.sleep(7)

    assert not wins(ours)
    # Its last renewal may still be on the way, and then the wait starts over.
    clock.sleep(8)
    if not wins(ours):
        clock.sleep(8)
    assert wins(ours)
    assert spec()["leaseTransitions"] == 2
