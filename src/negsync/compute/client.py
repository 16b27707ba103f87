"""Sends single Compute API requests, with a deadline and no retry. Every failure is a `CloudError`.

Calls about one NEG or one operation go through google-cloud-compute. The rest is raw JSON on the same
session, because the SDK takes a hundred times the CPU to decode a list, and drops the fields of a backend
service that it does not know.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

import msgspec
import urllib3

from negsync.compute.credentials import Credentials
from negsync.compute.errors import classify
from negsync.compute.session import Session, caller
from negsync.compute.wire import WireNeg, WireOperation
from negsync.model.cloud import BackendServiceRef, NegRef, Patch, Resource, Write
from negsync.model.errors import CloudError, Fault

if TYPE_CHECKING:
    from negsync.compute.sdk import Sdk

R = TypeVar("R")

TIMEOUT = 30.0
# Google ends a wait after two minutes.
WAIT_TIMEOUT = 130.0


@dataclass(frozen=True)
class Operation:
    name: str
    resource: Resource
    done: bool
    error: CloudError | None = None

    @classmethod
    def of(cls, wire: WireOperation, resource: Resource) -> "Operation":
        if not wire.name:
            raise CloudError(Fault.UNAVAILABLE, "the Compute API answered with no operation")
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


class Transport:
    """The connections and the SDK's clients for one endpoint. Any number of projects can share it."""

    def __init__(self, endpoint: str) -> None:
        self.session = Session(endpoint)

    @cached_property
    def sdk(self) -> "Sdk":
        """The import takes 60 MiB and most of a second, which a command that only lists need not pay."""
        from negsync.compute.sdk import Sdk

        return Sdk(self.session)


class ComputeClient:
    def __init__(self, transport: Transport, project: str, credentials: Credentials | None) -> None:
        self.transport = transport
        self.project = project
        self._endpoint = transport.session.endpoint
        self._credentials = credentials

    def for_class(self, project: str, service_account: str) -> "ComputeClient":
        """A client on the same connections. With a `service_account`, it acts as that."""
        credentials = self._credentials
        if credentials and service_account:
            credentials = credentials.impersonating(service_account, self._endpoint)
        return ComputeClient(self.transport, project, credentials)

    def authorize(self) -> None:
        """This is a separate step, so that a slow token exchange comes before the Lease is checked."""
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
        with self._calling():
            url = f"{self._endpoint}/compute/v1/{path}"
            data = None if body is None else msgspec.json.encode(body)
            response = self.transport.session.request(method, url, params=query, data=data, timeout=timeout)
            return msgspec.json.decode(response.content, type=reply)

    def get_neg(self, ref: NegRef) -> WireNeg:
        with self._calling():
            return self.transport.sdk.get_neg(self.project, ref, TIMEOUT)

    def get_operation(self, operation: Operation, wait: bool) -> Operation:
        resource, timeout = operation.resource, WAIT_TIMEOUT if wait else TIMEOUT
        with self._calling():
            reply = self.transport.sdk.get_operation(self.project, resource, operation.name, wait, timeout)
        return Operation.of(reply, resource)

    def prepare(self, write: Write, request_id: str) -> Callable[[], Operation]:
        """Builds the request now, so that nothing slow comes between the Lease check and each attempt."""
        request: Callable[[], WireOperation]
        if isinstance(write, Patch):
            path, query = path_of(write.resource), {"requestId": request_id}
            body = {"fingerprint": write.before.fingerprint, "backends": list(write.backends)}
            request = partial(self.call, WireOperation, "PATCH", path, query, body)
        else:
            request = self.transport.sdk.prepare(self.project, write, request_id, TIMEOUT)

        def send() -> Operation:
            with self._calling():
                return Operation.of(request(), write.resource)

        return send

    @contextmanager
    def _calling(self) -> Iterator[None]:
        """Gives the session this project's credentials, and turns its failures into a `CloudError`."""
        caller.set(self._credentials)
        # The causes are named by type: their texts hold object addresses, and would differ each time.
        try:
            yield
        except (OSError, urllib3.exceptions.HTTPError) as error:
            message = f"cannot reach {self._endpoint} ({type(error).__name__})"
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                message += "; if a private CA signs its certificate, name that CA's file in SSL_CERT_FILE"
            raise CloudError(Fault.UNAVAILABLE, message) from error
        except (msgspec.DecodeError, UnicodeError) as error:
            raise CloudError(
                Fault.UNAVAILABLE, f"{self._endpoint} sent a reply that is unreadable"
            ) from error
