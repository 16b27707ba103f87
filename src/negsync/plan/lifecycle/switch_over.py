"""Moves backend services to a port's active NEGs, and deletes the NEGs that those replace."""

from collections.abc import Iterator, Sequence

from negsync.model.cloud import BackendServiceRef, Delete, NegRef, Verb
from negsync.model.problems import Notice, Problem, Reason, some
from negsync.plan.backends import BackendView, join
from negsync.plan.calls import create_or_delete
from negsync.plan.endpoints.holds import has_moved
from negsync.plan.endpoints.port_input import PortInput
from negsync.plan.endpoints.table import Row, Table
from negsync.plan.exposed_port import Port
from negsync.plan.inputs import ServiceInput
from negsync.plan.lifecycle.protection import kept_in
from negsync.plan.lifecycle.release import drain_and_leave, holder_name
from negsync.plan.observed import NegState
from negsync.plan.ownership import NegOwnership
from negsync.plan.result import Item, Join


def switch_over(
    endpoints: PortInput, table: Table, port: Port, active: NegOwnership, backends: Sequence[BackendView]
) -> Iterator[Item]:
    given = endpoints.given
    serving = [state for zone, state in active.writable.items() if zone in given.config.zones]
    outgoing = [state for owner in port.names for state in _outgoing(given, owner, active)]
    rows = _rows_to_take_over(endpoints, table, serving, outgoing)
    filled = port.valid and bool(outgoing) and _is_filled(endpoints, active, outgoing, rows)
    # Joining zone by zone, as each NEG is created, would cost a PATCH for each.
    if backends and not _is_being_created(given, active):
        in_use = (row for row in rows if any(row.neg in view.ours for view in backends))
        moved = filled and all(has_moved(endpoints, table, row, _new_neg(endpoints, row)) for row in in_use)
        yield from _join(given, port, backends, serving, outgoing, moved)
    for owner in port.names if outgoing else ():
        yield from retire(given, owner, active, backends, filled)


def _outgoing(given: ServiceInput, owner: NegOwnership, active: NegOwnership | None) -> list[NegState]:
    """Every NEG of a replaced name, and those of the active name in zones that are no longer configured."""
    return [
        state
        for zone, state in owner.writable.items()
        if owner is not active or zone not in given.config.zones
    ]


def _is_being_created(given: ServiceInput, owner: NegOwnership) -> bool:
    return any(state.operations(Verb.CREATE) for state in given.observed.negs[owner.name].values())


def _join(
    given: ServiceInput,
    port: Port,
    backends: Sequence[BackendView],
    serving: list[NegState],
    outgoing: list[NegState],
    moved: bool,
) -> Iterator[Item]:
    """`moved` says that every endpoint of the outgoing NEGs works in the serving ones."""
    wanted = {membership.service: membership for membership in port.memberships}
    current, former = [state.ref for state in serving], [state.ref for state in outgoing]
    # The NEGs leave one backend service only once they are in all the others,
    # or a typo would leave them in none.
    all_joined = all(view.has_taken(current) for view in backends if view.state.ref in wanted)
    for view in backends:
        if membership := wanted.get(view.state.ref):
            yield from join(view, membership, current, former)
            # A drain that has begun goes on, or every new pod would start it again. That says nothing of
            # a NEG that has been replaced since, which may be the only one whose endpoints work.
            taken = view.has_taken(current)
            leaving = {neg for neg in former if taken and (moved or view.is_draining(neg))}
            yield from drain_and_leave(given, view, [state for state in outgoing if state.ref in leaving])
            yield from (Join(membership, neg) for neg in former if neg in view.ours and neg not in leaving)
        elif port.exclusive and (given.protected or given.spec.unread_backends):
            if not view.ours.keys().isdisjoint((*current, *former)):
                yield kept_in(given, view.state.ref, port.number)
        elif port.exclusive and all_joined:
            yield from drain_and_leave(given, view, [*serving, *outgoing])


def _rows_to_take_over(
    port: PortInput, table: Table, serving: list[NegState], outgoing: list[NegState]
) -> list[Row]:
    """An endpoint that only waits for a replacement is left out, once an active NEG has one that works."""
    rows = filter(None, (table.row(state.ref, each) for state in outgoing for each in state.staying()))
    replaced = any(table.negs[state.ref].any_working for state in serving)
    return [row for row in rows if port.destination(row) or not (replaced and row.awaits_replacement)]


def _new_neg(port: PortInput, row: Row) -> NegRef:
    """An endpoint that is terminating or in doubt has no zone, and so this is none of the active NEGs."""
    return NegRef(port.desired.zone_of(row.address) or "", port.names[0])


def _is_filled(port: PortInput, active: NegOwnership, outgoing: list[NegState], rows: list[Row]) -> bool:
    """Whether the active NEGs hold the endpoints of all these rows."""
    if port.desired.partial or not active.writable.keys() >= set(port.given.config.zones):
        return False
    if not all(state.contents_known for state in (*active.writable.values(), *outgoing)):
        return False
    attached = {state.ref: state.surely_attached() for state in active.writable.values()}
    return all(row.address in attached.get(_new_neg(port, row), ()) for row in rows)


def retire(
    given: ServiceInput,
    owner: NegOwnership,
    active: NegOwnership | None,
    backends: Sequence[BackendView],
    filled: bool,
) -> Iterator[Item]:
    """`active` is None in a former project. There, negsync only finishes the drains that have begun."""
    states = _outgoing(given, owner, active)
    for view in () if active else backends:
        yield from drain_and_leave(given, view, [each for each in states if view.is_draining(each.ref)])
    owned = [state for state in states if state.ref.zone not in owner.borrowed]
    if filled and owned and not any(view.may_hold(state.ref) for view in backends for state in states):
        # One zone at a time. The first refusal shows that the name is in use, and spares the other zones.
        first = min(
            owned, key=lambda each: (not each.operations(Verb.DELETE), Verb.DELETE not in each.failures)
        )
        assert first.neg is not None
        yield from create_or_delete(given, Delete(first.neg))
    if states:
        holders = (view.state.ref for view in backends if any(each.ref in view.ours for each in states))
        yield from _report_outgoing(owner, active, states, not owned, None if active else next(holders, None))


def _report_outgoing(
    owner: NegOwnership,
    active: NegOwnership | None,
    states: list[NegState],
    borrowed: bool,
    holder: BackendServiceRef | None,
) -> Iterator[Item]:
    refused = next((state for state in states if Verb.DELETE in state.failures), None)
    fix = (
        "it is borrowed, so its owner must delete it"
        if borrowed
        else "negsync deletes it once nothing uses it"
    )
    if refused or holder:
        fix = f"remove it from {holder_name(refused) if refused else f'backend service {holder}'}"
    if owner is active:
        zones = some(state.ref.zone for state in states)
        message = f"NEG {owner.name} is still in {zones}, which is no longer configured"
        yield Problem(Reason.ZONE_RETIRED, f"{message}; restore the zone, or retire the NEG: {fix}")
    elif refused or borrowed or holder:
        successor = f" beside {active.name}, which replaces it" if active else ""
        message = f"NEG {owner.name} is kept in step{successor}; {fix}"
        yield Notice(Reason.RENAME_PENDING, message)
