"""Opens readiness gates with no controller and no cloud: the way out when negsync is down or leaving."""

import time
from collections.abc import Sequence

from negsync.controllers.gates.decision import Outcome
from negsync.endpoints.readiness import waits_at_gate
from negsync.kube.client import KubeClient
from negsync.kube.patches import Patches
from negsync.kube.resources import PODS
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.objects import Condition, Key, Pod
from negsync.runtime.store import ALL_NAMESPACES


def waiting_pods(kube: KubeClient, namespaces: Sequence[str]) -> list[Pod]:
    """A live list, of all namespaces if none is given. It includes pods whose containers are not ready."""
    scopes = dict.fromkeys(namespaces) or [ALL_NAMESPACES]
    return [pod for scope in scopes for pod in PODS.list(kube, scope) if waits_at_gate(pod)]


def open_all_gates(kube: KubeClient, namespaces: Sequence[str]) -> list[Key]:
    """Returns the pods whose gates were opened. If a pod fails, the rest are tried before raising."""
    patches = Patches(kube)
    message = "Opened by a command, without asking the load balancer."
    opened: list[Key] = []
    failed: list[tuple[Key, KubeError]] = []
    for pod in waiting_pods(kube, namespaces):
        try:
            if patches.open_gate(pod, Condition(True, Outcome.BY_HAND, message, time.time())):
                opened.append(pod.key)
        except KubeError as error:
            failed.append((pod.key, error))
            # The API server is out of reach, and every further pod would wait for its own timeout.
            if not error.status:
                break
    if failed:
        key, cause = failed[0]
        raise NegsyncError(f"opened {len(opened)} gates, but not that of {key}: {cause}")
    return opened
