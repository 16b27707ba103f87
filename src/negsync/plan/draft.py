"""A plan being written, with the rules that every read and write shares: backoff, and reporting failures."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from negsync.config.cluster import ClusterConfig
from negsync.model.cloud import Create, Delete, Endpoint, Resource, Verb
from negsync.model.errors import CloudError, Fault
from negsync.model.problems import Problem, Reason
from negsync.plan.known import Activity, Known, NegState
from negsync.plan.plan import Plan, Step

# A passing failure is reported only once it has come back this often, so that the condition does not flap.
_TOLERATED_FAILURES = 3
# A NEG in use has a message of its own. The others ask only for patience, and metrics show their cost.
_UNREPORTED = (Fault.IN_USE, Fault.BUSY, Fault.THROTTLED)
_ADVICE = {
    Fault.DENIED: (Reason.PERMISSION_DENIED, "check negsync's credentials and IAM role"),
    Fault.QUOTA: (Reason.QUOTA_EXCEEDED, "raise the quota, or free some"),
}
_ACTIONS = {Verb.ATTACH: "attach to", Verb.DETACH: "detach from", Verb.PATCH: "update"}


@dataclass
class Draft:
    config: ClusterConfig
    known: Known
    now: float
    # A change in Kubernetes is waiting on this plan, so its reads are urgent.
    changed: bool = False
    plan: Plan = field(default_factory=Plan)

    def problem(self, reason: Reason, message: str, *, patient: bool = False) -> None:
        if (problem := Problem(reason, message, patient)) not in self.plan.problems:
            self.plan.problems.append(problem)

    def notice(self, reason: Reason, message: str) -> None:
        if (notice := Problem(reason, message)) not in self.plan.notices:
            self.plan.notices.append(notice)

    def cloud_problem(self, action: str, error: CloudError, *, patient: bool = False) -> None:
        reason, advice = _ADVICE.get(error.fault, (Reason.CLOUD_ERROR, "negsync keeps trying"))
        self.problem(
            reason,
            f"cannot {action}: {str(error).rstrip('.')}; {advice}",
            patient=patient and reason is Reason.CLOUD_ERROR,
        )

    def differ(self, resource: Resource, what: Iterable[Endpoint | Verb]) -> None:
        if found := set(what):
            self.plan.differences.setdefault(resource, set()).update(found)

    def due(self, time: float) -> bool:
        """Whether that time has come. If not, the plan asks to be made again then."""
        if time > self.now:
            self.plan.retry_at = min(self.plan.retry_at, time)
        return time <= self.now

    def report_failure(self, resource: Resource, state: Activity, verb: Verb) -> None:
        """A failure stands until a success, so that each retry does not change the Service's condition."""
        failure = state.failures.get(verb)
        matters = failure and (failure.lasting or failure.count >= _TOLERATED_FAILURES)
        if failure and matters and failure.error.fault not in _UNREPORTED:
            self.cloud_problem(f"{_ACTIONS.get(verb, verb)} {resource}", failure.error)

    def may_try(self, resource: Resource, state: Activity, verb: Verb) -> bool:
        """Whether the backoff from the last failure is over."""
        self.report_failure(resource, state, verb)
        return verb not in state.failures or self.due(state.failures[verb].retry_at)

    def read(self, resource: Resource, state: Activity, *, urgent: bool, first: bool = False) -> None:
        self.plan.blind |= first and Verb.READ not in state.failures
        if self.may_try(resource, state, Verb.READ):
            self.plan.reads[resource] = urgent or self.plan.reads.get(resource, False)

    def contents_known(self, state: NegState, *, urgent: bool = False) -> bool:
        """Asks for the NEG's endpoints if they are unknown, in doubt, or due for a routine check."""
        if state.endpoints is None or state.stale:
            hurry = urgent or self.changed or state.stale
            self.read(state.ref, state, urgent=hurry, first=state.endpoints is None)
            return False
        if self.due(state.check_at):
            self.read(state.ref, state, urgent=False)
        return True

    def create_or_delete(self, write: Create | Delete, state: NegState, *, urgent: bool = True) -> None:
        self.plan.valid[state.ref, write.verb] = ()
        if state.unsure:
            self.read(state.ref, state, urgent=True)
        busy = state.unsure or any(flight.write.verb is not Verb.DETACH for flight in state.flights)
        if self.may_try(state.ref, state, write.verb) and not busy:
            self.plan.steps.append(Step(write, urgent, record_first=isinstance(write, Create)))
