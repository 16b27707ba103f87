"""What counts as ready. Nothing else in negsync reads a readiness condition to decide that."""

from enum import Enum, auto

from negsync.model.objects import Pod, SliceEndpoint


class Readiness(Enum):
    READY = auto()
    # Terminating, and still answering.
    SERVING = auto()
    # Not ready, which may be only because its gate waits for the load balancer.
    UNREADY = auto()
    GONE = auto()

    @property
    def terminating(self) -> bool:
        return self in (Readiness.SERVING, Readiness.GONE)

    @property
    def answers(self) -> bool:
        return self in (Readiness.READY, Readiness.SERVING)


_PRECEDENCE = (Readiness.READY, Readiness.UNREADY, Readiness.SERVING, Readiness.GONE)


def readiness_of(endpoint: SliceEndpoint) -> Readiness:
    ready = endpoint.ready is not False
    if not endpoint.terminating:
        return Readiness.READY if ready else Readiness.UNREADY
    # With publishNotReadyAddresses, a terminating pod is still marked as ready.
    serving = ready if endpoint.serving is None else endpoint.serving
    return Readiness.SERVING if serving else Readiness.GONE


def precedence(endpoint: SliceEndpoint) -> tuple[int, str]:
    """If several entries list one address, the one that sorts first counts. The pod's name only breaks a tie.

    A new pod can get the address of a terminating one, and slices list the two in any order.
    """
    return _PRECEDENCE.index(readiness_of(endpoint)), endpoint.pod


def is_finished(pod: Pod) -> bool:
    """A finished pod's address may belong to another pod already."""
    return pod.phase in ("Succeeded", "Failed")


def is_ready(pod: Pod) -> bool:
    return readiness_of_pod(pod) is Readiness.READY


def readiness_of_pod(pod: Pod) -> Readiness:
    """What an EndpointSlice would say of the pod."""
    ready = pod.phase == "Running" and pod.ready.holds
    return readiness_of(SliceEndpoint(pod.ips, ready=ready, terminating=pod.terminating))


def waits_at_gate(pod: Pod) -> bool:
    return pod.gate is not None and not pod.gate.holds and not pod.terminating and not is_finished(pod)


def is_starting(pod: Pod) -> bool:
    """Whether a pod that its slice calls unready only waits for negsync's gate, or just did."""
    if pod.gate is None or pod.terminating or is_finished(pod):
        return False
    if not pod.containers_ready.holds or pod.other_closed_gates:
        return False
    if not pod.gate.holds or pod.ready.holds:
        return True
    # The gate is open and Ready is false. Either the kubelet has yet to notice, or the node was lost, which
    # leaves ContainersReady as it was. The times are whole seconds, and losing a node takes longer than one.
    return pod.ready.reason == "ReadinessGatesNotReady" or pod.ready.since <= pod.gate.since
