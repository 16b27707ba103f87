import pytest

from negsync.cloudcache.cache import CloudCache
from negsync.config.cluster import ClusterConfig
from negsync.config.settings import Settings
from negsync.model.cloud import Change, Delete, Endpoint, Neg, NegRef, Verb
from negsync.model.errors import CloudError, Fault
from negsync.plan.observed import Freshness
from negsync.plan.result import Step
from tests.support.stepped import SteppedClock, new_metrics

WEB = NegRef("zone", "web")
POD, OTHER = Endpoint("10.0.0.1", 80), Endpoint("10.0.0.2", 80)


class Rig:
    """NEG `web` is known to be empty, and has one subscriber."""

    def __init__(self):
        self.clock, self.woken = SteppedClock(), []
        config = ClusterConfig(Settings(), "prod1", "uid", "project", (WEB.zone,))
        self.cache = CloudCache(
            config, self.clock, new_metrics(), lambda who, delay=0: self.woken.append(who)
        )
        self.cache.subscribe("subscriber", self.cache.observe({"web"}))
        self.list_zone(0)
        self.cache.endpoints_listed(self.cache.read_started(self.state), {}, set())
        self.woken.clear()

    @property
    def state(self):
        return self.cache.neg(WEB)

    def list_zone(self, size):
        self.cache.zone_listed(WEB.zone, [Neg(WEB, size=size)], self.clock.now())

    def write(self, verb, endpoint, error=None):
        write = Change(verb, WEB, frozenset({endpoint}))
        assert self.cache.writes_started("subscriber", self.state, [Step(write)], more=False)
        self.cache.write_ended(write, error)


@pytest.fixture
def rig():
    return Rig()


def test_a_snapshot_does_not_change(rig):
    before = rig.cache.observe({"web"})
    rig.write(Verb.ATTACH, POD)
    assert (before.neg(WEB).endpoints, rig.state.endpoints) == (set(), {POD})


def test_of_two_plans_from_one_snapshot_only_one_starts_its_write(rig):
    seen, steps = rig.state, [Step(Change(Verb.ATTACH, WEB, frozenset({POD})))]
    assert [rig.cache.writes_started(each, seen, steps, more=False) for each in "ab"] == [True, False]
    assert (len(rig.state.pending), rig.woken) == (1, ["b"])


def test_a_list_that_began_before_a_doubt_does_not_remove_it(rig):
    begun = rig.cache.read_started(rig.state)
    rig.write(Verb.ATTACH, POD, CloudError(Fault.UNAVAILABLE, "no reply"))
    rig.cache.endpoints_listed(begun, {}, set())
    assert rig.state.freshness is Freshness.STALE


def test_a_slow_list_is_corrected_by_every_write_since_it_began(rig):
    begun = rig.cache.read_started(rig.state)
    for endpoint in (POD, OTHER):
        rig.write(Verb.ATTACH, endpoint)
        rig.clock.sleep(60)
    rig.cache.endpoints_listed(begun, {}, set())
    assert rig.state.endpoints == {POD, OTHER}


def test_a_size_that_our_own_write_may_explain_is_doubted_only_the_second_time(rig):
    rig.write(Verb.ATTACH, POD)
    seen = []
    for _ in range(2):
        rig.list_zone(0)
        seen.append(rig.state.freshness)
    assert seen == [Freshness.LAGGING, Freshness.SUSPECT]


def test_the_record_of_recent_writes_stays_small_while_the_zone_cannot_be_listed(rig):
    for second in range(3600):
        rig.write(Verb.DETACH if second % 2 else Verb.ATTACH, POD)
        rig.clock.sleep(1)
    assert len(rig.state.recent) <= 6


def test_contents_that_nobody_subscribes_to_are_forgotten(rig):
    rig.write(Verb.ATTACH, POD)
    rig.cache.subscribe("subscriber", rig.cache.observe(set()))
    assert (rig.state.endpoints, rig.state.size) == (None, 1)


def test_a_lagging_list_does_not_bring_back_a_neg_that_was_just_deleted(rig):
    write = Delete(rig.state.neg)
    assert rig.cache.writes_started("subscriber", rig.state, [Step(write)], more=False)
    rig.cache.write_ended(write, None)
    rig.cache.subscribe("subscriber", rig.cache.observe(set()))
    rig.list_zone(0)
    assert rig.state.neg is None
    rig.clock.sleep(6)
    rig.list_zone(0)
    assert rig.state.neg == Neg(WEB)
