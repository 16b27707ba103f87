"""Breaks one safety rule on purpose, to show that the simulation notices."""

from unittest.mock import patch

from negsync.annotations.status import Phase
from negsync.cloudcache import executor
from negsync.controllers.gc import GarbageCollector
from negsync.controllers.service import assessment
from negsync.controllers.service.reconciler import Reconciler
from negsync.endpoints.snapshot import Snapshot
from negsync.kube.lease import Term
from negsync.plan import ownership
from negsync.plan.endpoints import handover
from negsync.plan.lifecycle.bindings import TRANSITIONS, Event
from tests.simulation.noisy import first_come_first_served


class _AlwaysHeld:
    held = staticmethod(lambda: True)


def _ignore_the_lease():
    writer = executor.Writer
    return patch.object(
        executor,
        "Writer",
        lambda *args: writer(*(_AlwaysHeld if isinstance(each, Term) else each for each in args)),
    )


SABOTAGE = {
    "partial-knowledge": lambda: patch.object(Snapshot, "unknown", None),
    "ownership": lambda: patch.object(ownership, "_other_owner", lambda *args: None),
    "lease": _ignore_the_lease,
    "stale-writes": lambda: patch.object(Reconciler, "_still_right", lambda *args: True),
    "garbage-collector": lambda: patch.object(GarbageCollector, "scan", lambda self: None),
    "fairness": first_come_first_served,
    "signals": lambda: patch.object(assessment, "_next_condition", lambda *args: assessment._IN_SYNC),
    "handover": lambda: patch.object(handover._Handover, "_waits", lambda *args: ()),
    "life-cycle": lambda: patch.dict(TRANSITIONS, {(Phase.RELEASING, Event.RENAMED): Phase.REPLACED}),
}
