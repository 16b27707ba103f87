"""The way of one request: log, faults, quota and permission, then its handler.

Safe to call from any thread. The same seed, calls and clock readings give the same replies. Nothing happens
between calls: each one first finishes whatever the clock has made due.
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from negsync.sandbox.emulator import errors
from negsync.sandbox.emulator.behaviour import Behaviour, Transport
from negsync.sandbox.emulator.by_hand import ByHand
from negsync.sandbox.emulator.calls import (
    WRITES,
    Call,
    LoggedRequest,
    Method,
    Reply,
    endpoints_as_sent,
    route,
)
from negsync.sandbox.emulator.errors import ApiError, Json
from negsync.sandbox.emulator.faults import (
    Delay,
    Effect,
    Faults,
    HttpError,
    NotJson,
    OperationError,
    ReplyLost,
    SlowOperation,
    injected_error,
)
from negsync.sandbox.emulator.resources import backend_services, endpoints, locations, negs, regional_lists
from negsync.sandbox.emulator.resources.operations import Operations
from negsync.sandbox.emulator.state import Cloud, Shared

DEFAULT_PROJECT = "demo-project"
DEFAULT_ZONES = ("us-central1-a", "us-central1-b", "us-central1-c")
_FIXED_EPOCH = 1_767_225_600.0  # 2026-01-01, so that timestamps repeat on a fake clock.

_READERS: dict[Method, Callable[[Cloud, Call], Json]] = {
    Method.GET: negs.get,
    Method.LIST: negs.list_zone,
    Method.AGGREGATED_LIST: negs.list_all_zones,
    Method.LIST_ENDPOINTS: endpoints.list_endpoints,
    Method.GET_BACKEND_SERVICE: backend_services.get,
    Method.LIST_BACKEND_SERVICES: regional_lists.backend_services,
    Method.LIST_ZONES: locations.list_zones,
    Method.GET_ZONE: locations.get_zone,
    Method.GET_REGION: locations.get_region,
    Method.GET_NETWORK: locations.get_network,
    Method.LIST_SUBNETWORKS: regional_lists.subnetworks,
}
_WRITERS: dict[Method, Callable[[Cloud, Operations, Call], Json]] = {
    Method.INSERT: negs.insert,
    Method.DELETE: negs.delete,
    Method.ATTACH: endpoints.attach,
    Method.DETACH: endpoints.detach,
    Method.PATCH_BACKEND_SERVICE: backend_services.patch,
}


class Emulator:
    """One project. It passes a request for another project on to that one, so any of them can be served."""

    def __init__(
        self,
        clock: Callable[[], float] = time.monotonic,
        project: str = DEFAULT_PROJECT,
        zones: Iterable[str] = DEFAULT_ZONES,
        seed: int = 0,
        *,
        networks: Iterable[str] = ("default",),
        log_size: int = 100_000,
        beside: "Emulator | None" = None,
    ) -> None:
        """`beside` is for `add_project`."""
        self._projects: dict[str, Emulator] = beside._projects if beside else {}
        if project in self._projects:
            raise ValueError(f"Project {project} exists already.")
        self.project = project
        self.zones = tuple(zones)
        self._clock = clock
        self._seed = seed
        # Reentrant, so that `on_request` can use `by_hand` and `faults`.
        self._lock: threading.RLock = beside._lock if beside else threading.RLock()
        epoch = time.time() if clock is time.monotonic else _FIXED_EPOCH
        shared = beside._cloud.shared if beside else Shared()
        self._cloud: Cloud = Cloud(project, self.zones, clock(), epoch, seed, shared)
        self._operations = Operations(self._cloud)
        self._log: deque[LoggedRequest] = deque(maxlen=log_size)
        self._quota_minute = 0.0
        self._quota_used: Counter[bool] = Counter()  # Keyed by whether the calls were writes.
        self.faults = Faults(self._lock)
        self.by_hand = ByHand(self._current)
        # Called before each request is applied. What it raises comes out of `handle`.
        self.on_request: Callable[[LoggedRequest], None] | None = None
        for network in networks:
            self.by_hand.create_network(network)
        self._projects[project] = self

    def add_project(
        self, project: str, zones: Iterable[str] | None = None, *, networks: Iterable[str] = ("default",)
    ) -> "Emulator":
        """It starts with the default `Behaviour`, and with this project's zones unless others are given."""
        with self._lock:
            seed = self._seed + len(self._projects)
            return Emulator(self._clock, project, zones or self.zones, seed, networks=networks, beside=self)

    def in_project(self, project: str) -> "Emulator":
        if project not in self._projects:
            raise ValueError(f"There is no project {project}.")
        return self._projects[project]

    @property
    def projects(self) -> list[str]:
        return list(self._projects)

    def owner_of(self, path: str) -> "Emulator":
        """The project that the path names. This one logs and answers for a project that was not added."""
        return self._projects.get(path.partition("projects/")[2].partition("/")[0], self)

    @property
    def behaviour(self) -> Behaviour:
        return self._cloud.behaviour

    @behaviour.setter
    def behaviour(self, behaviour: Behaviour) -> None:
        with self._current() as cloud:
            cloud.behaviour = behaviour

    def handle(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Json | None = None,
        token: str = "",
    ) -> Reply:
        """Answer one request, whose path starts with /compute/v1/. Never blocks, even for `wait`."""
        call = route(method, path, query or {}, body or {})
        if call is None:
            return Reply(404, "Not Found")
        return self.owner_of(path)._handle(call, token)

    def _handle(self, call: Call, token: str) -> Reply:
        with self._lock:
            self._cloud.advance(self._clock())
            request = self._describe(call)
            request.token = token
            self._log.append(request)
            if self.on_request is not None:
                self.on_request(request)
            reply = self._answer(call, request, self.faults.take(request) or self._transport_fault())
            request.status = reply.status
            return reply

    def requests(self, method: Method | str | None = None) -> list[LoggedRequest]:
        """The log, oldest first."""
        wanted = None if method is None else Method(method)
        with self._lock:
            return [request for request in self._log if wanted in (None, request.method)]

    def writes(self) -> list[LoggedRequest]:
        return [request for request in self.requests() if request.is_write]

    def clear_requests(self) -> list[LoggedRequest]:
        """Empty the log and return what it held, so that no request slips between a read and a clear."""
        with self._lock:
            cleared = list(self._log)
            self._log.clear()
            return cleared

    def advance(self) -> None:
        """Catch up with the clock. Needed only to release a blocked `wait` after moving a fake clock."""
        with self._lock:
            self._cloud.shared.advance(self._clock())

    def follow(self, operation_path: str, wake: Callable[[], None]) -> tuple[Reply, float | None]:
        """For a blocking `wait`: the operation now, and the seconds until it next changes (None once done).

        `wake` is called when the operation finishes. This is not a request, and is not logged.
        """
        owner = self.owner_of(operation_path)
        with owner._current() as cloud:
            try:
                operation = owner._operations.get(operation_path)
            except ApiError as error:
                return Reply(error.status, error.as_body()), None
            if operation.done:
                return Reply(200, operation.fields), None
            operation.watchers.add(wake)
            return Reply(200, operation.fields), operation.next_step_at - cloud.now

    @contextmanager
    def _current(self) -> Iterator[Cloud]:
        with self._lock:
            self._cloud.advance(self._clock())
            yield self._cloud

    def _describe(self, call: Call) -> LoggedRequest:
        name = call.name
        if call.method is Method.INSERT:
            name = str(call.body.get("name", ""))
        elif call.method in (Method.WAIT, Method.GET_OPERATION):
            operation = self._operations.by_path.get(call.path)
            name = operation.target_name if operation else ""
        sent = endpoints_as_sent(call.body)
        return LoggedRequest(self._cloud.now, call.method, call.zone, name, sent, call.method in WRITES)

    def _transport_fault(self) -> Effect | None:
        behaviour, random = self._cloud.behaviour, self._cloud.random
        if behaviour.transport == Transport.RELIABLE or random.random() >= behaviour.transport_fault_rate:
            return None
        if behaviour.transport == Transport.REPLY_LOST:
            return ReplyLost()
        return random.choice((NotJson(502, applied=True), NotJson(503)))

    def _answer(self, call: Call, request: LoggedRequest, effect: Effect | None) -> Reply:
        match effect:
            case HttpError(kind):
                error = injected_error(kind, call, request)
                return Reply(error.status, error.as_body())
            case NotJson(status, applied):
                if applied:
                    self._apply(call)
                return Reply(status, f"<html><title>Error {status} (Server Error)</title></html>")
            case ReplyLost():
                self._apply(call)
                return Reply(0, "")
            case Delay(seconds):
                return self._apply(call)._replace(delay=seconds)
            case OperationError(kind, with_http_status):
                call.failure = injected_error(kind, call, request)
                call.omit_http_status = not with_http_status
            case SlowOperation(seconds):
                call.extra_latency = seconds
        return self._apply(call)

    def _apply(self, call: Call) -> Reply:
        cloud, operations = self._cloud, self._operations
        try:
            self._admit(call)
            if call.method in _READERS:
                return Reply(200, _READERS[call.method](cloud, call))
            if call.method is Method.LIST_OPERATIONS:
                return Reply(200, operations.list_zone(call))
            if call.method in _WRITERS:
                earlier = operations.admit(call)
                fields = earlier.fields if earlier else _WRITERS[call.method](cloud, operations, call)
                return Reply(200, dict(fields))
            operation = operations.get(call.path)
        except ApiError as error:
            return Reply(error.status, error.as_body())
        blocks = (
            call.method is Method.WAIT and not operation.done and not cloud.behaviour.wait_returns_at_once
        )
        return Reply(200, dict(operation.fields), blocks_on=operation.path if blocks else None)

    def _admit(self, call: Call) -> None:
        behaviour = self._cloud.behaviour
        if call.zone:
            unreachable = call.zone in behaviour.unreachable_zones and call.method is not Method.GET_ZONE
        else:
            unreachable = call.region in behaviour.unreachable_regions
        if behaviour.down or unreachable:
            raise errors.unavailable()
        if call.project != self.project and not self._reads_shared_vpc(call):
            raise errors.not_found(f"projects/{call.project}")
        is_write = call.method in WRITES
        limit = behaviour.writes_per_minute if is_write else behaviour.reads_per_minute
        if limit is not None:
            minute = self._cloud.now // 60
            if minute != self._quota_minute:
                self._quota_minute = minute
                self._quota_used.clear()
            if self._quota_used[is_write] >= limit:
                raise errors.rate_limited()
            self._quota_used[is_write] += 1
        if call.permission in behaviour.denied_permissions:
            raise errors.forbidden(call.permission, call.path)

    def _reads_shared_vpc(self, call: Call) -> bool:
        """A host project that was not added has nothing but its networks and subnets."""
        is_host = any(path.startswith(f"projects/{call.project}/") for path in self._cloud.networks)
        return is_host and call.method in (Method.GET_NETWORK, Method.LIST_SUBNETWORKS)
