"""Runs release plans through the controller's own executor, until nothing is left to wait for."""

from collections.abc import Hashable, Mapping

from negsync.annotations.marker import own_marker
from negsync.kube.lease import Term
from negsync.model.cloud import Verb
from negsync.model.errors import NegsyncError
from negsync.plan.inputs import Context
from negsync.plan.observed import DRAINING_AFTER, BackendState, ObservedState, ResourceState
from negsync.plan.result import Plan
from negsync.tools.cloud_view import CloudView, Execute, Planner


def run_releases(
    cloud: CloudView, term: Term, planners: Mapping[Hashable, Planner], plans: dict[Hashable, Plan]
) -> None:
    """Keeps the latest plan of each release in `plans`, so that an interrupted caller has them too."""
    clock = cloud.process.clock
    deadline = clock.now() + cloud.config.settings.finalizer_timeout
    leaving, drain = set[Hashable](), 0.0

    def reconcile(subscriber: Hashable, execute: Execute) -> bool:
        if not term.is_leading():
            raise NegsyncError("the Lease was lost, so the release has stopped; run this again")
        inputs, plan = planners[subscriber](plans[subscriber].memory, clock.now())
        plans[subscriber] = plan
        busy = [advance(subscriber, each, plan.parts[each.config.project], execute) for each in inputs]
        return any(busy)

    def advance(subscriber: Hashable, given: Context, plan: Plan, execute: Execute) -> bool:
        nonlocal drain
        project, backends = given.config.project, _in_use(given.observed)
        # The time that a backend service needs to drain comes on top of the limit.
        drain = max([drain, *(each.service.drain_seconds for each in backends if each.service)])
        if given.now >= deadline + drain:
            return False
        execute(given, plan)
        if any(step.write.verb is Verb.PATCH for step in plan.steps):
            leaving.add((subscriber, project))
        elif (subscriber, project) in leaving and not any(each.pending or each.stale for each in backends):
            # The delete that the backend service refused need not wait for its slow retry.
            leaving.remove((subscriber, project))
            cloud.projects[project].cache.retry_now(subscriber, {Verb.DELETE})
            return True
        return _is_busy(cloud, given.observed, plan, given.now)

    cloud.drive(planners, term, reconcile)


def _in_use(observed: ObservedState) -> list[BackendState]:
    """Leaves out the backend services that hold a NEG but have no grant, as those are never read."""
    return [each for each in observed.backends.values() if each.ever_read or each.reading or each.failures]


def _is_busy(cloud: CloudView, observed: ObservedState, plan: Plan, now: float) -> bool:
    """A drain is waited for only where negsync has a backend service to leave after it."""
    backends = _in_use(observed)
    states: list[ResourceState] = [*backends, *(observed.neg(neg.ref) for neg in plan.negs)]
    running = any(
        backends or each.write.verb is not Verb.DETACH or now < each.accepted + DRAINING_AFTER
        for state in states
        for each in state.pending
    )
    unfinished = plan.finalizer or plan.differences or any(state.stale for state in states)
    waiting = (unfinished or _has_yet_to_leave(cloud, observed, plan)) and not plan.problems
    return bool(plan.steps or plan.reads or running or waiting)


def _has_yet_to_leave(cloud: CloudView, observed: ObservedState, plan: Plan) -> bool:
    """Whether a backend service still has an entry that this cluster made for one of the NEGs."""
    services = filter(None, (state.service for state in observed.backends.values()))
    entries = (service.negs.get(neg.ref, {}) for service in services for neg in plan.negs)
    return any(own_marker(cloud.config, str(entry.get("description"))) for entry in entries)
