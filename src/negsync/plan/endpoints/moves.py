"""Which endpoints each NEG should hold for now, while endpoints move from one NEG to another.

Google does not define what one address in two backends does, so at most half of a port's endpoints are in
two NEGs at a time. The `moving` policy in `holds.py` keeps each in its old NEG until it works in the new one.
"""

from collections.abc import Sequence, Set

from negsync.model.cloud import Endpoint, NegRef, Verb
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.observed import NegState

Wanted = dict[NegRef, frozenset[Endpoint]]


def wanted_for_now(
    desired: DesiredEndpoints,
    states: Sequence[NegState],
    names: Sequence[str],
    sharing: Set[str],
    moving_from: Set[str],
) -> Wanted:
    """`names` begins with the active name, and `sharing` has the former names in its backend services.

    `moving_from` has those of them that give up their endpoints, because the active name has joined.
    """
    wanted = {state.ref: desired.attachable(state) for state in states}
    half = max(1, sum(len(desired.in_zone(zone)) for zone in {ref.zone for ref in wanted}) // 2)
    for name in moving_from:
        wanted |= _kept_half(states, wanted, name, names[0], half)
    for name in names:
        if name not in sharing:
            together = {name, *sharing} if name == names[0] else {name}
            group = [state for state in states if state.ref.name in together]
            deferred = _deferred(group, wanted, name, half)
            wanted |= {ref: each - deferred for ref, each in wanted.items() if deferred and ref.name == name}
    return wanted


def _kept_half(states: Sequence[NegState], wanted: Wanted, name: str, active: str, half: int) -> Wanted:
    """A former name keeps half of the endpoints until it has left its backend services.

    It is never emptied, because a load balancer that negsync does not know of may be using it too.
    """
    there, moved = (
        frozenset[Endpoint]().union(*(state.arriving() for state in states if state.ref.name == each))
        for each in (name, active)
    )
    own = {ref: each for ref, each in wanted.items() if ref.name == name}
    ranked = sorted((each not in there, each in moved, each) for group in own.values() for each in group)
    kept = {address for *_, address in ranked[:half]}
    return {ref: each & kept for ref, each in own.items()}


def _deferred(group: Sequence[NegState], wanted: Wanted, name: str, half: int) -> Set[Endpoint]:
    """The endpoints that the NEGs of that name do not get yet. `group` may share a backend service."""
    missing, in_both = dict[Endpoint, tuple[bool, bool]](), set[Endpoint]()
    for state in (each for each in group if each.ref.name == name and each.endpoints is not None):
        others = [each for each in group if each is not state]
        absent = wanted[state.ref] - state.contents()
        for other in others if absent else ():
            stays = absent & wanted[other.ref]
            for address in stays | _leaving_from(other, wanted[other.ref], absent):
                # Those that stay in their old NEG, or that are refused, go last. They would never make room.
                missing[address] = (address in state.batch(Verb.ATTACH).refused, address in stays)
    for index, state in enumerate(group) if missing else ():
        in_both.update(*(_in_both(state, other) for other in group[:index]))
    ranked = sorted(missing, key=lambda address: (missing[address], address))
    return set(ranked[max(0, half - len(in_both)) :])


def _in_both(one: NegState, other: NegState) -> Set[Endpoint]:
    """A NEG that has yet to be listed may hold anything."""
    if any(each.endpoints is None and each.size and Verb.READ not in each.failures for each in (one, other)):
        return one.contents() | other.contents()
    return one.contents() & other.contents()


def _leaving_from(state: NegState, wanted: Set[Endpoint], addresses: Set[Endpoint]) -> Set[Endpoint]:
    if state.endpoints is not None:
        return addresses & state.staying()
    # A change of zones comes with a restart. Until the NEG has been listed, only its size gives a hint.
    return addresses if state.size > len(wanted) and Verb.READ not in state.failures else frozenset()
