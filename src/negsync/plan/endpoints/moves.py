"""Which endpoints each NEG should hold for now, while endpoints move from one NEG to another.

Google does not define what one address in two backends does, so at most half of a port's endpoints are in
two NEGs at a time. The `moving` policy in `holds.py` keeps each in its old NEG until it works in the new one.
"""

from collections import Counter
from collections.abc import Sequence, Set

from negsync.model.cloud import Endpoint, NegRef, Verb
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.observed import NEVER, NegState

Wanted = dict[NegRef, frozenset[Endpoint]]


def wanted_for_now(
    desired: DesiredEndpoints,
    states: Sequence[NegState],
    names: Sequence[str],
    sharing: Sequence[Set[str]],
    moving_from: Set[str],
    sharing_known: bool,
) -> Wanted:
    """`names` begins with the active name, and `sharing` has the names in each of the backend services.

    `moving_from` has the former names that give up their endpoints, because the active name has joined.
    """
    wanted = {state.ref: desired.attachable(state) for state in states}
    half = max(1, sum(len(desired.in_zone(zone)) for zone in {ref.zone for ref in wanted}) // 2)
    for name in moving_from:
        wanted |= _kept_half(states, wanted, name, names[0], half)
    alone = ({name} for name in names if not any(name in each for each in sharing))
    for together in (*sharing, *alone):
        group = [state for state in states if state.ref.name in together]
        if waiting := _waiting(group, wanted, names):
            known = sharing_known and not any(each.unlisted for each in group)
            must_finish = not together.isdisjoint(moving_from)
            admitted = _admitted(desired, group, wanted, waiting, half, must_finish) if known else frozenset()
            wanted |= {ref: wanted[ref] - (each - admitted) for ref, each in waiting.items()}
    return wanted


def _kept_half(states: Sequence[NegState], wanted: Wanted, name: str, active: str, half: int) -> Wanted:
    """A former name keeps half of the endpoints until it has left its backend services.

    It is never emptied, because a load balancer that negsync does not know of may be using it too.
    """
    placed = [(each.ref.name, (each.arriving() | each.unsure) & wanted[each.ref]) for each in states]
    there = {address for holder, each in placed if holder == name for address in each}
    moved = {address for holder, each in placed if holder == active for address in each}
    # One that has surely moved is the last to be kept, because keeping it leaves it in two NEGs.
    surely = {address for each in states if each.ref.name == active for address in each.arriving()} & moved
    own = {ref: each for ref, each in wanted.items() if ref.name == name}
    ranked = sorted(
        (each not in there, each in moved, each in surely, each) for group in own.values() for each in group
    )
    kept = {address for *_, address in ranked[:half]}
    return {ref: each & kept for ref, each in own.items()}


def _waiting(group: Sequence[NegState], wanted: Wanted, names: Sequence[str]) -> Wanted:
    """The attaches that would put an endpoint in two NEGs of `group`, which may share a backend service."""
    waiting: Wanted = {}
    for state in (each for each in group if each.endpoints is not None):
        absent = wanted[state.ref] - state.arriving()
        for other in (each for each in group if absent and each is not state):
            elsewhere = _found_in(other, wanted[other.ref], absent)
            # A new endpoint goes to the last name first, because the active one may be no backend yet.
            if names.index(state.ref.name) < names.index(other.ref.name):
                elsewhere |= absent & wanted[other.ref]
            if elsewhere:
                waiting[state.ref] = waiting.get(state.ref, frozenset()) | elsewhere
    return waiting


def _admitted(
    desired: DesiredEndpoints,
    group: Sequence[NegState],
    wanted: Wanted,
    waiting: Wanted,
    half: int,
    must_finish: bool,
) -> Set[Endpoint]:
    """The waiting endpoints for which there is room now."""
    copies = Counter(address for state in group for address in wanted[state.ref])
    attached = Counter(address for state in group for address in state.contents() | state.unsure)
    # An endpoint whose new NEG does not exist is wanted in none of these, but it stays where it is.
    in_both = {address for address, count in attached.items() if count > 1 and desired.zone_of(address)}
    refused = {address for state in group for address in state.batch(Verb.ATTACH).refused}
    absent = set[Endpoint]().union(*waiting.values())
    placed = in_both - absent
    room = max(0, half - len(placed))
    # After two renames in a row, what the former names keep can be more than half, and would block the move.
    if must_finish and all(copies[address] != 1 for address in placed):
        room = max(room, 1)
    staying = Counter(address for state in group for address in state.arriving())

    def rank(address: Endpoint) -> tuple[object, ...]:
        """Those in two NEGs go first, because they take room already, though a drain may give it back.

        Those that are refused, or that stay in their old NEG, go last, because they would never make room.
        """
        return staying[address] < 2, address not in in_both, address in refused, copies[address] > 1, address

    return set(sorted(absent, key=rank)[:room])


def _found_in(state: NegState, wanted: Set[Endpoint], addresses: frozenset[Endpoint]) -> frozenset[Endpoint]:
    if state.endpoints is not None:
        # A detach is called off if its endpoint is wanted again before the cloud has accepted it.
        unsent = (each.endpoints for each in state.operations(Verb.DETACH) if each.accepted == NEVER)
        return addresses & state.arriving().union(state.unsure, *unsent)
    # A change of zones comes with a restart. Until the NEG has been listed, only its size gives a hint.
    return addresses if state.unlisted and state.size > len(wanted) else frozenset()
