"""What a Service is told about one port's endpoints: that they are not fully known, or that none is left."""

from collections.abc import Iterator, Mapping

from negsync.endpoints.readiness import Readiness, readiness_of
from negsync.model.problems import Notice, Problem, Reason
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.endpoints.history import Cause, History
from negsync.plan.inputs import ServiceInput
from negsync.plan.observed import NegState


def report_unknown(desired: DesiredEndpoints) -> Iterator[Problem]:
    """This is a problem even with nothing to detach, because the next change would go unseen."""
    if desired.source.unknown:
        yield _unknown(f"nothing is detached, because {desired.source.unknown}")
    elif desired.source.gates_unknown:
        yield _unknown(
            "no gated pod is attached and no unready pod is detached, because the Pods cannot be read;"
            " negsync needs the permission to list and watch pods,"
            " which the chart grants with readinessGates=true"
        )


def report_departures(
    given: ServiceInput,
    port: int,
    desired: DesiredEndpoints,
    states: Mapping[str, NegState],
    history: History,
) -> Iterator[Problem]:
    source = desired.source
    # The snapshot of node ports says by itself why no Node is eligible.
    if desired.partial or source.gates_unknown or given.spec.target == "node-port":
        return
    kept = (source.doubtful & state.staying() for state in states.values() if source.doubtful)
    if any(desired.zone_of(address) is None for addresses in kept for address in addresses):
        yield _unknown(
            f"port {port} keeps endpoints that an EndpointSlice lists under a port name"
            " that the Service lacks; correct the name in one of the two"
        )
    elif given.service.find_port(port) and not any(desired.by_zone.values()) and _has_lost_any(history):
        yield Notice(Reason.NO_ENDPOINTS, f"port {port} has no ready endpoint left: {_why_empty(desired)}")


def _unknown(message: str) -> Problem:
    return Problem(Reason.ENDPOINTS_UNKNOWN, message, patient=True)


def _has_lost_any(history: History) -> bool:
    """An endpoint that is held after it has left the slices may yet be replaced, or be listed again."""
    causes = {address: each.cause for address, each in history.departures.items()}
    may_return = any(causes[address] is Cause.REMOVED for address in history.held)
    return not may_return and any(cause is not Cause.DRIFT for cause in causes.values())


def _why_empty(desired: DesiredEndpoints) -> str:
    listed = {readiness_of(each) for view in desired.source.listed.values() for each in view.others.values()}
    if Readiness.UNREADY in listed:
        return "none of its pods is ready; check their readiness probes"
    if listed:
        return "all of its pods are terminating; check that they are being replaced"
    return "its EndpointSlices list none; check the Service's selector, and that its pods are running"
