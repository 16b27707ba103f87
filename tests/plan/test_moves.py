"""Which endpoints each name should hold for now, during a rename from `old` to `new`."""

import pytest

from negsync.endpoints.snapshot import PortEndpoints
from negsync.model.cloud import NegRef
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.endpoints.moves import wanted_for_now
from negsync.plan.observed import NegState
from tests.plan.tables import ZONE, at

OLD, NEW = NegRef(ZONE, "old"), NegRef(ZONE, "new")


@pytest.mark.parametrize(("moved", "unsure"), [(1, 2), (2, 1)])
def test_the_former_name_gives_up_the_endpoint_that_has_surely_moved(moved, unsure):
    both, moved, unsure = frozenset(at(1, 2)), frozenset(at(moved)), frozenset(at(unsure))
    desired = DesiredEndpoints(PortEndpoints(), {ZONE: both}, frozenset(), frozenset(), ())
    states = [NegState(ref=NEW, endpoints=moved, unsure=unsure), NegState(ref=OLD, endpoints=both)]

    wanted = wanted_for_now(desired, states, ["new", "old"], [{"new", "old"}], {"old"}, sharing_known=True)

    assert wanted == {OLD: unsure, NEW: moved}
