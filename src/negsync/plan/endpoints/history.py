"""What is remembered of one NEG name's endpoints: which are new, and which are leaving and why.

The slices say only what is true now. The handover and the audit log also need to know what was true before.
"""

from collections.abc import Collection, Mapping, Set
from enum import StrEnum
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from negsync.endpoints.addresses import Member, Views, find_members
from negsync.endpoints.readiness import Readiness, readiness_of
from negsync.model.cloud import Endpoint, Verb
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.observed import LONG_AGO, NEVER, NegState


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


class Arrival(Struct, frozen=True):
    """A wanted endpoint that is too new to be trusted to have passed its health check."""

    wanted_at: float
    # The last time at which it was seen not to be attached.
    missing_at: float


class Departure(Struct, frozen=True):
    """An endpoint that is attached, or is being attached, and is no longer wanted in that NEG."""

    cause: Cause
    # When its time limits began to run. NEVER while it is being held with no limit.
    since: float
    # As the slices last listed it. None if it has not been in them since this process began to lead.
    member: Member | None
    # Whether it is believed still to answer requests.
    working: bool
    # When it was first wanted, if it was still new when it left.
    wanted_at: float = LONG_AGO
    # Whether the slices still list its address.
    listed: bool = False
    # Whether its address is wanted in the NEG of another zone.
    wanted: bool = False


class History(Struct, frozen=True):
    name: str
    # What the slices listed at the last plan.
    listed: Views
    # The zones whose NEGs have been compared with the slices. A stranger that appears there later is drift.
    compared: frozenset[str] = frozenset()
    arrivals: Mapping[Endpoint, Arrival] = {}
    departures: Mapping[Endpoint, Departure] = {}
    # The departures that are kept attached for now, each with the reason.
    held: Mapping[Endpoint, str] = {}
    # The Kubernetes zones that `--exclude-zones` left out at the last plan.
    excluded: Collection[str] = ()
    # The zones whose NEGs this process has compared with complete slices at least once.
    seen: frozenset[str] = frozenset()

    def without_waits(self) -> "History":
        """The history as it will be once every time limit has passed."""
        departures = {address: replace(each, since=LONG_AGO) for address, each in self.departures.items()}
        return replace(self, departures=departures)


def next_history(
    before: History | None,
    name: str,
    desired: DesiredEndpoints,
    states: Mapping[str, NegState],
    now: float,
    timeout: float,
) -> History:
    """`states` are the NEGs of that name, by zone. An endpoint counts as new for `timeout` seconds."""
    # After a write with an unknown result, an unexpected endpoint may be one of our own.
    compared = frozenset(
        zone for zone, state in states.items() if state.endpoints is not None and state.unsettled_until < now
    )
    arrivals = _arrivals(before, desired, states, now, timeout) if before else {}
    before = replace(before, compared=before.compared & compared) if before else History(name, {})
    leaving = _leaving(before, desired, states)
    departures = _departures(before, desired, leaving, now)
    seen = before.seen if desired.partial or compared <= before.seen else before.seen | compared
    if any(departures[address].working for address, zone in leaving.items() if zone not in before.seen):
        # The last leader may have been in the middle of a handover, so no endpoint is trusted to work.
        arrivals = dict.fromkeys(chain(*desired.by_zone.values()), Arrival(now, now)) | arrivals
    return History(name, desired.source.listed, compared, arrivals, departures, {}, desired.excluded, seen)


def _leaving(
    before: History, desired: DesiredEndpoints, states: Mapping[str, NegState]
) -> dict[Endpoint, str]:
    """The zone of each endpoint that is not wanted where it is, or may be."""
    leaving = {}
    if unread := next((zone for zone, state in states.items() if state.endpoints is None), None):
        # By the time that the NEG has been listed, the slices no longer say whose these addresses were.
        changed = (view for key, view in before.listed.items() if view is not desired.source.listed.get(key))
        known = set(before.departures).union(*(ready for view in changed for ready in view.ready.values()))
        leaving = dict.fromkeys(known.difference(*desired.by_zone.values()), unread)
    for zone, state in states.items():
        unwanted = desired.surplus(state) | (state.in_flight(Verb.ATTACH) - desired.in_zone(zone))
        leaving |= dict.fromkeys(unwanted, zone)
    return leaving


def _departures(
    before: History, desired: DesiredEndpoints, leaving: Mapping[Endpoint, str], now: float
) -> dict[Endpoint, Departure]:
    # An address that was wanted in one zone at the last plan begins afresh. How and when it left another
    # zone, where it may still be draining, says nothing of the pod that has it now.
    known = {address: each for address, each in before.departures.items() if not each.wanted}
    last_listed = find_members(before.listed, leaving.keys() - known.keys())
    listed = find_members(desired.source.listed, leaving.keys())
    departures = {}
    for address, zone in leaving.items():
        departure = known.get(address) or _depart(before, address, zone, last_listed.get(address), now)
        departure = replace(departure, wanted=bool(desired.zone_of(address)))
        departures[address] = _as_listed(departure, listed.get(address))
    return departures


def _depart(before: History, address: Endpoint, zone: str, member: Member | None, now: float) -> Departure:
    if member:
        wanted_at = before.arrivals[address].wanted_at if address in before.arrivals else LONG_AGO
        return Departure(Cause.REMOVED, now, member, readiness_of(member.entry) is Readiness.READY, wanted_at)
    if zone in before.compared:
        return Departure(Cause.DRIFT, now, None, working=False)
    return Departure(Cause.REMOVED, now, None, working=True)


def _arrivals(
    before: History, desired: DesiredEndpoints, states: Mapping[str, NegState], now: float, timeout: float
) -> dict[Endpoint, Arrival]:
    missing = set[Endpoint]()
    for zone, wanted in desired.by_zone.items():
        missing |= wanted - states[zone].staying() if zone in states else wanted
    arrivals = {
        address: replace(each, missing_at=now) if address in missing else each
        for address, each in before.arrivals.items()
        if address in missing or (now < each.missing_at + timeout and desired.zone_of(address))
    }
    return dict.fromkeys(_newly_wanted(before, missing), Arrival(now, now)) | arrivals


def _newly_wanted(before: History, addresses: set[Endpoint]) -> Set[Endpoint]:
    if not addresses:
        return addresses
    by_zone = (each for view in before.listed.values() for each in view.ready.items())
    return addresses.difference(*(ready for zone, ready in by_zone if zone not in before.excluded))


def _as_unlisted(departure: Departure) -> Departure:
    if departure.cause is Cause.ZONE_EXCLUDED:
        # It was ready until now, so it gets the same waits as any ready endpoint that vanishes.
        return replace(departure, cause=Cause.REMOVED, since=NEVER, listed=False)
    # A pod that leaves the slices while it is terminating or unready has stopped.
    stopped = departure.cause in (Cause.TERMINATING, Cause.NOT_READY)
    return replace(departure, working=departure.working and not stopped, listed=False)


def _as_listed(departure: Departure, member: Member | None) -> Departure:
    """Brings a departure up to date with what the slices say of its address now."""
    if departure.cause is Cause.REASSIGNED:
        return departure
    if member is None:
        return _as_unlisted(departure)
    readiness = readiness_of(member.entry)
    if readiness is Readiness.READY:
        cause = Cause.MOVED if departure.wanted else Cause.ZONE_EXCLUDED
    elif departure.member and departure.member.entry.pod not in ("", member.entry.pod):
        return replace(departure, cause=Cause.REASSIGNED, working=False)
    else:
        cause = Cause.NOT_READY if readiness is Readiness.UNREADY else Cause.TERMINATING
    # `hold` marks an unready endpoint as working if the Service fails open, and that has to last.
    working = readiness in (Readiness.READY, Readiness.SERVING) or (
        departure.cause is cause is Cause.NOT_READY and departure.working
    )
    return replace(departure, cause=cause, member=member, working=working, listed=True)
