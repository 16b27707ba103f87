"""Whether a port gets traffic, going by the health that the load balancer shows in its NEGs."""

from collections.abc import Iterable
from dataclasses import replace

from negsync.model.problems import some
from negsync.plan.endpoints.port_input import PortInput
from negsync.plan.endpoints.table import Serving, Table
from negsync.plan.observed import NEVER, NegState

# A port must have had no HEALTHY endpoint for this long, so that a replacement has time to pass its check.
OUTAGE_AFTER = 30.0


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
