"""Plans the membership of NEGs in backend services.

Only entries that carry this cluster's marker are ever changed or removed. The planner says what should
become of each NEG, and `finish` turns that into one PATCH for each backend service.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from negsync.annotations.backends import Membership
from negsync.annotations.marker import Marker, read_marker
from negsync.model.cloud import Backend, BackendService, BackendServiceRef, NegRef, Patch, Verb
from negsync.model.objects import Key
from negsync.model.problems import Reason
from negsync.plan.draft import Draft
from negsync.plan.known import LONG_AGO, NEVER, BackendState
from negsync.plan.plan import Step

_LIMITS = ("maxRate", "maxRatePerEndpoint", "maxConnections", "maxConnectionsPerEndpoint")


@dataclass
class _Edit:
    present: dict[NegRef, tuple[Membership, float | None]] = field(default_factory=dict)
    absent: set[NegRef] = field(default_factory=set)


class Backends:
    def __init__(
        self, draft: Draft, owner: Key, refs: Iterable[BackendServiceRef], leave_by: float = NEVER
    ) -> None:
        """At `leave_by`, released NEGs are taken out whether or not they have drained."""
        self._draft = draft
        self._owner = owner
        self._leave_by = leave_by
        self._states: dict[BackendServiceRef, BackendState] = {}
        self._edits: dict[BackendServiceRef, _Edit] = {}
        for ref in sorted(set(refs)):
            if self.allowed(ref):
                draft.plan.interests.add(ref)
                state = self._states[ref] = draft.known.backends.get(ref) or BackendState()
                self._edits[ref] = _Edit()
                if state.stale or draft.due(state.check_at):
                    urgent = state.stale and (state.read or draft.changed)
                    draft.read(ref, state, urgent=urgent, first=not state.read)

    def allowed(self, ref: BackendServiceRef) -> bool:
        return self._draft.config.settings.allow_backend_service.cover(self._owner.namespace, ref.name)

    def may_hold(self, neg: NegRef) -> bool:
        """Whether negsync has yet to take the NEG out of a backend service, or cannot yet tell."""
        return any(
            _unsettled(state) or (neg in self._ours(ref) and not self._must_stay(ref, neg))
            for ref, state in self._states.items()
        )

    def _must_stay(self, ref: BackendServiceRef, neg: NegRef) -> bool:
        """Google refuses to leave a backend alone at capacity 0. That is said, and not waited for."""
        service, edit = self._states[ref].service, self._edits[ref]
        leaving = {each for each in self._ours(ref) if each.name == neg.name or each in edit.absent}
        left = [each for each in (service.backends if service else ()) if self._group_of(each) not in leaving]
        if edit.present or [each.get("capacityScaler") for each in left] != [0]:
            return False
        message = f"NEG {neg.name} cannot leave {ref} while the only other backend has capacity 0; raise that"
        self._draft.notice(Reason.BACKEND_SERVICE, message)
        return True

    def leave(self, neg: NegRef, *, drained: bool) -> None:
        draft = self._draft
        state = draft.known.find(neg)
        lane = state.lanes.get(Verb.DETACH) if state else None
        detached_at = lane.last_sent if lane else LONG_AGO
        for ref, edit in self._edits.items():
            # A detach's operation may end while the load balancer is still draining its connections.
            service = self._states[ref].service
            drain_ends = detached_at + (service.drain_seconds if service else 0.0)
            due = (drained and draft.due(drain_ends)) or draft.due(self._leave_by)
            if due and neg in self._ours(ref) and not self._must_stay(ref, neg):
                edit.absent.add(neg)

    def place(
        self,
        memberships: list[Membership],
        current: list[NegRef],
        outgoing: list[NegRef],
        *,
        filled: bool,
        exclusive: bool,
    ) -> None:
        """Puts one port's `current` NEGs in place of its `outgoing` ones, once they are `filled`.

        With `exclusive`, they are also taken out of the backend services that `memberships` does not name,
        once they are in all those that it does: a mistyped name must not leave them in none.
        """
        wanted = {membership.service: membership for membership in memberships}
        exclusive = exclusive and all(self._groups(ref) >= set(current) for ref in wanted)
        for ref, edit in self._edits.items():
            ours = self._ours(ref)
            replaced = [neg for neg in outgoing if neg in ours]
            if ref not in wanted:
                edit.absent.update([*current, *outgoing] if exclusive else [])
            elif replaced and not filled:
                edit.present.update(
                    {neg: (wanted[ref], None) for neg in (*current, *outgoing) if neg in ours}
                )
            else:
                # A replacement must not undo a traffic shift that was made by hand.
                capacities = {neg.zone: ours[neg].get("capacityScaler", 1.0) for neg in replaced}
                inherited = next(iter(capacities.values()), None)
                edit.present.update(
                    {neg: (wanted[ref], capacities.get(neg.zone, inherited)) for neg in current}
                )
                edit.absent.update(replaced)

    def finish(self, names: set[str], before: frozenset[BackendServiceRef]) -> frozenset[BackendServiceRef]:
        """Returns the backend services that hold, or are about to hold, a NEG of those names."""
        joined = set()
        for ref, state in self._states.items():
            edit = self._edits[ref]
            if state.service is not None:
                self._patch(ref, state, state.service, edit)
            elif state.read and edit.present:
                message = f"backend service {ref} does not exist; create it, or correct its name and region"
                self._draft.problem(Reason.BACKEND_SERVICE, message)
            holds = any(neg.name in names for neg in self._ours(ref))
            pending = ref in before and (state.stale or state.flights)
            if holds or pending or (state.service and edit.present):
                joined.add(ref)
        return frozenset(joined)

    def _patch(
        self, ref: BackendServiceRef, state: BackendState, service: BackendService, edit: _Edit
    ) -> None:
        draft, ours = self._draft, self._ours(ref)
        backends: list[Backend] = []
        for backend in service.backends:
            neg = self._group_of(backend)
            if neg not in ours:
                backends.append(backend)
                if neg in edit.present and not _same(backend, _configured(backend, edit.present[neg][0])):
                    message = (
                        f"{ref} has an entry for {neg.name} that negsync did not add, and leaves as it is"
                    )
                    draft.notice(Reason.BACKEND_SERVICE, message)
            elif neg in edit.present:
                configured = _configured(backend, edit.present[neg][0])
                backends.append(backend if _same(backend, configured) else configured)
            elif neg not in edit.absent:
                backends.append(backend)
        there = self._groups(ref)
        backends += [self._new(neg, *edit.present[neg]) for neg in sorted(edit.present) if neg not in there]
        if tuple(backends) == service.backends:
            return
        draft.plan.valid[ref, Verb.PATCH] = tuple(backends)
        draft.differ(ref, [Verb.PATCH])
        if draft.may_try(ref, state, Verb.PATCH) and not state.stale and not state.flights:
            draft.plan.steps.append(
                Step(Patch(ref, service, tuple(backends)), record_first=bool(edit.present))
            )

    def _new(self, neg: NegRef, membership: Membership, inherited: float | None) -> Backend:
        config = self._draft.config
        capacity = next(each for each in (inherited, membership.initial_capacity, 1.0) if each is not None)
        marker = Marker(config.cluster_id, config.cluster_uid, self._owner)
        return _configured(
            {"group": config.link(neg), "description": str(marker), "capacityScaler": capacity}, membership
        )

    def _ours(self, ref: BackendServiceRef) -> dict[NegRef, Backend]:
        service = self._states[ref].service
        return {
            neg: backend
            for backend in (service.backends if service else ())
            if (marker := read_marker(str(backend.get("description", ""))))
            and self._draft.config.is_own_uid(marker.uid)
            and (neg := self._group_of(backend))
        }

    def _groups(self, ref: BackendServiceRef) -> set[NegRef | None]:
        service = self._states[ref].service
        return {self._group_of(backend) for backend in (service.backends if service else ())}

    def _group_of(self, backend: Backend) -> NegRef | None:
        project = self._draft.config.project
        match str(backend.get("group", "")).split("/")[-6:]:
            case ["projects", owner, "zones", zone, "networkEndpointGroups", name] if (
                project == owner or project.isdigit()
            ):
                return NegRef(zone, name)
        return None


def _unsettled(state: BackendState) -> bool:
    """One that negsync may not read is not waited for: a refused delete will show whether it holds a NEG."""
    failure = state.failures.get(Verb.READ)
    forbidden = not state.read and failure is not None and failure.lasting
    return bool(state.flights) or (state.stale and not forbidden)


def _configured(backend: Backend, membership: Membership) -> Backend:
    entry: dict[str, Any] = {key: value for key, value in backend.items() if key not in _LIMITS}
    if membership.max_rate:
        entry |= {"balancingMode": "RATE", "maxRatePerEndpoint": membership.max_rate}
    else:
        entry |= {"balancingMode": "CONNECTION", "maxConnectionsPerEndpoint": membership.max_connections}
    if membership.capacity is not None:
        entry["capacityScaler"] = membership.capacity
    return entry


def _same(stored: Backend, wanted: Backend) -> bool:
    """The API keeps these numbers as 32-bit floats, and may leave out a default."""
    defaults = dict.fromkeys(_LIMITS, 0.0) | {"capacityScaler": 1.0}
    return stored.get("balancingMode") == wanted["balancingMode"] and all(
        math.isclose(stored.get(key, default), wanted.get(key, default), rel_tol=1e-5)
        for key, default in defaults.items()
    )
