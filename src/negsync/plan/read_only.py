"""Keeps the endpoint tables of a Service that is paused or is another shard's, while gates wait for them."""

from collections.abc import Iterator

from negsync.annotations.spec import exposed_ports
from negsync.model.cloud import NegRef
from negsync.model.problems import Reason
from negsync.plan.endpoints.health import plan_health_reads
from negsync.plan.endpoints.port_input import PortInput
from negsync.plan.endpoints.transitions import next_table
from negsync.plan.inputs import ServiceInput
from negsync.plan.observed import NEVER
from negsync.plan.result import Item


def plan_read_only(given: ServiceInput) -> Iterator[Item]:
    """The NEGs are those of the status annotations. Nothing is written, so their owner does not matter."""
    status, synced = given.status, given.service.synced
    # The process that joins the backend services reports on the Service when it has not.
    joined = not given.spec.backends.memberships or (
        synced and (synced.holds or synced.reason == Reason.PAUSED)
    )
    exposed = exposed_ports(given.service, given.config.cluster_id)
    for number in sorted(exposed & status.names.keys()) if given.awaited else ():
        in_use = (name for port, name in status.in_use() if port == number)
        names = tuple(dict.fromkeys(filter(None, (*in_use, given.spec.ports.get(number)))))
        # Another shard may have other zones than this one, and may map endpoints to them in another way.
        refs = [NegRef(zone, name) for name in names for zone in sorted({*status.zones, *given.config.zones})]
        states, desired = {ref: given.observed.neg(ref) for ref in refs}, given.desired_for(number)
        port = PortInput(
            given=given,
            number=number,
            port_name=None,
            desired=desired,
            names=names,
            states=states,
            wanted={ref: set(filter(desired.zone_of, state.contents())) for ref, state in states.items()},
            joined_at={} if joined else dict.fromkeys(refs, NEVER),
        )
        table = next_table(port)
        yield from (table, *plan_health_reads(port, table))
