"""Linkerd's Server objects, which most clusters do not have."""

import msgspec
from msgspec import Struct

from negsync.kube.decode.objects import Raw
from negsync.kube.decode.wire import Meta, Wire
from negsync.kube.resources import Kind
from negsync.model.objects import Key, Pod
from negsync.model.selector import Requirement, Selector


class Server(Struct, frozen=True):
    key: Key
    # None if it selects something other than pods.
    pods: Selector | None
    port: int | str
    opaque: bool

    def selects(self, pod: Pod) -> bool:
        return self.pods is not None and self.pods.matches(pod.labels)


class _Expression(Wire):
    key: str
    operator: str
    values: list[str] | None = None

    def requirement(self) -> Requirement:
        values = None if self.operator in ("Exists", "DoesNotExist") else frozenset(self.values or ())
        return Requirement(self.key, values, negated=self.operator in ("NotIn", "DoesNotExist"))


class _PodSelector(Wire):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Expression] | None = None

    def selector(self) -> Selector:
        equal = (Requirement(key, frozenset([value])) for key, value in (self.match_labels or {}).items())
        return Selector((*equal, *(each.requirement() for each in self.match_expressions or ())))


class _Spec(Wire):
    pod_selector: _PodSelector | None = None
    port: int | str = 0
    proxy_protocol: str = ""


class _Server(Wire):
    metadata: Meta
    spec: _Spec = msgspec.field(default_factory=_Spec)


def decode_server(raw: Raw) -> Server:
    wire = msgspec.json.decode(raw, type=_Server)
    spec = wire.spec
    pods = spec.pod_selector.selector() if spec.pod_selector else None
    return Server(wire.metadata.key, pods, spec.port, spec.proxy_protocol == "opaque")


# Newest first. The fields above are the same in all of them.
SERVER_VERSIONS = tuple(
    Kind(f"/apis/policy.linkerd.io/{version}", "servers", decode_server)
    for version in ("v1beta3", "v1beta2", "v1beta1", "v1alpha1")
)
