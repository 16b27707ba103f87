"""Uninstalling: what `negsync cleanup` would do, and doing it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from negsync.annotations.marker import read_marker
from negsync.annotations.spec import read_spec
from negsync.annotations.status import Status, read_status
from negsync.config.settings import Settings
from negsync.controllers.gates.open_all import open_all_gates, waiting_pods
from negsync.kube.client import KubeClient
from negsync.kube.lease import Term
from negsync.kube.patches import Patches
from negsync.kube.resources import services_kind
from negsync.model import keys
from negsync.model.cloud import NegRef, Verb
from negsync.model.errors import KubeError
from negsync.model.objects import Key, Service
from negsync.plan.inputs import Context
from negsync.plan.lifecycle.orphans import Orphan, collectable
from negsync.plan.result import Memory, Plan
from negsync.tools.cleanup.release import run_releases
from negsync.tools.cloud_view import CloudView, Planner
from negsync.tools.cluster_view import ClusterView
from negsync.tools.plan.report import PlannedWrite, orphan_writes, require_whole, service_writes

_PATCH_ATTEMPTS = 5


@dataclass
class Outcome:
    writes: list[PlannedWrite] = field(default_factory=list)
    # The Services that lose negsync's finalizer and conditions.
    services: list[str] = field(default_factory=list)
    # The pods whose gates are opened.
    gates: list[str] = field(default_factory=list)
    # What stays, though it was meant to go, and why.
    left: list[str] = field(default_factory=list)
    done: bool = False

    @property
    def has_work(self) -> bool:
        return bool(self.writes or self.services or self.gates)

    def occupied(self) -> set[str]:
        """The NEGs that would lose endpoints."""
        return {write.resource for write in self.writes if write.endpoints}


class NegRelease:
    """Releases NEGs as the controller does when their Service is deleted, or when they are orphans."""

    def __init__(self, cloud: CloudView, outcome: Outcome) -> None:
        self._cloud = cloud
        self._outcome = outcome
        self._planners: dict[Hashable, Planner] = {}
        self._plans: dict[Hashable, Plan] = {}
        # For each Service, by project, the records of NEGs that these settings do not reach.
        self._unreached: dict[Key, dict[str, Status]] = {}
        self._started = cloud.process.clock.now()
        cloud.list_negs(cloud.projects)

    def plan_cluster(self, view: ClusterView) -> None:
        leaving = []
        managed = {each.key for each in view.services() if keys.FINALIZER in each.finalizers}
        for service in view.services():
            if read_spec(service).paused:
                self._outcome.left.append(f"the NEGs of {service.key}, which is paused")
            elif view.config.serves(service.key.namespace):
                leaving.append(self._as_deleted(service))
        view.watcher.services.update({service.key: service for service in leaving})
        for service, plan in zip(leaving, view.plans(leaving).values(), strict=True):
            self._outcome.writes += service_writes(view, service, plan)
            stored, is_managed = read_status(service.annotations), service.key in managed
            records = {each: stored.of(each) for each in sorted(stored.projects) or [view.config.project]}
            reached = {project for project, _ in plan.all_negs()}
            # Where the settings reach none of its NEGs, the status stays for a run with better ones.
            self._unreached[service.key] = unreached = {
                project: record
                for project, record in records.items()
                if record.names and project not in reached and (is_managed or project not in plan.parts)
            }
            if reached or not unreached:
                self._planners[service.key] = partial(self._plan_service, view, service)
                self._plans[service.key] = plan
            for project in records if is_managed else unreached:
                self._note_out_of_reach(service, project, records[project], plan)
        self._add_orphans(view.orphans())

    def plan_gone_cluster(self) -> None:
        cloud = self._cloud
        caches = (each.cache for each in cloud.projects.values())
        orphans = sorted(orphan for each in caches for orphan in collectable(each.config, each.all_negs()))
        self._add_orphans(cloud.settle({orphan: cloud.orphan_planner(orphan) for orphan in orphans}))

    def run(self, term: Term) -> None:
        self._started = self._cloud.process.clock.now()
        run_releases(self._cloud, term, self._planners, self._plans)
        for plan in self._plans.values():
            why = "; ".join(each.message for each in (*plan.problems, *plan.notices))
            why = why or "its release did not finish within --finalizer-timeout"
            self._outcome.left += [
                self._cloud.label(project, f"NEG {neg.ref}: {why}")
                for project, neg in plan.all_negs()
                if self._cloud.projects[project].cache.neg(neg.ref).neg
                and (not neg.borrowed or plan.parts[project].finalizer)
            ]

    def status_after(self, key: Key) -> Status | None:
        if key not in self._plans:
            return None
        plan = self._plans[key]
        left = {
            project: self._what_stays(project, part.memory.status) for project, part in plan.parts.items()
        }
        return Status.combined(left | self._unreached[key], listed_first=[plan.memory.status.project])

    def _what_stays(self, project: str, status: Status) -> Status:
        """Lists only the names whose release is unfinished, and that still exist in every zone."""
        names = {
            port: name
            for port, name in status.names.items()
            if all(self._is_staying(project, NegRef(zone, name)) for zone in status.zones)
        }
        # The Service was not really deleted, so a later installation may use its NEGs again.
        return replace(status, names=names, bindings={})

    def _as_deleted(self, service: Service) -> Service:
        """The planner keeps the finalizer until the release is over."""
        return replace(service, deleted=self._cloud.process.clock.wall(), finalizers=(keys.FINALIZER,))

    def _add_orphans(self, plans: dict[Orphan, Plan]) -> None:
        for orphan, plan in plans.items():
            self._outcome.writes += orphan_writes(self._cloud, orphan, plan)
            self._planners[orphan], self._plans[orphan] = self._cloud.orphan_planner(orphan), plan
        require_whole(self._cloud)
        self._outcome.left += [f"any NEG in {gap}" for gap in self._cloud.search_gaps()]

    def _note_out_of_reach(self, service: Service, project: str, record: Status, plan: Plan) -> None:
        """With the Lease gone, the settings given may not be those that the controller had."""
        known = self._cloud.projects.get(project)
        for name in sorted(set(record.names.values())):
            states = known.cache.observe({name}).negs[name].values() if known else ()
            negs = [state.neg for state in states if state.neg]
            if not known:
                cause = f"these settings do not name its project, {project}; check --project-id and --classes"
            elif not negs:
                cause = f"it is not in project {project}; check --project-id"
            elif all((at, neg.ref.name) != (project, name) for at, neg in plan.all_negs()) and not any(
                read_marker(neg.description) for neg in negs
            ):
                cause = "these settings do not cover it; check --allow-adopt and --network"
            else:
                continue
            self._outcome.left.append(f"NEG {name}, which the status of {service.key} names: {cause}")

    def _plan_service(
        self, view: ClusterView, service: Service, memory: Memory, now: float
    ) -> tuple[Sequence[Context], Plan]:
        # The time spent at the prompt must not count towards the finalizer's timeout.
        deleted = self._cloud.process.clock.wall() - (now - self._started)
        return view.planner(replace(service, deleted=deleted))(memory, now)

    def _is_staying(self, project: str, ref: NegRef) -> bool:
        state = self._cloud.projects[project].cache.neg(ref)
        return bool(state.neg) and not state.operations(Verb.DELETE)


class ClusterCleanup:
    """Takes off Services and pods whatever would wait for the controller."""

    def __init__(
        self, kube: KubeClient, settings: Settings, outcome: Outcome, release: NegRelease | None
    ) -> None:
        self._kube = kube
        self._kind = services_kind(settings.read_gke_annotations)
        self._namespaces = settings.namespaces
        self._outcome = outcome
        self._release = release
        self._services = sorted(
            service.key
            for namespace in settings.namespaces or [""]
            for service in self._kind.list(kube, namespace)
            if settings.service_selector.matches(service.labels) and self._has_traces(service)
        )
        outcome.services = [str(key) for key in self._services]
        outcome.gates = sorted(str(pod.key) for pod in waiting_pods(kube, settings.namespaces))

    def run(self) -> None:
        for key in self._services:
            try:
                self._clear(key)
            except KubeError as error:
                self._outcome.left.append(f"what negsync put on Service {key}: {error}")
        self._outcome.gates = sorted(map(str, open_all_gates(self._kube, self._namespaces)))

    def _has_traces(self, service: Service) -> bool:
        released = self._release is not None and self._release.status_after(service.key) is not None
        has_status = any(key in service.annotations for key in (*keys.STATUS_KEYS, keys.GKE_STATUS_COPY))
        return bool(keys.FINALIZER in service.finalizers or service.synced or (released and has_status))

    def _clear(self, key: Key) -> None:
        patches = Patches(self._kube)
        status = self._release.status_after(key) if self._release else None
        for attempts_left in reversed(range(_PATCH_ATTEMPTS)):
            try:
                service = self._kind.get(self._kube, key)
                changes = {} if status is None else status.changes_to(service)
                service = patches.metadata(service, changes, finalizer=False)
                if service.synced:
                    patches.conditions(service, None, None)
                return
            except KubeError as error:
                if error.status == 404:
                    return
                if error.status != 409 or not attempts_left:
                    raise
