"""Plans the membership of NEGs in backend services.

Only entries that carry this cluster's marker are ever changed or removed. The other sub-planners say which
NEGs should `Join`, `Drain` and `Leave`, and `plan_backends` makes that one PATCH for each backend service.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from types import MappingProxyType
from typing import Any

from msgspec import Struct

from negsync.annotations.backends import Membership
from negsync.annotations.marker import Marker, own_marker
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
from negsync.plan.capacity import is_draining, own_capacity, with_capacity
from negsync.plan.inputs import Context
from negsync.plan.last_backend import may_go_to_zero
from negsync.plan.observed import BackendState
from negsync.plan.result import (
    Difference,
    Drain,
    Intent,
    Item,
    Join,
    KnownEntries,
    Leave,
    NegPlan,
    Read,
    Role,
    Step,
)

_LIMITS = ("maxRate", "maxRatePerEndpoint", "maxConnections", "maxConnectionsPerEndpoint")


class Edits(Struct):
    """One Service's changes to one backend service, less the joins that Google would refuse."""

    joins: dict[NegRef, Join] = {}
    # The NEGs that the Service uses, even if its annotation cannot say where they belong.
    in_use: set[NegRef] = set()
    # The joins that put back an entry which something else has removed, with what is known of that entry.
    removed: Mapping[NegRef, Backend] = {}
    drains: set[NegRef] = set()
    leaves: set[NegRef] = set()
    problems: list[Problem] = []


class BackendView(Struct, frozen=True):
    """One backend service, as the Service or orphan that is being planned sees it."""

    state: BackendState
    # The entries that name a zonal NEG, and those of them that this cluster added for an observed NEG.
    negs: Mapping[NegRef, Backend]
    ours: Mapping[NegRef, Backend]

    @property
    def backends(self) -> tuple[Backend, ...]:
        return self.state.service.backends if self.state.service else ()

    @property
    def settled(self) -> bool:
        state = self.state
        return not (state.pending or state.unread or (state.stale and state.ever_read))

    def is_draining(self, neg: NegRef) -> bool:
        return neg in self.ours and is_draining(self.ours[neg])

    def may_hold(self, neg: NegRef) -> bool:
        """Whether negsync has yet to take the NEG out of this backend service, or cannot tell yet."""
        return neg in self.ours or not self.settled

    def may_use(self, neg: NegRef) -> bool:
        """Whether the NEG is a backend, or may have become one through a PATCH that is not yet confirmed."""
        unconfirmed = not self.settled and neg in self.state.capacities_sent
        return neg in self.ours or self.state.unread or unconfirmed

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
            elif isinstance(item, NegPlan) and item.role is not Role.RELEASED and not item.conflict:
                edits.in_use.add(item.ref)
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
    capacities = {neg.zone: own_capacity(view.ours[neg]) for neg in outgoing if neg in view.ours}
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
    context: Context,
    owner: Key,
    views: Sequence[BackendView],
    items: Sequence[Item],
    known: KnownEntries = MappingProxyType({}),
) -> Iterator[Item]:
    for view in views:
        state, edits = view.state, view.edits(items)
        missing = edits.joins.keys() - view.negs.keys()
        edits.removed = {neg: known[state.ref, neg] for neg in missing if (state.ref, neg) in known}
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


def established(views: Sequence[BackendView], items: Sequence[Item], known: KnownEntries) -> KnownEntries:
    """The entries that are asked for, each as it is now, or else as it was last known."""
    entries = dict(known) | {
        (view.state.ref, neg): {"description": entry["description"], "capacityScaler": capacity_of(entry)}
        for view in views
        for neg, entry in view.ours.items()
    }
    asked = ((view.state.ref, neg) for view in views for neg in view.edits(items).joins)
    return {key: entries[key] for key in asked if key in entries}


def _report_entries(view: BackendView, edits: Edits) -> Iterator[Notice]:
    ref, restored = view.state.ref, dict[tuple[str, float, float], list[str]]()
    if names := {neg.name for neg in edits.removed}:
        yield Notice(
            Reason.BACKENDS_RESTORED,
            f"something removed NEG {some(names)} from {ref}, and negsync puts it back; if"
            " Terraform manages that backend service, give it lifecycle { ignore_changes = [backend] }",
        )
    for neg in sorted(edits.joins.keys() & view.negs.keys()):
        entry, membership = view.negs[neg], edits.joins[neg].membership
        now = own_capacity(entry)
        as_asked = _configured(entry, membership, neg.zone) is entry and membership.capacity in (None, now)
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
    state, config = view.state, context.config
    assert state.service is not None
    new = {
        neg: {**_new(config, owner, edits.joins[neg]), **edits.removed.get(neg, {})}
        for neg in sorted(edits.joins.keys() - view.negs.keys())
    }
    # An entry that is put back does not join anew, and so it may not start at 0 if it had some capacity.
    had = {**view.ours, **{neg: new[neg] for neg, entry in edits.removed.items() if entry}}
    staying = {
        neg: entry for neg, entry in view.ours.items() if neg in edits.joins or neg not in edits.leaves
    }
    wanted = {neg: _wanted(config, edits, neg, entry) for neg, entry in (staying | new).items()}
    zeroed = {neg for neg, entry in wanted.items() if not capacity_of(entry) and not is_draining(entry)}
    if lowered := {neg for neg in zeroed & had.keys() if capacity_of(had[neg])}:
        allowed, items = may_go_to_zero(context, state, lowered, _others(config, view, edits, wanted))
        yield from items
        if not allowed:
            wanted |= _held_back(config, had, edits, {neg: wanted[neg] for neg in zeroed}, lowered)
    if wanted != view.ours:
        # By the link of each entry's group. None removes the entry.
        changes = {entry["group"]: wanted.get(neg) for neg, entry in view.ours.items()}
        kept = (changes.get(entry.get("group", ""), entry) for entry in view.backends)
        result = (*(entry for entry in kept if entry is not None), *(wanted[neg] for neg in new))
        yield from (Intent(state.ref, Verb.PATCH, result), Difference(state.ref, {Verb.PATCH}))
        step = Step(Patch(state.ref, state.service, result), record_first=bool(edits.joins))
        yield from after_backoff(context, state, Verb.PATCH, [step] if view.settled else [])


def _wanted(config: ClusterConfig, edits: Edits, neg: NegRef, entry: Backend) -> Backend:
    own = own_capacity(entry)
    if join := edits.joins.get(neg):
        entry = _configured(entry, join.membership, neg.zone)
        own = own if join.membership.capacity is None else join.membership.capacity
    elif neg in edits.drains:
        return with_capacity(entry, own, ceiling=None)
    elif neg not in edits.in_use or is_draining(entry):
        return entry
    return with_capacity(entry, own, config.settings.capacity)


def _others(
    config: ClusterConfig, view: BackendView, edits: Edits, wanted: Mapping[NegRef, Backend]
) -> set[NegRef]:
    """The NEGs that have some capacity, and that are going to keep it."""
    others = {neg for neg, entry in view.negs.items() if capacity_of(entry)}
    staying = {neg for neg, entry in wanted.items() if neg in edits.in_use and capacity_of(entry)}
    others -= view.ours.keys() - staying
    if config.settings.capacity:
        return others
    # If the Services of a cluster that is being drained relied on each other, one would get every request.
    return {neg for neg in others if not own_marker(config, str(view.negs[neg].get("description")))}


def _held_back(
    config: ClusterConfig,
    had: Mapping[NegRef, Backend],
    edits: Edits,
    zeroed: Mapping[NegRef, Backend],
    lowered: Set[NegRef],
) -> Iterator[tuple[NegRef, Backend]]:
    """Gives the `lowered` entries their own capacity, or under `--capacity 0` the one that they `had`.

    A NEG that joins beside them gets it too, because their endpoints may be about to move there.
    """
    by_membership = {edits.joins[neg].membership: neg for neg in sorted(lowered & edits.joins.keys())}
    for neg, entry in zeroed.items():
        joining = neg in edits.joins and (neg not in had or is_draining(had[neg]))
        model = by_membership.get(edits.joins[neg].membership) if joining else neg
        if model and model in lowered:
            ceiling = config.settings.capacity or capacity_of(had[model])
            yield neg, with_capacity(entry, own_capacity(had[model]), ceiling)


def _new(config: ClusterConfig, owner: Key, join: Join) -> Backend:
    choices = (join.inherited_capacity, join.membership.initial_capacity, 1.0)
    marker = Marker(config.cluster_id, config.cluster_uid, owner)
    capacity = next(each for each in choices if each is not None)
    return {"group": config.link(join.neg), "description": str(marker), "capacityScaler": capacity}


def _configured(entry: Backend, membership: Membership, zone: str) -> Backend:
    """Returns `entry` itself if it already has the membership's balancing mode and preference."""
    wanted: dict[str, Any] = {key: value for key, value in entry.items() if key not in _LIMITS}
    if entry.get("balancingMode") == "CUSTOM_METRICS":
        wanted.pop("customMetrics", None)
    # Not every kind of backend service has preferences, so the default is sent only to undo one.
    preference = membership.preference_in(zone)
    if preference and "PREFERRED" in (preference, entry.get("preference")):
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
    # The API keeps these numbers as 32-bit floats, and may leave out a default.
    same = _choices(entry) == _choices(wanted) and all(
        math.isclose(entry.get(key, 0.0), wanted.get(key, 0.0), rel_tol=1e-5) for key in _LIMITS
    )
    return entry if same else wanted


def _choices(entry: Backend) -> object:
    """An entry's balancing mode, preference and custom metrics, in a form that can be compared."""
    metrics = {
        each.get("name"): (round(each.get("maxUtilization", 0.0), 5), each.get("dryRun", False))
        for each in entry.get("customMetrics", ())
    }
    return entry.get("balancingMode"), entry.get("preference") == "PREFERRED", metrics
