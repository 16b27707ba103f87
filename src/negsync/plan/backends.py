"""Plans the membership of NEGs in backend services.

Only entries that carry this cluster's marker are ever changed or removed. The other sub-planners say which
NEGs should `Join` and `Leave`, and `plan_backends` turns that into one PATCH for each backend service.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from negsync.annotations.backends import Membership
from negsync.annotations.marker import Marker, own_marker
from negsync.config.cluster import ClusterConfig
from negsync.model.cloud import Backend, BackendServiceRef, NegRef, Patch, Verb
from negsync.model.objects import Key
from negsync.model.problems import Notice, Problem, Reason
from negsync.plan.calls import after_backoff, read, when_due
from negsync.plan.inputs import Context
from negsync.plan.observed import BackendState
from negsync.plan.result import Difference, Intent, Item, Join, Leave, Read, Step

_LIMITS = ("maxRate", "maxRatePerEndpoint", "maxConnections", "maxConnectionsPerEndpoint")


@dataclass(frozen=True)
class BackendView:
    """One backend service, with its entries sorted by who added them."""

    state: BackendState
    # Every entry, with its NEG if it names a zonal NEG of this project.
    entries: Sequence[tuple[NegRef | None, Backend]]
    ours: Mapping[NegRef, Backend]

    @property
    def groups(self) -> set[NegRef | None]:
        return {neg for neg, _ in self.entries}

    @property
    def settled(self) -> bool:
        """One that negsync may not read is not waited for. A refused delete shows whether it holds a NEG."""
        failure = self.state.failures.get(Verb.READ)
        forbidden = not self.state.ever_read and failure is not None and failure.lasting
        return not self.state.pending and (forbidden or not self.state.stale)

    def may_hold(self, neg: NegRef) -> bool:
        """Whether negsync has yet to take the NEG out of this backend service, or cannot tell yet."""
        return neg in self.ours or not self.settled

    def edits(self, items: Iterable[Item]) -> tuple[dict[NegRef, Join], set[NegRef]]:
        """The NEGs that these items put into this backend service, and those that they take out."""
        joins, leaves = {}, set()
        for item in items:
            if isinstance(item, Join) and item.membership.service == self.state.ref:
                joins[item.neg] = item
            elif isinstance(item, Leave) and item.backend_service == self.state.ref:
                leaves.add(item.neg)
        return joins, leaves


def view_backends(
    context: Context, owner: Key, refs: Iterable[BackendServiceRef | None]
) -> list[BackendView]:
    """Leaves out the backend services for which the Service's namespace has no grant."""
    config, views = context.config, []
    for ref in sorted(set(filter(None, refs))):
        if config.settings.allow_backend_service.cover(owner.namespace, ref.name):
            state = context.observed.backend(ref)
            entries = [
                (_neg_of(config, each), each) for each in (state.service.backends if state.service else ())
            ]
            ours = {
                neg: each for neg, each in entries if neg and own_marker(config, str(each.get("description")))
            }
            views.append(BackendView(state, entries, ours))
    return views


def place(
    view: BackendView,
    membership: Membership,
    current: Sequence[NegRef],
    outgoing: Sequence[NegRef],
    filled: bool,
) -> list[Item]:
    """Puts one port's `current` NEGs in the place of its `outgoing` ones, once they are `filled`."""
    replaced = [neg for neg in outgoing if neg in view.ours]
    if replaced and not filled:
        return [Join(membership, neg) for neg in (*current, *outgoing) if neg in view.ours]
    # A replacement must not undo a traffic shift that was made by hand.
    capacities = {neg.zone: view.ours[neg].get("capacityScaler", 1.0) for neg in replaced}
    any_zone = next(iter(capacities.values()), None)
    joins = [Join(membership, neg, capacities.get(neg.zone, any_zone)) for neg in current]
    return [*joins, *(Leave(view.state.ref, neg) for neg in replaced)]


def that_can_be_left(
    views: Sequence[BackendView], released: Set[str], items: Sequence[Item]
) -> tuple[list[BackendView], list[Notice]]:
    """Google refuses to leave one backend alone at capacity 0. That is reported, and not waited for."""
    leavable, notices = [], []
    for view in views:
        joins, leaves = view.edits(items)
        ours = {neg for neg in view.ours if neg.name in released}
        left = [each.get("capacityScaler") for neg, each in view.entries if neg not in ours | leaves]
        if joins or left != [0] or not view.settled:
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
        state, (joins, leaves) = view.state, view.edits(items)
        request = Read(state.ref, urgent=state.stale and (state.ever_read or context.changed))
        reading = read(context, state, request, first=not state.ever_read)
        yield from reading if state.stale else when_due(context, state.check_at, reading)
        if state.service is not None:
            yield from _patch(context, owner, view, joins, leaves)
        elif state.ever_read and joins:
            message = f"backend service {state.ref} does not exist; create it, or correct its name and region"
            yield Problem(Reason.BACKEND_SERVICE, message)


def joined(
    views: Sequence[BackendView], items: Sequence[Item], names: Set[str], before: Set[BackendServiceRef]
) -> frozenset[BackendServiceRef]:
    """The backend services that hold, may hold, or are about to hold a NEG of those names."""
    return frozenset(
        view.state.ref
        for view in views
        if any(neg.name in names for neg in view.ours)
        or (view.state.ref in before and (view.state.stale or view.state.pending))
        or (view.state.service and view.edits(items)[0])
    )


def _patch(
    context: Context, owner: Key, view: BackendView, joins: Mapping[NegRef, Join], leaves: Set[NegRef]
) -> Iterator[Item]:
    state, backends = view.state, []
    assert state.service is not None
    for neg, entry in view.entries:
        wanted = _configured(entry, joins[neg].membership) if neg and neg in joins else entry
        if neg in view.ours:
            backends += [wanted] if neg in joins or neg not in leaves else []
            continue
        backends.append(entry)
        if neg and wanted is not entry:
            message = f"{state.ref} has an entry for {neg.name} that negsync did not add, and leaves as it is"
            yield Notice(Reason.BACKEND_SERVICE, message)
    backends += [_new(context.config, owner, joins[neg]) for neg in sorted(joins.keys() - view.groups)]
    if (result := tuple(backends)) != state.service.backends:
        yield from (Intent(state.ref, Verb.PATCH, result), Difference(state.ref, {Verb.PATCH}))
        step = Step(Patch(state.ref, state.service, result), record_first=bool(joins))
        yield from after_backoff(context, state, Verb.PATCH, [step] if view.settled else [])


def _new(config: ClusterConfig, owner: Key, join: Join) -> Backend:
    choices = (join.inherited_capacity, join.membership.initial_capacity, 1.0)
    marker = Marker(config.cluster_id, config.cluster_uid, owner)
    entry = {"group": config.link(join.neg), "description": str(marker)}
    capacity = next(each for each in choices if each is not None)
    return _configured({**entry, "capacityScaler": capacity}, join.membership)


def _configured(entry: Backend, membership: Membership) -> Backend:
    """Returns `entry` itself if it already has the membership's settings."""
    wanted: dict[str, Any] = {key: value for key, value in entry.items() if key not in _LIMITS}
    if membership.max_rate:
        wanted |= {"balancingMode": "RATE", "maxRatePerEndpoint": membership.max_rate}
    else:
        wanted |= {"balancingMode": "CONNECTION", "maxConnectionsPerEndpoint": membership.max_connections}
    if membership.capacity is not None:
        wanted["capacityScaler"] = membership.capacity
    # The API keeps these numbers as 32-bit floats, and may leave out a default.
    defaults = dict.fromkeys(_LIMITS, 0.0) | {"capacityScaler": 1.0}
    same = entry.get("balancingMode") == wanted["balancingMode"] and all(
        math.isclose(entry.get(key, default), wanted.get(key, default), rel_tol=1e-5)
        for key, default in defaults.items()
    )
    return entry if same else wanted


def _neg_of(config: ClusterConfig, entry: Backend) -> NegRef | None:
    match str(entry.get("group", "")).split("/")[-6:]:
        # Links name a project by its ID, even where the settings have its number.
        case ["projects", project, "zones", zone, "networkEndpointGroups", name] if (
            config.project == project or config.project.isdigit()
        ):
            return NegRef(zone, name)
    return None
