"""What the NEGs of zones that are no longer configured, and those of a former project, should hold.

A retired NEG usually holds nothing: its endpoints move to the port's current NEGs. But a backend service
that has none of those would be left with no endpoint, so for its sake the NEG goes on following the Service.
"""

from collections.abc import Iterator, Mapping, Sequence, Set

from negsync.model.cloud import BackendService, BackendServiceRef, Endpoint, NegRef, Verb
from negsync.plan.backends import BackendView
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.exposed_port import Port
from negsync.plan.inputs import ServiceInput
from negsync.plan.observed import NegState


def still_following(
    given: ServiceInput,
    desired: DesiredEndpoints,
    states: Mapping[NegRef, NegState],
    joining: Set[BackendServiceRef],
    every: BackendService | None,
) -> dict[NegRef, frozenset[Endpoint]]:
    """`joining` has the backend services to which negsync adds the current NEGs itself.

    `every` is the list of all backend services, once that is known.
    """
    retired = {ref for ref in states if ref.zone not in given.config.zones}
    if not retired:
        return {}
    if every is None:
        # Until the backend services have been listed, a NEG keeps what it has and gets nothing new.
        joined = {ref for each in joining for ref in given.observed.backend(each).joined_at}
        relied_on = retired - joined
    else:
        current = states.keys() - retired
        others = (negs for each, negs in every.members.items() if each not in joining)
        relied_on = {ref for negs in others if current.isdisjoint(negs) for ref in retired & negs}

    everything = frozenset[Endpoint]().union(*desired.by_zone.values())
    listed = (*desired.source.ready.items(), *desired.source.starting.items())
    unmapped = everything.difference(*(each for zone, each in listed if given.config.mapped_zone(zone)))
    wanted: dict[NegRef, frozenset[Endpoint]] = {}
    for name in {ref.name for ref in relied_on}:
        own = [states[ref] for ref in sorted(relied_on) if ref.name == name]
        attached = everything & frozenset[Endpoint]().union(*map(NegState.arriving, own))
        # The NEG of a zone that was only dropped keeps to that zone's pods, for as long as it has any.
        endpoints = unmapped if attached and attached <= unmapped else everything
        wanted |= _share_out(endpoints, own, desired.barred if every else everything)
    return wanted


def without_a_zone(
    given: ServiceInput, port: Port, backends: Sequence[BackendView]
) -> Iterator[tuple[NegRef, frozenset[Endpoint]]]:
    """No NEG is created in a former project, so a name's NEGs stand in for the zones that it lacks."""
    for owner in (each for each in port.names if each.writable):
        lacking = given.observed.coverage.zones - owner.writable.keys()
        endpoints = frozenset[Endpoint]().union(*map(port.desired.in_zone, lacking))
        states = [owner.writable[zone] for zone in sorted(owner.writable)]
        refused = any(Verb.DELETE in state.failures for state in states)
        joined = any(view.may_hold(state.ref) for view in backends for state in states)
        # A name is deleted zone by zone, and its other NEGs need not take over meanwhile.
        going = port.number in given.moved_ports and not (owner.borrowed or refused or joined)
        yield from _share_out(endpoints, states, endpoints if going else port.desired.barred).items()


def _share_out(
    endpoints: frozenset[Endpoint], states: list[NegState], barred: Set[Endpoint]
) -> dict[NegRef, frozenset[Endpoint]]:
    """Endpoints stay where they are. The former zone mapping is unknown, so new ones go to the first NEG."""
    wanted = {state.ref: state.arriving() & endpoints for state in states}
    if all(state.endpoints is not None for state in states):
        wanted[states[0].ref] |= endpoints.difference(barred, *wanted.values())
    return wanted
