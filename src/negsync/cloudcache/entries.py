"""The cache's storage: the entries, and who is told when one changes. The cache's lock guards it."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Set
from typing import Protocol

from msgspec.structs import replace

from negsync.annotations.marker import made_for
from negsync.cloudcache.patch_queue import PatchQueue
from negsync.model.cloud import BackendServiceRef, NegRef, Resource, Verb
from negsync.model.objects import Key
from negsync.plan.observed import LONG_AGO, BackendState, Freshness, NegState, ResourceState
from negsync.runtime.clock import Clock

# What can be subscribed to: the NEGs of one name, a backend service, or the NEGs made for one Service.
Topic = str | BackendServiceRef | Key

# A plan covers every port of a Service, so a plan after each port's call would cost the square of their
# number. So before a subscriber plans again, it waits this long for each of its NEG names after the first.
_GATHERING_PER_NAME, _LONGEST_GATHERING = 0.004, 1.0


class Wake(Protocol):
    def __call__(self, subscriber: Hashable, delay: float = 0.0, /) -> None:
        """Asks for a new plan. The cache calls this under its lock, so it must only enqueue."""


class Entries:
    def __init__(self, wake: Wake, clock: Clock) -> None:
        self.wake = wake
        # By name, then by zone.
        # The inner mappings are replaced and never changed, so snapshots can share them.
        self.negs: dict[str, Mapping[str, NegState]] = {}
        self.backends: dict[BackendServiceRef, BackendState] = {}
        self.patch_queues = defaultdict[BackendServiceRef, PatchQueue](lambda: PatchQueue(wake, clock))
        self.made_for: dict[Key, set[NegRef]] = {}
        self.topics: dict[Hashable, Set[Topic]] = {}
        # For each topic, its subscribers, and whether each one writes the NEGs or only looks at them.
        self.subscribers: dict[Topic, dict[Hashable, bool]] = {}
        self._revisions = itertools.count(1)

    def neg(self, ref: NegRef) -> NegState:
        return self.negs.get(ref.name, {}).get(ref.zone) or NegState(ref=ref)

    def all_negs(self) -> list[NegState]:
        return [state for zones in self.negs.values() for state in zones.values()]

    def backend(self, ref: BackendServiceRef) -> BackendState:
        return self.backends.get(ref) or BackendState(ref=ref)

    def backend_for(self, subscriber: Hashable, ref: BackendServiceRef) -> BackendState:
        """The entry as that subscriber sees it: with the failure of its own last PATCH, and no other's."""
        state = self.backend(ref)
        failure = self.patch_queues[ref].failures.get(subscriber) if ref in self.patch_queues else None
        return replace(state, failures={**state.failures, Verb.PATCH: failure}) if failure else state

    def get(self, ref: Resource) -> ResourceState:
        return self.neg(ref) if isinstance(ref, NegRef) else self.backend(ref)

    def under(self, topic: Topic) -> Iterable[ResourceState]:
        if isinstance(topic, str):
            return self.negs.get(topic, {}).values()
        return (
            [self.backends[topic]] if isinstance(topic, BackendServiceRef) and topic in self.backends else []
        )

    def put(self, state: ResourceState) -> None:
        """Stores a change that makes no plan out of date."""
        if isinstance(state, BackendState):
            self.backends[state.ref] = state
        elif isinstance(state, NegState):
            if state is (before := self.neg(state.ref)):
                return
            if state.neg is not before.neg:
                self._index(before, state)
            zones = self.negs.get(state.ref.name, {})
            changed = {**zones, state.ref.zone: state}
            # Zones are kept sorted, so that a plan does not depend on which zone answered first.
            self.negs[state.ref.name] = changed if state.ref.zone in zones else dict(sorted(changed.items()))

    def revise(self, state: ResourceState) -> None:
        """Stores a change after which no write may start from an earlier snapshot of the entry."""
        self.put(replace(state, revision=next(self._revisions)))

    def publish(self, state: ResourceState, delay: float = 0.0) -> None:
        """Stores a change for which the entry's subscribers have to plan again."""
        self.revise(state)
        self.notify(state.ref.name if isinstance(state.ref, NegRef) else state.ref, delay)

    def publish_to(self, state: BackendState, subscribers: Iterable[Hashable]) -> None:
        """Like `publish`, but wakes only those subscribers, and the one whose turn it is."""
        self.revise(state)
        self.patch_queues[state.ref].advance(self.backends[state.ref])
        for subscriber in subscribers:
            self.wake(subscriber)
        if state.ref not in self.subscribers:
            self._forget(state.ref)

    def notify(self, topic: Topic, delay: float = 0.0) -> None:
        for subscriber in self.subscribers.get(topic, ()):
            # Besides its names, a Service subscribes to the NEGs that were made for it.
            gathering = _GATHERING_PER_NAME * (len(self.topics[subscriber]) - 2)
            self.wake(subscriber, max(delay, min(gathering, _LONGEST_GATHERING)))
        if topic not in self.subscribers:
            self._forget(topic)

    def subscribe(self, subscriber: Hashable, topics: Set[Topic]) -> None:
        """Replaces the subscriber's topics."""
        before = self.topics.pop(subscriber, frozenset())
        for topic in topics - before:
            self.subscribers.setdefault(topic, {})[subscriber] = False
        for topic in before - topics:
            del self.subscribers[topic][subscriber]
            if isinstance(topic, BackendServiceRef) and topic in self.backends:
                self.patch_queues[topic].leave(subscriber, self.backends[topic])
            if not self.subscribers[topic]:
                del self.subscribers[topic]
                self._forget(topic)
        if topics:
            self.topics[subscriber] = topics

    def _index(self, before: NegState, after: NegState) -> None:
        if before.neg and (service := made_for(before.neg)):
            self.made_for[service].discard(before.ref)
            if not self.made_for[service]:
                del self.made_for[service]
        if after.neg and (service := made_for(after.neg)):
            self.made_for.setdefault(service, set()).add(after.ref)
            # The Service may have lost its record of this name, and then is not subscribed to it.
            self.notify(service)

    def _forget(self, topic: Topic) -> None:
        """Nobody checks the contents of a resource that has no subscriber, so they would go stale."""
        for state in [each for each in self.under(topic) if not each.pending]:
            if isinstance(state, BackendState):
                del self.backends[state.ref]
                self.patch_queues.pop(state.ref, None)
            elif isinstance(state, NegState) and (state.neg or state.unconfirmed):
                self.put(_without_contents(state))
            elif isinstance(state, NegState):
                zones = self.negs.pop(state.ref.name)
                if others := {zone: each for zone, each in zones.items() if each is not state}:
                    self.negs[state.ref.name] = others


def _without_contents(state: NegState) -> NegState:
    return replace(
        state,
        size=state.size if state.endpoints is None else len(state.endpoints),
        freshness=Freshness.UNCONFIRMED if state.unconfirmed else Freshness.FRESH,
        endpoints=None,
        health={},
        health_at=LONG_AGO,
        reading=None,
        batches={},
        drifts=(),
        unsure=frozenset(),
        unsettled_until=LONG_AGO,
    )
