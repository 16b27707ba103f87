"""Compute calls that keep to the rate limit, are counted, are briefly retried, and read to the last page."""

import copy
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Self, TypeVar

import tenacity

from negsync.compute import wire
from negsync.compute.client import ComputeClient, Operation, path_of, scope_of
from negsync.compute.errors import TokenRefusedError
from negsync.compute.rate_limiter import CallKind, RateLimiter
from negsync.model.cloud import (
    EVERY_BACKEND_SERVICE,
    Backend,
    BackendService,
    BackendServiceRef,
    Endpoint,
    Neg,
    NegRef,
    Write,
    neg_of,
)
from negsync.model.errors import CloudError, Fault
from negsync.runtime.clock import Backoff, Clock
from negsync.runtime.metrics import Metrics

R = TypeVar("R")
P = TypeVar("P", bound=wire.Page)

_ATTEMPTS = 3
# A list of 250,000 items is far beyond any quota.
_MOST_PAGES = 500
# A page may be empty, and then its token may be the one that it was asked for with.
_MOST_TOKEN_REPEATS = 10
_METHODS = {"create": "insert", "patch": "patchBackendService"}


class WithdrawnError(Exception):
    """A write was given up because it is no longer allowed. `sent` is True if an earlier attempt was made."""

    def __init__(self, sent: bool) -> None:
        self.sent = sent


class Compute:
    def __init__(self, client: ComputeClient, limiter: RateLimiter, clock: Clock, metrics: Metrics) -> None:
        self.client = client
        self.limiter = limiter
        self._clock = clock
        self._metrics = metrics
        self._wait_for_turn: Callable[[CallKind, str], None] = limiter.acquire
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            wait=lambda state: Backoff(state.attempt_number - 1).failed(clock, 1.0, 0.1).left(clock),
            sleep=clock.sleep,
            reraise=True,
        )

    def paced_by(self, wait_for_turn: Callable[[CallKind, str], None]) -> Self:
        """A copy that calls `wait_for_turn`, which must see to the rate limit, before each request.

        It gets the request's kind and path.
        """
        paced = copy.copy(self)
        paced._wait_for_turn = wait_for_turn
        return paced

    def list_negs(self, zone: str) -> list[Neg]:
        pages = self._pages("list", wire.NegPage, "GET", f"zones/{zone}/networkEndpointGroups")
        return [neg.in_zone(zone) for page in pages for neg in page.items]

    def list_all_negs(self) -> tuple[list[Neg], bool]:
        """The zonal NEGs of the whole project, and whether every zone answered."""
        scopes, unknown = self._aggregated("aggregatedList", "aggregated/networkEndpointGroups")
        negs = [
            neg.in_zone(scope.removeprefix("zones/"))
            for scope, found in scopes
            if scope.startswith("zones/")
            for neg in found.network_endpoint_groups
        ]
        return negs, not unknown

    def list_backends(self) -> tuple[dict[BackendServiceRef, tuple[Backend, ...]], list[str]]:
        """The entries of the project's backend services, and the scopes that did not answer.

        Nothing is known of the backend services in those scopes, so a NEG may be in one that is not listed.
        """
        scopes, unknown = self._aggregated("listBackendServices", "aggregated/backendServices")
        listed: dict[BackendServiceRef, tuple[Backend, ...]] = {
            BackendServiceRef(service.name, scope.partition("/")[2]): service.backends
            for scope, found in scopes
            for service in found.backend_services
        }
        return listed, unknown

    def list_open_detaches(self, zone: str) -> dict[NegRef, set[str]]:
        """The names of each NEG's unfinished detach operations, whoever began them."""
        path, query = f"zones/{zone}/operations", {"filter": "status != DONE"}
        detaches: dict[NegRef, set[str]] = {}
        for page in self._pages("listOperations", wire.OperationPage, "GET", path, query):
            for each in page.items:
                if each.operation_type.lower() == "detachnetworkendpoints":
                    neg = NegRef(zone, each.target_link.rpartition("/")[2])
                    detaches.setdefault(neg, set()).add(each.name)
        return detaches

    def list_zones(self, region: str) -> list[str]:
        pages = self._pages("listZones", wire.ZonePage, "GET", f"regions/{region}/zones")
        return sorted(zone.name for page in pages for zone in page.items)

    def list_subnets(self, network: str) -> tuple[list[wire.Subnet], bool]:
        """The subnets of every network in that network's project, and whether every region answered."""
        path = network.partition("/global/")[0] + "/aggregated/subnetworks"
        scopes, unknown = self._aggregated("listSubnetworks", path)
        return [subnet for _, found in scopes for subnet in found.subnetworks], not unknown

    def get_routing_mode(self, network: str) -> str | None:
        found = self._find("getNetwork", wire.WireNetwork, network)
        return found.routing_config.routing_mode if found else None

    def get_neg_quota(self, region: str) -> wire.Quota | None:
        found = self._find("getRegion", wire.WireRegion, f"regions/{region}")
        return found.neg_quota if found else None

    def get_neg(self, ref: NegRef) -> Neg | None:
        found = self._unless_missing("get", path_of(ref), lambda: self.client.get_neg(ref))
        return found.in_zone(ref.zone) if found else None

    def get_backend_service(self, ref: BackendServiceRef) -> BackendService | None:
        if ref == EVERY_BACKEND_SERVICE:
            listed, unreachable = self.list_backends()
            if unreachable:
                raise CloudError(Fault.UNAVAILABLE, f"{unreachable[0]} did not answer")
            members = {
                each: frozenset(filter(None, map(neg_of, entries))) for each, entries in listed.items()
            }
            return BackendService("", tuple(chain(*listed.values())), members=members)
        found = self._find("getBackendService", wire.WireBackendService, path_of(ref))
        if found is None:
            return None
        drain = found.connection_draining.draining_timeout_sec
        return BackendService(found.fingerprint, tuple(found.backends), drain)

    def list_endpoints(self, neg: Neg) -> dict[Endpoint, tuple[str, ...]]:
        """Each endpoint, with the health states that load balancers show for it."""
        path = path_of(neg.ref) + "/listNetworkEndpoints"
        body = {"healthStatus": "SHOW"}
        members = {}
        for page in self._pages("listEndpoints", wire.EndpointPage, "POST", path, body=body):
            members.update(page.members(neg.default_port))
        return members

    def send(self, write: Write, allowed: Callable[[], bool], request_id: str | None = None) -> Operation:
        """Asks `allowed` as the last thing before each attempt. All attempts share one request ID."""
        request = self.client.prepare(write, request_id or str(uuid.uuid4()))
        sent = False
        unanswered: CloudError | None = None

        def attempt() -> Operation:
            nonlocal sent, unanswered
            if not allowed():
                raise WithdrawnError(sent)
            sent = True
            try:
                return request()
            except CloudError as error:
                unanswered = error if error.fault is Fault.UNAVAILABLE else unanswered
                raise

        try:
            return self._call(_METHODS.get(write.verb, write.verb), "write", path_of(write.resource), attempt)
        except CloudError as error:
            # Google refused the retry without reading it, so the first attempt may still have been applied.
            if unanswered and error.fault in (Fault.THROTTLED, Fault.DENIED, Fault.BUSY):
                raise unanswered from error
            raise

    def wait(self, operation: Operation) -> Operation:
        """May return before the operation is done."""
        path = f"{scope_of(operation.resource)}/operations/{operation.name}/wait"
        return self._call("wait", "read", path, lambda: self.client.get_operation(operation, wait=True))

    def get_operation(self, operation: Operation) -> Operation:
        path = f"{scope_of(operation.resource)}/operations/{operation.name}"
        return self._call(
            "getOperation", "read", path, lambda: self.client.get_operation(operation, wait=False)
        )

    def _find(self, method: str, reply: type[R], path: str) -> R | None:
        return self._unless_missing(method, path, lambda: self.client.call(reply, "GET", path))

    def _unless_missing(self, method: str, path: str, request: Callable[[], R]) -> R | None:
        try:
            return self._call(method, "read", path, request)
        except CloudError as error:
            if error.fault is Fault.NOT_FOUND:
                return None
            raise

    def _aggregated(self, method: str, path: str) -> tuple[list[tuple[str, wire.Scope]], list[str]]:
        """Each scope's name and contents, and the names of the scopes that did not answer."""
        # Without this parameter, one zone or region that is down fails a list of the whole project.
        pages = list(self._pages(method, wire.AggregatedPage, "GET", path, {"returnPartialSuccess": "true"}))
        scopes = [scope for page in pages for scope in page.items.items()]
        return scopes, sorted({scope for page in pages for scope in page.unknown_scopes()})

    def _pages(
        self,
        method: str,
        reply: type[P],
        verb: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
    ) -> Iterator[P]:
        """Only a missing token ends a list: a page may be short, or empty."""
        paging = {"maxResults": "500", **(query or {})}
        seen = Counter[str]()
        for _ in range(_MOST_PAGES):
            page = self._call(method, "read", path, lambda: self.client.call(reply, verb, path, paging, body))
            if page.is_unreachable and not page.unknown_scopes():
                raise CloudError(Fault.UNAVAILABLE, f"Google could not reach all of {path}")
            yield page
            if not (token := page.next_page_token):
                return
            if seen[token] >= _MOST_TOKEN_REPEATS:
                raise CloudError(Fault.UNAVAILABLE, f"the list of {path} keeps repeating a page token")
            seen[token] += 1
            paging["pageToken"] = token
        raise CloudError(Fault.UNAVAILABLE, f"the list of {path} did not end within {_MOST_PAGES} pages")

    def _call(self, method: str, kind: CallKind, path: str, request: Callable[[], R]) -> R:
        def attempt() -> R:
            self._wait_for_turn(kind, path)
            try:
                self.client.authorize()
                result = request()
            except CloudError as error:
                self._metrics.compute_requests.labels(method, error.fault).inc()
                self.limiter.note(kind, path, error)
                raise
            self._metrics.compute_requests.labels(method, "ok").inc()
            self.limiter.note(kind, path, None)
            return result

        return self._retrying(attempt)


def may_use_negs_of(scope: str, zone: str) -> bool:
    """Whether a backend service in that scope could hold a NEG of that zone."""
    return not scope.startswith("regions/") or scope == f"regions/{zone.rpartition('-')[0]}"


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, TokenRefusedError) or (
        isinstance(error, CloudError) and error.fault is Fault.UNAVAILABLE
    )
