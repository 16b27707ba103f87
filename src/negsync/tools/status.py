"""The state of each Service's NEGs: what `negsync status` shows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from negsync.annotations.ignored import ignored_annotations
from negsync.annotations.names import CLUSTER
from negsync.annotations.spec import is_managed, read_spec
from negsync.annotations.status import read_status
from negsync.model.cloud import Endpoint, Verb
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.objects import Key, Service
from negsync.model.problems import Problem, Reason, some
from negsync.plan.endpoints.table import Cause
from negsync.plan.observed import NEVER
from negsync.plan.result import Memory, NegPlan, Plan, Role
from negsync.tools.cluster_view import UNKNOWN, ClusterView, Connection, view_cluster
from negsync.tools.held import Held, held_in
from negsync.tools.project_view import ProjectView
from negsync.tools.status_warnings import (
    NOT_SERVED,
    Finding,
    StatusWarning,
    check_backend_services,
    check_controllers,
    check_ignored,
    check_pods,
)

_NO_ENDPOINT = "no ready endpoint in any zone"
# These problems follow from the Service alone, whatever the controller's settings are.
_OF_THE_SERVICE = (
    Reason.PAUSED,
    Reason.INVALID_ANNOTATION,
    Reason.UNSUPPORTED_SERVICE,
    Reason.PORT_NOT_FOUND,
)


@dataclass(frozen=True)
class NegStatus:
    project: str
    port: int
    zone: str
    neg: str
    role: Role
    wanted: int
    # None if the NEG is missing, belongs to another owner, or could not be read.
    attached: int | None
    # How many endpoints are in each state, where a load balancer shows health.
    health: dict[str, int]
    trouble: str
    held: list[Held] = field(default_factory=list)


@dataclass(frozen=True)
class ServiceStatus:
    service: str
    negs: list[NegStatus]
    problems: list[Problem]
    notices: list[Problem]
    # The reason in the Service's Synced condition, or empty if it has none.
    synced: str
    # Something that bears on this Service could not be read.
    incomplete: bool


@dataclass(frozen=True)
class StatusReport:
    services: list[ServiceStatus]
    troubled: bool
    # Something that bears on these Services could not be read.
    incomplete: bool
    unchecked: list[str]
    # These two change the exit code only with --strict. The second lists the checks that could not be made.
    warnings: list[StatusWarning]
    warnings_incomplete: bool


def status_report(connection: Connection, lease: Key, namespace: str, name: str) -> StatusReport:
    """Reports on the Service of that name, or on all Services if `name` is empty."""
    with view_cluster(connection, namespace) as view:
        services = [_named(view, Key(namespace, name))] if name else view.services()
        findings = [*check_controllers(connection, view, lease, name), *check_ignored(view, name)]
        _require_shard(view, services[0] if name else None, findings)
        readable = [service for service in services if _is_readable(view, service)]
        layouts = view.plans_if_unpaused(readable)
        view.cloud.read_contents(
            (project, neg.ref)
            for plan in layouts.values()
            for project, neg in plan.all_negs()
            if not neg.conflict
        )
        findings += check_backend_services(view, layouts)
        findings += check_pods(view, services)
        found = []
        for service in readable:
            found.append(_service_status(view, service, layouts[service.key]))
            findings += _unconfirmed(view, service, found[-1])
    troubled = any(each.problems or any(neg.trouble for neg in each.negs) for each in found)
    gaps, warnings = _split(findings)
    unchecked = [*view.cloud.unchecked(), *gaps]
    return StatusReport(found, troubled, bool(view.cloud.gaps()), unchecked, warnings, bool(gaps))


def _split(findings: list[Finding]) -> tuple[list[str], list[StatusWarning]]:
    gaps = [each for each in findings if isinstance(each, str)]
    return gaps, [each for each in findings if isinstance(each, StatusWarning)]


def _require_shard(view: ClusterView, service: Service | None, findings: list[Finding]) -> None:
    """Choosing another shard is no help if there is none that serves the Service."""
    if view.outside_shard(view.namespace, service):
        for warning in _split(findings)[1]:
            if warning.reason == NOT_SERVED:
                raise NegsyncError(f"{warning.service}: {warning.message}")
    view.require_shard(service)


def _named(view: ClusterView, key: Key) -> Service:
    service = view.watcher.services.get(key)
    if service is None:
        raise NegsyncError(f"there is no Service {key}")
    if not is_managed(service):
        hints = [each.message for each in ignored_annotations(service)]
        hint = hints[0] if hints else "`negsync explain POD` shows what to add"
        raise NegsyncError(f"Service {key} has no NEG annotation; {hint}")
    return service


def _is_readable(view: ClusterView, service: Service) -> bool:
    """Node ports need the Nodes, which a user with access to a single namespace cannot list."""
    try:
        view.plan(service)
    except KubeError as error:
        if error.status != 403:
            raise
        view.cloud.common_gaps.append(f"Service {service.key}: {error}")
        return False
    return True


def _service_status(view: ClusterView, service: Service, layout: Plan) -> ServiceStatus:
    plan = view.plan(service)
    problems, notices = list(plan.problems), list(plan.notices)
    problems += [
        Problem(Reason.BACKEND_SERVICE, f"backend service {resource} has yet to be updated")
        for resource, what in plan.differences.items()
        if Verb.PATCH in what
    ]
    wanting = {neg.port for _, neg in layout.all_negs() if neg.wanted}
    negs = [
        _neg_status(view.cloud.projects[project], neg, part, empty=neg.port not in wanting)
        for project, part in layout.parts.items()
        for neg in sorted(part.negs, key=lambda neg: (neg.port, neg.ref.name, neg.ref.zone))
    ]
    if read_spec(service).paused:
        # A paused Service keeps its endpoints because of the pause, so no handover is given as the reason.
        negs = [replace(each, held=[]) for each in negs]
    if _lacks_settings(view, service):
        negs = _ports(view, service)
        problems = [each for each in problems if each.reason in _OF_THE_SERVICE]
        notices = [each for each in notices if each.reason is not Reason.LEFT_BEHIND]
    if reported := view.reported(service):
        problems = [*(each for each in problems if each.reason is not Reason.HANDOVER_STALLED), reported]
    problems += view.outages(service)
    synced = service.synced.reason if service.synced else ""
    return ServiceStatus(str(service.key), negs, problems, list(notices), synced, bool(view.gaps_of(service)))


def _lacks_settings(view: ClusterView, service: Service) -> bool:
    """Whether the planner would look for the Service's NEGs with the wrong project, zones or names."""
    needs_id = any(name is None or CLUSTER in name for name in read_spec(service).ports.values())
    return view.lacks_cloud_settings or (needs_id and view.config.cluster_id == UNKNOWN)


def _ports(view: ClusterView, service: Service) -> list[NegStatus]:
    """One row for each exposed port, from what the Service and its EndpointSlices say."""
    given = view.inputs.for_service(service, Memory(), view.cloud.process.clock.now())[0]
    rows, status = [], read_status(service.annotations)
    for port, name in sorted(given.spec.ports.items()):
        name = name or status.names.get(port, UNKNOWN)
        wanted = sum(map(len, given.desired_for(port).by_zone.values()))
        trouble = "" if wanted else _NO_ENDPOINT
        rows.append(
            NegStatus(status.project or UNKNOWN, port, UNKNOWN, name, Role.CURRENT, wanted, None, {}, trouble)
        )
    return rows


def _unconfirmed(view: ClusterView, service: Service, found: ServiceStatus) -> Iterator[StatusWarning]:
    """What the controller says is wrong, where the command cannot see that for itself."""
    synced = service.synced
    if synced is None or synced.holds or any(each.reason == synced.reason for each in found.problems):
        return
    if found.incomplete or synced.reason == Reason.PROVISIONING:
        yield StatusWarning(found.service, synced.reason, f"the controller reports: {synced.message}")


def _neg_status(project: ProjectView, neg: NegPlan, plan: Plan, empty: bool) -> NegStatus:
    contents = None if neg.conflict else project.contents_of(neg.ref)
    healths = {} if neg.conflict else project.health_of(neg.ref)
    troubles = []
    if neg.conflict:
        troubles.append("not this Service's")
    elif project.is_missing(neg.ref):
        troubles.append("does not exist")
    elif neg.role is Role.RELEASED:
        troubles.append("to be released")
    elif contents is not None:
        troubles += _endpoint_troubles(project, neg, plan, contents)
    if empty and neg.role is Role.CURRENT:
        troubles.append(_NO_ENDPOINT)
    health = Counter(state.lower() for states in healths.values() for state in set(states))
    return NegStatus(
        project.name,
        neg.port,
        neg.ref.zone,
        neg.ref.name,
        neg.role,
        len(neg.wanted),
        None if contents is None else len(contents),
        dict(sorted(health.items())),
        "; ".join(troubles),
        held_in(plan, neg),
    )


def _endpoint_troubles(
    project: ProjectView, neg: NegPlan, plan: Plan, contents: frozenset[Endpoint]
) -> list[str]:
    healths = project.health_of(neg.ref)
    pending = {each for each in plan.differences.get(neg.ref, ()) if isinstance(each, Endpoint)}
    # A command cannot tell how long a handover has lasted, so a temporary hold counts as out of sync.
    held = (row for row in plan.rows_of(neg).rows.values() if row.hold and row.cause is not Cause.MOVED)
    pending |= {
        row.address for row in held if row.awaits_replacement or (row.hold and row.hold.limit != NEVER)
    }
    draining = {each for each, states in healths.items() if "DRAINING" in states}
    unhealthy = {each for each, states in healths.items() if "UNHEALTHY" in states}
    leaving = {row.address for row in plan.rows_of(neg).rows.values() if row.leaving}
    found = {
        "not attached": (pending - contents) | (draining & set(neg.wanted)) - leaving,
        "not detached": (pending & contents) - draining,
        "unhealthy": unhealthy - pending,
    }
    return [f"{words}: {some(endpoints, 3)}" for words, endpoints in found.items() if endpoints]
