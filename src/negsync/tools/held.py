"""How `status` and `plan` show the endpoints that stay attached although they are no longer wanted."""

from collections import defaultdict
from dataclasses import dataclass

from negsync.model.problems import some
from negsync.plan.result import NegPlan, Plan


@dataclass(frozen=True)
class Held:
    """The field names are keys of the JSON output."""

    resource: str
    endpoints: list[str]
    reason: str

    def __str__(self) -> str:
        return f"{self.resource} keeps {some(self.endpoints)} for now: {self.reason}"


def held_in(plan: Plan, neg: NegPlan) -> list[Held]:
    by_reason = defaultdict(list)
    for endpoint, row in sorted(plan.rows_of(neg).rows.items()):
        if row.hold:
            by_reason[row.hold.reason].append(str(endpoint))
    return [Held(str(neg.ref), endpoints, reason) for reason, endpoints in by_reason.items()]
