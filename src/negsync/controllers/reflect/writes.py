"""Writes one Service's slices to the hub, in an order that never hides an endpoint.

The hub's controller acts on every state that it sees. So no write takes away something that the hub shows and
should go on showing, unless another slice shows it too. That holds wherever the writes fail or stop.
"""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from typing import NamedTuple

from negsync.controllers.reflect import slices
from negsync.controllers.reflect.hub import Hub
from negsync.controllers.reflect.plan import Plan
from negsync.endpoints.readiness import Readiness, readiness_of
from negsync.kube.lease import Term
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.objects import Key, Slice, SlicePort


class Listing(NamedTuple):
    """A slice lists this address on this port, in this state or a better one."""

    address: str
    port_name: str
    port: int | None
    state: Readiness


# A ready endpoint has a listing in each lesser state too, so that turning ready only adds, and turning
# unready only removes. GONE stands for being listed at all.
_STATES = {
    Readiness.READY: (Readiness.READY, Readiness.SERVING, Readiness.GONE),
    Readiness.SERVING: (Readiness.SERVING, Readiness.GONE),
    Readiness.UNREADY: (Readiness.GONE,),
    Readiness.GONE: (Readiness.GONE,),
}


class Writes:
    """The writes of one reconcile."""

    def __init__(self, hub: Hub, term: Term, plan: Plan) -> None:
        self._hub = hub
        self._term = term
        self._plan = plan
        self._stored = {each.key: each for each in plan.stored}
        self._goal = {each.key: _listings(each) for each in plan.wanted}
        # What each slice in the hub is known to show, as the writes go on.
        self._shown = {each.key: _listings(each) for each in plan.stored}
        # The slices that were written or read in this reconcile. The cache may be wrong about the others.
        self._fresh: set[Key] = set()
        self._failures: list[NegsyncError] = []
        # The listings that no write may remove from the hub.
        self._needed = set[Listing]().union(*self._goal.values())
        listed = {each.address for each in self._needed}
        # Ready endpoints that a source has stopped listing altogether, by their slice in the hub.
        self._vanished = {
            each.key: {
                x for x in self._shown[each.key] if x.state is Readiness.READY and x.address not in listed
            }
            for each in plan.stored
            if slices.source_namespace(each) in plan.known
        }

    def vanished(self) -> set[Listing]:
        return set[Listing]().union(*self._vanished.values())

    def vanished_with_their_slice(self) -> set[Listing]:
        sources = set(map(slices.source_of, self._plan.wanted))
        deleted = (key for key in self._vanished if slices.source_of(self._stored[key]) not in sources)
        return set[Listing]().union(*(self._vanished[key] for key in deleted))

    def run(self, kept: Set[Listing]) -> None:
        """`kept` stays in the hub although the source lacks it. A failure is raised after the last write."""
        self._needed |= kept
        changed = [each for each in self._plan.wanted if not self._is_current(each)]
        adding = [each for each in changed if not self._goal[each.key] <= self._shown.get(each.key, set())]
        removing = [each for each in changed if self._goal[each.key] <= self._shown.get(each.key, set())]
        self._put_all(sorted(adding, key=lambda each: bool(self._dropped(each.key))))
        self._put_all(removing)
        for stale in self._stored.values():
            if stale.key not in self._goal and slices.source_namespace(stale) not in self._plan.unknown:
                self._delete(stale)
        if self._failures:
            raise self._failures[0]

    def _is_current(self, wanted: Slice) -> bool:
        return wanted.key in self._stored and slices.is_current(self._stored[wanted.key], wanted)

    def _put_all(self, pending: list[Slice]) -> None:
        while pending:
            wanted = next((each for each in pending if not self._would_hide(each.key)), pending[0])
            pending.remove(wanted)
            # No order will do if two slices swap endpoints, or if a slice has to drop a kept endpoint.
            if (hidden := self._would_hide(wanted.key)) and not self._failures:
                copy = slices.temporary_copy(self._stored[wanted.key], {each.address for each in hidden})
                self._goal[copy.key] = _listings(copy)
                self._put(copy)
            self._put(wanted)

    def _put(self, wanted: Slice) -> None:
        if self._would_hide(wanted.key):
            return
        with self._writing(wanted.key):
            cached = self._stored.get(wanted.key)
            stored = cached or self._hub.read(wanted.key)
            if stored and slices.is_current(stored, wanted):
                return
            if stored and not cached and stored.service == wanted.service:
                raise _outdated(wanted.key)
            # A slice's address type cannot be changed.
            if stored and stored.address_type != wanted.address_type and self._term.is_leading():
                self._hub.delete(stored)
                stored = None
            if self._plan.hub and self._term.is_leading():
                self._hub.apply(wanted, self._plan.hub, stored)

    def _delete(self, stale: Slice) -> None:
        if not self._would_hide(stale.key):
            with self._writing(stale.key):
                if self._term.is_leading():
                    self._hub.delete(stale)

    @contextmanager
    def _writing(self, key: Key) -> Iterator[None]:
        """Records the outcome of the write in its body, and keeps a failure for later."""
        goal = self._goal.get(key, set())
        try:
            yield
        except NegsyncError as error:
            self._failures.append(error)
            # A write that got no answer may have been made.
            self._shown[key] = self._shown.get(key, set()) & goal
            # An endpoint that could not be added may be replacing one that has vanished, so those stay.
            if any(each.state is Readiness.READY for each in goal.difference(*self._shown.values())):
                self._needed |= self.vanished()
        else:
            self._shown[key] = goal
            self._fresh.add(key)

    def _dropped(self, key: Key) -> set[Listing]:
        return self._shown.get(key, set()) - self._goal.get(key, set())

    def _would_hide(self, key: Key) -> set[Listing]:
        """The needed listings that would be in no slice once this slice is written or deleted."""
        hidden = self._dropped(key) & self._needed
        for other, shown in self._shown.items():
            if other != key and not hidden.isdisjoint(shown):
                self._confirm(other)
                hidden -= shown
        return hidden

    def _confirm(self, key: Key) -> None:
        """Reads a slice that a write relies on, because the API server checks only the written one."""
        if key not in self._fresh:
            live = self._hub.read(key)
            if live is None or live.version != self._stored[key].version:
                raise _outdated(key)
            self._fresh.add(key)


def _listings(slice: Slice) -> set[Listing]:
    ports = slice.ports or (SlicePort(),)
    return {
        Listing(address, port.name, port.port, state)
        for each in slice.endpoints
        for state in _STATES[readiness_of(each)]
        for address in each.addresses
        for port in ports
    }


def _outdated(key: Key) -> KubeError:
    return KubeError(409, f"{key} was written since this reconcile was planned")
