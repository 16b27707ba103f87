"""What a request is: its route, the permission it needs, its reply and its line in the log."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from negsync.sandbox.emulator import errors
from negsync.sandbox.emulator.errors import Json

Endpoint = tuple[str, int]


class Method(StrEnum):
    INSERT = "insert"
    GET = "get"
    DELETE = "delete"
    LIST = "list"
    AGGREGATED_LIST = "aggregatedList"
    ATTACH = "attach"
    DETACH = "detach"
    LIST_ENDPOINTS = "listEndpoints"
    WAIT = "wait"
    GET_OPERATION = "getOperation"
    LIST_OPERATIONS = "listOperations"
    GET_BACKEND_SERVICE = "getBackendService"
    LIST_BACKEND_SERVICES = "listBackendServices"
    PATCH_BACKEND_SERVICE = "patchBackendService"
    LIST_ZONES = "listZones"
    GET_ZONE = "getZone"
    GET_REGION = "getRegion"
    GET_NETWORK = "getNetwork"
    LIST_SUBNETWORKS = "listSubnetworks"


WRITES = frozenset({Method.INSERT, Method.DELETE, Method.ATTACH, Method.DETACH, Method.PATCH_BACKEND_SERVICE})

# Verb, and the path below the project with * for each name -> method, permission.
_NEGS = "zones/*/networkEndpointGroups"
_ROUTES = {
    ("POST", _NEGS): (Method.INSERT, "networkEndpointGroups.create"),
    ("GET", _NEGS): (Method.LIST, "networkEndpointGroups.list"),
    ("GET", f"{_NEGS}/*"): (Method.GET, "networkEndpointGroups.get"),
    ("DELETE", f"{_NEGS}/*"): (Method.DELETE, "networkEndpointGroups.delete"),
    ("POST", f"{_NEGS}/*/attachNetworkEndpoints"): (
        Method.ATTACH,
        "networkEndpointGroups.attachNetworkEndpoints",
    ),
    ("POST", f"{_NEGS}/*/detachNetworkEndpoints"): (
        Method.DETACH,
        "networkEndpointGroups.detachNetworkEndpoints",
    ),
    ("POST", f"{_NEGS}/*/listNetworkEndpoints"): (Method.LIST_ENDPOINTS, "networkEndpointGroups.get"),
    ("GET", "aggregated/networkEndpointGroups"): (Method.AGGREGATED_LIST, "networkEndpointGroups.list"),
    ("GET", "zones/*/operations"): (Method.LIST_OPERATIONS, "zoneOperations.list"),
    ("GET", "zones/*/operations/*"): (Method.GET_OPERATION, "zoneOperations.get"),
    ("GET", "regions/*/operations/*"): (Method.GET_OPERATION, "regionOperations.get"),
    ("GET", "global/operations/*"): (Method.GET_OPERATION, "globalOperations.get"),
    ("POST", "zones/*/operations/*/wait"): (Method.WAIT, "zoneOperations.get"),
    ("POST", "regions/*/operations/*/wait"): (Method.WAIT, "regionOperations.get"),
    ("POST", "global/operations/*/wait"): (Method.WAIT, "globalOperations.get"),
    ("GET", "aggregated/backendServices"): (Method.LIST_BACKEND_SERVICES, "backendServices.list"),
    ("GET", "global/backendServices/*"): (Method.GET_BACKEND_SERVICE, "backendServices.get"),
    ("GET", "regions/*/backendServices/*"): (Method.GET_BACKEND_SERVICE, "regionBackendServices.get"),
    ("PATCH", "global/backendServices/*"): (Method.PATCH_BACKEND_SERVICE, "backendServices.update"),
    ("PATCH", "regions/*/backendServices/*"): (Method.PATCH_BACKEND_SERVICE, "regionBackendServices.update"),
    ("GET", "regions/*/zones"): (Method.LIST_ZONES, "zones.list"),
    ("GET", "zones/*"): (Method.GET_ZONE, "zones.get"),
    ("GET", "regions/*"): (Method.GET_REGION, "regions.get"),
    ("GET", "global/networks/*"): (Method.GET_NETWORK, "networks.get"),
    ("GET", "aggregated/subnetworks"): (Method.LIST_SUBNETWORKS, "subnetworks.list"),
}


@dataclass(slots=True)
class Call:
    method: Method
    permission: str
    project: str
    scope: str  # "projects/P/zones/Z", "projects/P/regions/R" or "projects/P/global"
    path: str  # The resource, without any action; the collection if there is no name.
    zone: str  # Zone, region and name are "" where the path has none.
    region: str
    name: str
    query: Mapping[str, str]
    body: Json
    # Injected faults that apply to the operation this call starts.
    failure: errors.ApiError | None = None
    omit_http_status: bool = False
    extra_latency: float = 0.0


class Reply(NamedTuple):
    status: int  # 0 when the reply is lost.
    body: Json | str  # Text when it is not JSON.
    delay: float = 0.0  # How long the transport should hold the reply back.
    blocks_on: str | None = None  # The unfinished operation that a real `wait` would block on.

    @property
    def lost(self) -> bool:
        return self.status == 0


@dataclass(slots=True)
class LoggedRequest:
    time: float
    method: Method
    zone: str
    name: str  # The NEG or backend service; for a poll, the one that its operation writes to.
    endpoints: tuple[Endpoint, ...]
    is_write: bool
    status: int | None = None  # None until it is answered; 0 when the reply is lost.
    token: str = ""  # The bearer token, or "" for none.


def route(verb: str, path: str, query: Mapping[str, str], body: Json) -> Call | None:
    """Return None for a call that the emulator does not serve."""
    parts = path.split("/")
    if len(parts) < 7 or parts[:4] != ["", "compute", "v1", "projects"] or "" in parts[4:]:
        return None
    kind = parts[5]
    shape = parts[5:]
    location = name = ""
    scope_end = 6
    if kind in ("zones", "regions"):
        location, shape[1] = shape[1], "*"
        scope_end = 7
    if len(parts) > scope_end + 1:
        name, shape[scope_end - 4] = parts[scope_end + 1], "*"
    found = _ROUTES.get((verb, "/".join(shape)))
    if found is None:
        return None
    return Call(
        method=found[0],
        permission=f"compute.{found[1]}",
        project=parts[4],
        scope="/".join(parts[3:scope_end]),
        path="/".join(parts[3 : scope_end + 2]),
        zone=location if kind == "zones" else "",
        region=region_of(location) if kind == "zones" else location,
        name=name,
        query=query,
        body=body,
    )


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def endpoints_as_sent(body: Json) -> tuple[Endpoint, ...]:
    """For the log, which records a bad request too."""
    entries = body.get("networkEndpoints")
    if not isinstance(entries, list):
        return ()
    return tuple((e.get("ipAddress", ""), e.get("port", 0)) for e in entries if isinstance(e, dict))
