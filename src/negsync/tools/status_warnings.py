"""Why no request may arrive although the NEGs are in sync, or why they will not stay in sync."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

from negsync.annotations.ignored import ignored_annotations
from negsync.annotations.marker import own_marker
from negsync.annotations.spec import read_spec
from negsync.compute.api import may_use_negs_of
from negsync.config.cluster import EXCLUDED, ClusterConfig, serves_namespace
from negsync.config.options import build
from negsync.config.settings import Settings
from negsync.kube.resources import services_kind
from negsync.model import keys
from negsync.model.cloud import BackendServiceRef, capacity_of
from negsync.model.errors import CloudError, KubeError, NegsyncError, suppress_status
from negsync.model.objects import Key, Service
from negsync.model.problems import some
from negsync.plan.result import NegPlan, Plan, Role
from negsync.tools.cluster_view import ClusterView, Connection
from negsync.tools.leases import Lease, get_lease, list_leases
from negsync.tools.project_view import Holders, ProjectView

NOT_SERVED = "NotServed"
_SCOPE = ("namespaces", "service-selector", "exclude-system-namespaces")


@dataclass(frozen=True)
class StatusWarning:
    # Empty for a warning about the controller as a whole.
    service: str
    reason: str
    message: str


# A string describes something that could not be checked.
Finding = StatusWarning | str


def check_backend_services(view: ClusterView, plans: Mapping[Key, Plan]) -> Iterator[Finding]:
    in_use: dict[str, dict[Key, list[NegPlan]]] = {}
    for key, plan in plans.items():
        for project, neg in plan.all_negs():
            exists = view.cloud.projects[project].cache.neg(neg.ref).neg
            if exists and neg.role is not Role.RELEASED and not neg.conflict:
                in_use.setdefault(project, {}).setdefault(key, []).append(neg)
    view.cloud.in_each(in_use, lambda each: each.list_holders())
    for name, negs in in_use.items():
        for found in _check_project(view, view.cloud.projects[name], negs):
            if isinstance(found, str):
                yield view.cloud.label(name, found)
            else:
                yield replace(found, message=view.cloud.label(name, found.message))


def _check_project(
    view: ClusterView, project: ProjectView, in_use: Mapping[Key, list[NegPlan]]
) -> Iterator[Finding]:
    if isinstance(listed := project.list_holders(), CloudError):
        yield f"which backend services use the NEGs: {listed}"
        return
    entries, unreachable = listed
    zones = {neg.ref.zone for negs in in_use.values() for neg in negs}
    unknown = {zone for zone, scope in product(zones, unreachable) if may_use_negs_of(scope, zone)}
    if unknown:
        yield f"which backend services use the NEGs in {some(unknown)}: no answer from {some(unreachable)}"
    for service in filter(None, map(view.watcher.services.get, in_use)):
        negs = in_use[service.key]
        yield from _without_traffic(service, [neg for neg in negs if neg.ref.zone not in unknown], entries)
        yield from _above_capacity(view.config, service, negs, entries)


def _above_capacity(
    config: ClusterConfig, service: Service, negs: Sequence[NegPlan], entries: Holders
) -> Iterator[StatusWarning]:
    ceiling, paused = config.settings.capacity, read_spec(service).paused
    holders = {
        ref
        for neg in negs
        for ref, entry in entries.get(neg.ref, {}).items()
        if capacity_of(entry) > ceiling and (paused or not own_marker(config, str(entry.get("description"))))
    }
    if holders:
        cause = "the Service is paused" if paused else "something else owns them"
        message = (
            f"--capacity={ceiling * 100:.0f} does not reach its backends in {some(holders)}, because {cause}"
        )
        yield StatusWarning(
            str(service.key), "CapacityNotApplied", f"{message}; lower their capacity yourself"
        )


def _without_traffic(service: Service, negs: Sequence[NegPlan], entries: Holders) -> Iterator[StatusWarning]:
    zones: dict[tuple[str, frozenset[BackendServiceRef]], list[str]] = {}
    for neg in (each for each in negs if each.role is Role.CURRENT):
        # During a rename, the NEG of the former name carries the zone's traffic.
        in_zone = (each.ref for each in negs if (each.port, each.ref.zone) == (neg.port, neg.ref.zone))
        uses = [use for ref in in_zone for use in entries.get(ref, {}).items()]
        if not any(capacity_of(entry) for _, entry in uses):
            zones.setdefault((neg.ref.name, frozenset(dict(uses))), []).append(neg.ref.zone)
    for (name, holders), where in zones.items():
        subject = f"NEG {name} in {some(where)} gets no traffic, because"
        if holders:
            fix = "unless it was drained on purpose, raise that, or --capacity or capacity_scaler if set"
            message = f"{subject} its capacity is 0 in {some(holders)}; {fix}"
            yield StatusWarning(str(service.key), "ZeroCapacity", message)
        else:
            fix = (
                f"when it should get traffic, add it to one, or name one in {service.key_for(keys.BACKENDS)}"
            )
            yield StatusWarning(
                str(service.key), "NoBackendService", f"{subject} no backend service uses it; {fix}"
            )


def check_ignored(view: ClusterView, name: str) -> Iterator[StatusWarning]:
    """`name` narrows this to one Service."""
    for service in sorted(view.watcher.services.all(), key=lambda each: each.key):
        key = service.key
        if view.covers(key) and name in ("", key.name) and not view.outside_shard(key.namespace, service):
            for notice in ignored_annotations(service):
                yield StatusWarning(str(key), notice.reason, notice.message)


def check_pods(view: ClusterView, services: Iterable[Service]) -> Iterator[Finding]:
    try:
        for service in services:
            for notice in view.pod_notices(service):
                yield StatusWarning(str(service.key), notice.reason, notice.message)
    except KubeError as error:
        if error.status != 403:
            raise
        yield f"whether the pods are protected in a rollout: {error}"


def check_controllers(connection: Connection, view: ClusterView, key: Key, name: str) -> Iterator[Finding]:
    """`key` is the Lease of the controller that the view stands for. `name` narrows this to one Service."""
    if not view.config.settings.leader_elect:
        yield "whether a controller runs: with --leader-elect=false it takes no Lease"
        return
    try:
        own = get_lease(connection.kube, key)
    except KubeError as error:
        if error.status != 403:
            raise
        yield f"whether a controller runs: you may not read Lease {key}"
        return
    settings = view.config.settings
    if own is None:
        fix = "if one runs, name its Lease with --leader-election-namespace and --leader-election-id"
        yield StatusWarning("", "NoController", f"there is no Lease {key}, so no controller was found; {fix}")
    elif not own.is_live(connection.process.clock.wall()):
        message = f"no controller holds Lease {key}, so the NEGs do not follow their pods"
        yield StatusWarning("", "NoController", f"{message}; check the controller's pods and their logs")
    elif own.settings:
        # What the controller has published counts for more than the settings given to this command.
        settings = _scope_of(own) or settings
    try:
        services = [each for each in _annotated(connection, view) if name in ("", each.key.name)]
    except KubeError as error:
        if error.status != 403:
            raise
        yield f"whether a controller serves every annotated Service: {error}"
        return
    if others := [each for each in services if not _serves(settings, each)]:
        yield from _check_shards(connection, key, settings, others)


def _annotated(connection: Connection, view: ClusterView) -> list[Service]:
    """A view of all namespaces has listed only those that its controller serves."""
    whole = view.namespace or not view.config.settings.namespaces
    kind = services_kind(view.config.settings.read_gke_annotations)
    services = view.watcher.services.all() if whole else kind.list(connection.kube)
    annotated = (each for each in services if view.covers(each.key) and read_spec(each).any)
    return sorted(annotated, key=lambda each: each.key)


def _check_shards(
    connection: Connection, key: Key, own: Settings, services: Iterable[Service]
) -> Iterator[Finding]:
    for namespace in ("", key.namespace):
        with suppress_status(403):
            leases = list_leases(connection.kube, namespace)
            break
    else:
        names = some(each.key for each in services)
        yield f"whether another shard serves {names}: you may not list the Leases in {key.namespace}"
        return
    now = connection.process.clock.wall()
    scopes = [(each, scope) for each in leases if each.key != key and (scope := _scope_of(each))]
    running = {key: own} | {lease.key: scope for lease, scope in scopes if lease.is_live(now)}
    for service in services:
        if not any(_serves(scope, service) for scope in running.values()):
            stopped = [lease.key for lease, scope in scopes if _serves(scope, service)]
            nobody = f"no controller with a Lease in {namespace}" if namespace else "no controller"
            message = f"{nobody} serves it: {_why_unserved(service, running, stopped)}"
            yield StatusWarning(str(service.key), NOT_SERVED, message)


def _why_unserved(service: Service, running: Mapping[Key, Settings], stopped: list[Key]) -> str:
    namespace = service.key.namespace
    if stopped:
        return f"nobody holds its shard's Lease, {some(stopped)}; check that controller's pods and their logs"
    # Widening another controller instead could give this namespace's other Services two writers.
    if selective := [key for key, scope in running.items() if serves_namespace(scope, namespace)]:
        return f"its labels do not match the --service-selector on Lease {some(selective)}; label it to match"
    for key, scope in running.items():
        if scope.namespaces:
            # The flag replaces the whole list, so the hint repeats the namespaces that are served today.
            flag = f"--namespaces={','.join((*scope.namespaces, namespace))}"
            return f"its namespace is in no --namespaces; run the controller of Lease {key} with {flag}"
    return EXCLUDED


def _scope_of(lease: Lease) -> Settings | None:
    """The published settings that say which Services a controller serves, unless they are damaged."""
    with suppress(NegsyncError):
        return build(Settings, {name: (lease.settings.get(name, ""), name) for name in _SCOPE})
    return None


def _serves(settings: Settings, service: Service) -> bool:
    selected = settings.service_selector.matches(service.labels)
    return selected and serves_namespace(settings, service.key.namespace)
