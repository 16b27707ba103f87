"""Which protections a pod should have, so that starting and stopping it loses no request."""

from collections.abc import Iterable
from dataclasses import dataclass

from negsync.annotations.spec import ServiceSpec, exposed_ports, read_spec
from negsync.config.cluster import ClusterConfig
from negsync.model import keys
from negsync.model.objects import Pod, Service, ServicePort

# Argo Rollouts puts this label in a Service's selector, and changes its value only once the next revision's
# pods are running.
_ROLLOUT_HASH = "rollouts-pod-template-hash"


@dataclass(frozen=True)
class Protections:
    gate: bool = False
    # The length of the preStop sleep, or 0 for none.
    prestop_seconds: int = 0


def wanted_protections(pod: Pod, services: Iterable[Service], config: ClusterConfig) -> Protections:
    """`services` are those of the pod's namespace, whether they select the pod or not.

    A namespace that has opted out is not known here. The webhook's selector keeps its pods away.
    """
    inject, settings = pod.labels.get(keys.INJECT), config.settings
    if inject == "false" or not config.serves(pod.key.namespace):
        return Protections()
    exposing = [
        (service, ports)
        for service in services
        if _selects_some_revision(service, pod) and config.in_shard(service)
        if (ports := _ports_leading_to(pod, service, config.cluster_id))
    ]
    selecting = [(read_spec(service), ports) for service, ports in exposing if service.selects(pod)]
    sleeps = (_sleep_for(service, settings.prestop_seconds) for service, _ in exposing)
    return Protections(
        gate=settings.readiness_gates and _gate_can_open(pod, selecting),
        prestop_seconds=max(
            (seconds for seconds in sleeps if seconds is not None),
            default=settings.prestop_seconds if inject == "true" else 0,
        ),
    )


def _selects_some_revision(service: Service, pod: Pod) -> bool:
    if not service.selector or service.key.namespace != pod.key.namespace:
        return False
    if service.selector.keys() == {_ROLLOUT_HASH}:
        # Ignoring the selector's only label would select every pod in the namespace.
        return _ROLLOUT_HASH in pod.labels
    return all(
        key == _ROLLOUT_HASH or pod.labels.get(key) == value for key, value in service.selector.items()
    )


def _sleep_for(service: Service, default: int) -> int | None:
    """None if the Service has no use for a sleep."""
    spec = read_spec(service)
    if spec.prestop_seconds is not None:
        return spec.prestop_seconds
    # Under the Cluster policy, every node stays in the NEG and forwards to whichever pods are ready.
    if spec.target == "node-port" and not service.local_traffic:
        return None
    return default


def _ports_leading_to(pod: Pod, service: Service, cluster_id: str) -> list[ServicePort]:
    """The Service's ports that have a NEG, or ask for one, and that lead to the pod."""
    if service.type == "ExternalName" or not service.ipv4:
        return []
    named = {(each.name, each.protocol) for each in pod.ports}
    return [
        port
        for port in filter(None, map(service.find_port, exposed_ports(service, cluster_id)))
        if isinstance(port.target_port, int) or (port.target_port, port.protocol) in named
    ]


def _gate_can_open(pod: Pod, exposing: list[tuple[ServiceSpec, list[ServicePort]]]) -> bool:
    """A gate waits for the pod to be in the NEG of every port, except where the NEG holds nodes."""
    attachable = [
        spec.target == "pod" or (spec.target == "host-port" and _has_host_port(pod, port))
        for spec, ports in exposing
        for port in ports
        if spec.target != "node-port"
    ]
    return bool(attachable) and all(attachable)


def _has_host_port(pod: Pod, port: ServicePort) -> bool:
    return pod.host_network or any(
        each.host_port and each.protocol == port.protocol
        for each in pod.ports
        if port.target_port in (each.name, each.container_port)
    )
