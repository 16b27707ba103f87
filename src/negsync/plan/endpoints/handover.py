"""Make before break: which endpoints stay attached although they are no longer wanted, and for how long.

A port's last working endpoints leave only after their replacement works. The replacement works once the load
balancer shows it as HEALTHY or, where no health is shown, once it is attached.
"""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from negsync.model.cloud import Endpoint, Verb
from negsync.model.objects import Key
from negsync.plan.calls import read, when_due
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.endpoints.history import Cause, Departure, History, next_history
from negsync.plan.inputs import ServiceInput
from negsync.plan.observed import LONG_AGO, NEVER, NegState
from negsync.plan.result import Item, Read, Requeue

# Slices are deleted and written one at a time, so an endpoint can be in none of them for a moment.
SLICE_GRACE = 5.0
# How often health is read during a handover, and for how long a reading counts.
_HEALTH_PERIOD, _HEALTH_LASTS = 2.0, 5.0
# How often the address of an endpoint that has left the slices is looked for among other pods.
_OWNER_PERIOD = 1.0
_FOR_REPLACEMENT = "no replacement has been seen to work yet"


def hand_over(
    given: ServiceInput, name: str, desired: DesiredEndpoints, states: Mapping[str, NegState]
) -> tuple[History, list[Item]]:
    """Returns the name's history, whose `held` says what must stay, and the reads and requeues for that."""
    before, timeout = given.memory.histories.get(name), given.config.settings.handover_timeout
    history = next_history(before, name, desired, states, given.now, timeout)
    if not history.departures:
        return history, []
    history, items = _Handover(given, desired, states, history).hold()
    if not desired.partial and (unlisted := held_addresses([history])):
        # The addresses' owners are looked up between plans, so a new wait is planned again at once.
        checked = unlisted <= given.address_owners.keys()
        items.append(Requeue(given.now + _OWNER_PERIOD * checked))
    return history, items


def held_addresses(histories: Iterable[History]) -> set[str]:
    """The IPs that are held after leaving the Service's slices. Another pod may get one at any moment."""
    departures = ((address, each.departures[address]) for each in histories for address in each.held)
    return {ip for address, each in departures if not each.listed for ip in _ips(address, each)}


def _ips(address: Endpoint, departure: Departure) -> tuple[str, ...]:
    """The pod's own IPs, which differ from the endpoint's behind NAT or a host port. A Node has none."""
    return departure.member.entry.addresses if departure.member else (address.ip,)


@dataclass
class _Handover:
    given: ServiceInput
    desired: DesiredEndpoints
    states: Mapping[str, NegState]
    history: History

    def hold(self) -> tuple[History, list[Item]]:
        now = self.given.now
        departures, held, deadlines = dict(self.history.departures), {}, set()
        for address in set[Endpoint]().union(*self._leaving.values()):
            departure = self._checked(address, departures[address])
            departure = replace(departure, since=min(departure.since, now))
            if reason := self._hold_with_no_limit(address, departure):
                # The time limits start only when this wait ends. But a watch that keeps breaking must not
                # start them again each time.
                since = departure.since if self.desired.partial and departure.since < now else NEVER
                departure = replace(departure, since=since, working=departure.working or self._fails_open)
                held[address] = reason
            elif waits := [wait for wait in self._waits(address, departure) if now < wait[0]]:
                until, held[address] = max(waits)
                deadlines.add(until)
            departures[address] = departure
        waiting = {each for each, reason in held.items() if reason is _FOR_REPLACEMENT}
        arrivals = {each: at for each, at in self.history.arrivals.items() if each not in self._proven}
        items = [*map(Requeue, deadlines), *self._read_health(waiting)]
        return replace(self.history, arrivals=arrivals, departures=departures, held=held), items

    def _checked(self, address: Endpoint, departure: Departure) -> Departure:
        """An address that another pod has taken must not get this Service's traffic."""
        if departure.listed:
            return departure
        # A new leader does not know whose the address was. Its pod may now serve the Service on another port.
        name = departure.member.entry.pod if departure.member else self._listed_pods.get(address.ip, "")
        pod = Key(self.given.service.key.namespace, name)
        if any(self.given.address_owners.get(ip, frozenset()) - {pod} for ip in _ips(address, departure)):
            return replace(departure, cause=Cause.REASSIGNED, working=False)
        return departure

    def _hold_with_no_limit(self, address: Endpoint, departure: Departure) -> str | None:
        desired = self.desired
        if desired.partial:
            return "the Service's endpoints are not fully known"
        if home := desired.zone_of(address):
            return (
                None if address in self._staying.get(home, ()) else "it is not attached in its new zone yet"
            )
        if departure.cause is Cause.REASSIGNED:
            return None
        if address in desired.source.serving and not self._has_ready_replacement:
            return "its pod is terminating but still serves, and no ready pod is attached"
        if self._fails_open and departure.cause in (Cause.NOT_READY, Cause.TERMINATING):
            return "no endpoint is ready, and the Service fails open" if departure.listed else None
        return None

    def _waits(self, address: Endpoint, departure: Departure) -> Iterator[tuple[float, str]]:
        """Each reason to wait, with the time at which it ends."""
        if departure.cause is Cause.REASSIGNED or self.desired.zone_of(address):
            return
        timeout, member = self.given.config.settings.handover_timeout, departure.member
        if member and member.slice and member.slice not in self.desired.source.listed:
            yield departure.since + SLICE_GRACE, "its EndpointSlice was deleted, and may be written again"
        if not departure.working:
            return
        if not any(self.desired.by_zone.values()):
            yield departure.since + min(SLICE_GRACE, timeout), "it was among the last, and may be replaced"
        # A replacement that is no newer than this endpoint is as likely to work, so no health is read.
        elif self._oldest_replacement > departure.wanted_at:
            yield departure.since + timeout, _FOR_REPLACEMENT

    def _read_health(self, waiting: Set[Endpoint]) -> Iterator[Item]:
        """The old endpoints tell whether health is shown at all. If it is, the new ones are polled too."""
        if not waiting or not self._replacements:
            return
        began = min(self.given.now, *(self.history.departures[each].since for each in waiting))
        for zone, state in self.states.items():
            has_new = self._shows_health and not self._staying[zone].isdisjoint(self._replacements)
            if has_new or zone in self._leaving:
                # Only the first reading is urgent. The wait ends at its time limit even if the others starve.
                first = state.health_at < began
                poll = read(self.given, state, Read(state.ref, urgent=first, health=True))
                yield from when_due(self.given, state.health_at + _HEALTH_PERIOD, poll)

    @cached_property
    def _listed_pods(self) -> Mapping[str, str]:
        views = self.desired.source.listed.values()
        groups = (group for view in views for group in (view.others, *view.ready.values()))
        return {address.ip: entry.pod for group in groups for address, entry in group.items()}

    @cached_property
    def _staying(self) -> Mapping[str, frozenset[Endpoint]]:
        return {zone: state.surely_attached() for zone, state in self.states.items()}

    @cached_property
    def _leaving(self) -> Mapping[str, Set[Endpoint]]:
        """By zone, the departures whose detach can still be called off. Zones may share an address."""
        by_zone = {
            zone: (self.history.departures.keys() & (state.endpoints or ()))
            - state.in_flight(Verb.DETACH, accepted_by=self.given.now)
            - self.desired.in_zone(zone)
            for zone, state in self.states.items()
        }
        return {zone: addresses for zone, addresses in by_zone.items() if addresses}

    @cached_property
    def _replacements(self) -> Set[Endpoint]:
        """The wanted endpoints that are attached."""
        pairs = (held & wanted for held in self._staying.values() for wanted in self.desired.by_zone.values())
        return frozenset[Endpoint]().union(*pairs)

    @cached_property
    def _has_ready_replacement(self) -> bool:
        return any(not self._replacements.isdisjoint(each) for each in self.desired.source.ready.values())

    @cached_property
    def _fails_open(self) -> bool:
        return self.given.spec.fail_open and not self.desired.any_ready

    @cached_property
    def _oldest_replacement(self) -> float:
        """When it was first wanted. One that is known to work counts as having always been."""
        arrivals = self.history.arrivals
        if self._proven or not self._replacements <= arrivals.keys():
            return LONG_AGO
        return min((arrivals[each].wanted_at for each in self._replacements), default=NEVER)

    @cached_property
    def _proven(self) -> Set[Endpoint]:
        """The new endpoints that have been seen to work."""
        new = self.history.arrivals.keys() & self._replacements
        if self._leaving and not self._unread and not self._shows_health:
            return new
        healths = (state.health for state in self._read_lately.values())
        # Every load balancer must say HEALTHY, because each of them loses the old endpoints.
        return {each for health in healths for each in new if set(health.get(each, ())) == {"HEALTHY"}}

    @cached_property
    def _read_lately(self) -> Mapping[str, NegState]:
        recent = self.given.now - _HEALTH_LASTS
        return {zone: state for zone, state in self.states.items() if state.health_at > recent}

    @cached_property
    def _unread(self) -> Set[str]:
        return self._leaving.keys() - self._read_lately.keys()

    @cached_property
    def _shows_health(self) -> bool:
        return any(state.health for state in self._read_lately.values())
