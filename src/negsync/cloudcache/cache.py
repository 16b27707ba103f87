"""`CloudCache`: the only code that changes what is known about the cloud.

It has one method for each thing that can happen. Each takes the lock for a moment and does no I/O. Everyone
else gets immutable snapshots. A write starts only if its entry is still as its plan saw it, so two plans
can never start the same write, although planning holds no lock.
"""

import threading
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence, Set

from msgspec.structs import replace

from negsync.annotations.marker import own_marker
from negsync.cloudcache import after_reads, after_writes, failures, unseen_drains
from negsync.cloudcache.after_writes import S, doubted
from negsync.cloudcache.entries import Entries, Topic, Wake
from negsync.cloudcache.failures import SLOW_RETRY
from negsync.cloudcache.list_merger import ListMerger
from negsync.compute.errors import holder_of
from negsync.config.cluster import ClusterConfig
from negsync.model.cloud import (
    BackendService,
    BackendServiceRef,
    Change,
    Create,
    Delete,
    Endpoint,
    Neg,
    NegRef,
    Resource,
    Verb,
    Write,
    capacity_of,
)
from negsync.model.errors import CloudError, Fault
from negsync.model.objects import Key
from negsync.plan.observed import (
    DRAINING_AFTER,
    BackendState,
    Coverage,
    Freshness,
    NegState,
    ObservedState,
    PendingOperation,
    PendingRead,
    ResourceState,
)
from negsync.plan.result import Plan, Step
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.metrics import Metrics

# The least time between lists of a NEG while a write with an unknown result may still take effect.
_RECHECK = 10.0
# After a routine list that shows what was expected, the plan waits this long for the Service's other lists.
_AFTER_NO_NEWS = 0.25
# A backend service has no size to compare, so each check is a read of its own, and they are rarer.
_DRIFT_PERIODS_PER_BACKEND_READ = 2


class CloudCache:
    def __init__(self, config: ClusterConfig, clock: Clock, metrics: Metrics, wake: Wake) -> None:
        self.config = config
        self.coverage = Coverage(since=clock.now())
        self._clock = clock
        self._metrics = metrics
        self._lock = threading.RLock()
        self._entries = Entries(wake, clock)
        self._lists = ListMerger(self._entries)

    # Snapshots and subscriptions.

    def observe(
        self,
        names: Set[str],
        backends: Set[BackendServiceRef] = frozenset(),
        made_for: Key | None = None,
        subscriber: Hashable = None,
        with_peers: bool = False,
    ) -> ObservedState:
        """Adds the NEGs that were made for that Service, and the backend services that hold any NEG.

        A backend service shows the failed PATCH of that subscriber only. `with_peers` adds the other NEGs of
        each backend service in which one of these NEGs has some capacity.
        """
        entries = self._entries
        with self._lock:
            made = {ref.name for ref in entries.made_for.get(made_for, ())} if made_for else set()
            negs = {name: entries.negs.get(name, {}) for name in names | made}
            holders = {each.holder for zones in negs.values() for each in zones.values() if each.holder}
            found = {ref: entries.backend_for(subscriber, ref) for ref in backends | holders}
            peers: dict[NegRef, NegState] = {}
            for service in (each.service for each in found.values() if with_peers and each.service):
                if any(ref.name in negs and capacity_of(entry) for ref, entry in service.negs.items()):
                    peers |= {ref: entries.neg(ref) for ref in service.negs if ref.name not in negs}
            return ObservedState(self.coverage, negs, found, made, made_for, peers)

    def neg(self, ref: NegRef) -> NegState:
        with self._lock:
            return self._entries.neg(ref)

    def state(self, ref: Resource) -> ResourceState:
        with self._lock:
            return self._entries.get(ref)

    def all_negs(self) -> list[NegState]:
        with self._lock:
            return self._entries.all_negs()

    def subscribers(self, names: Set[str], made_for: Key) -> set[Hashable]:
        with self._lock:
            negs = self.observe(names, made_for=made_for).negs
            return {each for name in negs for each in self._entries.subscribers.get(name, ())}

    def has_negs_of(self, service: Key) -> bool:
        """Whether any NEG has this cluster's marker for that Service."""
        # This is asked of every project at each plan, so the usual answer takes no lock.
        if service not in self._entries.made_for:
            return False
        with self._lock:
            negs = (self._entries.neg(ref).neg for ref in self._entries.made_for.get(service, ()))
            return any(neg and own_marker(self.config, neg.description) for neg in negs)

    def services(self) -> list[Key]:
        """The Services that have been planned in this project, and those for which a NEG was made in it."""
        with self._lock:
            return [
                *(each for each in self._entries.topics if isinstance(each, Key)),
                *self._entries.made_for,
            ]

    def is_owned(self, name: str) -> bool:
        """Whether some Service's latest plan writes the NEGs of that name."""
        with self._lock:
            return any(self._entries.subscribers.get(name, {}).values())

    def subscribe(self, subscriber: Hashable, observed: ObservedState) -> None:
        """Wakes the subscriber whenever any of that changes, and at once if it has changed already."""
        topics: set[Topic] = {*observed.negs, *observed.backends, *filter(None, [observed.service])}
        topics.update(ref.name for ref in observed.peers)
        with self._lock:
            added = topics - self._entries.topics.get(subscriber, frozenset())
            self._entries.subscribe(subscriber, topics)
            names, backends, peers = observed.negs.keys(), observed.backends.keys(), bool(observed.peers)
            if added and self.observe(names, backends, observed.service, subscriber, peers) != observed:
                self._entries.wake(subscriber)

    def planned(self, subscriber: Hashable, plan: Plan, observed: ObservedState) -> None:
        with self._lock:
            self.subscribe(subscriber, observed)
            for name in observed.negs:
                self._entries.subscribers[name][subscriber] = name in plan.memory.owned
            for neg in plan.negs:
                state = self._entries.neg(neg.ref)
                current = state.revision == observed.neg(neg.ref).revision
                if current and state.batches and not neg.conflict:
                    self._entries.put(after_writes.pruned(state, plan.differences.get(neg.ref, frozenset())))
            for seen in observed.backends.values():
                if seen.ref in self._entries.backends:
                    self._backend_planned(subscriber, plan, seen)

    def _backend_planned(self, subscriber: Hashable, plan: Plan, seen: BackendState) -> None:
        state, queue = self._entries.backend(seen.ref), self._entries.patch_queues[seen.ref]
        patching = seen.ref in plan.differences
        reading = seen.stale and any(read.resource == seen.ref for read in plan.reads)
        queue.planned(subscriber, seen, state, waits=patching or reading or bool(seen.pending))
        if not (patching or plan.incomplete) and seen.service is state.service:
            # The subscriber's entries are as it wants them, and its plan has reported any that were restored.
            queue.failures.pop(subscriber, None)
            ours = {neg.ref for neg in plan.negs if not neg.conflict}
            found = {neg: each for neg, each in state.capacities_found.items() if neg not in ours}
            self._entries.put(replace(state, capacities_found=found))

    def retry_now(self, subscriber: Hashable, verbs: Set[Verb]) -> None:
        """Ends the subscriber's backoffs for those verbs, so that a new change is acted on at once."""
        now = self._clock.now()
        with self._lock:
            topics = self._entries.topics.get(subscriber, ())
            for state in [each for topic in topics for each in self._entries.under(topic) if each.failures]:
                self._entries.put(failures.without_backoff(state, verbs, now))
            for topic in topics if Verb.PATCH in verbs else ():
                if isinstance(topic, BackendServiceRef) and topic in self._entries.patch_queues:
                    own = self._entries.patch_queues[topic].failures
                    if subscriber in own:
                        own[subscriber] = replace(own[subscriber], retry_at=now)

    # Lists of NEGs.

    def zone_listed(self, zone: str, negs: Iterable[Neg], started: float) -> None:
        with self._lock:
            self._lists.merge(negs, lambda each: each == zone, started)
            errors = {each: error for each, error in self.coverage.errors.items() if each != zone}
            self.coverage = replace(self.coverage, zones=self.coverage.zones | {zone}, errors=errors)

    def zone_list_failed(self, zone: str, error: CloudError) -> None:
        with self._lock:
            if zone not in self.coverage.zones and error.fault is not Fault.THROTTLED:
                self.coverage = replace(self.coverage, errors={**self.coverage.errors, zone: error})

    def project_listed(
        self, negs: Iterable[Neg], complete: bool, skip: Collection[str], started: float
    ) -> None:
        """The zones in `skip` have lists of their own. A list that failed counts as empty and incomplete."""
        with self._lock:
            others = (neg for neg in negs if neg.ref.zone not in skip)
            self._lists.merge(others, lambda zone: complete and zone not in skip, started)
            self.coverage = replace(self.coverage, project_tried=True)
            if complete and not self.coverage.project:
                skipped = frozenset(self.config.zones).intersection(skip)
                self.coverage = replace(self.coverage, project=True, skipped=skipped)

    def awaiting_operations(self, zone: str) -> list[NegState]:
        """The NEGs that may have a drain which only the zone's list of operations can show."""
        negs = (state for state in self.all_negs() if state.ref.zone == zone)
        return [state for state in negs if not all(each.ended for each in state.unseen_drains)]

    def detaches_listed(self, zone: str, detaches: Mapping[NegRef, Set[str]], started: float) -> None:
        with self._lock:
            for state in self.awaiting_operations(zone):
                names = detaches.get(state.ref, frozenset())
                self._put_drains(unseen_drains.with_open_detaches(state, names, started, self._clock.now()))

    def detaches_not_listed(self, zone: str, error: CloudError) -> None:
        with self._lock:
            since, now = self.coverage.since, self._clock.now()
            for state in self.awaiting_operations(zone):
                self._put_drains(unseen_drains.with_failed_list(state, error, since, now))

    def _put_drains(self, state: NegState) -> None:
        news = state.endpoints is not None and state != self._entries.neg(state.ref)
        (self._entries.publish if news else self._entries.put)(state)

    # Reads of one resource. `begun` is what `read_started` returned.

    def read_started(self, seen: ResourceState) -> ResourceState | None:
        """Returns None if another read is under way, or has ended since the snapshot `seen`."""
        with self._lock:
            state = self._entries.get(seen.ref)
            if state.reading or state.read_at != seen.read_at:
                return None
            self._entries.put(begun := replace(state, reading=PendingRead(self._clock.now())))
            return begun

    def neg_read(self, begun: NegState, neg: Neg | None) -> None:
        with self._lock:
            if state := self._still_reading(begun):
                if neg is None and state.neg and Verb.DELETE not in state.failures:
                    state = self._drifted(state, "neg")
                same = replace(state, freshness=Freshness.STALE if neg else Freshness.FRESH)
                self._end_read(same if neg == state.neg else after_reads.with_neg(state, neg))

    def endpoints_listed(
        self,
        begun: NegState,
        members: Mapping[Endpoint, tuple[str, ...]],
        expected: Set[Endpoint],
    ) -> None:
        with self._lock:
            if before := self._still_reading(begun):
                now, period = self._clock.now(), self.config.settings.resync_period
                state = after_reads.with_members(before, members, expected, now)
                state = unseen_drains.with_endpoints_listed(state)
                if after_reads.is_drift(before, state):
                    state = self._drifted(state, "endpoints")
                if now < state.unsettled_until:
                    period = min(period, max(_RECHECK, (state.unsettled_until - now) / 4))
                # Moves and gates wait for these, and the next list is the first that cannot lag.
                if state.unsure or any(each.ended for each in state.unseen_drains):
                    period = min(period, _RECHECK)
                news = before.stale or state.endpoints != expected
                self._end_read(
                    replace(state, check_at=now + self._clock.jitter(period)), 0.0 if news else _AFTER_NO_NEWS
                )

    def backend_service_read(self, begun: BackendState, service: BackendService | None) -> None:
        period = self.config.settings.drift_period * _DRIFT_PERIODS_PER_BACKEND_READ
        with self._lock:
            if (before := self._still_reading(begun)) is None:
                return
            now, subscribers = self._clock.now(), self._entries.subscribers
            state = replace(
                after_reads.with_backend_service(before, service, now),
                failures={},
                reading=None,
                read_at=now,
                check_at=now + self._clock.jitter(period),
            )
            concerned: Iterable[Hashable] = subscribers.get(state.ref, ())
            if before.stale and before.service and service and not before.failures:
                # This read follows a PATCH, so only the Services whose backends it changed need a new plan.
                changed = after_reads.changed_entries(before.service, service)
                concerned = dict.fromkeys(
                    each for neg in sorted(changed) for each in subscribers.get(neg.name, ())
                )
            self._entries.publish_to(state, concerned)

    def read_failed(self, begun: ResourceState, error: CloudError) -> None:
        with self._lock:
            if state := self._still_reading(begun):
                state = replace(
                    self._failed(state, Verb.READ, error), reading=None, read_at=self._clock.now()
                )
                self._entries.publish(
                    doubted(state, Freshness.UNCONFIRMED) if error.fault is Fault.NOT_FOUND else state
                )

    def neg_replaced(self, ref: NegRef, neg: Neg | None) -> None:
        """The check just before a delete found another NEG of that name, or none."""
        with self._lock:
            self._entries.publish(after_reads.with_neg(self._entries.neg(ref), neg))

    # Writes.

    def writes_started(
        self, subscriber: Hashable, seen: ResourceState, steps: Sequence[Step], more: bool
    ) -> bool:
        """Returns False if the entry has changed since `seen`, or if it is another subscriber's turn.

        `more` says that some of the plan's steps had no room, so that the subscriber has to plan again.
        """
        with self._lock:
            state = self._entries.get(seen.ref)
            if current := state.revision == seen.revision:
                queues = self._entries.patch_queues
                if isinstance(state, BackendState) and not queues[state.ref].start(subscriber, state):
                    return False
                for step in steps:
                    state = after_writes.started(
                        state, step, self._clock.now(), self._clock.jitter(SLOW_RETRY)
                    )
                self._entries.revise(state)
            if more or not current:
                self._entries.wake(subscriber)
            return current

    def write_accepted(self, write: Write) -> None:
        # Plans measure a drain, and a delete that never ends, from this moment.
        self._update_operation(write, write.verb in (Verb.DETACH, Verb.DELETE), accepted=self._clock.now())

    def operation_seen(self, write: Write, until: float, age: float) -> None:
        # Only the release of an unmarked NEG waits to see that a detach is still running.
        self._update_operation(write, write.verb is Verb.DETACH and age > DRAINING_AFTER, seen_until=until)

    def write_withdrawn(self, write: Write, sent: bool) -> None:
        with self._lock:
            state, _ = after_writes.ended(self._entries.get(write.resource), write)
            self._entries.publish(after_writes.withdrawn(state, write, sent, self._clock.now()))

    def write_ended(self, write: Write, error: CloudError | None) -> None:
        with self._lock:
            state, operation = after_writes.ended(self._entries.get(write.resource), write)
            if isinstance(state, BackendState):
                self._patch_ended(state, error)
                return
            assert isinstance(state, NegState)
            state = failures.after_operation(state, operation, error, self._clock.now())
            if isinstance(write, Change):
                state = self._change_ended(state, operation, error)
            else:
                state = self._create_or_delete_ended(state, write, error)
            self._entries.publish(state)

    def _patch_ended(self, state: BackendState, error: CloudError | None) -> None:
        queue = self._entries.patch_queues[state.ref]
        writers = {queue.writer} & self._entries.subscribers.get(state.ref, {}).keys()
        if error:
            failed = self._failed(self._entries.backend_for(queue.writer, state.ref), Verb.PATCH, error)
            queue.failures |= dict.fromkeys(writers, failed.failures[Verb.PATCH])
        else:
            queue.failures.pop(queue.writer, None)
        # Even after a success, the new fingerprint has to be read.
        self._entries.publish_to(doubted(state), writers)

    def _change_ended(
        self, state: NegState, operation: PendingOperation, error: CloudError | None
    ) -> NegState:
        now = self._clock.now()
        if error is None:
            return after_writes.changed(state, operation, now)
        state = after_writes.change_failed(state, operation, error, now)
        if after_writes.is_refusal(operation.write, error):
            return after_writes.refused(state, operation, error, now, self._clock.jitter(SLOW_RETRY))
        return self._failed(state, operation.write.verb, error)

    def _create_or_delete_ended(self, state: NegState, write: Write, error: CloudError | None) -> NegState:
        if isinstance(write, Create) and error is None:
            check_at = self._clock.now() + self._clock.jitter(self.config.settings.resync_period)
            created = after_reads.with_neg(state, write.neg)
            return replace(created, endpoints=frozenset(), unseen_drains=(), check_at=check_at)
        if error is None or (isinstance(write, Delete) and error.fault is Fault.NOT_FOUND):
            self._lists.note_delete(state.ref, self._clock.now())
            return after_reads.with_neg(state, None)
        state = self._failed(state, write.verb, error)
        if error.fault is Fault.IN_USE:
            return replace(state, holder=holder_of(error, self.config.project))
        return doubted(state, Freshness.UNCONFIRMED)

    def _update_operation(self, write: Write, notify: bool, **fields: float) -> None:
        with self._lock:
            state = self._entries.get(write.resource)
            pending = tuple(
                replace(each, **fields) if each.write is write else each for each in state.pending
            )
            (self._entries.publish if notify else self._entries.put)(replace(state, pending=pending))

    def _still_reading(self, begun: S) -> S | None:
        state = self._entries.get(begun.ref)
        return state if isinstance(state, type(begun)) and state.reading is begun.reading else None

    def _end_read(self, state: ResourceState, delay: float = 0.0) -> None:
        others = {verb: each for verb, each in state.failures.items() if verb is not Verb.READ}
        self._entries.publish(replace(state, failures=others, reading=None, read_at=self._clock.now()), delay)

    def _failed(self, state: S, verb: Verb, error: CloudError) -> S:
        cap = self.config.settings.reconcile_requeue_delay_seconds
        return failures.with_failure(state, verb, error, self._clock, cap)

    def _drifted(self, state: NegState, kind: str) -> NegState:
        if not self.is_owned(state.ref.name) or self._clock.now() <= state.unsettled_until:
            return state
        self._metrics.drift.labels(kind).inc()
        log.warning("A NEG was changed by someone else", neg=str(state.ref), kind=kind)
        return replace(state, drifts=(*state.drifts[-2:], self._clock.now()))
