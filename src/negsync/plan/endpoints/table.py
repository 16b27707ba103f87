"""The endpoint table of one exposed port: where each endpoint is in its life cycle, in each zonal NEG.

    wanted ──► ATTACHING ──► WARMING ──► WORKING ──► HELD ──► DRAINING ──► gone

`transitions.py` moves the table on. The handover, the readiness gates, the audit log and the commands only
read it.
"""

from collections.abc import Iterable, Iterator, Mapping, Set
from enum import Enum, StrEnum, auto
from functools import cached_property
from itertools import chain

from msgspec import Struct

from negsync.endpoints.addresses import Member, Views
from negsync.endpoints.readiness import Readiness
from negsync.model.cloud import Endpoint, NegRef, Verb
from negsync.plan.observed import LONG_AGO, NEVER, NegState

# By NEG name and shown health, when the oldest endpoint that was read with it began to warm.
WarmingSince = Mapping[tuple[str, tuple[str, ...]], float]


class Phase(Enum):
    ATTACHING = auto()
    # It is attached, but nothing proves yet that it gets traffic.
    WARMING = auto()
    WORKING = auto()
    # It is no longer wanted, but a policy in `holds.py` keeps it attached.
    HELD = auto()
    # Its detach is due, or is under way.
    DRAINING = auto()


class Obstacle(Enum):
    """What a wanted endpoint needs before it works."""

    ATTACH = auto()
    # An earlier detach of its address has to end.
    DRAIN = auto()
    # Its NEG has to join a backend service.
    JOIN = auto()
    # The NEGs have to be listed, to see what health they show.
    READING = auto()
    HEALTH = auto()
    SETTLE = auto()
    # An open detach may be draining it, and no health would show that.
    UNSEEN_DRAIN = auto()


class Cause(StrEnum):
    """Why an endpoint is attached or detached. These appear in the audit log."""

    READY = "Ready"
    STARTING = "Starting"
    NOT_READY = "NotReady"
    TERMINATING = "Terminating"
    REMOVED = "Removed"
    REASSIGNED = "Reassigned"
    MOVED = "Moved"
    ZONE_EXCLUDED = "ZoneExcluded"
    DRIFT = "Drift"
    RELEASED = "Released"


class Serving(Enum):
    """Whether a port has a HEALTHY endpoint."""

    YES = auto()
    NO = auto()
    NOT_SHOWN = auto()


class Hold(Struct, frozen=True):
    """A reason to keep an endpoint attached. The times are seconds from when its policy began to apply."""

    reason: str
    limit: float = NEVER
    # A hold that waits for a replacement is reported as stalled after this long.
    stalls_after: float = NEVER


class Row(Struct, frozen=True):
    """One endpoint in one zonal NEG."""

    neg: NegRef
    address: Endpoint
    phase: Phase
    # When it entered its phase. DRAINING keeps the time of HELD. It is not recorded for WORKING.
    since: float = LONG_AGO
    cause: Cause | None = None

    # These describe an endpoint that is wanted.
    obstacle: Obstacle | None = None
    # The health that is shown for it may be left from an earlier pod at the same address.
    inherited: bool = False

    # These describe an endpoint that is no longer wanted.
    # Its pod or Node, as the slices last listed it. None if that is not known yet.
    member: Member | None = None
    # Whether the Service's slices still list the address.
    listed: bool = False
    # How ready its pod is now, if that is known. It is known for longer than the slices list it.
    readiness: Readiness | None = None
    # It was attached before this process first listed the NEG, and the slices have never had it since.
    found: bool = False
    # Whether it is believed still to answer requests, and whether it was WORKING and has answered since.
    answers: bool = False
    worked: bool = False
    hold: Hold | None = None
    stalled: bool = False
    was_held: bool = False
    # By the name of each policy that applies to it, since when that policy has applied.
    policies: Mapping[str, float] = {}

    @property
    def leaving(self) -> bool:
        return self.phase in (Phase.HELD, Phase.DRAINING)

    @property
    def awaits_replacement(self) -> bool:
        return self.hold is not None and self.hold.stalls_after != NEVER

    @property
    def pod_ips(self) -> tuple[str, ...]:
        """These differ from the endpoint's IP behind NAT or a host port. A Node has none."""
        return self.member.entry.addresses if self.member else (self.address.ip,)


class NegRows(Struct, frozen=True):
    """The part of the table for one zonal NEG.

    Nearly every endpoint is WORKING, so those have no stored row: they are what is attached and has none.
    """

    # The NEG's contents and health, and the slices, from which the rows were worked out.
    state: NegState
    listed: Views
    rows: Mapping[Endpoint, Row] = {}
    # Since when the NEG has been in all of its backend services, or NEVER.
    joined_at: float = LONG_AGO
    # When health was last shown for any endpoint of the NEG's name.
    health_shown_at: float = LONG_AGO

    def row(self, address: Endpoint) -> Row | None:
        if address in self.rows or address not in (self.state.endpoints or ()):
            return self.rows.get(address)
        return Row(self.state.ref, address, Phase.WORKING)

    @property
    def working(self) -> frozenset[Endpoint]:
        return (self.state.endpoints or frozenset()).difference(self.rows)

    @property
    def any_working(self) -> bool:
        return any(address not in self.rows for address in self.state.endpoints or ())

    @property
    def unreadable(self) -> bool:
        return Verb.READ in self.state.failures


class Table(Struct, frozen=True, dict=True):
    port: int
    # The name of the Service port that is followed. It is remembered while the Service lacks that port.
    port_name: str | None = None
    negs: Mapping[NegRef, NegRows] = {}
    # The NEG names that must hold a new pod. In a rename there are several.
    names: tuple[str, ...] = ()
    # The names under which only HEALTHY proves that an endpoint works.
    by_health: Set[str] = frozenset()
    # How long after its attach a new endpoint is expected to be HEALTHY, going by the port's earlier ones.
    warm_up: float | None = None
    # None while a new leader has yet to find out.
    serving: Serving | None = None
    # Since when no endpoint is known to be HEALTHY, in a port that shows health or did so before.
    unhealthy_since: float = NEVER

    def row(self, neg: NegRef, address: Endpoint) -> Row | None:
        return self.negs[neg].row(address) if neg in self.negs else None

    def rows(self, *phases: Phase) -> Iterator[Row]:
        """The stored rows in these phases, which cannot include WORKING."""
        return (row for neg in self.negs.values() for row in neg.rows.values() if row.phase in phases)

    def wanted_rows(self, address: Endpoint) -> list[Row]:
        found = (neg.row(address) for neg in self.negs.values())
        return [row for row in found if row and not row.leaving]

    def health(self, row: Row) -> tuple[str, ...]:
        """What the load balancers showed for the endpoint at the last reading."""
        return self.negs[row.neg].state.health.get(row.address, ())

    def is_unhealthy(self, row: Row) -> bool:
        return set(self.health(row)) == {"UNHEALTHY"}

    @cached_property
    def working_names(self) -> Set[str]:
        """The NEG names that have a wanted endpoint which works."""
        return {ref.name for ref, neg in self.negs.items() if neg.any_working}

    @cached_property
    def answering_names(self) -> Set[str]:
        """The NEG names that have any endpoint, wanted or not, which may be getting traffic."""
        attached = (
            row
            for neg in self.negs.values()
            for address in neg.rows.keys() & neg.state.staying()
            if (row := neg.rows[address]).answers or not row.leaving
        )
        return {*self.working_names, *(row.neg.name for row in attached if not self.is_unhealthy(row))}

    @cached_property
    def warming_since(self) -> WarmingSince:
        return self._oldest(self.rows(Phase.WARMING))

    @cached_property
    def surely_warming_since(self) -> WarmingSince:
        """This leaves out the endpoints that were there before an open detach, or that may have been."""
        suspects = {ref: neg.state.attached_before_drains() for ref, neg in self.negs.items()}
        return self._oldest(row for row in self.rows(Phase.WARMING) if row.address not in suspects[row.neg])

    def _oldest(self, warming: Iterable[Row]) -> WarmingSince:
        read = (
            row for row in warming if not row.inherited and row.since <= self.negs[row.neg].state.health_at
        )
        newest_first = sorted(read, key=lambda row: row.since, reverse=True)
        return {(row.neg.name, self.health(row)): row.since for row in newest_first}

    @cached_property
    def unseen_moves(self) -> list[Row]:
        """The endpoints that are moving to another NEG, where no health shows whether they work there."""
        moving = (row for row in self.rows(Phase.HELD) if row.cause is Cause.MOVED)
        return [row for row in moving if row.neg.name not in self.by_health]

    @cached_property
    def obstacles(self) -> Set[tuple[str, Obstacle | None]]:
        """What the wanted endpoints need before they work, each with the NEG's name."""
        return {(row.neg.name, row.obstacle) for row in self.rows(Phase.ATTACHING, Phase.WARMING)}

    @cached_property
    def settling_names(self) -> Set[str]:
        """The NEG names that have a wanted endpoint which only needs more time."""
        only_time = (Obstacle.SETTLE, Obstacle.UNSEEN_DRAIN)
        return {name for name, obstacle in self.obstacles if obstacle in only_time}

    @cached_property
    def maybe_draining_names(self) -> Set[str]:
        """The NEG names that have a wanted endpoint which may be draining, with no health to tell."""
        suspects = (neg.rows.get(each) for neg in self.negs.values() for each in neg.state.maybe_draining())
        warming = (row for row in suspects if row and row.phase is Phase.WARMING)
        return {row.neg.name for row in warming if not self.health(row)}

    def to_take_back(self, ref: NegRef) -> Set[Endpoint]:
        """The wanted endpoints that an unseen drain is removing, or may be removing while no other works."""
        neg, needed = self.negs[ref], ref.name not in self.working_names
        suspects = (each.endpoints or neg.rows for each in neg.state.unseen_drains if each.operations)
        return {
            row.address
            for row in filter(None, map(neg.rows.get, chain(*suspects)))
            if row.phase is Phase.WARMING
            if row.obstacle is Obstacle.DRAIN or (needed and row.obstacle is Obstacle.UNSEEN_DRAIN)
        }
