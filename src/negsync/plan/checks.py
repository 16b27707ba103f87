"""Problems of a Service as a whole, which do not depend on any one NEG."""

from collections.abc import Iterator

from negsync.annotations.gke import FOREIGN_STATUS, has_foreign_status
from negsync.config.cluster import EXCLUDED
from negsync.model import keys
from negsync.model.problems import Notice, Problem, Reason, some
from negsync.plan.calls import cloud_problem
from negsync.plan.inputs import ServiceInput
from negsync.plan.result import Flag, Item


def reason_to_stop(given: ServiceInput) -> Problem | None:
    """Why the Service's NEGs are not planned at all."""
    if given.config.excludes(given.service.key.namespace):
        return Problem(Reason.NAMESPACE_EXCLUDED, EXCLUDED)
    if given.spec.paused:
        return Problem(Reason.PAUSED, f"its NEGs are not being updated; remove {keys.PAUSED} to go on")
    return None


def check_annotations(given: ServiceInput) -> Iterator[Item]:
    if given.spec.any:
        yield from given.spec.problems()
        if given.class_refusal:
            yield Problem(Reason.NOT_ALLOWED, given.class_refusal)
    if given.shut_out:
        cause = f"it is borrowed, and no class of its project is open to {given.service.key.namespace}"
        fix = "take it out of its backend services, or open a class and name that one"
        message = f"NEG {some(given.shut_out)} no longer follows the endpoints, because {cause}"
        yield Notice(Reason.LEFT_BEHIND, f"{message}; {fix}")
    if given.spec.ports and given.service.reads_gke and has_foreign_status(given.service):
        yield Notice(Reason.CONFLICT, FOREIGN_STATUS)
    for key, warning in given.spec.warnings:
        yield Notice(Reason.UNKNOWN_KEY, f"{key}: {warning}")
    for key in given.service.annotations:
        if key.startswith(keys.PREFIX) and key not in keys.SERVICE_ANNOTATIONS:
            yield Notice(Reason.UNKNOWN_KEY, f"{key}: there is no such annotation, so it is ignored")


def check_ports(given: ServiceInput, supported: bool) -> Iterator[Item]:
    service, spec = given.service, given.spec
    if spec.any and not supported:
        what = "an ExternalName Service has no endpoints" if service.ipv4 else "hybrid NEGs take only IPv4"
        yield Problem(
            Reason.UNSUPPORTED_SERVICE, f"{what}; change the Service, or remove {service.key_for(keys.NEG)}"
        )
    if lacking := [*spec.unresolved, *(port for port in spec.ports if not service.find_port(port))]:
        message = (
            f"the Service has no port {some(lacking)}; add it, or take it out of {service.key_for(keys.NEG)}"
        )
        yield Problem(Reason.PORT_NOT_FOUND, message)
    for port in filter(None, map(service.find_port, spec.ports)):
        if port.protocol != "TCP":
            message = f"port {port.port} is only {port.protocol}, and hybrid NEGs carry only TCP"
            yield Notice(Reason.UNSUPPORTED_SERVICE, f"{message}; expose a TCP port")


def check_zones(given: ServiceInput) -> Iterator[Item]:
    coverage = given.observed.coverage
    for zone in given.config.zones:
        if zone in coverage.errors:
            yield cloud_problem(f"list the NEGs in {zone}", coverage.errors[zone], transient=True)
        elif zone not in coverage.zones:
            yield Flag.INCOMPLETE
    # A Service that is leaving may have NEGs in zones that are no longer configured.
    if not coverage.project_tried and (given.service.deleted or not given.spec.any):
        yield Flag.INCOMPLETE
