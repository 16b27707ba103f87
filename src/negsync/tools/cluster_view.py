"""One view of the cluster and the cloud, with the controller's own caches and planner."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial

from msgspec.structs import replace

from negsync.annotations.unprotected_pods import unmanaged_gates, unsafe_rollouts
from negsync.compute.api import Compute
from negsync.config.cluster import ClusterConfig
from negsync.config.settings import Settings
from negsync.controllers.discovery import connect_compute, discover_config
from negsync.controllers.inputs import Inputs
from negsync.controllers.orphans import find_orphans
from negsync.endpoints.sources import Sources
from negsync.endpoints.watcher import Watcher
from negsync.kube.client import KubeClient
from negsync.kube.informers import Informers
from negsync.kube.namespaces import has_opted_out
from negsync.kube.resources import services_kind
from negsync.model import keys
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.objects import Key, Service
from negsync.model.problems import Notice, Problem, Reason
from negsync.plan.inputs import Context
from negsync.plan.lifecycle.orphans import Orphan
from negsync.plan.projects import plan_projects
from negsync.plan.result import Memory, Plan
from negsync.runtime.process import Process
from negsync.tools.cloud_view import CloudView, Planner

# Stands in for a zone or a cluster ID that could not be looked up.
UNKNOWN = "unknown"
# These problems show only when a write is tried, or when time has passed.
_SEEN_BY_WRITING = (
    Reason.PERMISSION_DENIED,
    Reason.QUOTA_EXCEEDED,
    Reason.CLOUD_ERROR,
    Reason.ENDPOINTS_REFUSED,
    Reason.SECOND_WRITER,
    Reason.HANDOVER_STALLED,
)


@dataclass(frozen=True)
class Connection:
    kube: KubeClient
    config: ClusterConfig
    # A string is the reason why the cloud cannot be checked.
    compute: Compute | str
    process: Process


def connect(settings: Settings, kube: KubeClient, *, need_cloud: bool) -> Connection:
    """Without `need_cloud`, a failure to reach the cloud is recorded instead of raised."""
    process = Process()
    try:
        compute = connect_compute(settings, process.clock, process.metrics)
        return Connection(kube, discover_config(settings, kube, compute), compute, process)
    except NegsyncError as error:
        if isinstance(error, KubeError) and error.status != 403:
            raise
        if need_cloud:
            raise NegsyncError(f"nothing was checked, as this has to read Google Cloud: {error}") from error
        cause = str(error)
    if not settings.configured_zones:
        # These are not the controller's settings, which may well serve a namespace that ends in -system.
        settings = dataclasses.replace(settings, exclude_system_namespaces=False)
    zones = settings.configured_zones or (UNKNOWN,)
    config = ClusterConfig(settings, settings.cluster_id or UNKNOWN, "", settings.project_id, zones)
    return Connection(kube, config, cause, process)


class ClusterView:
    def __init__(self, connection: Connection, cloud: CloudView, namespace: str) -> None:
        self.config = config = connection.config
        self.cloud = cloud
        # If it is empty, the view covers every namespace that the controller serves.
        self.namespace = namespace
        # Without the controller's settings, nothing can be said about classes, projects or zones.
        self.lacks_cloud_settings = UNKNOWN in config.zones or not config.project
        settings, clock = config.settings, connection.process.clock
        informers = Informers(connection.kube, clock, once=True)
        if namespace and not self.outside_shard(namespace):
            _list_rivals(informers, settings)
        sources = Sources(
            informers,
            [namespace] if namespace else settings.namespaces,
            settings.endpoint_source,
            reads_gke=settings.read_gke_annotations,
        )
        self.watcher = Watcher(sources, settings.address_map, gates=settings.readiness_gates)
        caches = {name: project.cache for name, project in cloud.projects.items()}
        self.inputs = Inputs(config, self.watcher, caches, clock)
        self._has_opted_out = cache(partial(has_opted_out, connection.kube))

    def covers(self, key: Key) -> bool:
        return self.namespace in ("", key.namespace)

    def services(self) -> list[Service]:
        ours = filter(self.inputs.is_ours, self.watcher.services.all())
        served = (
            each for each in ours if self.covers(each.key) and not self.outside_shard(each.key.namespace)
        )
        return sorted(served, key=lambda each: each.key)

    def outside_shard(self, namespace: str, service: Service | None = None) -> str:
        """Why this controller does not serve that, or empty if it does."""
        named = self.config.settings.namespaces
        if namespace and named and namespace not in named:
            return f"namespace {namespace} is not in this controller's --namespaces"
        if service and not self.config.in_shard(service):
            return f"Service {service.key} does not match this controller's --service-selector"
        return ""

    def require_shard(self, service: Service | None = None) -> None:
        if cause := self.outside_shard(self.namespace, service):
            raise NegsyncError(f"{cause}; choose its shard with --leader-election-id")

    def classes_of(self, service: Service) -> dict[str, ClusterConfig]:
        """By project, with the Service's own class first."""
        return {each.project: each for each in self.inputs.classes_of(service, Memory())}

    def gaps_of(self, service: Service) -> list[str]:
        return self.cloud.gaps(self.classes_of(service))

    def planner(self, service: Service) -> Planner:
        def plan(memory: Memory, now: float) -> tuple[Sequence[Context], Plan]:
            self.inputs.reserve_quota(service, memory)
            inputs = self.inputs.for_service(service, memory, now)
            return inputs, plan_projects(inputs)

        return plan

    def plan(self, service: Service) -> Plan:
        """Plans from what has been read so far, and reads nothing."""
        return self.planner(service)(Memory(), self.cloud.process.clock.now())[1]

    def plans(self, services: Sequence[Service]) -> dict[Key, Plan]:
        self.cloud.list_negs(project for each in services for project in self.classes_of(each))
        return self.cloud.settle({service.key: self.planner(service) for service in services})

    def plans_if_unpaused(self, services: Iterable[Service]) -> dict[Key, Plan]:
        """A paused Service's own plan is empty, and says nothing of its NEGs."""
        unpaused = [
            replace(each, annotations={k: v for k, v in each.annotations.items() if k != keys.PAUSED})
            for each in services
        ]
        return self.plans(unpaused)

    def orphans(self) -> dict[Orphan, Plan]:
        """To be asked once every Service has been planned, so that their NEGs are known to be in use."""
        found = sorted(each for each in find_orphans(self.inputs) if self.covers(each.owner))
        return self.cloud.settle({orphan: self.cloud.orphan_planner(orphan) for orphan in found})

    def pod_notices(self, service: Service) -> list[Notice]:
        """Raises a `KubeError` for whoever may not list the pods."""
        unsafe = list(unsafe_rollouts(service, self.watcher, self.config))
        if unsafe and self._has_opted_out(service.key.namespace):
            unsafe = []
        return [*unsafe, *unmanaged_gates(service, self.watcher, self.config)]

    def outages(self, service: Service) -> Iterator[Problem]:
        """What the Serving condition says, for someone who cannot read the health."""
        serving = service.serving
        if self.gaps_of(service) and serving and serving.reason == Reason.NO_HEALTHY_ENDPOINT:
            yield Problem(Reason.NO_HEALTHY_ENDPOINT, f"the controller reports: {serving.message}")

    def reported(self, service: Service) -> Problem | None:
        """What the controller says on the Service, where this view could not have found it."""
        synced = service.synced
        if synced is None or synced.holds or synced.reason not in list(Reason):
            return None
        reason = Reason(synced.reason)
        unseen = reason in _SEEN_BY_WRITING or (reason is Reason.CONFLICT and bool(self.gaps_of(service)))
        return Problem(reason, f"the controller reports: {synced.message}") if unseen else None


@contextmanager
def view_cluster(connection: Connection, namespace: str) -> Iterator[ClusterView]:
    with CloudView(connection.config, connection.compute, connection.process) as cloud:
        yield ClusterView(connection, cloud, namespace)


def _list_rivals(informers: Informers, settings: Settings) -> None:
    """A Service elsewhere may want the same NEG name. Once either has made it, the marker shows that."""
    try:
        informers.store(services_kind(settings.read_gke_annotations), settings.namespaces)
    except KubeError as error:
        if error.status != 403:
            raise
