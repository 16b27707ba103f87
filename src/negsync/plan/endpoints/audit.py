"""What the audit log says of a write: its port, and each endpoint or backend that it changes."""

from typing import Any

from negsync.endpoints.addresses import Member, find_members
from negsync.endpoints.readiness import Readiness, readiness_of
from negsync.model.cloud import Change, Endpoint, Patch, Verb, Write, capacity_of, neg_of
from negsync.plan.endpoints.history import Cause, Departure, History
from negsync.plan.observed import NegState, ResourceState
from negsync.plan.result import Plan, Role


def audit_fields(plan: Plan, seen: ResourceState, write: Write) -> dict[str, Any]:
    """`seen` is the state of the write's resource from which the plan was made."""
    neg = next((each for each in plan.negs if each.ref == write.resource), None)
    fields: dict[str, Any] = {"port": neg.port if neg and neg.port else None, "endpoints": []}
    if isinstance(write, Change) and isinstance(seen, NegState):
        history = plan.memory.histories.get(seen.ref.name) or History(seen.ref.name, {})
        members = find_members(history.listed, write.endpoints)
        released = neg is None or neg.role is Role.RELEASED
        for address in sorted(write.endpoints):
            member = members.get(address)
            if write.verb is Verb.ATTACH:
                changed = address in history.arrivals or address in history.departures
                cause = _why_attached(member, restored=bool(seen.drifts) and not changed)
            else:
                member, cause = _why_detached(member, history.departures.get(address), released)
            fields["endpoints"].append(_entry(address, member, cause))
    if isinstance(write, Patch):
        fields["backends"] = _backends(write)
    return fields


def _backends(patch: Patch) -> list[dict[str, Any]]:
    before, after = (
        {neg_of(each): each for each in side} for side in (patch.before.backends, patch.backends)
    )
    changed = (neg for neg in before | after if neg and before.get(neg) != after.get(neg))
    return [
        {
            "neg": str(neg),
            "change": "added" if neg not in before else "changed" if neg in after else "removed",
            "capacity": capacity_of(after[neg]) if neg in after else None,
        }
        for neg in sorted(changed)
    ]


def _why_attached(member: Member | None, restored: bool) -> Cause:
    if restored:
        return Cause.DRIFT
    return Cause.STARTING if member and readiness_of(member.entry) is not Readiness.READY else Cause.READY


def _why_detached(
    member: Member | None, departure: Departure | None, released: bool
) -> tuple[Member | None, Cause]:
    if departure is None:
        return member, Cause.RELEASED
    return departure.member, Cause.RELEASED if released else departure.cause


def _entry(address: Endpoint, member: Member | None, cause: Cause) -> dict[str, str | None]:
    pod, node = (member.entry.pod, member.entry.node) if member else ("", "")
    entry = {"address": str(address), "pod": pod or None, "cause": cause.value}
    return entry | {"node": node} if node else entry
