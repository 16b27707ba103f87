"""Gathering the planner's input and observing the cloud cache change nothing."""

import dataclasses
from collections.abc import Mapping, Set

import pytest
from msgspec import Struct

from negsync.controllers import manager
from negsync.controllers.inputs import Inputs
from negsync.controllers.orphans import for_orphan
from negsync.model import keys
from negsync.model.cloud import BackendServiceRef
from negsync.model.objects import Key
from negsync.plan.lifecycle.orphans import Orphan
from negsync.plan.result import Memory
from tests.harness.scenes import exposing
from tests.harness.site import Site, joining


def contents(value):
    """A deep copy that can be compared. The clock, locks and callbacks stand for themselves."""
    if isinstance(value, Mapping):
        return {key: contents(each) for key, each in value.items()}
    if isinstance(value, Set):
        return set(value)
    if isinstance(value, list):
        return [contents(each) for each in value]
    if isinstance(value, Struct) or (dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen):
        return value
    stateful = type(value).__module__.startswith(("negsync.cloudcache", "negsync.controllers"))
    return contents(vars(value)) if stateful else value


@pytest.fixture
def inputs(world, monkeypatch):
    """The inputs of a controller that has joined `web` to a backend service, and has room for another NEG."""
    made = []
    monkeypatch.setattr(manager, "Inputs", lambda *arguments: made.append(Inputs(*arguments)) or made[0])
    site = Site(world)
    site.pod("old", "10.0.0.1")
    site.serve(joined=True, settings={"max_negs_per_namespace": 2})
    return made[0]


@pytest.mark.parametrize("name", ["web", "new"])
def test_gathering_the_input_changes_nothing(world, inputs, name):
    # The clock stands still, so the controller has yet to give this Service room or a subscription.
    world.cluster.create_service("new", annotations={keys.NEG: exposing("new"), **joining("lb", "lb-other")})
    service, before = world.cluster.service(name), contents(inputs)
    first, second = (inputs.for_service(service, Memory(), world.now()) for _ in range(2))
    assert name in first[0].observed.negs
    assert (first, contents(inputs)) == (second, before)

    inputs.reserve_quota(world.cluster.service("new"), Memory())
    assert contents(inputs) != before


def test_observing_the_cache_changes_nothing(world, inputs):
    cache, key = inputs.caches[world.cloud.project], Key(world.namespace, "web")
    backends = {*inputs.for_service(world.cluster.service(), Memory(), world.now())[0].observed.backends}
    backends.add(BackendServiceRef("unknown"))
    before = contents(cache)
    for subscriber in (None, key, "a stranger"):
        observed = cache.observe({"web", "unknown"}, backends, key, subscriber)
        assert observed.negs["web"]
    for_orphan(cache, Orphan("web", key, world.cloud.project), world.now())
    assert contents(cache) == before

    cache.subscribe("a stranger", observed)
    assert contents(cache) != before
