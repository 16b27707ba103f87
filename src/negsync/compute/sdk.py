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
from negsync.compute.session import Session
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
from google.cloud.compute_v1.services.global_operations import GlobalOperationsClient
from google.cloud.compute_v1.services.network_endpoint_groups import NetworkEndpointGroupsClient
from google.cloud.compute_v1.services.network_endpoint_groups.transports.base import DEFAULT_CLIENT_INFO
from google.cloud.compute_v1.services.region_operations import RegionOperationsClient
from google.cloud.compute_v1.services.zone_operations import ZoneOperationsClient
from google.cloud.compute_v1.types import compute

R = TypeVar("R")


class Sdk:
    """The clients know no project and no credentials, so all projects can share them."""

    def __init__(self, session: Session) -> None:
        self._negs = _client(NetworkEndpointGroupsClient, session)
        self._zone_operations = _client(ZoneOperationsClient, session)
        self._region_operations = _client(RegionOperationsClient, session)
        self._global_operations = _client(GlobalOperationsClient, session)

    def get_neg(self, project: str, ref: NegRef, timeout: float) -> wire.WireNeg:
        request = {"project": project, "zone": ref.zone, "network_endpoint_group": ref.name}
        return _call(wire.WireNeg, self._negs.get, request, timeout)

    def get_operation(
        self, project: str, resource: Resource, name: str, wait: bool, timeout: float
    ) -> wire.WireOperation:
        if not isinstance(resource, BackendServiceRef):
            client, scope = self._zone_operations, {"zone": resource.zone}
        elif resource.region:
            client, scope = self._region_operations, {"region": resource.region}
        else:
            client, scope = self._global_operations, {}
        request = {"project": project, "operation": name, **scope}
        return _call(wire.WireOperation, client.wait if wait else client.get, request, timeout)

    def prepare(
        self, project: str, write: Create | Delete | Change, request_id: str, timeout: float
    ) -> Callable[[], wire.WireOperation]:
        """Uses the `*_unary` methods, because the others' operation objects ignore our endpoint."""
        zone, name = write.resource
        fields = {"project": project, "zone": zone, "request_id": request_id}
        request: Any
        if isinstance(write, Create):
            neg = {
                "name": name,
                "description": write.neg.description,
                "network": write.neg.network,
                "network_endpoint_type": write.neg.type,
            }
            method, request = self._negs.insert_unary, fields | {"network_endpoint_group_resource": neg}
        elif isinstance(write, Delete):
            method, request = self._negs.delete_unary, fields | {"network_endpoint_group": name}
        else:
            if write.verb is Verb.ATTACH:
                method = self._negs.attach_network_endpoints_unary
                request = compute.AttachNetworkEndpointsNetworkEndpointGroupRequest()
            else:
                method = self._negs.detach_network_endpoints_unary
                request = compute.DetachNetworkEndpointsNetworkEndpointGroupRequest()
            # The underlying protobuf message is several times quicker to fill than its wrapper.
            message = type(request).pb(request)
            message.MergeFrom(type(message)(**fields, network_endpoint_group=name))
            body = getattr(message, f"network_endpoint_groups_{write.verb}_endpoints_request_resource")
            for ip, port in sorted(write.endpoints):
                body.network_endpoints.add(ip_address=ip, port=port)
        return partial(_call, wire.WireOperation, method, request, timeout)


def _client(kind: Any, session: Session) -> Any:
    client = kind(credentials=AnonymousCredentials(), client_options={"api_endpoint": session.endpoint})
    # The SDK's own session has ten connections and refreshes tokens with no lock, and no option replaces it.
    client.transport._session = session
    client.transport._prep_wrapped_messages(DEFAULT_CLIENT_INFO)
    return client


def _call(reply_type: type[R], method: Callable[..., Any], request: object, timeout: float) -> R:
    """Returns the reply in the same form as a call that does not go through the SDK."""
    try:
        reply = method(request, retry=None, timeout=timeout)
    except ParseError as error:
        raise msgspec.DecodeError(str(error)) from error
    return msgspec.convert(MessageToDict(type(reply).pb(reply)), reply_type)
