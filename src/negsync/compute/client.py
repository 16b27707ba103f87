"""Sends single Compute API requests, with a deadline and no retry. Every failure is a `CloudError`.

NEGs are created and deleted through google-cloud-compute's `*_unary` calls, because its operation objects
ignore the configured endpoint. The rest is raw JSON on the same connections. The SDK takes ten times the CPU
for a page or a batch of endpoints, and drops the fields of a backend service that it does not know.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
import urllib3
from google.protobuf.json_format import MessageToDict, ParseError  # type: ignore[import-untyped]

from negsync.compute.credentials import Credentials
from negsync.compute.errors import classify
from negsync.compute.transport import Transport
from negsync.compute.wire import WireOperation
from negsync.model.cloud import BackendServiceRef, Change, Create, Delete, Patch, Resource, Write
from negsync.model.errors import CloudError, Fault

R = TypeVar("R")

TIMEOUT = 30.0


@dataclass(frozen=True)
class Operation:
    name: str
    resource: Resource
    done: bool
    error: CloudError | None = None

    @classmethod
    def of(cls, wire: WireOperation, resource: Resource) -> "Operation":
        error = None
        if wire.error is not None or wire.http_error_status_code >= 400:
            details = wire.error.errors if wire.error else []
            message = "; ".join(detail.message for detail in details)
            error = classify(wire.http_error_status_code, (detail.code for detail in details), message)
        return cls(wire.name, resource, wire.status == "DONE", error)


def scope_of(resource: Resource) -> str:
    if isinstance(resource, BackendServiceRef):
        return f"regions/{resource.region}" if resource.region else "global"
    return f"zones/{resource.zone}"


def path_of(resource: Resource) -> str:
    collection = "backendServices" if isinstance(resource, BackendServiceRef) else "networkEndpointGroups"
    return f"{scope_of(resource)}/{collection}/{resource.name}"


class ComputeClient:
    def __init__(self, endpoint: str, project: str, credentials: Credentials | None) -> None:
        self.project = project
        self._endpoint = endpoint
        self._credentials = credentials
        self._transport = Transport(endpoint, credentials)
        self._negs: Any = None
        self._loading = threading.Lock()

    def load_sdk(self) -> None:
        """Only creates and deletes need the SDK, which takes 60 MiB and as long to import as all the rest.

        So a replica that stands by never loads it, and a leader that has restarted catches up first.
        """
        with self._loading:
            if self._negs is None:
                from negsync.compute import sdk

                self._negs = sdk.neg_client(self._endpoint, self._transport)

    def authorize(self) -> None:
        """Separate from the calls, so that a slow token exchange comes before the Lease is checked."""
        if self._credentials:
            self._credentials.refresh()

    def call(
        self,
        reply: type[R],
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        timeout: float = TIMEOUT,
    ) -> R:
        """`path` is below the project, or starts with `projects/`."""
        path = path if path.startswith("projects/") else f"projects/{self.project}/{path}"
        with self._transport_errors():
            url = f"{self._endpoint}/compute/v1/{path}"
            data = None if body is None else msgspec.json.encode(body)
            response = self._transport.request(method, url, params=query, data=data, timeout=timeout)
            return msgspec.json.decode(response.content, type=reply)

    def send(self, write: Write, request_id: str) -> Operation:
        """For a create or a delete, `load_sdk` must have been called."""
        path, query = path_of(write.resource), {"requestId": request_id}
        if isinstance(write, Change):
            endpoints = [{"ipAddress": ip, "port": port} for ip, port in sorted(write.endpoints)]
            path += f"/{write.verb}NetworkEndpoints"
            wire = self.call(WireOperation, "POST", path, query, {"networkEndpoints": endpoints})
        elif isinstance(write, Patch):
            body = {"fingerprint": write.before.fingerprint, "backends": list(write.backends)}
            wire = self.call(WireOperation, "PATCH", path, query, body)
        else:
            with self._transport_errors():
                operation = self._create_or_delete(write, request_id)
                fields = MessageToDict(type(operation).pb(operation))
                wire = msgspec.convert({"name": ""} | fields, WireOperation)
        if not wire.name:
            raise CloudError(Fault.UNAVAILABLE, "the Compute API answered with no operation")
        return Operation.of(wire, write.resource)

    def _create_or_delete(self, write: Create | Delete, request_id: str) -> Any:
        neg, (zone, name) = write.neg, write.resource
        request: dict[str, Any] = {"project": self.project, "zone": zone, "request_id": request_id}
        if isinstance(write, Delete):
            return self._negs.delete_unary(
                request | {"network_endpoint_group": name}, retry=None, timeout=TIMEOUT
            )
        request["network_endpoint_group_resource"] = {
            "name": name,
            "description": neg.description,
            "network": neg.network,
            "network_endpoint_type": neg.type,
        }
        return self._negs.insert_unary(request, retry=None, timeout=TIMEOUT)

    @contextmanager
    def _transport_errors(self) -> Iterator[None]:
        # The causes are named by type: their texts hold object addresses, and would differ each time.
        try:
            yield
        except (OSError, urllib3.exceptions.HTTPError) as error:
            message = f"cannot reach {self._endpoint} ({type(error).__name__})"
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                message += "; if a private CA signs its certificate, name that CA's file in SSL_CERT_FILE"
            raise CloudError(Fault.UNAVAILABLE, message) from error
        except (msgspec.DecodeError, ParseError, UnicodeError) as error:
            raise CloudError(
                Fault.UNAVAILABLE, f"{self._endpoint} sent a reply that is unreadable"
            ) from error
