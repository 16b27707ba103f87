"""Plans the NEGs of one exposed port: its active name, the names that it replaces, and retired zones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from negsync.annotations.backends import Membership
from negsync.annotations.marker import Marker
from negsync.model.cloud import EVERY_BACKEND_SERVICE, Create, Delete, Neg, NegRef, Verb
from negsync.model.problems import Notice, Problem, Reason, some
from negsync.plan.backends import BackendView, join, refresh_backend_service
from negsync.plan.calls import create_or_delete
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.endpoints.diff import plan_endpoints
from negsync.plan.endpoints.health import plan_health_reads, with_warm_up
from negsync.plan.endpoints.holds import has_moved, next_deadline
from negsync.plan.endpoints.moves import wanted_for_now
from negsync.plan.endpoints.port_input import PortInput
from negsync.plan.endpoints.problems import report_endpoints
from negsync.plan.endpoints.table import Phase, Table
from negsync.plan.endpoints.transitions import next_table, unlisted_ips
from negsync.plan.inputs import ServiceInput
from negsync.plan.lifecycle.protection import kept_in
from negsync.plan.lifecycle.release import drain_and_leave, holder_name
from negsync.plan.limits import refusal, report_out_of_range
from negsync.plan.observed import NEVER, NegState
from negsync.plan.ownership import NegOwnership
from negsync.plan.result import Difference, Item, Join, NegPlan, Requeue, Role


@dataclass(frozen=True)
class Port:
    number: int
    # The name of the Service port that is followed, if that is known.
    name: str | None
    desired: DesiredEndpoints
    # None while it cannot be told which name the port has.
    active: NegOwnership | None
    replaced: Sequence[NegOwnership]
    memberships: Sequence[Membership]
    # False while an annotation is in error, or the port cannot be served. No NEG is then created or deleted.
    valid: bool
    # Whether the port's NEGs are taken out of the backend services that `memberships` does not name.
    exclusive: bool

    @property
    def names(self) -> list[NegOwnership]:
        return [*filter(None, [self.active]), *self.replaced]


def plan_port(given: ServiceInput, port: Port, backends: Sequence[BackendView]) -> Iterator[Item]:
    source = port.desired.source
    if source.unusable:
        yield Problem(Reason.UNSUPPORTED_SERVICE, source.unusable)
    if source.skipped:
        yield Notice(Reason.ENDPOINTS_SKIPPED, f"port {port.number} skips {some(set(source.skipped))}")
    yield from report_out_of_range(given, port.number, port.desired, port.names)
    if source.why_empty:
        yield Notice(Reason.NO_ENDPOINTS, f"port {port.number}: {source.why_empty}")
    yield from _report_out_of_reach(given, port)
    endpoints = _port_input(given, port, backends)
    if destinations := _unproven_destinations(endpoints):
        every = given.observed.backend(EVERY_BACKEND_SERVICE)
        yield from refresh_backend_service(given, every)
        # A name that no load balancer uses has no traffic to lose.
        unused = {ref.name for ref in destinations} - {ref.name for ref in every.joined_at}
        used = (ref for ref in destinations if not (every.ever_read and ref.name in unused))
        joined_at = {ref: every.joined_at.get(ref, NEVER) for ref in used}
        endpoints = replace(endpoints, joined_at={**endpoints.joined_at, **joined_at})
    table = with_warm_up(endpoints, next_table(endpoints))
    yield from (table, *plan_health_reads(endpoints, table), *report_endpoints(endpoints, table))
    # The owners of held addresses are looked up between plans, so a new hold is planned again at once.
    looked_up = unlisted_ips({port.number: table}) <= given.address_owners.keys()
    yield Requeue(next_deadline(table, given.now) if looked_up else given.now)
    for owner in port.names:
        yield from _keep_in_sync(endpoints, table, owner, active=owner is port.active)
        yield from _report_conflicts(owner, replaced=owner is not port.active)
    if port.active is None:
        return
    if port.valid and not source.unusable:
        yield from _create(given, port, port.active)
    yield from _switch_over(endpoints, table, port, port.active, backends)


def _port_input(given: ServiceInput, port: Port, backends: Sequence[BackendView]) -> PortInput:
    names = tuple(owner.name for owner in port.names)
    states = {state.ref: state for owner in port.names for state in owner.held.values()}
    asked = {membership.service for membership in port.memberships}
    views = [view for view in backends if view.state.ref in asked and port.active]
    active = [ref for ref in states if views and ref.name == names[0] and ref.zone in given.config.zones]
    former = [ref for ref in states if port.active and ref.name != names[0]]
    # The names also share a backend service that they have yet to leave.
    shared = [*views, *(view for view in backends if any(ref.name in names[:1] for ref in view.ours))]
    sharing = {ref.name for ref in former for view in shared if ref in view.ours or view.unread}
    complete = len(active) == len(given.config.zones) and all(view.has_taken(active) for view in views)
    moving_from = sharing if complete else frozenset()
    # A NEG that no backend service of the port can take has no part in a move.
    reached = [each for ref, each in states.items() if _reaches(views, ref)]
    wanted = {ref: port.desired.attachable(state) for ref, state in states.items()}
    return PortInput(
        given=given,
        number=port.number,
        port_name=port.name,
        desired=port.desired,
        names=names,
        states=states,
        wanted=wanted | wanted_for_now(port.desired, reached, names, sharing, moving_from),
        joined_at={ref: _joined_at(views, ref) for ref in active},
        moving_from=moving_from,
    )


def _report_out_of_reach(given: ServiceInput, port: Port) -> Iterator[Problem]:
    """A regional backend service takes only the NEGs of its own region."""
    services = sorted({membership.service for membership in port.memberships})
    occupied = [zone for zone in given.config.zones if port.desired.in_zone(zone)]
    fix = "use a global backend service or one in that region, or change --zone-mapping"
    for service in services:
        if not any(map(service.reaches, zones := occupied or given.config.zones)):
            cause = f"{service} takes only NEGs of its region, so no endpoint can land there"
            where = f"those of port {port.number} are in {some(zones)}"
            yield Problem(Reason.BACKEND_SERVICE, f"{cause}: {where}; {fix}")
    stranded = [zone for zone in occupied if not any(service.reaches(zone) for service in services)]
    if services and stranded and stranded != occupied:
        cause = f"no backend service of port {port.number} takes a NEG of {some(stranded)}"
        message = f"{cause}, so its pods there get no traffic and their readiness gates stay closed"
        yield Notice(Reason.BACKEND_SERVICE, f"{message}; {fix}")


def _unproven_destinations(port: PortInput) -> set[NegRef]:
    """The NEGs to which endpoints are moving, if neither health nor a join shows them to be backends."""
    last = port.given.memory.tables.get(port.number)
    if last is None or port.given.spec.readiness == "attached":
        return set()
    return {ref for ref in map(port.destination, last.unseen_moves) if ref and ref not in port.joined_at}


def _reaches(views: Sequence[BackendView], neg: NegRef) -> bool:
    return not views or any(view.state.ref.reaches(neg.zone) for view in views)


def _joined_at(views: Sequence[BackendView], neg: NegRef) -> float:
    """A NEG in a zone that none of the backend services can reach never counts as joined."""
    times = (view.state.joined_at.get(neg, NEVER) for view in views if view.state.ref.reaches(neg.zone))
    return max(times, default=NEVER)


def _keep_in_sync(port: PortInput, table: Table, owner: NegOwnership, active: bool) -> Iterator[Item]:
    given = port.given
    for zone in sorted({*owner.held, *owner.conflicts, *owner.undecided, *(owner.missing if active else ())}):
        ref, conflict = NegRef(zone, owner.name), owner.conflicts.get(zone)
        wanted = port.desired.attachable(given.observed.neg(ref))
        role = Role.RETIRED if zone not in given.config.zones else Role.CURRENT if active else Role.FORMER
        if state := owner.held.get(zone):
            draining = {row.address for row in table.negs[ref].rows.values() if row.phase is Phase.DRAINING}
            yield from plan_endpoints(given, state, port.wanted[ref], draining & (state.endpoints or set()))
        elif active and (zone not in owner.undecided or given.changed):
            yield Difference(ref, wanted)
        why_not = conflict.message if conflict else None
        yield NegPlan(ref, port.number, role, wanted, why_not, zone in owner.borrowed)


def _report_conflicts(owner: NegOwnership, replaced: bool) -> Iterator[Item]:
    for conflict in dict.fromkeys(owner.conflicts.values()):
        zones = some(zone for zone, each in owner.conflicts.items() if each == conflict)
        cause, _, fix = conflict.message.partition("; ")
        if replaced:
            fix = "as a former name, it counts until its owner deletes it, or negsync may write it"
        yield Problem(Reason.CONFLICT, f"NEG {owner.name} in {zones} {cause}; {fix}")


def _create(given: ServiceInput, port: Port, owner: NegOwnership) -> Iterator[Item]:
    config, down = given.config, given.observed.coverage.errors
    # A zone that is down must not hold up the others, but one that has yet to answer may show an owner.
    if owner.conflicts or any(zone in config.zones and zone not in down for zone in owner.undecided):
        return
    if owner.missing and (refused := refusal(given, owner, port.number)):
        yield from refused
        return
    for zone in owner.missing:
        marker = Marker(config.cluster_id, config.cluster_uid, given.service.key)
        neg = Neg(NegRef(zone, owner.name), str(marker), network=config.network)
        yield Difference(neg.ref, {Verb.CREATE})
        yield from create_or_delete(given, Create(neg))


def _switch_over(
    endpoints: PortInput, table: Table, port: Port, active: NegOwnership, backends: Sequence[BackendView]
) -> Iterator[Item]:
    """Moves backend services to the active NEGs, and deletes the NEGs that those replace."""
    given = endpoints.given
    serving = [state for zone, state in active.held.items() if zone in given.config.zones]
    outgoing = [state for owner in port.names for state in _outgoing(given, owner, active)]
    filled = port.valid and bool(outgoing) and _is_filled(given, port.desired, active, outgoing)
    # Joining zone by zone, as each NEG is created, would cost a PATCH for each.
    if backends and not _is_being_created(given, active):
        in_use = (state for state in outgoing if any(state.ref in view.ours for view in backends))
        moved = filled and all(_has_moved(endpoints, table, state) for state in in_use)
        yield from _join(given, port, backends, serving, outgoing, moved)
    for owner in port.names if outgoing else ():
        yield from _retire(given, owner, active, backends, filled)


def _outgoing(given: ServiceInput, owner: NegOwnership, active: NegOwnership) -> list[NegState]:
    """Every NEG of a replaced name, and those of the active name in zones that are no longer configured."""
    return [
        state for zone, state in owner.held.items() if owner is not active or zone not in given.config.zones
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
            # A drain that has begun goes on, or every new pod would start it again.
            if view.has_taken(current) and (moved or any(map(view.is_draining, former))):
                yield from drain_and_leave(given, view, outgoing)
            else:
                yield from (Join(membership, neg) for neg in former if neg in view.ours)
        elif port.exclusive and (given.protected or given.spec.unread_backends):
            if not view.ours.keys().isdisjoint((*current, *former)):
                yield kept_in(given, view.state.ref, port.number)
        elif port.exclusive and all_joined:
            yield from drain_and_leave(given, view, [*serving, *outgoing])


def _has_moved(port: PortInput, table: Table, state: NegState) -> bool:
    rows = filter(None, (table.row(state.ref, address) for address in state.staying()))
    return all(
        has_moved(port, table, row, NegRef(port.desired.zone_of(row.address) or "", port.names[0]))
        for row in rows
    )


def _is_filled(
    given: ServiceInput, desired: DesiredEndpoints, active: NegOwnership, outgoing: list[NegState]
) -> bool:
    """Whether the active NEGs hold every endpoint that the outgoing ones do."""
    if desired.partial or not active.held.keys() >= set(given.config.zones):
        return False
    if not all(state.contents_known for state in (*active.held.values(), *outgoing)):
        return False
    attached = {zone: state.surely_attached() for zone, state in active.held.items()}
    # An endpoint with no zone is terminating or in doubt, and has no place in the active NEGs.
    return all(
        (zone := desired.zone_of(endpoint)) is not None and endpoint in attached[zone]
        for state in outgoing
        for endpoint in state.staying()
    )


def _retire(
    given: ServiceInput,
    owner: NegOwnership,
    active: NegOwnership,
    backends: Sequence[BackendView],
    filled: bool,
) -> Iterator[Item]:
    states = _outgoing(given, owner, active)
    owned = [state for state in states if state.ref.zone not in owner.borrowed]
    if filled and owned and not any(view.may_hold(state.ref) for view in backends for state in states):
        # One zone at a time. The first refusal shows that the name is in use, and spares the other zones.
        first = min(
            owned, key=lambda each: (not each.operations(Verb.DELETE), Verb.DELETE not in each.failures)
        )
        assert first.neg is not None
        yield from create_or_delete(given, Delete(first.neg))
    if states:
        yield from _report_outgoing(owner, active, states, borrowed=not owned)


def _report_outgoing(
    owner: NegOwnership, active: NegOwnership, states: list[NegState], borrowed: bool
) -> Iterator[Item]:
    refused = next((state for state in states if Verb.DELETE in state.failures), None)
    fix = (
        "it is borrowed, so its owner must delete it"
        if borrowed
        else "negsync deletes it once nothing uses it"
    )
    if refused:
        fix = f"remove it from {holder_name(refused)}"
    if owner is active:
        zones = some(state.ref.zone for state in states)
        message = f"NEG {owner.name} gets no new endpoint in {zones}, which is no longer configured"
        yield Problem(Reason.ZONE_RETIRED, f"{message}; restore the zone, or retire the NEG: {fix}")
    elif refused or borrowed:
        message = f"NEG {owner.name} is kept in step beside {active.name}, which replaces it; {fix}"
        yield Notice(Reason.RENAME_PENDING, message)
