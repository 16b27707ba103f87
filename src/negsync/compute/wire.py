"""Reads the Compute API's replies that are taken as raw JSON."""

from sys import intern
from typing import Any

from msgspec import Struct, field

from negsync.model.cloud import Endpoint, Neg, NegRef, link_path


class _Wire(Struct, rename="camel", gc=False):
    pass


class _Warning(_Wire):
    code: str = ""


class _Listing(_Wire):
    warning: _Warning | None = None

    @property
    def is_unreachable(self) -> bool:
        return self.warning is not None and self.warning.code == "UNREACHABLE"


class Page(_Listing):
    next_page_token: str = ""

    def unknown_scopes(self) -> set[str]:
        return set()


class WireNeg(_Wire):
    name: str
    description: str = ""
    annotations: dict[str, str] = {}
    network_endpoint_type: str = ""
    network: str = ""
    default_port: int = 0
    size: int = 0

    def in_zone(self, zone: str) -> Neg:
        return Neg(
            ref=NegRef(intern(zone), intern(self.name)),
            description=intern(self.description),
            annotations=self.annotations,
            type=intern(self.network_endpoint_type),
            network=intern(link_path(self.network)),
            default_port=self.default_port,
            size=self.size,
        )


class NegPage(Page):
    items: list[WireNeg] = []


class _NetworkEndpoint(_Wire):
    ip_address: str = ""
    port: int = 0


class _Health(_Wire):
    health_state: str = ""
    backend_service: dict[str, Any] | None = None


class _Member(_Wire):
    network_endpoint: _NetworkEndpoint = field(default_factory=_NetworkEndpoint)
    healths: tuple[_Health, ...] = ()

    def states(self) -> tuple[str, ...]:
        """Only a backend service's verdict says whether the endpoint gets traffic."""
        return tuple(each.health_state for each in self.healths if each.health_state and each.backend_service)


class EndpointPage(Page):
    items: list[_Member] = []

    def members(self, default_port: int) -> dict[Endpoint, tuple[str, ...]]:
        """Each endpoint, with what each load balancer says of its health."""
        members = {}
        for item in self.items:
            address = Endpoint(item.network_endpoint.ip_address, item.network_endpoint.port or default_port)
            members[address] = item.states() if item.healths else ()
        return members


class _Named(_Wire):
    name: str


class ZonePage(Page):
    items: list[_Named] = []


class _ListedOperation(_Named):
    operation_type: str = ""
    target_link: str = ""


class OperationPage(Page):
    items: list[_ListedOperation] = []


class _Routing(_Wire):
    routing_mode: str = "REGIONAL"


class WireNetwork(_Wire):
    routing_config: _Routing = field(default_factory=_Routing)


class _Range(_Wire):
    # Empty in a subnet that has only IPv6.
    ip_cidr_range: str = ""


class Subnet(_Range):
    name: str = ""
    network: str = ""
    secondary_ip_ranges: list[_Range] = []

    @property
    def network_path(self) -> str:
        return link_path(self.network)

    @property
    def ranges(self) -> list[str]:
        return [each.ip_cidr_range for each in (self, *self.secondary_ip_ranges) if each.ip_cidr_range]


class Quota(_Wire):
    metric: str = ""
    limit: float = 0.0
    usage: float = 0.0


class WireRegion(_Wire):
    quotas: list[Quota] = []

    @property
    def neg_quota(self) -> Quota | None:
        return next((each for each in self.quotas if each.metric == "NETWORK_ENDPOINT_GROUPS"), None)


class _Draining(_Wire):
    draining_timeout_sec: int = 0


class WireBackendService(_Wire):
    fingerprint: str
    connection_draining: _Draining = field(default_factory=_Draining)
    backends: list[dict[str, Any]] = []


class _ListedBackendService(_Named):
    backends: tuple[dict[str, Any], ...] = ()


class Scope(_Listing):
    """One zone, one region or the global scope in an aggregated list. Only the listed kind is filled in."""

    network_endpoint_groups: list[WireNeg] = []
    subnetworks: list[Subnet] = []
    backend_services: list[_ListedBackendService] = []


class AggregatedPage(Page):
    # By "global", "regions/R" or "zones/Z".
    items: dict[str, Scope] = {}
    unreachables: list[str] = []

    def unknown_scopes(self) -> set[str]:
        """Google has two ways to say that a scope did not answer, and need not use both."""
        return {*self.unreachables, *(scope for scope, found in self.items.items() if found.is_unreachable)}


class _ErrorDetail(_Wire):
    # A failed request gives a `reason`, and a failed operation gives a `code`.
    reason: str = ""
    code: str = ""
    message: str = ""


class Error(_Wire):
    message: str = ""
    errors: list[_ErrorDetail] = []


class ErrorReply(_Wire):
    error: Error


class WireOperation(_Wire):
    name: str
    status: str = ""
    http_error_status_code: int = 0
    error: Error | None = None
