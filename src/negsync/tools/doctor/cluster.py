"""doctor's checks of the cluster: its Nodes' zones, and other NEG controllers."""

from collections import Counter
from collections.abc import Sequence

from negsync.config.cluster import ClusterConfig
from negsync.config.options import build
from negsync.config.settings import Settings
from negsync.controllers.preflight.checks import Check, Result
from negsync.kube.client import KubeClient
from negsync.kube.resources import NODES
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.objects import Key
from negsync.model.problems import some
from negsync.model.selector import Requirement, Selector
from negsync.tools.leases import Lease, controller_leases

# A Lease's timestamps come from its holder's clock, which may differ from this machine's.
_SKEW = 120.0


def check_node_zones(kube: KubeClient, settings: Settings, zones: Sequence[str]) -> Check:
    name = "node zones"
    if not zones:
        return Check(name, Result.UNCHECKED, "no NEG zone is known")
    try:
        counts = Counter(node.zone for node in NODES.list(kube))
    except KubeError as error:
        return _unreadable(name, error)
    unmapped = {zone: count for zone, count in counts.items() if zone not in (settings.zone_mapping or zones)}
    if not unmapped:
        return Check(name, Result.OK, f"all are mapped: {some(counts)}" if counts else "there is no Node")
    default = ClusterConfig(settings, "", "", "", tuple(zones)).zone_for("")
    listed = some((f"{zone or 'no zone'} ({count})" for zone, count in unmapped.items()), most=20)
    detail = f"Nodes with no mapping, whose endpoints go to {default}: {listed}"
    if settings.default_neg_zone or len(zones) == 1:
        return Check(name, Result.WARNING, detail)
    # Once there is a mapping, a zone that it leaves out no longer maps to the NEG zone of the same name.
    fix = f"list every Node zone in --zone-mapping, or keep them there with --default-neg-zone={default}"
    return Check(name, Result.FAILED, f"{detail}; {fix}")


def check_other_controllers(kube: KubeClient, settings: Settings, own: Key, now: float) -> Check:
    name = "other controllers"
    try:
        leases, everywhere = controller_leases(kube, own)
    except KubeError as error:
        return _unreadable(name, error)
    live = {lease.key: lease for lease in leases if lease.is_live(now - _SKEW)}
    # Without leader election, this controller would also write beside the holder of its own Lease.
    shared = live.pop(own, None) if settings.leader_elect else None
    overlaps = {key: _overlap(settings, lease) for key, lease in live.items()}
    if rivals := [live[key] for key, each in overlaps.items() if each]:
        named = some(f"{each.key} (held by {each.holder})" for each in rivals)
        detail = f"another NEG controller would write to the same Services, on Lease {named}"
        return Check(name, Result.FAILED, f"{detail}; {_way_out(settings, rivals)}")
    if unsure := [key for key, each in overlaps.items() if each is None]:
        detail = f"a Service may match both --service-selector and that of the shard on Lease {some(unsure)}"
        return Check(name, Result.WARNING, detail)
    standby = f"; {shared.holder} holds {own}, and a new replica would stand by" if shared else ""
    if not everywhere:
        return Check(name, Result.UNCHECKED, f"you may not list the Leases of all namespaces{standby}")
    return Check(name, Result.OK, f"none serves the same Services from another Lease{standby}")


def _way_out(ours: Settings, rivals: Sequence[Lease]) -> str:
    """Only one holder of a Lease acts, so sharing one would leave the other's further Services unserved."""
    theirs, key = _scope(rivals[0]), rivals[0].key
    same = theirs and (
        set(theirs.namespaces) == set(ours.namespaces) and theirs.service_selector == ours.service_selector
    )
    if not same or len(rivals) > 1:
        return "set their --namespaces or --service-selector so that each Service is served by exactly one"
    flags = f"--leader-election-namespace={key.namespace} --leader-election-id={key.name}"
    return f"to share its Lease, set {flags}{'' if ours.leader_elect else ' --leader-elect=true'}"


def _scope(lease: Lease) -> Settings | None:
    """The Go controller publishes no settings, and serves every Service."""
    scope = ("namespaces", "service-selector")
    try:
        return build(Settings, {key: (lease.settings.get(key, ""), key) for key in scope})
    except NegsyncError:
        return None


def _overlap(ours: Settings, lease: Lease) -> bool | None:
    """Whether we and the Lease's holder serve a common Service. None if that depends on labels."""
    if (theirs := _scope(lease)) is None:
        return None
    if ours.namespaces and theirs.namespaces and set(ours.namespaces).isdisjoint(theirs.namespaces):
        return False
    one, other = ours.service_selector, theirs.service_selector
    if one == other or Selector() in (one, other):
        return True
    apart = any(_excludes(a, b) or _excludes(b, a) for a in one.requirements for b in other.requirements)
    return False if apart else None


def _excludes(required: Requirement, other: Requirement) -> bool:
    if required.negated or required.key != other.key:
        return False
    if required.values is None:
        return other.negated and other.values is None
    return not any(other.matches({required.key: value}) for value in required.values)


def _unreadable(name: str, error: KubeError) -> Check:
    """negsync itself does not need to read these, so a refusal is no failure."""
    return Check(name, Result.UNCHECKED if error.status == 403 else Result.FAILED, str(error))
