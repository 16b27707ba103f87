"""Leader election on a Lease, by client-go's rules, so that it can contend with Go controllers.

A holder acts only until `renew_deadline` after the start of its last successful renewal. Others wait for
the holder's own lease duration from when they last saw the Lease change. Both are measured on monotonic
clocks, so wall clocks need not agree. A write that has already left the process cannot be called back.
"""

import socket
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from negsync.kube.client import KubeClient
from negsync.kube.credentials import own_namespace
from negsync.model.errors import KubeError, NegsyncError, suppress_status
from negsync.model.objects import Key
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log

LEASES_API = "/apis/coordination.k8s.io/v1"


@dataclass(frozen=True)
class LeaseTimings:
    duration: int = 15
    renew_deadline: float = 10.0
    retry: float = 2.0


class Term:
    """One unbroken period as the leader. A term that has ended is never resumed."""

    def __init__(self, clock: Clock, until: float = float("inf")) -> None:
        self._clock = clock
        self._until = until
        self._lock = threading.Lock()

    def is_leading(self) -> bool:
        with self._lock:
            return self._clock.now() < self._until

    def extend(self, until: float) -> bool:
        with self._lock:
            if alive := self._clock.now() < self._until:
                self._until = until
            return alive

    def end(self) -> None:
        with self._lock:
            self._until = float("-inf")


def lease_key(name: str, namespace: str) -> Key:
    return Key(namespace or own_namespace(), name)


def read_lease(client: KubeClient, key: Key, timeout: float = 30.0) -> dict[str, Any] | None:
    with suppress_status(404):
        data = client.request("GET", f"{_leases(key)}/{key.name}", timeout=timeout)
        with suppress(msgspec.DecodeError):
            if "metadata" in (lease := msgspec.json.decode(data, type=dict[str, Any])):
                return lease
        raise KubeError(0, f"the reply to a read of the Lease {key} is not a Lease")
    return None


class Elector:
    """Not thread-safe: one thread calls `attempt` every `next_attempt_in` seconds."""

    def __init__(
        self,
        client: KubeClient,
        key: Key,
        clock: Clock,
        timings: LeaseTimings,
        annotations: Mapping[str, str],
    ) -> None:
        self.key = key
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.term: Term | None = None
        # Attempts have their own schedule, and a wait inside one would delay the release at shutdown.
        self._client = client.without_waiting()
        self._clock = clock
        self._timings = timings
        self._annotations = annotations
        self._timeout = timings.renew_deadline / 3
        self._seen_spec: dict[str, Any] = {}
        self._expires = 0.0
        self._attempted = 0.0

    def attempt(self) -> None:
        """Takes or renews the Lease if it may. Afterwards `term` is the latest term, which may have ended."""
        self._attempted = started = self._clock.now()
        lease = read_lease(self._client, self.key, self._timeout)
        spec = (lease or {}).get("spec") or {}
        # If the Lease was deleted, the last known expiry still applies: its holder may still be acting.
        if lease is not None and spec != self._seen_spec:
            self._seen_spec = spec
            self._expires = self._clock.now() + (spec.get("leaseDurationSeconds") or self._timings.duration)
        holder = self._seen_spec.get("holderIdentity")
        if holder != self.identity:
            if self.term:
                self.term.end()
            if holder and self._clock.now() < self._expires:
                return
        self._write(lease, self._claim(spec))
        until = started + self._timings.renew_deadline
        if self.term is None or not self.term.extend(until):
            self.term = Term(self._clock, until)

    def next_attempt_in(self) -> float:
        """To bound the time of a takeover, there is no jitter, and no wait past the holder's expiry."""
        now = self._clock.now()
        regular = self._attempted + self._timings.retry
        return max(0.0, (min(regular, self._expires) if self._expires > now else regular) - now)

    def release(self) -> None:
        """Lets the next leader start at once. The caller has stopped writing."""
        if self.term is None:
            return
        self.term.end()
        try:
            lease = read_lease(self._client, self.key, self._timeout)
            if lease and lease.get("spec", {}).get("holderIdentity") == self.identity:
                self._write(lease, {**lease["spec"], "holderIdentity": "", "leaseDurationSeconds": 1})
        except NegsyncError as error:
            log.warning("The Lease was not released, and will expire", error=str(error))

    def _claim(self, spec: dict[str, Any]) -> dict[str, Any]:
        now = datetime.fromtimestamp(self._clock.wall(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim = {"holderIdentity": self.identity, "leaseDurationSeconds": self._timings.duration}
        if spec.get("holderIdentity") != self.identity:
            claim |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        return {**spec, **claim, "renewTime": now}

    def _write(self, lease: dict[str, Any] | None, spec: dict[str, Any]) -> None:
        """The resource version in `lease` makes this a compare-and-swap."""
        metadata: dict[str, Any] = lease["metadata"] if lease else {"name": self.key.name}
        metadata["annotations"] = {**metadata.get("annotations", {}), **self._annotations}
        body = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        method, path = (
            ("PUT", f"{_leases(self.key)}/{self.key.name}") if lease else ("POST", _leases(self.key))
        )
        self._client.request(method, path, body=body, timeout=self._timeout)
        self._seen_spec = spec


def _leases(key: Key) -> str:
    return f"{LEASES_API}/namespaces/{key.namespace}/leases"
