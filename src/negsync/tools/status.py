"""The state of each Service's NEGs: what `negsync status` shows."""

from collections import Counter
from dataclasses import dataclass

from negsync.annotations.spec import is_managed
from negsync.model.cloud import Endpoint, Verb
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.objects import Key, Service
from negsync.model.problems import Problem, Reason, some
from negsync.plan.result import NegPlan, Plan, Role
from negsync.tools.cluster_view import ClusterView, Connection, view_cluster


@dataclass(frozen=True)
class NegStatus:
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


@dataclass(frozen=True)
class ServiceStatus:
    service: str
    negs: list[NegStatus]
    problems: list[Problem]
    notices: list[Problem]


@dataclass(frozen=True)
class StatusReport:
    services: list[ServiceStatus]
    troubled: bool
    # Something that bears on these Services could not be read.
    incomplete: bool
    unchecked: list[str]


def status_report(connection: Connection, namespace: str, name: str) -> StatusReport:
    """Reports on the Service of that name, or on all Services if `name` is empty."""
    with view_cluster(connection, namespace) as view:
        services = [_named(view, Key(namespace, name))] if name else view.services()
        view.require_shard(services[0] if name else None)
        readable = [service for service in services if _is_readable(view, service)]
        layouts = view.plans_if_unpaused(readable)
        view.cloud.read_contents(
            neg.ref for plan in layouts.values() for neg in plan.negs if not neg.conflict
        )
        found = [_service_status(view, service, layouts[service.key]) for service in readable]
    troubled = any(each.problems or any(neg.trouble for neg in each.negs) for each in found)
    return StatusReport(found, troubled, bool(view.cloud.gaps), view.cloud.unchecked())


def _named(view: ClusterView, key: Key) -> Service:
    service = view.watcher.services.get(key)
    if service is None:
        raise NegsyncError(f"there is no Service {key}")
    if not is_managed(service):
        raise NegsyncError(f"Service {key} has no NEG annotation; `negsync explain POD` shows what to add")
    return service


def _is_readable(view: ClusterView, service: Service) -> bool:
    """Node ports need the Nodes, which a user with access to a single namespace cannot list."""
    try:
        view.plan(service)
    except KubeError as error:
        if error.status != 403:
            raise
        view.cloud.gaps.append(f"Service {service.key}: {error}")
        return False
    return True


def _service_status(view: ClusterView, service: Service, layout: Plan) -> ServiceStatus:
    plan = view.plan(service)
    problems = [*plan.problems, *filter(None, [view.reported(service)])]
    problems += [
        Problem(Reason.BACKEND_SERVICE, f"backend service {resource} has yet to be updated")
        for resource, what in plan.differences.items()
        if Verb.PATCH in what
    ]
    wanting = {neg.port for neg in layout.negs if neg.wanted}
    negs = [
        _neg_status(view, neg, layout, empty=neg.port not in wanting)
        for neg in sorted(layout.negs, key=lambda neg: (neg.port, neg.ref.name, neg.ref.zone))
    ]
    return ServiceStatus(str(service.key), negs, problems, list(plan.notices))


def _neg_status(view: ClusterView, neg: NegPlan, plan: Plan, empty: bool) -> NegStatus:
    contents = None if neg.conflict else view.cloud.contents_of(neg.ref)
    healths = {} if neg.conflict else view.cloud.health_of(neg.ref)
    troubles = []
    if neg.conflict:
        troubles.append("not this Service's")
    elif view.cloud.is_missing(neg.ref):
        troubles.append("does not exist")
    elif neg.role is Role.RELEASED:
        troubles.append("to be released")
    elif contents is not None:
        troubles += _endpoint_troubles(view, neg, plan, contents)
    if empty and neg.role is Role.CURRENT:
        troubles.append("no ready endpoint in any zone")
    health = Counter(state.lower() for states in healths.values() for state in set(states))
    return NegStatus(
        neg.port,
        neg.ref.zone,
        neg.ref.name,
        neg.role,
        len(neg.wanted),
        None if contents is None else len(contents),
        dict(sorted(health.items())),
        "; ".join(troubles),
    )


def _endpoint_troubles(
    view: ClusterView, neg: NegPlan, plan: Plan, contents: frozenset[Endpoint]
) -> list[str]:
    healths = view.cloud.health_of(neg.ref)
    pending = {each for each in plan.differences.get(neg.ref, ()) if isinstance(each, Endpoint)}
    draining = {each for each, states in healths.items() if "DRAINING" in states}
    unhealthy = {each for each, states in healths.items() if "UNHEALTHY" in states}
    found = {
        "not attached": (pending - contents) | (draining & set(neg.wanted)),
        "not detached": (pending & contents) - draining,
        "unhealthy": unhealthy - pending,
    }
    return [f"{words}: {some(endpoints, 3)}" for words, endpoints in found.items() if endpoints]
