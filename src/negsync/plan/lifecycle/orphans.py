"""Orphans: NEGs that carry this cluster's marker, and that no Service wants."""

from collections.abc import Iterable
from dataclasses import dataclass

from negsync.annotations.marker import is_taken_over, own_marker
from negsync.annotations.spec import wanted_names, wants
from negsync.config.cluster import ClusterConfig
from negsync.model.cloud import HYBRID
from negsync.model.objects import Key, Service
from negsync.plan.backends import plan_backends, that_can_be_left, view_backends
from negsync.plan.calls import confirm_negs
from negsync.plan.inputs import Context
from negsync.plan.lifecycle.release import plan_release
from negsync.plan.observed import NegState
from negsync.plan.ownership import NegOwnership
from negsync.plan.result import Item, Memory, NegPlan, Plan, Role


@dataclass(frozen=True, order=True)
class Orphan:
    name: str
    # The Service in the NEG's marker.
    owner: Key
    project: str

    def __str__(self) -> str:
        return f"NEG {self.name}"

    def is_wanted(self, config: ClusterConfig, services: Iterable[Service]) -> bool:
        """`services` must include the owner, if it exists, and any Service that names the NEG.

        `config` has the top-level settings. An owner that has moved to another project still sees to it.
        """
        name, cluster_id = self.name, config.cluster_id
        for service in services:
            if service.key == self.owner and (
                not config.in_shard(service) or wants(service, name, cluster_id)
            ):
                return True
            if service.key.namespace == self.owner.namespace and name in wanted_names(service, cluster_id):
                own = config.class_of(service)
                if own is None or own.project == self.project:
                    return True
        return False


def collectable(config: ClusterConfig, states: Iterable[NegState]) -> dict[Orphan, list[NegState]]:
    """The zonal NEGs that this process would have to release if no Service wanted them."""
    found: dict[Orphan, list[NegState]] = {}
    for state in states:
        neg = state.neg
        marker = own_marker(config, neg.description) if neg and neg.type == HYBRID else None
        if marker and config.serves(marker.service.namespace):
            found.setdefault(Orphan(state.ref.name, marker.service, config.project), []).append(state)
    return found


def plan_orphan(context: Context, orphan: Orphan) -> Plan:
    states = collectable(context.config, context.observed.negs[orphan.name].values()).get(orphan, [])
    views = view_backends(context, orphan.owner, (state.holder for state in states))
    leavable, notices = that_can_be_left(views, {orphan.name}, [])
    items: list[Item] = [*confirm_negs(context), *notices]
    items += (NegPlan(state.ref, 0, Role.RELEASED) for state in states)
    # A former cluster's pods may still be serving, and its Service may have yet to be restored here.
    may_empty = not any(is_taken_over(context.config, state.neg) for state in states)
    owner = NegOwnership(orphan.name, {each.ref.zone: each for each in states})
    items += plan_release(context, owner, leavable, may_empty=may_empty)
    items += plan_backends(context, orphan.owner, views, tuple(items))
    return Plan.of(items, Memory(), finalizer=False, active=False)
