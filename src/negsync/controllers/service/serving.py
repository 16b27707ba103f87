"""Works out a Service's Serving condition from the endpoint tables of its ports."""

from negsync.annotations.spec import exposed_ports
from negsync.model.objects import Condition, Service
from negsync.model.problems import Reason, some
from negsync.plan.endpoints.serving import outage_message
from negsync.plan.endpoints.table import Serving
from negsync.plan.result import Plan


def serving_condition(service: Service, plan: Plan, cluster_id: str) -> Condition | None:
    if not (ports := exposed_ports(service, cluster_id)):
        return None
    found = {port: plan.serving.get(port, None if plan.undecided else Serving.NOT_SHOWN) for port in ports}
    if failing := [port for port in ports if found[port] is Serving.NO]:
        return Condition(False, Reason.NO_HEALTHY_ENDPOINT.value, outage_message(failing))
    stored = service.serving
    # Until a new leader has listed the NEGs, it cannot tell which of the ports show no health.
    if None in found.values() or (plan.incomplete and stored and stored.unknown):
        return stored
    if hidden := [port for port in ports if found[port] is Serving.NOT_SHOWN]:
        return Condition(False, "HealthNotShown", f"No health is seen for port {some(hidden)}", unknown=True)
    return Condition(True, "Serving", "Every exposed port has a HEALTHY endpoint")
