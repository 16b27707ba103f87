"""Whether a port gets traffic, going by the health that the load balancer shows in its NEGs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from negsync.model.problems import Notice, Reason, some
from negsync.plan.calls import read, when_due
from negsync.plan.endpoints.port_input import PortInput
from negsync.plan.endpoints.table import Serving, Table
from negsync.plan.observed import LONG_AGO, NEVER, NegState
from negsync.plan.result import Item, Plan, Read, Requeue, Role

# A port must have had no HEALTHY endpoint for this long, so that a replacement has time to pass its check.
OUTAGE_AFTER = 30.0
# The routine readings may use this share of the read limit.
_ROUTINE_SHARE = 0.2


def with_serving(port: PortInput, table: Table) -> Table:
    if any(map(_has_healthy_endpoint, port.states.values())):
        return replace(table, serving=Serving.YES)
    given, before = port.given, port.given.memory.tables.get(port.number) or _first_table(port)
    occupied = [state for state in port.states.values() if state.occupied]
    shown = any(state.health for state in occupied)
    if before.serving is Serving.NOT_SHOWN and not shown:
        return replace(table, serving=Serving.NOT_SHOWN)
    # A reading says little of an endpoint that has only just been attached, so the wait then starts over.
    since = given.now if table.settling_names and not shown else min(before.unhealthy_since, given.now)
    # The last readings may be older than the port's endpoints, so only a fresh one proves an outage.
    read_at = min((state.health_at for state in occupied), default=given.now)
    if read_at < since + OUTAGE_AFTER or not given.observed.coverage.zones.issuperset(given.config.zones):
        return replace(table, serving=before.serving, unhealthy_since=since)
    # An endpoint works without health only once it has settled, and none has been shown for it.
    if not shown and table.working_names:
        return replace(table, serving=Serving.NOT_SHOWN)
    return replace(table, serving=Serving.NO, unhealthy_since=since)


def negs_to_watch(table: Table) -> list[NegState]:
    """The NEGs whose health is read as a routine. One NEG is enough for as long as it is healthy."""
    if table.serving is Serving.NOT_SHOWN and table.unhealthy_since == NEVER:
        return []
    states = [neg.state for neg in table.negs.values() if neg.state.occupied]
    healthy = max(filter(_has_healthy_endpoint, states), key=lambda state: state.health_at, default=None)
    return [healthy] if healthy else states


def plan_routine_reads(port: PortInput, table: Table) -> Iterator[Item]:
    given, outage_at = port.given, table.unhealthy_since + OUTAGE_AFTER
    per_minute = given.config.settings.compute_reads_per_minute * _ROUTINE_SHARE
    period = 60.0 * max(1.0, given.watched_negs / per_minute)
    # A reading that found the port healthy counts, even if its endpoints have been detached since.
    passed = (each for each in port.states.values() if ("HEALTHY",) in each.health.values())
    passed_at = max((each.health_at for each in passed), default=LONG_AGO)
    for state in negs_to_watch(table):
        due = outage_at if state.health_at < outage_at != NEVER else max(state.health_at, passed_at) + period
        yield from when_due(given, due, read(given, state, Read(state.ref, urgent=False, poll=True)))
    if given.now < outage_at:
        yield Requeue(outage_at)


def serving_by_port(plans: Iterable[Plan]) -> dict[int, Serving | None]:
    """Takes a plan for each project, because any of them may carry the traffic during a move.

    Leaves out the ports whose tables are not kept up to date, such as those of a paused Service.
    """
    found = defaultdict(list)
    for plan in plans:
        ports = {neg.port for neg in plan.negs if neg.role is not Role.RELEASED and not neg.conflict}
        for port in ports & plan.memory.tables.keys():
            found[port].append(plan.memory.tables[port].serving)
    precedence = (Serving.YES, None, Serving.NO, Serving.NOT_SHOWN)
    return {port: min(found[port], key=precedence.index) for port in sorted(found)}


def report_outages(serving: Mapping[int, Serving | None]) -> Iterator[Notice]:
    for port, verdict in serving.items():
        if verdict is Serving.NO:
            yield Notice(Reason.NO_HEALTHY_ENDPOINT, outage_message([port]))


def outage_message(ports: Iterable[int]) -> str:
    return (
        f"port {some(ports)} gets no traffic, because the load balancer shows no HEALTHY endpoint;"
        " check the pods, the Service's targetPort, the health check and the firewall"
    )


def _first_table(port: PortInput) -> Table:
    """A new leader leaves the condition of an existing port as it is, until it has read the health."""
    stored = port.given.service.serving
    showed_health = stored and not stored.unknown and port.number in port.given.status.names
    return Table(port.number, serving=None if showed_health else Serving.NOT_SHOWN)


def _has_healthy_endpoint(state: NegState) -> bool:
    return bool(state.health) and any("HEALTHY" in state.health.get(each, ()) for each in state.staying())
