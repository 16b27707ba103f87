"""Why an endpoint that is no longer wanted stays attached, and for how long.

Each policy looks at one leaving row of the table, and returns a `Hold` or None. The endpoint stays while any
policy holds it, and the first such policy gives the reason that users see. A hold's time limit runs from
when its policy began to apply, so a policy needs no timer. That time does not begin while an earlier policy
holds the endpoint with no limit. `row.policies` names the policies that applied in the last plan.
A hold with `stalls_after` waits for a replacement: health is polled meanwhile, and after that long the
Service reports `HandoverStalled`.

`Row` in `table.py` describes what is known of a leaving endpoint. Policies mostly ask whether it `answers`
requests, whether the Service's slices have it `listed`, and what `readiness` its pod has.

To add a policy, write a function like those below, add it to `POLICIES`, and add its cases to
`tests/plan/test_holds.py`.
"""

from collections.abc import Callable

from msgspec.structs import replace

from negsync.annotations.marker import is_taken_over
from negsync.endpoints.readiness import Readiness
from negsync.model.cloud import NegRef, Verb
from negsync.plan.endpoints.port_input import PortInput
from negsync.plan.endpoints.table import Cause, Hold, NegRows, Obstacle, Phase, Row, Table, WarmingSince
from negsync.plan.observed import NEVER

# Slices are deleted and written one at a time, and a kubelet that restarts reports its pods as unready.
# Both last only a moment.
GRACE = 5.0


def endpoints_unknown(port: PortInput, table: Table, row: Row) -> Hold | None:
    doubtful = row.address in port.desired.source.doubtful and row.address not in port.desired.reassigned
    if port.desired.partial or doubtful:
        return Hold("the Service's endpoints are not fully known")
    return None


def protected_port(port: PortInput, table: Table, row: Row) -> Hold | None:
    """Emptying the NEG would do the same harm as releasing it.

    A node port is not kept, because Kubernetes may give its number to another Service.
    """
    given = port.given
    lost = given.protected and given.spec.target == "pod" and port.desired is given.desired[None]
    if lost and row.address.ip in given.ready_ips:
        return Hold("the Service has lost the port, but it is protected and the pod is still ready")
    return None


def waiting_to_move(port: PortInput, table: Table, row: Row) -> Hold | None:
    destination = port.destination(row)
    if destination and destination in port.wanted and row.address not in port.wanted[destination]:
        return Hold("it moves to its new NEG once the endpoints before it have")
    return None


def moving(port: PortInput, table: Table, row: Row) -> Hold | None:
    destination = port.destination(row)
    if destination is None or waiting_to_move(port, table, row) or has_moved(port, table, row, destination):
        return None
    return Hold("it does not work in its new NEG yet", stalls_after=_timeout(port, table, destination.name))


def last_terminating(port: PortInput, table: Table, row: Row) -> Hold | None:
    if row.address not in port.desired.source.serving or row.cause is Cause.REASSIGNED:
        return None
    if row.neg.name in port.names_with_ready_attached:
        return None
    # An earlier leader's drain of other pods can keep a replacement at its gate until this pod has stopped.
    if _has_equal(port, table, row, table.surely_warming_since):
        return None
    return Hold("its pod is terminating but still serves, and no ready pod is attached")


def failing_open(port: PortInput, table: Table, row: Row) -> Hold | None:
    if port.given.spec.fail_open and row.listed and not port.desired.any_ready:
        return Hold("no endpoint is ready, and the Service fails open")
    return None


def former_cluster(port: PortInput, table: Table, row: Row) -> Hold | None:
    """This cluster cannot see the other's pods, so it has to assume that they are running."""
    if not row.found or not _needs_replacement(port, table, row) or table.is_unhealthy(row):
        return None
    if not is_taken_over(port.given.config, port.states[row.neg].neg):
        return None
    reason = "it is the former cluster's, and no endpoint of this cluster works yet"
    return Hold(reason, stalls_after=_timeout(port, table, row.neg.name))


def unseen_drain(port: PortInput, table: Table, row: Row) -> Hold | None:
    """A change may be undone while the endpoints that it detached still drain.

    `table.maybe_draining_names` loses the name once those detach operations have ended.
    """
    if row.neg.name not in table.maybe_draining_names or not _needs_replacement(port, table, row):
        return None
    # An IP that no pod has may still answer if it is a translated one, or is not from this cluster.
    pod_ips_only = port.given.service.selector and not port.given.config.settings.address_map.ranges
    if row.readiness is Readiness.SERVING or (pod_ips_only and port.owners(row) == {}):
        return None
    reason = "its replacements may still be draining from an earlier detach"
    return Hold(reason, stalls_after=_timeout(port, table, row.neg.name))


def awaiting_replacement(port: PortInput, table: Table, row: Row) -> Hold | None:
    """One replacement is enough: this prevents having no working endpoint, not having too few.

    Any pod of the Service counts as a coming replacement, even if it is not ready yet.
    """
    if not _needs_replacement(port, table, row) or not port.desired.expects_endpoints:
        return None
    # If the replacements turn out to have drained, they get the whole time limit to be attached again.
    if unseen_drain(port, table, row):
        return None
    if row.readiness is Readiness.SERVING and _has_equal(port, table, row, table.warming_since):
        return None
    pod_answers = row.readiness is not None and row.readiness.answers
    # It may have recovered since a reading from before it began to leave.
    if table.is_unhealthy(row) and not pod_answers and port.states[row.neg].health_at >= row.since:
        return None
    timeout = _timeout(port, table, row.neg.name)
    limit = NEVER if pod_answers or "HEALTHY" in table.health(row) else timeout
    return Hold("no replacement has been seen to work yet", limit, stalls_after=timeout)


def among_the_last(port: PortInput, table: Table, row: Row) -> Hold | None:
    if row.answers and not port.desired.any_wanted:
        return Hold("it was among the last, and may come back or be replaced", _grace(port))
    return None


def unready_together(port: PortInput, table: Table, row: Row) -> Hold | None:
    """Such pods come back one by one, and the first to do so must not end the wait of the others."""
    none_answers = row.neg.name not in table.answering_names
    if row.readiness is Readiness.UNREADY and (none_answers or unready_together.__name__ in row.policies):
        return Hold("its pod was among the last to turn unready, and may come back", _grace(port))
    return None


def slice_deleted(port: PortInput, table: Table, row: Row) -> Hold | None:
    slice = row.member.slice if row.member and row.cause is not Cause.REASSIGNED else None
    if slice and slice not in port.desired.source.listed:
        return Hold("its EndpointSlice was deleted or lost the port, and may be written again", GRACE)
    return None


POLICIES: tuple[Callable[[PortInput, Table, Row], Hold | None], ...] = (
    endpoints_unknown,
    protected_port,
    waiting_to_move,
    moving,
    last_terminating,
    failing_open,
    former_cluster,
    unseen_drain,
    awaiting_replacement,
    among_the_last,
    unready_together,
    slice_deleted,
)


def has_moved(port: PortInput, table: Table, row: Row, destination: NegRef) -> bool:
    """Whether the endpoint is as useful in `destination` as it is in the row's NEG."""
    there = table.row(destination, row.address)
    if there is None or there.phase is not Phase.WARMING:
        return there is not None and there.phase is Phase.WORKING
    return table.is_unhealthy(row) or not port.given.config.settings.handover_timeout


def _needs_replacement(port: PortInput, table: Table, row: Row) -> bool:
    """Each name of a rename may have its own load balancer, so each needs its own working endpoint."""
    handover = port.given.config.settings.handover_timeout > 0
    serves = row.answers and "DRAINING" not in table.health(row)
    return handover and serves and row.neg.name not in table.working_names


def _has_equal(port: PortInput, table: Table, row: Row, warming_since: WarmingSince) -> bool:
    """Whether a wanted endpoint falls short of working only in ways that this one does too.

    A terminating pod loses requests if it is still attached when it stops, so it waits for nothing better.
    """
    health = table.health(row)
    since = warming_since.get((row.neg.name, health), NEVER)
    if row.neg.name in table.by_health:
        return since != NEVER and "HEALTHY" in health
    settled = since + port.given.config.settings.gate_settle <= port.given.now
    may_drain = (row.neg.name, Obstacle.UNSEEN_DRAIN) in table.obstacles
    return settled and (may_drain or table.negs[row.neg].joined_at == NEVER)


def _grace(port: PortInput) -> float:
    return min(GRACE, port.given.config.settings.handover_timeout)


def _timeout(port: PortInput, table: Table, name: str) -> float:
    """A replacement that only has to settle is sure to work soon, so its time is added."""
    settings = port.given.config.settings
    return settings.handover_timeout + settings.gate_settle * (name in table.settling_names)


def apply_holds(port: PortInput, table: Table) -> dict[NegRef, NegRows]:
    """Returns the table's rows, with each leaving one either HELD or DRAINING."""
    negs = {}
    for ref, neg in table.negs.items():
        rows = dict(neg.rows)
        # A detach can be called off until the cloud has accepted it.
        detached = neg.state.in_flight(Verb.DETACH, accepted_by=port.given.now)
        for address, row in neg.rows.items():
            if row.leaving:
                can_stay = address in (neg.state.endpoints or ()) and address not in detached
                rows[address] = _apply(port, table, row, can_stay)
        negs[ref] = replace(neg, rows=rows)
    return negs


def _apply(port: PortInput, table: Table, row: Row, can_stay: bool) -> Row:
    now = port.given.now
    holds: dict[str, Hold] = {}
    began: dict[str, float] = {}
    for policy in POLICIES if can_stay else ():
        name, deferred = policy.__name__, any(each.limit == NEVER for each in holds.values())
        if (name in row.policies or not deferred) and (hold := policy(port, table, row)):
            holds[name], began[name] = hold, row.policies.get(name, now)
    for name, hold in holds.items():
        if now < began[name] + hold.limit:
            stalled = began[name] + hold.stalls_after <= now
            return replace(row, phase=Phase.HELD, hold=hold, stalled=stalled, was_held=True, policies=began)
    return replace(row, phase=Phase.DRAINING, hold=None, stalled=False, policies=began)


def next_deadline(table: Table, now: float) -> float:
    """The earliest time at which a hold may end or stall."""
    times = (
        began + seconds
        for row in table.rows(Phase.HELD)
        for began in row.policies.values()
        if row.hold
        for seconds in (row.hold.limit, row.hold.stalls_after)
    )
    return min((time for time in times if time > now), default=NEVER)
