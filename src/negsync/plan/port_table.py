"""Moves the endpoint table of one port on, given its NEGs and the backend services that hold them."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from negsync.model.cloud import ENDPOINTS_PER_NEG, EVERY_BACKEND_SERVICE, NegRef
from negsync.plan.backends import BackendView, refresh_backend_service
from negsync.plan.endpoints.health import plan_health_reads, with_warm_up
from negsync.plan.endpoints.holds import next_deadline
from negsync.plan.endpoints.moves import wanted_for_now
from negsync.plan.endpoints.port_input import PortInput
from negsync.plan.endpoints.problems import report_endpoints
from negsync.plan.endpoints.retired import still_following, without_a_zone
from negsync.plan.endpoints.serving import plan_routine_reads, with_serving
from negsync.plan.endpoints.table import Table
from negsync.plan.endpoints.transitions import next_table, unlisted_ips
from negsync.plan.exposed_port import Port
from negsync.plan.inputs import ServiceInput
from negsync.plan.observed import NEVER, NegState
from negsync.plan.result import Item, Requeue

# After a start, a zone's first list is waited for this long, so that one which hangs holds up no other.
_FIRST_LISTS = 4.0


def plan_table(
    given: ServiceInput, port: Port, backends: Sequence[BackendView]
) -> tuple[PortInput, Table, list[Item]]:
    """Returns the table, what it was worked out from, and the reads and reports that go with it."""
    unfound = _yet_to_be_found(given, port)
    endpoints, reads = _with_proof_of_joining(_port_input(given, port, backends, unfound))
    parts = [(each, with_warm_up(each, next_table(each))) for each in _by_load_balancer(endpoints)]
    table = replace(parts[0][1], negs={ref: rows for _, each in parts for ref, rows in each.negs.items()})
    table = with_serving(endpoints, table)
    items = [table, *reads, *plan_routine_reads(endpoints, table)]
    if unfound:
        items.append(Requeue(given.observed.coverage.since + _FIRST_LISTS))
    for part in parts:
        items += (*plan_health_reads(*part), *report_endpoints(*part))
    # The owners of held addresses are looked up between plans, so a new hold is planned again at once.
    looked_up = unlisted_ips([table]) <= given.address_owners.keys()
    return endpoints, table, [*items, Requeue(next_deadline(table, given.now) if looked_up else given.now)]


def _port_input(
    given: ServiceInput, port: Port, backends: Sequence[BackendView], unfound: Sequence[NegRef]
) -> PortInput:
    names = tuple(owner.name for owner in port.names)
    states = {state.ref: state for owner in port.names for state in owner.writable.values()}
    asked = {membership.service for membership in port.memberships}
    views = [view for view in backends if view.state.ref in asked and port.active]
    active = [ref for ref in states if views and ref.name == names[0] and ref.zone in given.config.zones]
    complete = len(active) == len(given.config.zones) and all(view.has_taken(active) for view in views)
    # The names also share a backend service that they have yet to leave.
    shared = (view for view in backends if complete and any(ref.name == names[0] for ref in view.negs))
    former = [ref for ref in states if ref.name != names[0]]
    moving_from = {ref.name for view in shared for ref in former if ref in view.ours or view.state.unread}
    sharing = [
        {ref.name for ref in states if view.may_use(ref) or (ref in active and view.state.ref in asked)}
        for view in backends
    ]
    # A NEG that no backend service of the port can take has no part in a move.
    joining = {view.state.ref for view in views if any(map(view.state.ref.reaches, given.config.zones))}
    # Which NEGs follow, and with which endpoints, cannot be told while some may yet be found.
    listed = None if unfound else given.observed.backend(EVERY_BACKEND_SERVICE).service
    following = still_following(given, port.desired, states, joining, listed)
    reached = [
        each for ref, each in states.items() if _reaches(views, ref) and not (listed and ref in following)
    ]
    # After a start, the NEGs of retired zones are found last. Until then they are presumed to be full.
    reached += (
        NegState(ref=ref, size=ENDPOINTS_PER_NEG) for ref in unfound if ref.zone not in given.config.zones
    )
    wanted = {ref: port.desired.attachable(state) for ref, state in states.items()}
    all_tried = not any(view.state.unread and not view.state.failures for view in backends)
    wanted |= wanted_for_now(port.desired, reached, names, sharing, moving_from, all_tried) | following
    for ref, endpoints in without_a_zone(given, port, backends) if given.moved else ():
        wanted[ref] |= endpoints
    return PortInput(
        given=given,
        number=port.number,
        port_name=port.name,
        desired=port.desired,
        names=names,
        states=states,
        wanted=wanted,
        joined_at={ref: _joined_at(views, ref) for ref in active},
        moving_from=moving_from,
        backends_tried=all_tried,
        following=following.keys(),
    )


def _yet_to_be_found(given: ServiceInput, port: Port) -> list[NegRef]:
    """The NEGs that may exist in zones whose first list has neither answered nor failed."""
    coverage = given.observed.coverage
    if given.now >= coverage.since + _FIRST_LISTS:
        return []
    return [
        NegRef(zone, owner.name)
        for owner in port.names
        for zone in sorted(owner.undecided - coverage.errors.keys())
        if zone in (*given.config.zones, *coverage.skipped) or not coverage.project_tried
    ]


def _by_load_balancer(port: PortInput) -> list[PortInput]:
    """An endpoint that works in a current NEG replaces none in a retired NEG of another load balancer."""
    if not port.following:
        return [port]
    current = {ref: state for ref, state in port.states.items() if ref not in port.following}
    retired = {ref: port.states[ref] for ref in port.following}
    return [replace(port, states=current), replace(port, states=retired, moving_from=frozenset())]


def _with_proof_of_joining(port: PortInput) -> tuple[PortInput, Iterable[Item]]:
    """Where negsync does not join NEGs itself, the list of all backend services shows which have joined."""
    given, destinations = port.given, _unproven_destinations(port)
    every = given.observed.backend(EVERY_BACKEND_SERVICE)
    if not (destinations or port.has_retired_neg):
        return port, ()
    # A name that no load balancer uses has no traffic to lose.
    unused = {ref.name for ref in destinations} - {ref.name for ref in every.joined_at}
    used = (ref for ref in destinations if not (every.ever_read and ref.name in unused))
    joined_at = {ref: every.joined_at.get(ref, NEVER) for ref in used}
    return replace(port, joined_at={**port.joined_at, **joined_at}), refresh_backend_service(given, every)


def _unproven_destinations(port: PortInput) -> set[NegRef]:
    """The NEGs to which endpoints are moving, if neither health nor a join shows them to be backends."""
    last = port.given.memory.tables.get(port.number)
    if port.given.spec.readiness == "attached":
        return set()
    destinations = set(filter(None, map(port.destination, last.unseen_moves if last else ())))
    if port.following:
        destinations |= port.states.keys() - port.following
    return destinations - port.joined_at.keys()


def _reaches(views: Sequence[BackendView], neg: NegRef) -> bool:
    return not views or any(view.state.ref.reaches(neg.zone) for view in views)


def _joined_at(views: Sequence[BackendView], neg: NegRef) -> float:
    """A NEG in a zone that none of the backend services can reach never counts as joined."""
    times = (view.state.joined_at.get(neg, NEVER) for view in views if view.state.ref.reaches(neg.zone))
    return max(times, default=NEVER)
