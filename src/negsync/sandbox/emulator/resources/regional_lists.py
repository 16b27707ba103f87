"""The aggregated lists of resources that are regional or global."""

from collections.abc import Mapping
from copy import deepcopy

from negsync.sandbox.emulator.calls import Call
from negsync.sandbox.emulator.errors import Json
from negsync.sandbox.emulator.paging import list_body, page, require_partial_success
from negsync.sandbox.emulator.state import Cloud


def backend_services(cloud: Cloud, call: Call) -> Json:
    found = {path: service.fields for path, service in cloud.backend_services.items()}
    return _aggregate(cloud, call, "backendService", found)


def subnetworks(cloud: Cloud, call: Call) -> Json:
    found = {path: fields for path, fields in cloud.subnets.items() if path.split("/")[1] == call.project}
    return _aggregate(cloud, call, "subnetwork", found)


def _aggregate(cloud: Cloud, call: Call, kind: str, by_path: Mapping[str, Json]) -> Json:
    unreachable = sorted(f"regions/{region}" for region in cloud.behaviour.unreachable_regions)
    require_partial_success(call, unreachable)
    paths, token = page(cloud, call, (path for path in by_path if _scope(path) not in unreachable))
    scopes: Json = {}
    for path in paths:
        scopes.setdefault(_scope(path), {f"{kind}s": []})[f"{kind}s"].append(deepcopy(by_path[path]))
    body = list_body(f"{kind}AggregatedList", scopes, token)
    if unreachable:
        body["unreachables"] = unreachable
    return body


def _scope(path: str) -> str:
    """`global` or `regions/R`, from `projects/P/SCOPE/COLLECTION/NAME`."""
    return "/".join(path.split("/")[2:-2])
