"""Plays a plan out on the observed state, to find the writes that would follow its first ones."""

import dataclasses
from collections.abc import Callable

from msgspec.structs import replace

from negsync.annotations.status import read_status
from negsync.model.cloud import Create, Delete, Patch, Verb, Write
from negsync.plan.inputs import Context, ServiceInput
from negsync.plan.lifecycle.orphans import Orphan, plan_orphan
from negsync.plan.observed import NegState, ObservedState
from negsync.plan.result import Memory, Plan
from negsync.plan.service import plan_service

# Enough to create, fill, swap the backend, and delete zone by zone.
_MAX_ROUNDS = 40


def preview_service(given: ServiceInput, plan: Plan) -> list[Write]:
    def replan(observed: ObservedState, memory: Memory) -> Plan:
        status = memory.status.over(read_status(given.service.annotations))
        histories = {name: each.without_waits() for name, each in memory.histories.items()}
        memory = dataclasses.replace(memory, histories=histories)
        return plan_service(dataclasses.replace(given, observed=observed, memory=memory, status=status))

    return _play(plan, given.observed, replan)


def preview_orphan(context: Context, orphan: Orphan, plan: Plan) -> list[Write]:
    def replan(observed: ObservedState, memory: Memory) -> Plan:
        return plan_orphan(dataclasses.replace(context, observed=observed), orphan)

    return _play(plan, context.observed, replan)


def _play(
    plan: Plan, observed: ObservedState, replan: Callable[[ObservedState, Memory], Plan]
) -> list[Write]:
    """Every write, in order, if each of them succeeds. In reality, a backend service may refuse a delete."""
    writes: list[Write] = []
    idle = False
    for _ in range(_MAX_ROUNDS):
        # A round with no write may only have begun a handover, whose wait the next round skips.
        if not plan.steps and (idle or not any(neg.held for neg in plan.negs)):
            break
        idle = not plan.steps
        for step in plan.steps:
            writes.append(step.write)
            observed = _after(observed, step.write)
        plan = replan(observed, plan.memory)
    return writes


def _after(observed: ObservedState, write: Write) -> ObservedState:
    if isinstance(write, Patch):
        service = dataclasses.replace(write.before, backends=write.backends)
        patched = replace(observed.backend(write.resource), service=service)
        return replace(observed, backends={**observed.backends, write.resource: patched})
    zone, name = write.resource
    state = observed.neg(write.resource)
    if isinstance(write, Create):
        state = NegState(ref=state.ref, neg=write.neg, endpoints=frozenset())
    elif isinstance(write, Delete):
        state = NegState(ref=state.ref)
    else:
        change = frozenset.union if write.verb is Verb.ATTACH else frozenset.difference
        state = replace(state, endpoints=change(state.endpoints or frozenset(), write.endpoints))
    return replace(observed, negs={**observed.negs, name: {**observed.negs[name], zone: state}})
