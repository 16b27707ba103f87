"""Where a backend service sends its requests: what `negsync traffic` shows."""

from dataclasses import dataclass

from negsync.annotations.marker import read_marker
from negsync.model.cloud import Backend, BackendServiceRef, capacity_of
from negsync.model.errors import CloudError, NegsyncError
from negsync.plan.observed import NegState
from negsync.tools.cloud_view import CloudView


@dataclass(frozen=True)
class BackendTraffic:
    # From the NEG's marker, if it has one.
    cluster: str | None
    service: str | None
    neg: str
    zone: str
    endpoints: int
    # None if no NEG of the backend service shows health.
    healthy: int | None
    # Percentages. The share is of all requests, and is an estimate.
    capacity: float
    share: float


@dataclass(frozen=True)
class TrafficReport:
    backend_service: str
    project: str
    backends: list[BackendTraffic]
    # How many backends are not zonal NEGs, and so are left out.
    others: int


def traffic_report(cloud: CloudView, project_id: str, ref: BackendServiceRef) -> TrafficReport:
    project = cloud.projects[project_id]
    project.list_negs()
    assert project.compute
    try:
        service = project.compute.get_backend_service(ref)
    except CloudError as error:
        raise NegsyncError(f"cannot read backend service {ref}: {error}") from error
    if service is None:
        flags = "--region and --class" if cloud.config.settings.classes else "--region"
        raise NegsyncError(
            f"there is no backend service {ref} in project {project_id}; check its name and {flags}"
        )
    cloud.read_contents((project_id, neg) for neg in service.negs)
    states = [project.cache.neg(neg) for neg in sorted(service.negs)]
    if unread := [state.ref for state in states if state.endpoints is None]:
        raise NegsyncError(f"cannot read {(cloud.unchecked() or unread)[0]}")
    shown = any(state.health for state in states)
    healthy = {state.ref: _count_healthy(state) if shown else None for state in states}
    weights = {each.ref: _weight(service.negs[each.ref], each) for each in states if healthy[each.ref] != 0}
    total, backends = sum(weights.values()) or 1.0, []
    for state in states:
        marker = read_marker(state.neg.description) if state.neg else None
        backends.append(
            BackendTraffic(
                cluster=marker.cluster if marker else None,
                service=str(marker.service) if marker else None,
                neg=state.ref.name,
                zone=state.ref.zone,
                endpoints=len(state.contents()),
                healthy=healthy[state.ref],
                capacity=round(100 * capacity_of(service.negs[state.ref]), 3),
                share=round(100 * weights.get(state.ref, 0.0) / total, 3),
            )
        )
    return TrafficReport(str(ref), project_id, backends, len(service.backends) - len(backends))


def _count_healthy(state: NegState) -> int:
    return sum(set(states) == {"HEALTHY"} for states in state.health.values())


def _weight(entry: Backend, state: NegState) -> float:
    """Google counts unhealthy endpoints towards a backend's capacity. Draining ones have left it."""
    size = sum("DRAINING" not in state.health.get(each, ()) for each in state.contents())
    each = entry.get("maxRatePerEndpoint") or entry.get("maxConnectionsPerEndpoint") or 1
    whole = entry.get("maxRate") or entry.get("maxConnections") or each * size
    return capacity_of(entry) * float(whole) if size else 0.0
