"""Plans the membership of NEGs in backend services.

Only entries that carry this cluster's marker are ever changed or removed. The other sub-planners say which
NEGs should `Join`, `Drain` and `Leave`, and `plan_backends` makes that one PATCH for each backend service.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

from negsync.annotations.backends import Membership
from negsync.annotations.marker import Marker, own_marker, read_marker
from negsync.config.cluster import ClusterConfig
from negsync.model import keys
from negsync.model.cloud import (
    BACKENDS_PER_SERVICE,
    Backend,
    BackendServiceRef,
    NegRef,
    Patch,
    Verb,
    capacity_of,
    neg_of,
)
from negsync.model.objects import Key
from negsync.model.problems import Notice, Problem, Reason, some
from negsync.plan.calls import after_backoff, read, when_due
from negsync.plan.inputs import Context
from negsync.plan.observed import BackendState
from negsync.plan.result import Difference, Drain, Intent, Item, Join, Leave, Read, Step

_LIMITS = ("maxRate", "maxRatePerEndpoint", "maxConnections", "maxConnectionsPerEndpoint")


@dataclass
class Edits:
    """One Service's changes to one backend service, less the joins that Google would refuse."""

    joins: dict[NegRef, Join] = field(default_factory=dict)
    drains: set[NegRef] = field(default_factory=set)
    leaves: set[NegRef] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)


@dataclass(frozen=True)
class BackendView:
    """One backend service, as the Service or orphan that is being planned sees it."""

    state: BackendState
    # The entries that name a zonal NEG, and those of them that this cluster added for an observed NEG.
    negs: Mapping[NegRef, Backend]
    ours: Mapping[NegRef, Backend]

    @property
    def backends(self) -> tuple[Backend, ...]:
        return self.state.service.backends if self.state.service else ()

    @property
    def unread(self) -> bool:
        """One that negsync may not read is not waited for. A refused delete shows whether it holds a NEG."""
        failure = self.state.failures.get(Verb.READ)
        return not self.state.ever_read and not (failure and failure.lasting)

    @property
    def settled(self) -> bool:
        return not (self.state.pending or self.unread or (self.state.stale and self.state.ever_read))

    def is_draining(self, neg: NegRef) -> bool:
        return neg in self.ours and _saved_capacity(self.ours[neg]) is not None

    def may_hold(self, neg: NegRef) -> bool:
        """Whether negsync has yet to take the NEG out of this backend service, or cannot tell yet."""
        return neg in self.ours or not self.settled

    def has_taken(self, negs: Iterable[NegRef]) -> bool:
        """Whether it holds some of these NEGs, and all of them that its region allows."""
        allowed = {neg for neg in negs if self.state.ref.reaches(neg.zone)}
        return bool(allowed) and allowed <= self.negs.keys()

    def edits(self, items: Iterable[Item]) -> Edits:
        """What these items put into this backend service, and what they take out."""
        ref, edits = self.state.ref, Edits()
        by_membership: dict[Membership, dict[NegRef, Join]] = {}
        for item in items:
            if isinstance(item, Join) and item.membership.service == ref and ref.reaches(item.neg.zone):
                by_membership.setdefault(item.membership, {})[item.neg] = item
            elif isinstance(item, Leave) and item.backend_service == ref and item.neg in self.ours:
                (edits.drains if isinstance(item, Drain) else edits.leaves).add(item.neg)
        for joins in by_membership.values():
            self._admit(joins, edits)
        return edits

    def _admit(self, joins: Mapping[NegRef, Join], edits: Edits) -> None:
        """A port's NEGs join all together or not at all."""
        added = len({*edits.joins, *joins} - self.negs.keys()) - len(edits.leaves)
        new = joins.keys() - self.negs.keys()
        if new and (obstacle := self._obstacle(added)):
            message = f"NEG {some({neg.name for neg in new})} cannot join {self.state.ref}: {obstacle}"
            edits.problems.append(Problem(Reason.BACKEND_SERVICE, message))
            joins = {neg: each for neg, each in joins.items() if neg not in new}
        edits.joins |= joins

    def _obstacle(self, added: int) -> str | None:
        if self.state.service and self.state.service.has_instance_groups:
            return (
                "it has instance groups, and Google does not mix those with hybrid NEGs;"
                " use another backend service"
            )
        if added > 0 and len(self.backends) + added > BACKENDS_PER_SERVICE:
            return (
                f"Google allows {BACKENDS_PER_SERVICE} backends in a backend service, and each zone's NEG"
                " counts as one; use another backend service"
            )
        return None


def view_backends(
    context: Context, owner: Key, refs: Iterable[BackendServiceRef | None]
) -> list[BackendView]:
    """Leaves out the backend services for which the Service's namespace has no grant."""
    config, observed, views = context.config, context.observed, []
    for ref in sorted(set(filter(None, refs))):
        if config.settings.allow_backend_service.cover(owner.namespace, ref.name):
            state = observed.backend(ref)
            negs = state.service.negs if state.service else {}
            ours = {
                neg: entry
                for neg, entry in negs.items()
                if neg.name in observed.negs and own_marker(config, str(entry.get("description")))
            }
            views.append(BackendView(state, negs, ours))
    return views


def join(
    view: BackendView, membership: Membership, current: Sequence[NegRef], outgoing: Sequence[NegRef]
) -> list[Join]:
    """A NEG that replaces another gets its capacity, so that a traffic shift made by hand is not undone."""
    capacities = {neg.zone: _own_capacity(view.ours[neg]) for neg in outgoing if neg in view.ours}
    any_zone = next(iter(capacities.values()), None)
    return [Join(membership, neg, capacities.get(neg.zone, any_zone)) for neg in current]


def that_can_be_left(
    views: Sequence[BackendView], released: Set[str], items: Sequence[Item]
) -> tuple[list[BackendView], list[Notice]]:
    """Google refuses to leave one backend alone at capacity 0. That is reported, and not waited for."""
    leavable, notices = [], []
    for view in views:
        edits = view.edits(items)
        ours = {neg for neg in view.ours if neg.name in released}
        leaving = ours | edits.leaves
        left = [capacity_of(entry) for entry in view.backends if neg_of(entry) not in leaving]
        if edits.joins or left != [0] or not view.settled:
            leavable.append(view)
            continue
        for name in sorted({neg.name for neg in ours}):
            message = f"NEG {name} cannot leave {view.state.ref} while the only other backend has capacity 0"
            notices.append(Notice(Reason.BACKEND_SERVICE, f"{message}; raise that"))
    return leavable, notices


def plan_backends(
    context: Context, owner: Key, views: Sequence[BackendView], items: Sequence[Item]
) -> Iterator[Item]:
    for view in views:
        state, edits = view.state, view.edits(items)
        yield from refresh_backend_service(context, state)
        if state.service is not None:
            yield from (*edits.problems, *_report_entries(view, edits), *_patch(context, owner, view, edits))
        elif state.ever_read and edits.joins:
            message = f"backend service {state.ref} does not exist; create it, or correct its name and region"
            yield Problem(Reason.BACKEND_SERVICE, message)


def refresh_backend_service(context: Context, state: BackendState) -> Iterable[Item]:
    request = Read(state.ref, urgent=state.stale and (state.ever_read or context.changed))
    reading = read(context, state, request, first=not state.ever_read)
    return reading if state.stale else when_due(context, state.check_at, reading)


def joined(
    views: Sequence[BackendView], items: Sequence[Item], names: Set[str], before: Set[BackendServiceRef]
) -> frozenset[BackendServiceRef]:
    """The backend services that hold, may hold, or are about to hold a NEG of those names."""
    return frozenset(
        view.state.ref
        for view in views
        if any(neg.name in names for neg in view.ours)
        or (view.state.ref in before and (view.state.stale or view.state.pending))
        or (view.state.service and view.edits(items).joins)
    )


def _report_entries(view: BackendView, edits: Edits) -> Iterator[Notice]:
    ref, restored = view.state.ref, dict[tuple[str, float, float], list[str]]()
    for neg in sorted(edits.joins.keys() & view.negs.keys()):
        entry, membership = view.negs[neg], edits.joins[neg].membership
        as_asked, now = _configured(entry, membership, neg.zone) is entry, capacity_of(entry)
        if neg not in view.ours and not as_asked:
            message = f"{ref} has an entry for {neg.name} that negsync did not add, and leaves as it is"
            yield Notice(Reason.BACKEND_SERVICE, message)
        before = view.state.capacities_found.get(neg, now)
        if as_asked and membership.capacity is not None and before != now:
            restored.setdefault((neg.name, before, now), []).append(neg.zone)
    for (name, before, now), zones in restored.items():
        yield Notice(
            Reason.CAPACITY_RESTORED,
            f"NEG {name} in {some(zones)} had {before:.0%} capacity in {ref}, and capacity_scaler set it to"
            f" {now:.0%}; to keep another capacity, change capacity_scaler, or first annotate the Service"
            f" with {keys.PAUSED}=true, which also stops its endpoints from being updated",
        )


def _patch(context: Context, owner: Key, view: BackendView, edits: Edits) -> Iterator[Item]:
    state, joins = view.state, edits.joins
    assert state.service is not None
    # By the link of each entry's group. None removes the entry.
    changes: dict[str, Backend | None] = {}
    for neg, entry in view.ours.items():
        if neg in joins:
            wanted: Backend | None = _configured(_undrained(entry), joins[neg].membership, neg.zone)
        else:
            wanted = None if neg in edits.leaves else _drained(entry) if neg in edits.drains else entry
        if wanted is not entry:
            changes[entry["group"]] = wanted
    new = [_new(context.config, owner, joins[neg]) for neg in sorted(joins.keys() - view.negs.keys())]
    if changes or new:
        kept = (changes.get(entry.get("group", ""), entry) for entry in view.backends)
        result = (*(entry for entry in kept if entry is not None), *new)
        yield from (Intent(state.ref, Verb.PATCH, result), Difference(state.ref, {Verb.PATCH}))
        step = Step(Patch(state.ref, state.service, result), record_first=bool(joins))
        yield from after_backoff(context, state, Verb.PATCH, [step] if view.settled else [])


def _saved_capacity(entry: Backend) -> float | None:
    marker = read_marker(str(entry.get("description")))
    return marker.capacity if marker else None


def _own_capacity(entry: Backend) -> float:
    saved = _saved_capacity(entry)
    return capacity_of(entry) if saved is None else saved


def _drained(entry: Backend) -> Backend:
    """The marker saves the capacity, so that even another leader can give it back if the NEG is to stay."""
    if not capacity_of(entry):
        return entry
    return _with_capacity(entry, 0.0, saved=capacity_of(entry))


def _undrained(entry: Backend) -> Backend:
    saved = _saved_capacity(entry)
    return entry if saved is None else _with_capacity(entry, capacity_of(entry) or saved, saved=None)


def _with_capacity(entry: Backend, capacity: float, saved: float | None) -> Backend:
    marker = read_marker(entry["description"])
    assert marker is not None
    return {**entry, "capacityScaler": capacity, "description": str(replace(marker, capacity=saved))}


def _new(config: ClusterConfig, owner: Key, join: Join) -> Backend:
    choices = (join.inherited_capacity, join.membership.initial_capacity, 1.0)
    marker = Marker(config.cluster_id, config.cluster_uid, owner)
    entry = {"group": config.link(join.neg), "description": str(marker)}
    capacity = next(each for each in choices if each is not None)
    return _configured({**entry, "capacityScaler": capacity}, join.membership, join.neg.zone)


def _configured(entry: Backend, membership: Membership, zone: str) -> Backend:
    """Returns `entry` itself if it already has the membership's settings."""
    wanted: dict[str, Any] = {key: value for key, value in entry.items() if key not in _LIMITS}
    if entry.get("balancingMode") == "CUSTOM_METRICS":
        wanted.pop("customMetrics", None)
    # Not every kind of backend service has preferences, so the default is sent only to undo one.
    if (preference := membership.preference_in(zone)) and "PREFERRED" in (
        preference,
        entry.get("preference"),
    ):
        wanted["preference"] = preference
    if membership.custom_metrics:
        metrics = [
            {"name": name, "maxUtilization": utilization, "dryRun": dry_run}
            for name, utilization, dry_run in membership.custom_metrics
        ]
        wanted |= {"balancingMode": "CUSTOM_METRICS", "customMetrics": metrics}
    elif membership.max_rate:
        wanted |= {"balancingMode": "RATE", "maxRatePerEndpoint": membership.max_rate}
    else:
        wanted |= {"balancingMode": "CONNECTION", "maxConnectionsPerEndpoint": membership.max_connections}
    if membership.capacity is not None:
        wanted["capacityScaler"] = membership.capacity
    # The API keeps these numbers as 32-bit floats, and may leave out a default.
    defaults = dict.fromkeys(_LIMITS, 0.0) | {"capacityScaler": 1.0}
    same = _choices(entry) == _choices(wanted) and all(
        math.isclose(entry.get(key, default), wanted.get(key, default), rel_tol=1e-5)
        for key, default in defaults.items()
    )
    return entry if same else wanted


def _choices(entry: Backend) -> object:
    """An entry's balancing mode, preference and custom metrics, in a form that can be compared."""
    metrics = {
        each.get("name"): (round(each.get("maxUtilization", 0.0), 5), each.get("dryRun", False))
        for each in entry.get("customMetrics", ())
    }
    return entry.get("balancingMode"), entry.get("preference") == "PREFERRED", metrics
