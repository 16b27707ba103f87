"""What a Service is told about one port's endpoints: that they are not fully known, stalled, or all gone."""

from collections.abc import Iterator

from negsync.endpoints.readiness import Readiness, readiness_of
from negsync.model import keys
from negsync.model.problems import Notice, Problem, Reason
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.endpoints.holds import has_moved
from negsync.plan.endpoints.port_input import PortInput
from negsync.plan.endpoints.table import Cause, Obstacle, Phase, Row, Table
from negsync.plan.observed import NEVER

# The furthest that any replacement has come explains a stall, so the later stages come first.
_WHY_STALLED = {
    Obstacle.HEALTH: "the load balancer shows none as HEALTHY; check the Service's targetPort, the health"
    " check and the firewall, and that the NEG of their zone is a backend",
    Obstacle.UNSEEN_DRAIN: "they may still be draining from an earlier detach, which shows by itself when"
    " that operation ends",
    Obstacle.SETTLE: "they keep changing before --gate-settle has passed",
    Obstacle.READING: "their health cannot be read",
    Obstacle.JOIN: f"their NEG is not seen to be a backend, or has not joined all that {keys.BACKENDS} names",
    Obstacle.DRAIN: "their addresses are still draining",
    Obstacle.ATTACH: "none could be attached",
    None: "none is ready, or has the Service's targetPort, in a zone that has the NEG",
}


def report_endpoints(port: PortInput, table: Table) -> Iterator[Problem]:
    yield from _report_unknown(port.desired)
    yield from _report_stall(port, table)
    yield from _report_departures(port, table)


def _report_unknown(desired: DesiredEndpoints) -> Iterator[Problem]:
    """This is a problem even with nothing to detach, because the next change would go unseen."""
    if desired.source.unknown:
        yield _unknown(f"nothing is detached, because {desired.source.unknown}")
    elif desired.source.gates_unknown:
        yield _unknown(
            "no gated pod is attached and no unready pod is detached, because the Pods cannot be read;"
            " negsync needs the permission to list and watch pods,"
            " which the chart grants with readinessGates=true"
        )


def _report_stall(port: PortInput, table: Table) -> Iterator[Problem]:
    synced = port.given.service.synced
    # A new leader's time limits start afresh, and the condition must not turn True meanwhile.
    reported = synced is not None and synced.reason == Reason.HANDOVER_STALLED
    stalled = [row for row in table.rows(Phase.HELD) if row.stalled or (reported and row.awaits_replacement)]
    if not (stalled := stalled or _kept_by_rename(port, table, reported)):
        return
    obstacles = {None, *(obstacle for _, obstacle in table.obstacles)}
    why = next(text for obstacle, text in _WHY_STALLED.items() if obstacle in obstacles)
    # After a change of port or of NEG, the old pods are also the new ones.
    other_pods = any(row.address.ip not in port.given.ready_ips for row in stalled)
    or_stop = ", or stop the old pods if the port may go without traffic" if other_pods else ""
    yield Problem(
        Reason.HANDOVER_STALLED,
        f"port {port.number} keeps its old endpoints, because their replacements do not work: {why};"
        f" to end the wait, correct that or undo the change{or_stop}",
    )


def _kept_by_rename(port: PortInput, table: Table, reported: bool) -> list[Row]:
    """A former name keeps some endpoints to the end. They are not held, but they can stall the move too."""
    settings = port.given.config.settings
    limit = 0.0 if reported else settings.handover_timeout + settings.gate_settle
    warming = table.rows(Phase.WARMING) if port.moving_from else ()
    late = (row for row in warming if row.neg.name == port.names[0] and row.since + limit <= port.given.now)
    return [
        old
        for new in late
        for old in table.wanted_rows(new.address)
        if old.neg.name in port.moving_from and not has_moved(port, table, old, new.neg)
    ]


def _report_departures(port: PortInput, table: Table) -> Iterator[Problem]:
    given, desired, source = port.given, port.desired, port.desired.source
    # The snapshot of node ports says by itself why no Node is eligible.
    if desired.partial or source.gates_unknown or given.spec.target == "node-port":
        return
    held = (row.address for row in table.rows(Phase.HELD))
    if any(address in source.doubtful and not desired.zone_of(address) for address in held):
        yield _unknown(
            f"port {port.number} keeps endpoints that an EndpointSlice lists under a port name"
            " that the Service lacks; correct the name in one of the two"
        )
    elif desired is not given.desired[None] and not desired.any_wanted and _has_lost_any(table):
        message = f"port {port.number} has no ready endpoint left: {_why_empty(desired)}"
        yield Notice(Reason.NO_ENDPOINTS, message)


def _unknown(message: str) -> Problem:
    return Problem(Reason.ENDPOINTS_UNKNOWN, message, transient=True)


def _has_lost_any(table: Table) -> bool:
    """An endpoint that is held only for a while may yet be replaced, or come back."""
    if any(row.hold and (row.hold.limit != NEVER or not row.listed) for row in table.rows(Phase.HELD)):
        return False
    return any(row.cause is not Cause.DRIFT for row in table.rows(Phase.HELD, Phase.DRAINING))


def _why_empty(desired: DesiredEndpoints) -> str:
    listed = {readiness_of(each) for view in desired.source.listed.values() for each in view.others.values()}
    if Readiness.UNREADY in listed:
        return "none of its pods is ready; check their readiness probes"
    if listed:
        return "all of its pods are terminating; check that they are being replaced"
    return "its EndpointSlices list none; check the Service's selector, and that its pods are running"
