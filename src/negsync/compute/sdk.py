"""The part of google-cloud-compute that negsync uses, and every use of that SDK's private parts.

The package's `__init__` imports a client for each of over a hundred services, which takes 40 MiB and half of
the import time. So that import is deferred until someone asks the package itself for a name.
"""

import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
from google.auth.credentials import AnonymousCredentials
from google.protobuf.json_format import MessageToDict, ParseError  # type: ignore[import-untyped]

from negsync.compute import wire
from negsync.compute.session import FIELD_MASK, Session
from negsync.model.cloud import BackendServiceRef, Change, Create, Delete, NegRef, Resource, Verb


def _defer_import(package: str) -> None:
    spec = None if package in sys.modules else importlib.util.find_spec(package)
    if spec is None or spec.loader is None:
        return
    module, loader = importlib.util.module_from_spec(spec), spec.loader

    def finish_import(name: str) -> object:
        del vars(module)["__getattr__"]
        loader.exec_module(module)
        return getattr(module, name)

    vars(module)["__getattr__"] = finish_import
    sys.modules[package] = module
    parent, _, child = package.rpartition(".")
    setattr(sys.modules[parent], child, module)
    # The clients read this module from the package, which would otherwise finish the import.
    importlib.import_module(f"{package}.gapic_version")


_defer_import("google.cloud.compute_v1")

# ruff: noqa: E402
from google.cloud.compute_v1.services.global_operations.transports import GlobalOperationsRestTransport
from google.cloud.compute_v1.services.network_endpoint_groups.transports import (
    NetworkEndpointGroupsRestTransport,
)
from google.cloud.compute_v1.services.network_endpoint_groups.transports.base import DEFAULT_CLIENT_INFO
from google.cloud.compute_v1.services.region_operations.transports import RegionOperationsRestTransport
from google.cloud.compute_v1.services.zone_operations.transports import ZoneOperationsRestTransport
from google.cloud.compute_v1.types import compute

R = TypeVar("R", bound=msgspec.Struct)

_CLIENT_INFO = DEFAULT_CLIENT_INFO.to_grpc_metadata()


class Sdk:
    """It knows no project and no credentials, so all projects can share it.

    It calls the SDK's transports. The clients around those add retries, and operation objects that ignore
    our endpoint.
    """

    def __init__(self, session: Session) -> None:
        self._negs = _transport(NetworkEndpointGroupsRestTransport, session)
        self._zone_operations = _transport(ZoneOperationsRestTransport, session)
        self._region_operations = _transport(RegionOperationsRestTransport, session)
        self._global_operations = _transport(GlobalOperationsRestTransport, session)

    def get_neg(self, project: str, ref: NegRef, timeout: float) -> wire.WireNeg:
        fields = {"project": project, "zone": ref.zone, "network_endpoint_group": ref.name}
        request = _request(compute.GetNetworkEndpointGroupRequest, fields)
        return _call(wire.WireNeg, self._negs.get, request, timeout)

    def get_operation(
        self, project: str, resource: Resource, name: str, wait: bool, timeout: float
    ) -> wire.WireOperation:
        kind: Any
        if not isinstance(resource, BackendServiceRef):
            transport, scope = self._zone_operations, {"zone": resource.zone}
            kind = compute.WaitZoneOperationRequest if wait else compute.GetZoneOperationRequest
        elif resource.region:
            transport, scope = self._region_operations, {"region": resource.region}
            kind = compute.WaitRegionOperationRequest if wait else compute.GetRegionOperationRequest
        else:
            transport, scope = self._global_operations, {}
            kind = compute.WaitGlobalOperationRequest if wait else compute.GetGlobalOperationRequest
        request = _request(kind, {"project": project, "operation": name, **scope})
        return _call(wire.WireOperation, transport.wait if wait else transport.get, request, timeout)

    def prepare(
        self, project: str, write: Create | Delete | Change, request_id: str, timeout: float
    ) -> Callable[[], wire.WireOperation]:
        zone, name = write.resource
        fields: dict[str, Any] = {"project": project, "zone": zone, "request_id": request_id}
        kind: Any
        if isinstance(write, Create):
            method, kind = self._negs.insert, compute.InsertNetworkEndpointGroupRequest
            fields["network_endpoint_group_resource"] = {
                "name": name,
                "description": write.neg.description,
                "network": write.neg.network,
                "network_endpoint_type": write.neg.type,
            }
        elif isinstance(write, Delete):
            method, kind = self._negs.delete, compute.DeleteNetworkEndpointGroupRequest
            fields["network_endpoint_group"] = name
        else:
            if write.verb is Verb.ATTACH:
                method = self._negs.attach_network_endpoints
                kind = compute.AttachNetworkEndpointsNetworkEndpointGroupRequest
            else:
                method = self._negs.detach_network_endpoints
                kind = compute.DetachNetworkEndpointsNetworkEndpointGroupRequest
            endpoints = [{"ip_address": ip, "port": port} for ip, port in sorted(write.endpoints)]
            body = {"network_endpoints": endpoints}
            fields["network_endpoint_group"] = name
            fields[f"network_endpoint_groups_{write.verb}_endpoints_request_resource"] = body
        return partial(_call, wire.WireOperation, method, _request(kind, fields), timeout)


def _transport(kind: Any, session: Session) -> Any:
    transport = kind(credentials=AnonymousCredentials(), host=session.endpoint)
    # The SDK's own session has ten connections and refreshes tokens with no lock, and no option replaces it.
    transport._session = session
    return transport


def _request(kind: Any, fields: dict[str, Any]) -> object:
    """The underlying protobuf message is several times quicker to fill than its wrapper."""
    return kind.wrap(kind.pb()(**fields))


def _call(reply_type: type[R], method: Callable[..., Any], request: object, timeout: float) -> R:
    """Returns the reply in the same form as a call that does not go through the SDK."""
    # The SDK parses a reply slowly, so only the fields that negsync reads are asked for.
    field_mask = (FIELD_MASK, ",".join(reply_type.__struct_encode_fields__))
    try:
        reply = method(request, timeout=timeout, metadata=(_CLIENT_INFO, field_mask))
    except ParseError as error:
        raise msgspec.DecodeError(str(error)) from error
    return msgspec.convert(MessageToDict(type(reply).pb(reply)), reply_type)
