"""What all the traces of one Service share. It is worked out once, because a Service can have many pods."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from negsync.annotations.spec import exposed_ports, read_spec
from negsync.annotations.status import read_status
from negsync.endpoints.nodes import LeftOut
from negsync.model.cloud import Endpoint
from negsync.model.errors import KubeError
from negsync.model.objects import Pod, Service, ServicePort, Slice, SliceEndpoint
from negsync.model.problems import Problem, Reason
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.result import Plan
from negsync.tools.cluster_view import ClusterView

Entry = tuple[SliceEndpoint, Slice]

LIMITS = (Reason.NOT_ALLOWED, Reason.LIMIT_EXCEEDED)
# The planner's other findings are links of the chain, or may be false if the settings could not be read.
_SHOWN = (*LIMITS, Reason.PROTECTED, Reason.ENDPOINTS_SKIPPED, Reason.NO_ENDPOINTS)


@dataclass(frozen=True)
class ServiceFindings:
    """The field names are keys of the JSON output."""

    service: str
    problems: list[Problem]
    notices: list[Problem]


@dataclass(frozen=True)
class PortView:
    desired: DesiredEndpoints
    # The addresses are as the load balancer sees them.
    entries_at: Mapping[Endpoint, list[Entry]]
    addresses_of: Mapping[SliceEndpoint, list[Endpoint]]
    nodes_at: Mapping[Endpoint, tuple[str, LeftOut | None]]


class ServiceView:
    def __init__(self, view: ClusterView, service: Service) -> None:
        self.view = view
        self.service = service
        self.spec = read_spec(service, view.config.cluster_id)
        self.classes = view.classes_of(service)
        self.config = next(iter(self.classes.values()))
        self.status = read_status(service.annotations)
        self.ports = sorted(exposed_ports(service, view.config.cluster_id) | self.spec.ports.keys())
        # The ports that are no longer in the annotation, but whose NEGs go on serving.
        self.kept = set() if self.spec.broken else set(self.ports) - self.spec.ports.keys()
        self.target = self.spec.target or "pod"
        # Someone who may read only one namespace cannot list the Nodes.
        self.nodes_forbidden = False
        try:
            self.snapshot = view.watcher.snapshot(service, self.target)
        except KubeError as error:
            if error.status != 403 or self.target != "node-port":
                raise
            view.cloud.common_gaps.append(f"the node ports of Service {service.key}: {error}")
            self.nodes_forbidden = True
            self.snapshot = view.watcher.snapshot(service)
        self.entries = [(entry, slice) for slice in self.snapshot.slices for entry in slice.endpoints]
        self.port = cache(self._port)

    @cached_property
    def entries_by_ip(self) -> Mapping[str, list[Entry]]:
        found = defaultdict(list)
        for entry, slice in self.entries:
            for ip in entry.addresses:
                found[ip].append((entry, slice))
        return dict(found)

    @cached_property
    def plan(self) -> Plan:
        """A Service that uses node ports can be planned only by a user who may list the Nodes."""
        return self.view.plans_if_unpaused([self.service])[self.service.key]

    def why_held(self, port: int | str | None, address: Endpoint | None, pod: Pod | None) -> str | None:
        """A pod that has left the slices has no address there, so it is found by its IP."""
        if not self._is_planned:
            return None
        ips = {self.view.config.settings.address_map.translate(ip) for ip in pod.ips} if pod else set()
        tables = (
            self.plan.parts[each].rows_of(neg) for each, neg in self.plan.all_negs() if neg.port == port
        )
        rows = (row for table in tables for row in table.rows.values())
        own = (row for row in rows if row.address == address or (not address and row.address.ip in ips))
        return next((row.hold.reason for row in own if row.hold), None)

    @cached_property
    def _is_planned(self) -> bool:
        served = bool(self.spec.any or self.kept) and not self.view.outside_shard(
            self.service.key.namespace, self.service
        )
        return served and not self.nodes_forbidden

    def findings(self) -> ServiceFindings:
        """What holds back the Service as a whole, such as a limit, whichever link breaks first."""
        view, service, synced = self.view, self.service, self.service.synced
        problems = list(filter(None, [view.reported(service)]))
        notices: list[Problem] = []
        if self._is_planned:
            shown = set(_SHOWN) - {Reason.NOT_ALLOWED} if view.lacks_cloud_settings else _SHOWN
            problems += (each for each in self.plan.problems if each.reason in shown)
            notices += (each for each in self.plan.notices if each.reason in _SHOWN)
            notices += view.pod_notices(service)
        # The controller can see what this user cannot.
        unseen = view.gaps_of(service) and not problems
        if unseen and synced and not synced.holds and synced.reason in list(Reason):
            problems.append(Problem(Reason(synced.reason), f"the controller reports: {synced.message}"))
        return ServiceFindings(str(service.key), [*problems, *view.outages(service)], notices)

    def _port(self, port: ServicePort) -> PortView:
        entries_at, addresses_of = defaultdict(list), defaultdict(list)
        for address, entry, slice in self.snapshot.members(port) if self.target != "node-port" else ():
            entries_at[address].append((entry, slice))
            addresses_of[entry].append(address)
        status, namespace = self.status.of(self.config.project), self.service.key.namespace
        desired = DesiredEndpoints.of(self.snapshot.port(port), self.config, namespace, status)
        return PortView(desired, dict(entries_at), dict(addresses_of), self.snapshot.node_members(port))
