"""The base class of subscriptions, and the updates that they yield."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Generic, Literal, Self, TypeVar

from negsync.model.cloud import Endpoint

U = TypeVar("U")


class Subscription(ABC, Generic[U]):
    """It has one reader. Updates are worked out on request, so a slow reader gets fewer and delays no one."""

    def __init__(self) -> None:
        self._changed = threading.Event()
        self._changed.set()
        self._closed = False
        self._stops: list[Callable[[], None]] = []

    def poll(self, timeout: float | None = 0) -> list[U]:
        """What has changed since the last call. It waits up to `timeout` seconds, or with None for good."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while self._changed.wait(timeout):
            self._changed.clear()
            if self._closed:
                self._changed.set()
                break
            if updates := self._diff():
                return updates
            if deadline is not None and (timeout := deadline - time.monotonic()) <= 0:
                break
        return []

    def close(self) -> None:
        """May be called from any thread. It ends the iteration."""
        self._closed = True
        self._changed.set()
        for stop in self._stops:
            stop()

    def __iter__(self) -> Iterator[U]:
        while not self._closed:
            yield from self.poll(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _wake(self, *cause: object) -> None:
        self._changed.set()

    @abstractmethod
    def _diff(self) -> list[U]: ...


@dataclass(frozen=True, order=True)
class Address:
    ip: str
    port: int
    zone: str = ""
    zone_hints: tuple[str, ...] = ()
    hostname: str = ""
    # "namespace/name", or empty.
    pod: str = ""
    # The rest is filled in only by a `Cluster` with `details`. The owner is such as "Deployment/web".
    owner: str = ""
    # Linkerd's: a remote gateway's identity, the authority to ask it for, and whether the port is opaque.
    identity: str = ""
    authority: str = ""
    opaque: bool = False


@dataclass(frozen=True)
class Update:
    """`add` also restates an address whose details have changed."""

    event: Literal["add", "remove", "no-endpoints"]
    addresses: tuple[Address, ...] = ()
    # With `no-endpoints`: whether there is such a Service, or any pod at the address.
    exists: bool = field(default=True, kw_only=True)
    # With `no-endpoints`: the live pods that claim the one address.
    conflict: tuple[str, ...] = field(default=(), kw_only=True)


class AddressStream(Subscription[Update]):
    """Turns successive sets of addresses into updates. Additions go first, to avoid a moment with none."""

    def __init__(self) -> None:
        super().__init__()
        self._published: dict[Endpoint, Address] = {}
        self._published_empty: Update | None = None

    def _publish(self, now: dict[Endpoint, Address], if_empty: Update) -> list[Update]:
        before, self._published = self._published, now
        added = sorted(address for endpoint, address in now.items() if before.get(endpoint) != address)
        removed = sorted(address for endpoint, address in before.items() if endpoint not in now)
        updates = [
            update
            for update in (Update("add", tuple(added)), Update("remove", tuple(removed)))
            if update.addresses
        ]
        empty = None if now else if_empty
        if empty and empty != self._published_empty:
            updates.append(empty)
        self._published_empty = empty
        return updates
