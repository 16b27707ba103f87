"""Breaks one safety rule on purpose, to show that the simulation notices."""

from unittest.mock import patch

from negsync.annotations.status import Phase
from negsync.cloudcache import executor
from negsync.controllers import inputs
from negsync.controllers.gc import GarbageCollector
from negsync.controllers.service import assessment
from negsync.controllers.service.reconciler import Reconciler
from negsync.endpoints.snapshot import Snapshot
from negsync.kube.lease import Term
from negsync.plan import ownership, port_table
from negsync.plan.endpoints import holds, moves
from negsync.plan.lifecycle import release
from negsync.plan.lifecycle.bindings import TRANSITIONS, Event
from negsync.plan.observed import NEVER
from tests.simulation.noisy import first_come_first_served


class _AlwaysLeading:
    is_leading = staticmethod(lambda: True)


def _ignore_the_lease():
    writer = executor.Writer
    return patch.object(
        executor,
        "Writer",
        lambda *args: writer(*(_AlwaysLeading if isinstance(each, Term) else each for each in args)),
    )


def _without(policy):
    return patch.object(holds, "POLICIES", tuple(each for each in holds.POLICIES if each is not policy))


def _give_up_on_handovers():
    """Even endpoints that are known to work are held only until the handover stalls."""
    hold = holds.Hold
    return patch.object(
        holds,
        "Hold",
        lambda reason, limit=NEVER, stalls_after=NEVER: hold(reason, min(limit, stalls_after), stalls_after),
    )


SABOTAGE = {
    "partial-knowledge": lambda: patch.object(Snapshot, "unknown", None),
    "ownership": lambda: patch.object(ownership, "_other_owner", lambda *args: None),
    "closed-project": lambda: patch.object(inputs, "only_its_own", lambda *args: args[-1]),
    "retired-zone": lambda: patch.object(port_table, "still_following", lambda *args: {}),
    "lease": _ignore_the_lease,
    "stale-writes": lambda: patch.object(Reconciler, "_still_right", lambda *args: True),
    "garbage-collector": lambda: patch.object(GarbageCollector, "scan", lambda self: None),
    "fairness": first_come_first_served,
    "signals": lambda: patch.object(assessment, "_next_condition", lambda *args: assessment._IN_SYNC),
    "handover": lambda: _without(holds.awaiting_replacement),
    "time-limit": _give_up_on_handovers,
    "move": lambda: _without(holds.moving),
    "drain": lambda: patch.object(release, "_drain_seconds", lambda view: 0.0),
    "all-at-once": lambda: patch.object(moves, "_waiting", lambda *args: {}),
    "life-cycle": lambda: patch.dict(TRANSITIONS, {(Phase.RELEASING, Event.RENAMED): Phase.REPLACED}),
}
