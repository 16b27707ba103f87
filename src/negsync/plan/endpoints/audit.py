"""What the audit log says of a write: its port, and each endpoint or backend that it changes."""

from typing import Any

from negsync.endpoints.addresses import Member, find_members
from negsync.endpoints.readiness import Readiness, readiness_of
from negsync.model.cloud import Change, Endpoint, Patch, Write, capacity_of, neg_of
from negsync.plan.endpoints.table import Cause, Row
from negsync.plan.result import Plan, Role


def audit_fields(plan: Plan, write: Write) -> dict[str, Any]:
    neg = next((each for each in plan.negs if each.ref == write.resource), None)
    fields: dict[str, Any] = {"port": neg.port if neg and neg.port else None, "endpoints": []}
    if isinstance(write, Change) and neg:
        table = plan.rows_of(neg)
        members = find_members(table.listed, write.endpoints)
        for address in sorted(write.endpoints):
            row = table.row(address)
            member = row.member if row and row.leaving else members.get(address)
            cause = Cause.RELEASED if neg.role is Role.RELEASED else _cause(row, member)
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


def _cause(row: Row | None, member: Member | None) -> Cause:
    if row and row.cause:
        return row.cause
    return Cause.STARTING if member and readiness_of(member.entry) is not Readiness.READY else Cause.READY


def _entry(address: Endpoint, member: Member | None, cause: Cause) -> dict[str, str | None]:
    pod, node = (member.entry.pod, member.entry.node) if member else ("", "")
    entry = {"address": str(address), "pod": pod or None, "cause": cause.value}
    return entry | {"node": node} if node else entry
