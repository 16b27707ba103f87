"""The observed state: what is known of the cloud, and which writes are in flight.

These values are immutable. `CloudCache` replaces them as things happen, and everyone else only reads them.
"""

from collections.abc import Mapping, Set
from enum import IntEnum, auto

from msgspec import Struct
from msgspec.structs import replace

from negsync.model.cloud import (
    BackendService,
    BackendServiceRef,
    Change,
    Endpoint,
    Neg,
    NegRef,
    Resource,
    Verb,
    Write,
    capacity_of,
)
from negsync.model.errors import CloudError
from negsync.model.objects import Key

NEVER = float("inf")
LONG_AGO = float("-inf")
# A detach that has been open for this long is taken to be draining connections.
DRAINING_AFTER = 5.0
# How far a list may lag behind a finished operation.
LIST_LAG = 5.0


class Freshness(IntEnum):
    """How far an entry can be trusted, from most to least."""

    FRESH = auto()
    # The zone's list gave another size once, which our own recent writes could explain.
    LAGGING = auto()
    # The size keeps disagreeing. The NEG is listed again, and writes go on meanwhile.
    SUSPECT = auto()
    # The contents may be wrong, so nothing is written until they have been read again.
    STALE = auto()
    # Even whether the NEG exists, and whose it is, has to be read again.
    UNCONFIRMED = auto()


class PendingOperation(Struct, frozen=True):
    write: Write
    # The write's endpoints, less any that a later write has taken back.
    endpoints: frozenset[Endpoint] = frozenset()
    accepted: float = NEVER
    # An opposite write overlapped this one, so its success says nothing about the result.
    contested: bool = False
    # The operation is known not to have failed up to this time. NEVER means that a long poll is open.
    seen_until: float = LONG_AGO


class PendingRead(Struct, frozen=True, eq=False):
    started: float


class FinishedWrite(Struct, frozen=True):
    time: float
    verb: Verb
    endpoints: frozenset[Endpoint]


class UnseenDrain(Struct, frozen=True):
    """A detach that may be under way, and for which this process has no operation."""

    # None for an earlier leader's. That may concern any endpoint, even one that is not listed any more.
    endpoints: frozenset[Endpoint] | None = None
    # A list that began earlier than this may not show its start, or once it has ended, its end.
    shows_from: float = LONG_AGO
    # The names of the open operations that it may be. None until the zone's operations have been listed.
    operations: frozenset[str] | None = None

    @property
    def ended(self) -> bool:
        return self.operations == frozenset()


class Failure(Struct, frozen=True):
    error: CloudError
    count: int
    # The call will keep failing until a person does something.
    lasting: bool
    retry_at: float


class BatchState(Struct, frozen=True):
    """What decides how one NEG's attaches, or its detaches, are put into batches."""

    last_sent: float = LONG_AGO
    # Halves of refused batches. Each is sent alone, to find the endpoints that the cloud objects to.
    suspects: tuple[frozenset[Endpoint], ...] = ()
    # Endpoints that were refused on their own, with the cloud's reason. The longest untried comes first.
    refused: Mapping[Endpoint, str] = {}
    retry_refused_at: float = LONG_AGO


class ResourceState(Struct, frozen=True, kw_only=True):
    ref: Resource
    # Changes whenever a write that was planned from this entry may no longer be right.
    revision: int = 0
    freshness: Freshness = Freshness.FRESH
    pending: tuple[PendingOperation, ...] = ()
    failures: Mapping[Verb, Failure] = {}
    # The read that is under way. It is cleared, and its result ignored, if the entry is doubted meanwhile.
    reading: PendingRead | None = None
    # When the last read ended, and when the next routine one is due.
    read_at: float = LONG_AGO
    check_at: float = NEVER

    @property
    def stale(self) -> bool:
        return self.freshness >= Freshness.STALE

    def operations(self, verb: Verb) -> list[PendingOperation]:
        return [each for each in self.pending if each.write.verb is verb]


class NegState(ResourceState, frozen=True, kw_only=True):
    ref: NegRef
    # None if the NEG does not exist.
    neg: Neg | None = None
    size: int = 0
    # None until the NEG has been listed.
    endpoints: frozenset[Endpoint] | None = None
    # When the first list ended, and when the last one did.
    first_listed_at: float = LONG_AGO
    listed_at: float = LONG_AGO
    # When a list last showed none of the endpoints that were known before it.
    filled_at: float = LONG_AGO
    # What load balancers showed for each endpoint in the last list, and when that list began.
    health: Mapping[Endpoint, tuple[str, ...]] = {}
    health_at: float = LONG_AGO
    batches: Mapping[Verb, BatchState] = {}
    # Endpoints that are wanted again during their detach, and whose attach the cloud has taken or refused.
    # If that did not end their drain, they are attached when the detach ends.
    blocked_by_drain: frozenset[Endpoint] = frozenset()
    # The backend service that a refused delete named.
    holder: BackendServiceRef | None = None
    # When each of the last few changes by someone else was found.
    drifts: tuple[float, ...] = ()
    # Writes that ended so recently that a list may not show them yet.
    recent: tuple[FinishedWrite, ...] = ()
    # When the cloud accepted the last detach that has succeeded.
    detached_at: float = LONG_AGO
    # When a write last ended with an unknown result, and until when it may still take effect.
    doubted_at: float = LONG_AGO
    unsettled_until: float = LONG_AGO
    attach_doubted_at: float = LONG_AGO
    # The endpoints of such writes, until there has been a list that is too late to lag behind them.
    unsure: frozenset[Endpoint] = frozenset()
    unseen_drains: tuple[UnseenDrain, ...] = ()

    @property
    def unconfirmed(self) -> bool:
        return self.freshness is Freshness.UNCONFIRMED

    @property
    def contents_known(self) -> bool:
        return self.endpoints is not None and not self.stale

    @property
    def occupied(self) -> bool:
        return bool(self.size if self.endpoints is None else self.endpoints)

    @property
    def unlisted(self) -> bool:
        """Whether its first list is worth waiting for. A NEG that cannot be read must hold up no other."""
        return self.endpoints is None and self.occupied and Verb.READ not in self.failures

    def batch(self, verb: Verb) -> BatchState:
        return self.batches.get(verb) or BatchState()

    def in_flight(self, verb: Verb, accepted_by: float = NEVER) -> frozenset[Endpoint]:
        found: frozenset[Endpoint] = frozenset()
        for each in self.pending:
            if each.write.verb is verb and each.accepted <= accepted_by:
                found |= each.endpoints
        return found

    def contents(self) -> frozenset[Endpoint]:
        """The endpoints that are attached, even if they are draining, or that are being attached."""
        attached = self.endpoints or frozenset()
        return attached | self.in_flight(Verb.ATTACH) if self.pending else attached

    def arriving(self) -> frozenset[Endpoint]:
        """The endpoints that will be attached once the writes in flight have ended."""
        return self.staying() | self.in_flight(Verb.ATTACH)

    def staying(self) -> frozenset[Endpoint]:
        """The endpoints that are known to be attached, and that are not being detached."""
        attached = self.endpoints or frozenset()
        return attached - self.in_flight(Verb.DETACH) if self.pending else attached

    def in_own_drains(self) -> frozenset[Endpoint]:
        """The endpoints of this process's open detaches. An attach since then need not have saved them."""
        writes = (each.write for each in self.operations(Verb.DETACH))
        return frozenset().union(*(each.endpoints for each in writes if isinstance(each, Change)))

    def maybe_draining(self) -> frozenset[Endpoint]:
        """The endpoints that a drain may yet remove."""
        unseen = (each.endpoints or self.endpoints or () for each in self.unseen_drains)
        return self.in_own_drains().union(*unseen)

    def attached_before_drains(self) -> frozenset[Endpoint]:
        """Those of `maybe_draining`, less any that this process has attached during an unseen drain."""
        return self.in_own_drains() | (self.maybe_draining() - self.blocked_by_drain)

    def surely_attached(self) -> frozenset[Endpoint]:
        """The endpoints that can be relied on to replace others."""
        # A delete that has failed before is tried again and again, and must not keep the NEG from counting.
        if self.unconfirmed or (self.operations(Verb.DELETE) and Verb.DELETE not in self.failures):
            return frozenset()
        # A list that lags may still show an endpoint that was detached, and that is now wanted again.
        doubtful = self.in_flight(Verb.ATTACH) | self.unsure
        return self.staying() - doubtful if doubtful else self.staying()


class BackendState(ResourceState, frozen=True, kw_only=True):
    ref: BackendServiceRef
    freshness: Freshness = Freshness.STALE
    # None if the backend service does not exist, or has not been read.
    service: BackendService | None = None
    ever_read: bool = False
    # Since when each NEG has been seen to be a backend, and since when with capacity 0.
    joined_at: Mapping[NegRef, float] = {}
    idle_since: Mapping[NegRef, float] = {}
    # The own capacity that the latest PATCH gave each NEG, whether or not that PATCH was applied.
    capacities_sent: Mapping[NegRef, float] = {}
    # Capacities that a read found and that no PATCH of this process explains, so someone may have set them
    # by hand. Each is kept until the NEG's Service has accepted it, or has undone it and said so.
    capacities_found: Mapping[NegRef, float] = {}

    @property
    def unread(self) -> bool:
        """One that negsync may not read is not waited for. A refused delete shows whether it holds a NEG."""
        failure = self.failures.get(Verb.READ)
        return not self.ever_read and not (failure and failure.lasting)

    def showing(self, service: BackendService | None, now: float) -> "BackendState":
        entries = service.negs if service else {}
        idle = (neg for neg, entry in entries.items() if not capacity_of(entry))
        return replace(
            self,
            service=service,
            joined_at={neg: self.joined_at.get(neg, now) for neg in entries},
            idle_since={neg: self.idle_since.get(neg, now) for neg in idle},
        )


class Coverage(Struct, frozen=True):
    """Where a NEG that is not in the cache is known not to exist."""

    zones: frozenset[str] = frozenset()
    # The latest failure of each zone that has never been listed.
    errors: Mapping[str, CloudError] = {}
    # Whether the project as a whole has been listed, and whether that has at least been tried.
    project: bool = False
    project_tried: bool = False
    # The zones that the project's list left out, because some class has them listed on their own.
    skipped: frozenset[str] = frozenset()
    # When the first lists began.
    since: float = LONG_AGO

    def by_project_list(self, zone: str) -> bool:
        """Whether the project's list vouches for that zone."""
        return self.project and zone not in self.skipped


class ObservedState(Struct, frozen=True):
    coverage: Coverage = Coverage()
    # By name, then by zone. A name that was asked for is here even if no zone has it.
    negs: Mapping[str, Mapping[str, NegState]] = {}
    backends: Mapping[BackendServiceRef, BackendState] = {}
    # The names of the NEGs that either controller made, in any cluster, for the Service being planned.
    made_for_service: Set[str] = frozenset()
    service: Key | None = None
    # The other NEGs of the backend services in which the Service is about to go to capacity 0.
    peers: Mapping[NegRef, NegState] = {}

    def neg(self, ref: NegRef) -> NegState:
        return self.negs.get(ref.name, {}).get(ref.zone) or self.peers.get(ref) or NegState(ref=ref)

    def backend(self, ref: BackendServiceRef) -> BackendState:
        return self.backends.get(ref) or BackendState(ref=ref)

    def state(self, ref: Resource) -> ResourceState:
        return self.neg(ref) if isinstance(ref, NegRef) else self.backend(ref)
