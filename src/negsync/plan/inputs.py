"""The planner's input. `controllers/inputs.py` gathers it from the caches."""

from collections.abc import Mapping, Sequence, Set
from functools import cached_property

from msgspec import Struct

from negsync.annotations.spec import ServiceSpec
from negsync.annotations.status import Status, read_status
from negsync.config.cluster import ClusterConfig
from negsync.endpoints.readiness import Readiness
from negsync.model import keys
from negsync.model.cloud import Endpoint, NegRef
from negsync.model.objects import Key, Service
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.endpoints.table import NegRows
from negsync.plan.observed import ObservedState
from negsync.plan.result import Memory


class Context(Struct, frozen=True, kw_only=True):
    """What every sub-planner needs."""

    config: ClusterConfig
    observed: ObservedState
    # Monotonic seconds.
    now: float
    # A change in Kubernetes is waiting for this plan, so its reads are urgent.
    changed: bool = False


class OtherServices(Struct, frozen=True):
    """The Services, of any shard, that have something to do with the observed NEGs."""

    # By NEG name, the Services that want it, and those whose status lists it even while they release it.
    wanting: Mapping[str, Sequence[Service]] = {}
    listing: Mapping[str, Sequence[Service]] = {}
    # The Services that the NEGs' markers name.
    by_key: Mapping[Key, Service] = {}
    # Whether every namespace has been listed, and whether the watch of this Service's namespace works.
    loaded: bool = True
    synced: bool = True


class ServiceInput(Context, frozen=True, kw_only=True, dict=True):
    service: Service
    spec: ServiceSpec
    # The status that is stored on the Service, completed by what `memory` has.
    status: Status
    memory: Memory
    # By port number. The key None stands for a port that the Service lacks.
    desired: Mapping[int | None, DesiredEndpoints]
    has_ipv4_slices: bool
    # The pods that now have each IP that the last plan was holding. None where that is not known.
    address_owners: Mapping[str, Mapping[Key, Readiness] | None] = {}
    # The endpoints of the pods that wait at their readiness gate, each with when its wait began.
    awaited: Mapping[Endpoint, float] = {}
    # How many NEGs of all Services share the routine health readings. It is raised while gates need reads.
    watched_negs: int = 0
    others: OtherServices
    # Unix time, to compare with the Service's deletion timestamp.
    wall: float
    # The names that do not exist, and for which `--max-negs-per-namespace` leaves no room.
    without_room: Set[str] = frozenset()
    # This is not the project of the Service's class. A port's NEGs here may go once it is in `moved_ports`.
    moved: bool = False
    moved_ports: Set[int] = frozenset()
    # The names that the Service had borrowed in this project, which is no longer open to its namespace.
    shut_out: Set[str] = frozenset()
    # Why the Service has no class. It then counts as having moved out of every project.
    class_refusal: str = ""

    @property
    def stored_status(self) -> Status:
        return read_status(self.service.annotations).of(self.config.project)

    @property
    def protected(self) -> bool:
        return self.spec.protected and not self.service.deleted

    @property
    def read_only(self) -> bool:
        """Whether the NEGs are only looked at, for the sake of readiness gates."""
        return self.spec.paused or not self.config.in_shard(self.service)

    @cached_property
    def last_rows(self) -> Mapping[NegRef, NegRows]:
        """They are found by their NEG, because its port may have been renumbered since."""
        return {ref: rows for table in self.memory.tables.values() for ref, rows in table.negs.items()}

    @cached_property
    def ready_ips(self) -> Set[str]:
        """The IPs that are wanted on any port."""
        groups = (group for desired in self.desired.values() for group in desired.by_zone.values())
        return {each.ip for group in groups for each in group}

    @property
    def ips_without_pod(self) -> Set[str]:
        """The listed IPs that no pod of the namespace has. Another namespace's pod may get or leave one."""
        return {each.ip for desired in self.desired.values() for each in desired.source.without_pod}

    @property
    def has_finalizer(self) -> bool:
        return keys.FINALIZER in self.service.finalizers

    def desired_for(self, port: int) -> DesiredEndpoints:
        return self.desired.get(port) or self.desired[None]
