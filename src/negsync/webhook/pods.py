"""What is added to a new pod: the readiness gate, and a preStop sleep."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import msgspec

from negsync.annotations.protections import wanted_protections
from negsync.config.cluster import ClusterConfig
from negsync.kube.decode.objects import Raw, decode_pod
from negsync.kube.decode.wire import Wire, WireContainer
from negsync.model import keys
from negsync.model.objects import Key, Service
from negsync.webhook.review import Operation

# The first Kubernetes version in which a preStop hook can sleep by itself, with no feature gate to turn on.
_SLEEP_ACTION_SINCE = (1, 30)


class _Os(Wire):
    name: str = ""


class _PodSpec(Wire):
    # The limit keeps the patch small, whatever a client sends.
    containers: Annotated[list[WireContainer], msgspec.Meta(max_length=1000)]
    readiness_gates: list[msgspec.Raw] | None = None
    termination_grace_period_seconds: int = 30
    os: _Os | None = None
    node_selector: dict[str, str] | None = None

    @property
    def is_for_windows(self) -> bool:
        return "windows" in (self.os and self.os.name, (self.node_selector or {}).get("kubernetes.io/os"))


class _WirePod(Wire):
    spec: _PodSpec


def patch_pod(
    raw: Raw, namespace: str, services: Iterable[Service], config: ClusterConfig, version: tuple[int, int]
) -> list[Operation]:
    """`services` are those of the namespace, and `version` is the API server's.

    The API server may ask again after another webhook has changed the pod, so nothing is added twice.
    """
    # A new pod need not have a name or a namespace yet.
    pod = msgspec.structs.replace(decode_pod(raw), key=Key(namespace, ""))
    written = msgspec.json.decode(raw, type=_WirePod).spec
    wanted = wanted_protections(pod, services, config)
    patch = []
    if wanted.gate and not pod.gate:
        patch.append(_add_gate(written))
    if seconds := wanted.prestop_seconds:
        patch += _add_sleep(written, seconds, _sleep_hook(written, seconds, version))
    return patch


def _add_gate(written: _PodSpec) -> Operation:
    gate = {"conditionType": keys.GATE}
    if written.readiness_gates:
        return _add("/spec/readinessGates/-", gate)
    return _add("/spec/readinessGates", [gate])


def _sleep_hook(written: _PodSpec, seconds: int, version: tuple[int, int]) -> dict[str, Any]:
    if version >= _SLEEP_ACTION_SINCE:
        return {"sleep": {"seconds": seconds}}
    if written.is_for_windows:
        # Windows has no sleep program. Its ping waits for a second between two packets.
        return {"exec": {"command": ["ping", "-n", str(seconds + 1), "127.0.0.1"]}}
    return {"exec": {"command": ["sleep", str(seconds)]}}


def _add_sleep(written: _PodSpec, seconds: int, hook: dict[str, Any]) -> Iterator[Operation]:
    """Native sidecars get no sleep, because Kubernetes stops them only after these containers."""
    hooks = [each.lifecycle.pre_stop if each.lifecycle else None for each in written.containers]
    for index, container in enumerate(written.containers):
        path = f"/spec/containers/{index}/lifecycle"
        if container.lifecycle is None:
            yield _add(path, {"preStop": hook})
        elif not container.lifecycle.pre_stop:
            yield _add(f"{path}/preStop", hook)
    # The sleep counts against the grace period, and the application still needs the time that it had. If a
    # container has this very sleep already, the grace period was lengthened when that one was added. Another
    # webhook may have cut it since, and the API server refuses a pod whose sleep is the longer.
    grace = written.termination_grace_period_seconds
    lacks_time = grace < seconds if hook in hooks else not all(hooks)
    if lacks_time:
        yield _add("/spec/terminationGracePeriodSeconds", max(grace, 0) + seconds)


def _add(path: str, value: object) -> Operation:
    return {"op": "add", "path": path, "value": value}
