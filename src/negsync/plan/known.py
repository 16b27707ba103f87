"""What is known of the cloud, and what is in flight. The planner reads this; the ledger writes it."""

from collections.abc import Set
from dataclasses import dataclass, field

from negsync.annotations.marker import made_for
from negsync.model.cloud import (
    BackendService,
    BackendServiceRef,
    Endpoint,
    Neg,
    NegRef,
    Resource,
    Verb,
    Write,
)
from negsync.model.errors import CloudError
from negsync.model.objects import Key

NEVER = float("inf")
LONG_AGO = float("-inf")
# A detach that has been open for this long is taken to be draining connections.
DRAINING_AFTER = 5.0
# How far a list may lag behind a finished operation.
LIST_LAG = 5.0


@dataclass(eq=False, slots=True)
class Flight:
    write: Write
    # When Kubernetes first called for it.
    since: float
    # Those of its endpoints that no later write has taken back.
    endpoints: frozenset[Endpoint] = frozenset()
    accepted: float = NEVER
    # An opposite write overlapped it, so its success says nothing about the result.
    contested: bool = False
    # Since when its operation has gone unread, so that it may have failed unseen.
    unseen_since: float = NEVER


@dataclass(slots=True)
class Failure:
    error: CloudError
    count: int
    # It will go on until a person does something.
    lasting: bool
    retry_at: float


@dataclass(slots=True)
class Lane:
    """The attaches, or the detaches, of one NEG."""

    last_sent: float = LONG_AGO
    # Halves of refused batches. Each is sent alone, to find the endpoints that the cloud objects to.
    suspects: list[frozenset[Endpoint]] = field(default_factory=list)
    # With the cloud's reason, the longest untried first.
    refused: dict[Endpoint, str] = field(default_factory=dict)
    retry_refused_at: float = LONG_AGO


@dataclass(eq=False, slots=True)
class Activity:
    flights: list[Flight] = field(default_factory=list)
    failures: dict[Verb, Failure] = field(default_factory=dict)
    # What is known may be wrong, so nothing is written until it has been read again.
    stale: bool = False
    # Counts the reasons for that, so that a read which began before the latest does not clear it.
    doubts: int = 0
    # When to read it again as a routine.
    check_at: float = NEVER

    def flying(self, verb: Verb) -> list[Flight]:
        return [flight for flight in self.flights if flight.write.verb is verb]


@dataclass(eq=False, slots=True, kw_only=True)
class NegState(Activity):
    ref: NegRef
    # None if it does not exist.
    neg: Neg | None = None
    # Whether even that is in doubt.
    unsure: bool = False
    size: int = 0
    # None until it has been listed.
    endpoints: set[Endpoint] | None = None
    lanes: dict[Verb, Lane] = field(default_factory=dict)
    # Wanted again while draining, but the cloud would not take them back.
    unrecallable: frozenset[Endpoint] = frozenset()
    # The backend service that a refused delete named.
    holder: BackendServiceRef | None = None
    # When each recent drift was found.
    drifts: tuple[float, ...] = ()

    # Finished writes that a stale list may not show yet: when, which way, and which endpoints.
    recent: tuple[tuple[float, Verb, frozenset[Endpoint]], ...] = ()
    listed_at: float = LONG_AGO
    # When a write last ended with its result in doubt.
    doubted_at: float = LONG_AGO
    # A list is under way, and will need all of those.
    listing: bool = False
    # Its endpoints are objects of their own, as a list made them, and not yet those of the slices.
    copies: bool = False
    # Until then a write of unknown outcome may still land, so a surprise is not drift.
    unsettled_until: float = LONG_AGO
    # Its size disagreed at the last check, while writes could explain that.
    size_excused: bool = False

    def in_flight(self, verb: Verb, accepted_by: float = NEVER) -> Set[Endpoint]:
        flights = (flight for flight in self.flying(verb) if flight.accepted <= accepted_by)
        return frozenset[Endpoint]().union(*(flight.endpoints for flight in flights))

    def staying(self) -> Set[Endpoint]:
        """Known to be attached, and not on the way out."""
        attached, leaving = self.endpoints or set(), self.in_flight(Verb.DETACH)
        return attached - leaving if leaving else attached


@dataclass(eq=False, slots=True)
class BackendState(Activity):
    stale: bool = True
    # None if it does not exist, or has not been read.
    service: BackendService | None = None
    read: bool = False


@dataclass
class Known:
    # Zones whose NEGs have been listed, and the latest failure of those that never have.
    listed: set[str] = field(default_factory=set)
    list_errors: dict[str, CloudError] = field(default_factory=dict)
    # Whether the whole project has been listed, and whether that has at least been tried.
    surveyed: bool = False
    survey_tried: bool = False
    # By name, then zone.
    negs: dict[str, dict[str, NegState]] = field(default_factory=dict)
    backends: dict[BackendServiceRef, BackendState] = field(default_factory=dict)
    # The NEGs that either controller made for a Service of that name, in any cluster.
    made_for: dict[Key, set[NegRef]] = field(default_factory=dict)

    def find(self, ref: NegRef) -> NegState | None:
        return self.negs.get(ref.name, {}).get(ref.zone)

    def neg_state(self, ref: NegRef) -> NegState:
        return self.find(ref) or self.negs.setdefault(ref.name, {}).setdefault(ref.zone, NegState(ref=ref))

    def state(self, resource: Resource) -> Activity:
        if isinstance(resource, NegRef):
            return self.neg_state(resource)
        return self.backends.setdefault(resource, BackendState())

    def set_neg(self, state: NegState, neg: Neg | None) -> None:
        """Another NEG, or none, now has this name, so what was known of the contents goes."""
        if state.neg and (key := made_for(state.neg)):
            self.made_for[key] = self.made_for[key] - {state.ref}
            if not self.made_for[key]:
                del self.made_for[key]
        if neg and (key := made_for(neg)):
            self.made_for[key] = self.made_for.get(key, set()) | {state.ref}
        state.neg, state.size, state.endpoints = neg, neg.size if neg else 0, None
        state.lanes, state.recent, state.holder, state.stale, state.failures = {}, (), None, False, {}
        state.doubts += 1
        for flight in state.flights:
            flight.endpoints = frozenset()
