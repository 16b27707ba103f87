"""Warns of running pods that lack a protection, or whose readiness gate nothing manages."""

from collections.abc import Iterator

from negsync.annotations.protections import wanted_protections
from negsync.config.cluster import ClusterConfig
from negsync.endpoints.readiness import is_ready, waits_at_gate
from negsync.endpoints.watcher import Watcher
from negsync.model import keys
from negsync.model.objects import Service
from negsync.model.problems import Notice, Reason, some


def unsafe_rollouts(service: Service, watcher: Watcher, config: ClusterConfig) -> Iterator[Notice]:
    """The caller checks whether the namespace has opted out, because that takes a read."""
    lacking: dict[str, list[str]] = {}
    for pod in filter(is_ready, watcher.pods_of(service.key)):
        if pod.gate and pod.pre_stop:
            continue
        wanted = wanted_protections(pod, [service], config)
        if wanted.gate and not pod.gate:
            lacking.setdefault("the readiness gate", []).append(pod.key.name)
        if wanted.prestop_seconds and not pod.pre_stop:
            lacking.setdefault("a preStop hook", []).append(pod.key.name)
    if lacking:
        causes = "; ".join(
            f"{what} is missing from {some(pods, 3)}" for what, pods in sorted(lacking.items())
        )
        yield Notice(
            Reason.UNSAFE_ROLLOUT,
            f"replacing its pods can lose requests: {causes}; restart the workload, so that negsync's webhook"
            f" protects them, or add that to the pod template, or opt out with the label {keys.INJECT}=false",
        )


def unmanaged_gates(service: Service, watcher: Watcher, config: ClusterConfig) -> Iterator[Notice]:
    """A controller that manages a gate gives it a reason, whichever shard that controller serves."""
    waiting = (
        pod for pod in watcher.pods_of(service.key) if waits_at_gate(pod) and pod.containers_ready.holds
    )
    names = [pod.key.name for pod in waiting if pod.gate and not pod.gate.reason]
    if names and not config.settings.readiness_gates:
        yield Notice(
            Reason.GATE_UNMANAGED,
            f"no controller manages the readiness gate that keeps {some(names, 3)} unready;"
            " run negsync with --readiness-gates, or take the gate out of the pod template",
        )
