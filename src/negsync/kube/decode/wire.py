"""The shapes of the API server's JSON. Fields that are not declared here are never built."""

from collections.abc import Iterator
from datetime import datetime
from sys import intern
from typing import Any

import msgspec
from msgspec import Struct

from negsync.model.objects import Condition, Key, PodPort, SlicePort


class Wire(Struct, rename="camel", gc=False):
    """The base of structs that mirror the API's JSON."""


class Reference(Wire):
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class Meta(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    finalizers: tuple[str, ...] | None = None
    owner_references: list[Reference] | None = None

    @property
    def key(self) -> Key:
        return Key(intern(self.namespace), self.name)


class _Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    # Any writer of a status sets this, and the API server takes the year 0, which `datetime` does not.
    last_transition_time: str | None = None

    @property
    def since(self) -> float:
        try:
            return datetime.fromisoformat(self.last_transition_time or "").timestamp()
        except ValueError:
            return 0.0


class _Address(Wire):
    type: str = ""
    address: str = ""


class _PodIp(Wire):
    ip: str = ""


class _Status(Wire):
    conditions: list[_Condition] | None = None
    phase: str = "Pending"
    host_ip: str = msgspec.field(default="", name="hostIP")
    pod_ip: str = msgspec.field(default="", name="podIP")
    pod_ips: list[_PodIp] | None = msgspec.field(default=None, name="podIPs")
    addresses: list[_Address] | None = None

    def condition(self, type: str) -> Condition | None:
        for each in self.conditions or ():
            if each.type == type:
                holds, unknown = each.status == "True", each.status == "Unknown"
                return Condition(holds, intern(each.reason), intern(each.message), each.since, unknown)
        return None


class WireObject(Wire):
    metadata: Meta
    status: _Status = msgspec.field(default_factory=_Status)


class WirePort(Wire):
    name: str | None = None
    port: int | None = None
    protocol: str | None = None
    app_protocol: str | None = None
    target_port: int | str = 0
    node_port: int = 0
    container_port: int = 0
    host_port: int = 0

    def of_slice(self) -> SlicePort:
        return SlicePort(self.name or "", self.port, self.protocol or "TCP", self.app_protocol)


class _ServiceSpec(Wire):
    type: str = "ClusterIP"
    selector: dict[str, str] | None = None
    ports: list[WirePort] | None = None
    ip_families: list[str] | None = None
    external_traffic_policy: str = ""


class WireService(WireObject):
    spec: _ServiceSpec = msgspec.field(default_factory=_ServiceSpec)


class WireConditions(Wire):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None


class _Hints(Wire):
    for_zones: list[Reference] | None = None


class WireEndpoint(Wire):
    addresses: list[str] | None = None
    conditions: WireConditions | None = None
    zone: str | None = None
    hostname: str | None = None
    node_name: str | None = None
    target_ref: Reference | None = None
    hints: _Hints | None = None


class WireSlice(Wire):
    metadata: Meta
    address_type: str = "IPv4"
    ports: list[WirePort] | None = None
    endpoints: list[WireEndpoint] | None = None


class _Lifecycle(Wire):
    pre_stop: dict[str, Any] | None = None


class WireContainer(Wire):
    ports: list[WirePort] | None = None
    lifecycle: _Lifecycle | None = None


class _Gate(Wire):
    condition_type: str = ""


class _PodSpec(Wire):
    node_name: str = ""
    hostname: str = ""
    subdomain: str = ""
    host_network: bool = False
    containers: list[WireContainer] | None = None
    init_containers: list[WireContainer] | None = None
    readiness_gates: list[_Gate] | None = None

    def ports(self) -> Iterator[PodPort]:
        for container in (*(self.containers or ()), *(self.init_containers or ())):
            for port in container.ports or ():
                yield PodPort(port.container_port, port.name or "", port.protocol or "TCP", port.host_port)


class WirePod(WireObject):
    spec: _PodSpec = msgspec.field(default_factory=_PodSpec)


class _Taint(Wire):
    key: str = ""


class _NodeSpec(Wire):
    taints: list[_Taint] | None = None


class WireNode(WireObject):
    spec: _NodeSpec = msgspec.field(default_factory=_NodeSpec)


class OnlyMeta(Wire):
    metadata: Meta
