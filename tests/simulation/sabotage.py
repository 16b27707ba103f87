"""Breaks one safety rule on purpose, to show that the simulation notices."""

from unittest.mock import patch

from negsync.controllers import manager as leader
from negsync.controllers.gc import GarbageCollector
from negsync.controllers.service.reconciler import Reconciler
from negsync.endpoints.snapshot import Snapshot
from negsync.kube.lease import Term
from negsync.plan.ownership import Judge


class _AlwaysHeld:
    held = staticmethod(lambda: True)


def _ignore_the_lease():
    writer = leader.Writer
    return patch.object(
        leader,
        "Writer",
        lambda *args: writer(*(_AlwaysHeld if isinstance(each, Term) else each for each in args)),
    )


SABOTAGE = {
    "partial-knowledge": lambda: patch.object(Snapshot, "unknown", None),
    "ownership": lambda: patch.object(Judge, "_other_owner", lambda *args: None),
    "lease": _ignore_the_lease,
    "stale-writes": lambda: patch.object(Reconciler, "_still_right", lambda *args: True),
    "sweep": lambda: patch.object(GarbageCollector, "scan", lambda self: None),
}
