"""Carries out release plans with the controller's own writer, until nothing is left to wait for."""

from collections.abc import Callable, Hashable, Mapping

from negsync.annotations.marker import read_marker
from negsync.cloudcache.writer import Writer
from negsync.kube.lease import Term
from negsync.model.cloud import BackendServiceRef, Verb
from negsync.model.errors import NegsyncError
from negsync.plan.known import DRAINING_AFTER, Activity, BackendState
from negsync.plan.plan import Memory, Plan
from negsync.tools.cloud_view import POLL, CloudView

# Gets what the last plan knew, and the time.
Replan = Callable[[Memory, float], Plan]


class Releasing:
    def __init__(self, cloud: CloudView) -> None:
        self._cloud = cloud
        self._replans: dict[Hashable, Replan] = {}
        self.started = cloud.process.clock.now()
        # The latest of each party.
        self.plans: dict[Hashable, Plan] = {}

    def add(self, party: Hashable, plan: Plan, replan: Replan) -> None:
        self.plans[party], self._replans[party] = plan, replan

    def run(self, term: Term) -> None:
        cloud, clock = self._cloud, self._cloud.process.clock
        assert cloud.compute
        writer = Writer(cloud.ledger, cloud.compute, term, cloud.scheduler, clock, cloud.process.metrics)
        self.started = clock.now()
        deadline = self.started + cloud.config.settings.finalizer_timeout
        busy = dict.fromkeys(self.plans, False)
        while busy and clock.now() < deadline:
            if not term.held():
                raise NegsyncError("the Lease was lost, so the release has stopped; run this again")
            with cloud.ledger.lock:
                busy = self._advance(busy, writer)
            clock.sleep(POLL * (1 + len(busy) / 10))

    def _advance(self, busy: Mapping[Hashable, bool], writer: Writer) -> dict[Hashable, bool]:
        """Each party comes with whether it is leaving a backend service."""
        cloud, now = self._cloud, self._cloud.process.clock.now()
        assert cloud.reader
        still_busy = {}
        for party, leaving in busy.items():
            if leaving and not any(each.flights or each.stale for each in self._joined(self.plans[party])):
                # The delete that the backend service refused need not wait for its slow retry.
                cloud.ledger.retry_now(party, {Verb.DELETE})
                now, leaving = cloud.process.clock.now(), False
            plan = self.plans[party] = self._replans[party](self.plans[party].memory, now)
            cloud.ledger.follow(party, plan.interests, plan.memory.claims.keys())
            cloud.ledger.prune(plan)
            cloud.reader.request(plan.reads)
            writer.start(plan.steps, lambda write: True, lambda write: cloud.process.clock.now())
            if self._is_busy(plan, now):
                still_busy[party] = leaving or any(step.write.verb is Verb.PATCH for step in plan.steps)
        return still_busy

    def _joined(self, plan: Plan) -> list[BackendState]:
        refs = (each for each in plan.interests if isinstance(each, BackendServiceRef))
        return [self._cloud.known.backends.get(ref) or BackendState() for ref in refs]

    def _is_busy(self, plan: Plan, now: float) -> bool:
        """A drain is waited for only where negsync has a backend service to leave after it."""
        joined = self._joined(plan)
        states: list[Activity] = [
            *joined,
            *filter(None, (self._cloud.known.find(neg.ref) for neg in plan.negs)),
        ]
        flying = any(
            joined or flight.write.verb is not Verb.DETACH or now < flight.accepted + DRAINING_AFTER
            for state in states
            for flight in state.flights
        )
        unfinished = plan.finalizer or plan.differences or any(state.stale for state in states)
        waiting = (unfinished or self._has_yet_to_leave(plan)) and not plan.problems
        return bool(plan.steps or plan.reads or flying or waiting)

    def _has_yet_to_leave(self, plan: Plan) -> bool:
        """Whether a backend service still has an entry that this cluster made for one of the NEGs."""
        groups = tuple(f"/{neg.ref.zone}/networkEndpointGroups/{neg.ref.name}" for neg in plan.negs)
        return any(
            str(backend.get("group", "")).endswith(groups)
            and (marker := read_marker(str(backend.get("description", ""))))
            and self._cloud.config.is_own_uid(marker.uid)
            for state in self._joined(plan)
            for backend in (state.service.backends if state.service else ())
        )
