"""Compute Engine resources, and the writes that can be made to them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct

HYBRID = "NON_GCP_PRIVATE_IP_PORT"
ENDPOINTS_PER_CALL = 500
ENDPOINTS_PER_NEG = 10_000
BACKENDS_PER_SERVICE = 50


class Endpoint(NamedTuple):
    ip: str
    port: int

    def __str__(self) -> str:
        return f"{self.ip}:{self.port}"


class NegRef(NamedTuple):
    zone: str
    name: str

    def __str__(self) -> str:
        return f"{self.zone}/{self.name}"


@dataclass(frozen=True, slots=True)
class Neg:
    ref: NegRef
    description: str = ""
    annotations: Mapping[str, str] = field(default_factory=dict)
    type: str = HYBRID
    # As a path: projects/P/global/networks/N.
    network: str = ""
    default_port: int = 0
    size: int = field(default=0, compare=False)


class BackendServiceRef(Struct, frozen=True, order=True):
    name: str
    # Empty for a global backend service.
    region: str = ""

    def __str__(self) -> str:
        return "the backend services" if self.name == "*" else f"{self.region or 'global'}/{self.name}"

    def reaches(self, zone: str) -> bool:
        """A regional backend service takes only the NEGs of its own region."""
        return self.region in ("", zone.rpartition("-")[0])


# Reading this reference lists all of the project's backend services, and merges their backends.
EVERY_BACKEND_SERVICE = BackendServiceRef("*")

# One entry of a backend service, as raw JSON, so that fields unknown to negsync survive a write.
Backend = Mapping[str, Any]


def neg_of(backend: Backend) -> NegRef | None:
    """None for any other kind of group. A backend service can use only the NEGs of its own project."""
    match str(backend.get("group", "")).split("/")[-4:]:
        case ["zones", zone, "networkEndpointGroups", name]:
            return NegRef(zone, name)
    return None


def capacity_of(backend: Backend) -> float:
    """From 0 to 1. The API keeps it as a 32-bit float, and may leave out the default."""
    return round(float(backend.get("capacityScaler", 1.0)), 5)


@dataclass(frozen=True)
class BackendService:
    fingerprint: str
    backends: tuple[Backend, ...]
    drain_seconds: float = 0.0
    # Only for `EVERY_BACKEND_SERVICE`: the zonal NEGs of each backend service that it stands for.
    members: Mapping[BackendServiceRef, frozenset[NegRef]] = field(default_factory=dict)

    @cached_property
    def negs(self) -> Mapping[NegRef, Backend]:
        """The entries that name a zonal NEG. Every Service that shares this read also shares the parsing."""
        return {neg: backend for backend in self.backends if (neg := neg_of(backend))}

    @cached_property
    def has_instance_groups(self) -> bool:
        return any("/instanceGroups/" in str(backend.get("group")) for backend in self.backends)


Resource = NegRef | BackendServiceRef


class Verb(StrEnum):
    READ = "read"
    CREATE = "create"
    DELETE = "delete"
    ATTACH = "attach"
    DETACH = "detach"
    PATCH = "patch"


@dataclass(frozen=True, slots=True)
class Create:
    neg: Neg
    verb = Verb.CREATE

    @property
    def resource(self) -> NegRef:
        return self.neg.ref


@dataclass(frozen=True, slots=True)
class Delete:
    # The NEG as it was when its ownership was resolved.
    neg: Neg
    verb = Verb.DELETE

    @property
    def resource(self) -> NegRef:
        return self.neg.ref


@dataclass(frozen=True, slots=True)
class Change:
    """An attach or a detach."""

    verb: Verb
    resource: NegRef
    endpoints: frozenset[Endpoint]


@dataclass(frozen=True, slots=True)
class Patch:
    resource: BackendServiceRef
    before: BackendService
    backends: tuple[Backend, ...]
    verb = Verb.PATCH


Write = Create | Delete | Change | Patch


def link_path(link: str) -> str:
    """`projects/...`, from a link on any of Google's hosts."""
    start = link.find("projects/")
    return link[start:] if start >= 0 else link
