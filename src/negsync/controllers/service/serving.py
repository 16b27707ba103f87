"""Works out a Service's Serving condition from the endpoint tables of its ports."""

from negsync.annotations.spec import exposed_ports
from negsync.controllers.service.record import Record
from negsync.model.objects import Condition
from negsync.model.problems import Reason, some
from negsync.plan.endpoints.serving import outage_message
from negsync.plan.endpoints.table import Serving
from negsync.plan.result import Plan


def serving_by_port(record: Record, cluster_id: str) -> dict[int, Serving | None]:
    """Leaves out the ports whose tables are not kept up to date, such as those of a paused Service."""
    ports = exposed_ports(record.service, cluster_id) & {port for port, _ in record.negs}
    return {port: table.serving for port, table in record.memory.tables.items() if port in ports}


def serving_condition(record: Record, plan: Plan, cluster_id: str) -> Condition | None:
    if not (ports := exposed_ports(record.service, cluster_id)):
        return None
    found = dict.fromkeys(ports, None if plan.undecided else Serving.NOT_SHOWN)
    found |= serving_by_port(record, cluster_id)
    if failing := [port for port in ports if found[port] is Serving.NO]:
        return Condition(False, Reason.NO_HEALTHY_ENDPOINT.value, outage_message(failing))
    if None in found.values():
        return record.service.serving
    if hidden := [port for port in ports if found[port] is Serving.NOT_SHOWN]:
        return Condition(False, "HealthNotShown", f"No health is seen for port {some(hidden)}", unknown=True)
    return Condition(True, "Serving", "Every exposed port has a HEALTHY endpoint")
