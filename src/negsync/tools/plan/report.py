"""The writes that `run` would make: what `negsync plan` shows, and `cleanup` before it asks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from negsync.controllers.orphans import for_orphan
from negsync.model.cloud import Backend, Change, Delete, Patch, Resource, Verb, Write, capacity_of, neg_of
from negsync.model.errors import NegsyncError
from negsync.model.objects import Key, Service
from negsync.model.problems import Problem, Reason
from negsync.plan.lifecycle.orphans import Orphan
from negsync.plan.preview import preview_orphan, preview_projects
from negsync.plan.result import Memory, Plan, Role
from negsync.tools.cloud_view import CloudView
from negsync.tools.cluster_view import ClusterView
from negsync.tools.held import Held, held_in
from negsync.tools.project_view import ProjectView


@dataclass(frozen=True)
class PlannedWrite:
    service: str
    project: str
    verb: Verb
    # ZONE/NAME of a NEG, or REGION/NAME of a backend service.
    resource: str
    # For a delete, these are the endpoints that the NEG has.
    endpoints: list[str]
    # No Service wants the NEG, and `service` is the one in its marker.
    orphan: bool
    remark: str
    # The write deletes or empties a NEG that is being given up.
    releases: bool

    def counts_as(self, verb: Verb) -> bool:
        """Emptying a NEG that cannot be deleted stops its traffic just as a delete does."""
        return verb is self.verb or (verb is Verb.DELETE and self.releases)


@dataclass(frozen=True)
class Unmanaged:
    service: str
    neg: str
    zones: list[str]
    cause: str
    # The value for --allow-adopt, if that fixes it.
    allow_adopt: str | None


@dataclass(frozen=True)
class ServiceProblem:
    service: str
    reason: Reason
    message: str


@dataclass
class PlanReport:
    writes: list[PlannedWrite] = field(default_factory=list)
    unmanaged: list[Unmanaged] = field(default_factory=list)
    problems: list[ServiceProblem] = field(default_factory=list)
    notices: list[ServiceProblem] = field(default_factory=list)
    # What is not detached at once. If a handover has a time limit, its detach is among the writes too.
    held: list[Held] = field(default_factory=list)
    # Orphans that stay, because of `--orphans report`.
    kept_orphans: list[str] = field(default_factory=list)


def plan_report(view: ClusterView) -> PlanReport:
    view.require_shard()
    cloud, services, found = view.cloud, view.services(), PlanReport()
    # An orphan may be in any project. For one namespace, only those that it uses are searched.
    if not view.namespace:
        cloud.list_negs(cloud.projects)
    elif not services:
        cloud.list_negs([view.config.default_class(view.namespace).project])
    plans = view.plans(services)
    for service in services:
        plan = plans[service.key]
        writes = service_writes(view, service, plan)
        # If something could not be read, writes may be missing from a plan that looks complete.
        if view.gaps_of(service):
            continue
        found.writes += writes
        found.held += (held for at, neg in plan.all_negs() for held in held_in(plan.parts[at], neg))
        found.unmanaged += _unmanaged(service.key, plan)
        # Conflicts are left out here, because they are reported with the unmanaged NEGs.
        found.problems += _of(
            service.key, [each for each in plan.problems if each.reason is not Reason.CONFLICT]
        )
        found.notices += _of(service.key, plan.notices)
    for orphan, plan in view.orphans().items():
        if view.config.settings.orphans == "report":
            found.kept_orphans += sorted(str(neg.ref) for neg in plan.negs)
        elif not cloud.gaps([orphan.project]):
            found.writes += orphan_writes(cloud, orphan, plan)
    if all(each.gaps for each in cloud.projects.values() if each.cache.coverage.project_tried):
        require_whole(cloud)
    return found


def require_whole(cloud: CloudView) -> None:
    if gaps := cloud.gaps():
        raise NegsyncError(f"cannot read {gaps[0]}")


def service_writes(view: ClusterView, service: Service, plan: Plan) -> list[PlannedWrite]:
    inputs = view.inputs.for_service(service, Memory(), view.cloud.process.clock.now())
    return _planned(view.cloud, service.key, plan, preview_projects(inputs, plan), orphan=False)


def orphan_writes(cloud: CloudView, orphan: Orphan, plan: Plan) -> list[PlannedWrite]:
    context = for_orphan(cloud.projects[orphan.project].cache, orphan, cloud.process.clock.now())
    writes = {orphan.project: preview_orphan(context, orphan, plan)}
    return _planned(cloud, orphan.owner, plan, writes, orphan=True)


def _of(service: Key, problems: Iterable[Problem]) -> list[ServiceProblem]:
    return [ServiceProblem(str(service), each.reason, each.message) for each in problems]


def _planned(
    cloud: CloudView, service: Key, plan: Plan, by_project: Mapping[str, list[Write]], orphan: bool
) -> list[PlannedWrite]:
    found: list[PlannedWrite] = []
    for project, writes in by_project.items():
        cloud.read_contents((project, write.resource) for write in writes if isinstance(write, Delete))
        roles: dict[Resource, Role] = {neg.ref: neg.role for neg in plan.parts[project].negs}
        found += (
            PlannedWrite(
                str(service),
                project,
                write.verb,
                str(write.resource),
                _endpoints(cloud.projects[project], write, writes),
                orphan,
                _remark(write, roles),
                roles.get(write.resource) is Role.RELEASED,
            )
            for write in writes
        )
    return found


def _endpoints(project: ProjectView, write: Write, writes: list[Write]) -> list[str]:
    endpoints = set(write.endpoints) if isinstance(write, Change) else set()
    if isinstance(write, Delete):
        endpoints = set(project.contents_of(write.resource) or ())
        for earlier in writes[: writes.index(write)]:
            if isinstance(earlier, Change) and earlier.resource == write.resource:
                attach = earlier.verb is Verb.ATTACH
                endpoints = endpoints | earlier.endpoints if attach else endpoints - earlier.endpoints
    return [str(each) for each in sorted(endpoints)]


def _remark(write: Write, roles: Mapping[Resource, Role]) -> str:
    if isinstance(write, Delete):
        released = roles.get(write.resource) is Role.RELEASED
        instead = "its endpoints are detached instead" if released else "it is kept in step instead"
        return f"if a backend service holds it, the delete is refused and {instead}"
    if not isinstance(write, Patch):
        return ""
    before, after = _by_neg(write.before.backends), _by_neg(write.backends)
    changes: dict[tuple[str, str], list[str]] = {}
    for neg in sorted(before | after):
        old, new = before.get(neg), after.get(neg)
        if old != new:
            verb = "add" if old is None else "remove" if new is None else "change"
            resized = new and capacity_of(new) != capacity_of(old or {})
            capacity = f" (capacity {capacity_of(new):.0%})" if new and resized else ""
            changes.setdefault((verb, capacity), []).append(neg)
    return "; ".join(f"{verb} {', '.join(negs)}{size}" for (verb, size), negs in sorted(changes.items()))


def _by_neg(backends: tuple[Backend, ...]) -> dict[str, Backend]:
    return {str(neg): each for each in backends if (neg := neg_of(each))}


def _unmanaged(service: Key, plan: Plan) -> list[Unmanaged]:
    zones: dict[tuple[str, str], list[str]] = {}
    for neg in plan.negs:
        if neg.conflict:
            zones.setdefault((neg.ref.name, neg.conflict), []).append(neg.ref.zone)
    return [
        Unmanaged(
            str(service), name, where, cause, grant if "--allow-adopt" in cause and grant in cause else None
        )
        for (name, cause), where in zones.items()
        for grant in [f"{service.namespace}={name}"]
    ]
