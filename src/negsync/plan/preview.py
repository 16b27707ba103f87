"""Plays a plan out on the observed state, to find the writes that would follow its first ones."""

import dataclasses
from collections.abc import Callable, Sequence

from msgspec.structs import asdict, replace

from negsync.model.cloud import Create, Delete, Patch, Verb, Write
from negsync.plan.inputs import Context, ServiceInput
from negsync.plan.lifecycle.orphans import Orphan, plan_orphan
from negsync.plan.observed import NEVER, NegState, ObservedState
from negsync.plan.result import Memory, Plan, Role
from negsync.plan.service import plan_service

# Enough to create, fill, swap the backend, and delete zone by zone.
_MAX_ROUNDS = 40
_LONGER_THAN_ANY_WAIT = 7200.0


def preview_projects(inputs: Sequence[ServiceInput], plan: Plan) -> dict[str, list[Write]]:
    """By project. The writes in a former project are those that follow once the new NEGs are ready."""
    own, *former = inputs
    writes = {own.config.project: _preview_service(own, plan.parts[own.config.project])}
    blocked = own.moved or plan.parts[own.config.project].problems
    ports = {neg.port for neg in plan.negs if neg.role is Role.CURRENT and not blocked}
    for each in former:
        given = replace(each, moved_ports=ports)
        writes[given.config.project] = _preview_service(given, plan_service(given))
    return writes


def _preview_service(given: ServiceInput, plan: Plan) -> list[Write]:
    def replan(context: Context, memory: Memory) -> Plan:
        status = memory.status.over(given.stored_status)
        return plan_service(replace(given, **asdict(context), memory=memory, status=status))

    return _play(plan, given, replan)


def preview_orphan(context: Context, orphan: Orphan, plan: Plan) -> list[Write]:
    return _play(plan, context, lambda later, memory: plan_orphan(later, orphan))


def _play(plan: Plan, first: Context, replan: Callable[[Context, Memory], Plan]) -> list[Write]:
    """Every write, in order, if each of them succeeds and every new endpoint works.

    In reality, a backend service may refuse a delete.
    """
    settings = dataclasses.replace(first.config.settings, handover_timeout=0.0)
    config = dataclasses.replace(first.config, settings=settings)
    writes, observed, now, idle = list[Write](), first.observed, first.now, False
    for _ in range(_MAX_ROUNDS):
        # A round with no write may only have begun a wait, which the next round skips.
        if not plan.steps and (idle or (plan.requeue_at == NEVER and not plan.later_read)):
            break
        idle = not plan.steps
        for step in plan.steps:
            writes.append(step.write)
            observed = _after(observed, step.write, now)
        now += _LONGER_THAN_ANY_WAIT
        memory = replace(plan.memory, tables={})
        plan = replan(Context(config=config, observed=observed, now=now), memory)
    return writes


def _after(observed: ObservedState, write: Write, now: float) -> ObservedState:
    if isinstance(write, Patch):
        service = dataclasses.replace(write.before, backends=write.backends)
        patched = observed.backend(write.resource).showing(service, now)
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
