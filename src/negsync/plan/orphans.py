"""NEGs that carry this cluster's marker, and that no Service wants."""

from collections.abc import Iterable

from negsync.annotations.marker import read_marker
from negsync.annotations.spec import wanted_names, wants
from negsync.config.cluster import ClusterConfig
from negsync.model.cloud import HYBRID
from negsync.model.objects import Key, Service
from negsync.plan.backends import Backends
from negsync.plan.draft import Draft
from negsync.plan.known import Known, NegState
from negsync.plan.ownership import Claim
from negsync.plan.plan import NegPlan, Plan, Role
from negsync.plan.release import release


def marked_negs(config: ClusterConfig, known: Known, name: str) -> dict[Key, list[NegState]]:
    """The zonal NEGs of that name that this process may sweep, by the Service in their marker."""
    found: dict[Key, list[NegState]] = {}
    for state in known.negs.get(name, {}).values():
        neg = state.neg
        if neg and (marker := read_marker(neg.description)) and config.is_own_uid(marker.uid):
            usable = neg.type == HYBRID and config.is_network(neg.network)
            if usable and config.serves(marker.service.namespace):
                found.setdefault(marker.service, []).append(state)
    return found


def is_wanted(config: ClusterConfig, name: str, owner: Key, services: Iterable[Service]) -> bool:
    """`services` must include the owner, if it exists, and any that names the NEG."""
    for service in services:
        if service.key == owner and (not config.in_shard(service) or wants(service, name, config.cluster_id)):
            return True
        if service.key.namespace == owner.namespace and name in wanted_names(service, config.cluster_id):
            return True
    return False


def plan_orphan(draft: Draft, name: str, owner: Key) -> Plan:
    states = marked_negs(draft.config, draft.known, name).get(owner, [])
    draft.plan.interests.add(name)
    draft.plan.negs += [NegPlan(state.ref, 0, Role.RELEASED, frozenset()) for state in states]
    backends = Backends(draft, owner, filter(None, (state.holder for state in states)))
    release(draft, Claim(name, held={state.ref.zone: state for state in states}), backends)
    backends.finish({name}, frozenset())
    return draft.plan
