"""Lists a NEG for as long as a gate or a handover waits for the health of its endpoints."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from negsync.model.cloud import NegRef
from negsync.plan.calls import read, when_due
from negsync.plan.endpoints.port_input import PortInput
from negsync.plan.endpoints.table import Cause, NegRows, Obstacle, Phase, Row, Table
from negsync.plan.endpoints.transitions import settles_at
from negsync.plan.observed import LONG_AGO, NEVER
from negsync.plan.result import Item, LaterRead, Read, Requeue

_FASTEST, _USUAL, SLOWEST = 0.25, 2.0, 30.0
# The time between two readings grows to this share of the time that has been waited.
_BACKOFF = 0.25
# A health check with Google's default interval takes about this long to pass a new endpoint.
_FIRST_WARM_UP = 6.0
# That interval. A gated pod that has just been found unhealthy is unlikely to pass any sooner.
_CHECK_INTERVAL = 5.0
# After an endpoint has passed at its first reading, the next one is read this much sooner.
_SOONER = 0.9


def with_warm_up(port: PortInput, table: Table) -> Table:
    """Learns from the endpoints that have just turned HEALTHY when to read the next ones."""
    settle, before = port.given.config.settings.gate_settle, port.given.memory.tables.get(port.number)
    if before is None or before.warm_up is None:
        return replace(table, warm_up=min(_FIRST_WARM_UP, settle / 5))
    found = []
    for row in before.rows(Phase.WARMING):
        after = table.row(row.neg, row.address)
        if after and after.phase is Phase.WORKING and row.neg.name in table.by_health:
            last_miss = before.negs[row.neg].state.health_at - row.since
            missed = row.obstacle is Obstacle.HEALTH
            found.append(last_miss + _check_interval(port) if missed else before.warm_up * _SOONER)
    # A pod that was ill for an hour says nothing about the next one.
    return replace(table, warm_up=min((each for each in found if each <= settle), default=before.warm_up))


def plan_health_reads(port: PortInput, table: Table) -> Iterator[Item]:
    for name in port.names:
        negs = {ref: neg for ref, neg in table.negs.items() if ref.name == name}
        warming = [row for row in table.rows(Phase.WARMING) if row.neg.name == name]
        held = [row for row in table.rows(Phase.HELD) if row.awaits_replacement]
        held = [row for row in held if name in (row.neg.name, (port.destination(row) or row.neg).name)]
        if waits := _waits(port, table, name, warming, held):
            due, urgent = _while_waiting(port, table, negs, waits, warming), True
            if not held and name in table.by_health:
                due = {ref: max(time, _healthy_at(port, table, negs[ref])) for ref, time in due.items()}
        elif held:
            due, urgent = _while_stalled(negs), False
        else:
            due, urgent = _first_proof(port, table, negs, warming), False
        for ref, time in due.items():
            state, request = negs[ref].state, Read(ref, urgent, poll=True, for_gates=not held)
            # A stall can last for days, and planning before each reading would be a third of its cost.
            if held and not waits and port.given.now < time and not state.failures:
                yield LaterRead(time, request)
            else:
                yield from when_due(port.given, time, read(port.given, state, request))
        # Where health is shown, only a reading can make an endpoint work.
        settling = () if name in table.by_health else warming
        times = (time for row in settling if (time := settles_at(port, negs[row.neg], row)) > port.given.now)
        if held or port.moving_from:
            yield Requeue(min(times, default=NEVER))
        elif name not in table.working_names:
            # After a start every endpoint has a row, which takes memory until a plan finds that it works.
            yield Requeue(max(times, default=NEVER))


def _waits(
    port: PortInput, table: Table, name: str, warming: list[Row], held: list[Row]
) -> dict[NegRef, float]:
    """The NEGs of that name for which someone is waiting, each with when the latest wait began."""
    given = port.given
    began: list[tuple[NegRef, float]] = []
    of_name = [ref for ref in table.negs if ref.name == name]
    for address, since in given.awaited.items():
        rows = [row for row in table.wanted_rows(address) if row.neg.name == name]
        began += [(row.neg, max(since, row.since)) for row in rows if row.phase is not Phase.ATTACHING]
        # Only a list shows that another process has attached the pod.
        if given.read_only and not rows and port.desired.zone_of(address):
            began += [(ref, since) for ref in of_name]
    # A terminating pod stops soon, so its handover never slows down.
    running = (row for row in held if not row.stalled or row.cause is Cause.TERMINATING)
    handovers = [max(row.policies.values()) for row in running]
    since = max(handovers, default=LONG_AGO)
    joined = [row for row in warming if row.obstacle is not Obstacle.JOIN]
    if held and not handovers:
        # A stalled handover speeds up again for a replacement that has only just been attached.
        joined = [row for row in joined if given.now < row.since + given.config.settings.handover_timeout]
    if held or (port.moving_from and name == port.names[0]):
        began += [(row.neg, max(since, row.since)) for row in joined]
    # An endpoint that left before its first health check may yet pass that, and is then held with no limit.
    unproven = (row for row in held if not row.worked and row.hold and row.hold.limit != NEVER)
    began += [(row.neg, row.since) for row in unproven if row.neg.name == name and not table.health(row)]
    # The other NEGs are read once, to learn whether their endpoints are known to work.
    unread = (ref for ref in of_name if table.negs[ref].state.health_at < since)
    began += [(ref, since) for ref in unread if table.negs[ref].state.occupied]
    return dict(sorted(began, key=lambda each: each[1]))


def _while_waiting(
    port: PortInput,
    table: Table,
    negs: Mapping[NegRef, NegRows],
    waits: Mapping[NegRef, float],
    warming: list[Row],
) -> dict[NegRef, float]:
    # A short --gate-settle would mean little between slow readings.
    shortest = min(_USUAL, max(_FASTEST, port.given.config.settings.gate_settle / 4))
    latest, due = max(waits.values()), {}
    by_health = next(iter(negs)).name in table.by_health
    quiet = not by_health and any(map(_has_settled_endpoint, negs.values()))
    gated = [settles_at(port, negs[row.neg], row) for row in warming if row.address in port.given.awaited]
    for ref, neg in negs.items():
        state, since = neg.state, waits.get(ref, latest)
        if ref not in waits and (by_health or not state.occupied):
            # A long wait may be for health that is no longer shown anywhere.
            due[ref] = max(state.read_at, since) + SLOWEST if state.health else NEVER
            continue
        period = min(SLOWEST, max(shortest, (state.read_at - since) * _BACKOFF))
        # A NEG that has only just been found has yet to be listed, however long the wait has been.
        due[ref] = state.read_at + (shortest if state.neg and state.endpoints is None else period)
        if quiet and state.health_at >= max(since, neg.joined_at) and not port.given.read_only:
            # Older endpoints show no health, so there is nothing to see until a gated pod has settled.
            settled = min((time for time in gated if time > state.health_at), default=NEVER)
            due[ref] = max(state.read_at + shortest, min(settled, state.read_at + SLOWEST))
    return due


def _healthy_at(port: PortInput, table: Table, neg: NegRows) -> float:
    """When the first of the NEG's gated pods can be expected to be HEALTHY."""
    rows = filter(None, map(neg.row, port.given.awaited))
    attached = (row.since for row in rows if row.phase in (Phase.WARMING, Phase.WORKING))
    expected, read_at = min(attached, default=LONG_AGO) + (table.warm_up or 0.0), neg.state.health_at
    return expected if read_at < expected else read_at + _check_interval(port)


def _check_interval(port: PortInput) -> float:
    """A short --gate-settle says that the health checks are quick."""
    return min(_CHECK_INTERVAL, port.given.config.settings.gate_settle / 5)


def _has_settled_endpoint(neg: NegRows) -> bool:
    return neg.any_working or any(row.worked for row in neg.rows.values())


def _while_stalled(negs: Mapping[NegRef, NegRows]) -> dict[NegRef, float]:
    """The zones take turns, so that a stalled handover costs one reading in each period."""
    states = [neg.state for neg in negs.values() if neg.state.occupied or neg.state.health]
    if not states:
        return {}
    oldest = min(states, key=lambda state: state.read_at)
    return {oldest.ref: max(state.read_at for state in states) + SLOWEST}


def _first_proof(
    port: PortInput, table: Table, negs: Mapping[NegRef, NegRows], warming: list[Row]
) -> dict[NegRef, float]:
    """Reads a port that has no working endpoint once, so that its next change need not wait for that."""
    unread = [row for row in warming if row.obstacle is Obstacle.READING]
    if not unread or unread[0].neg.name in table.working_names or port.given.read_only:
        return {}
    since = max(max(row.since, negs[row.neg].joined_at) for row in unread)
    stale = (ref for ref, neg in negs.items() if neg.state.occupied and neg.state.health_at < since)
    return dict.fromkeys(stale, min(settles_at(port, negs[row.neg], row) for row in unread))
