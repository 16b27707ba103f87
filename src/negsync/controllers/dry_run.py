"""Plays a plan out on a copy of the ledger, to find the writes that would follow its first ones."""

import copy
from collections.abc import Callable
from dataclasses import replace

from negsync.cloudcache.writer import describe
from negsync.model.cloud import Create, Delete, Patch, Verb, Write
from negsync.plan.known import Known, NegState
from negsync.plan.plan import Memory, Plan
from negsync.runtime.logs import log

# Create, fill, swap the backend, and delete zone by zone.
_MAX_ROUNDS = 40


def preview(first: Plan, known: Known, replan: Callable[[Known, Memory], Plan]) -> list[Write]:
    """Every write, in order, if each of them succeeds. In truth, a backend service may refuse a delete."""
    if not first.steps:
        return []
    pretended = replace(
        known, negs=dict(known.negs), backends=dict(known.backends), made_for=dict(known.made_for)
    )
    writes: list[Write] = []
    plan = first
    for _ in range(_MAX_ROUNDS):
        if not plan.steps:
            break
        for step in plan.steps:
            writes.append(step.write)
            _pretend(pretended, step.write)
        plan = replan(pretended, plan.memory)
    return writes


def log_preview(subject: object, writes: list[Write], logged: list[Write]) -> None:
    if writes != logged:
        for write in writes:
            log.info("Would write", subject=str(subject), **describe(write, most=500))


def _pretend(known: Known, write: Write) -> None:
    """Changes only copies: the states in `known` are the real ledger's."""
    if isinstance(write, Patch):
        before = known.backends[write.resource]
        assert before.service is not None
        known.backends[write.resource] = replace(
            before, service=replace(before.service, backends=write.backends)
        )
        return
    zone, name = write.resource
    state = replace(known.find(write.resource) or NegState(ref=write.resource))
    state.flights = [copy.copy(flight) for flight in state.flights]
    known.negs[name] = {**known.negs.get(name, {}), zone: state}
    if isinstance(write, Create):
        known.set_neg(state, write.neg)
        state.endpoints = set()
    elif isinstance(write, Delete):
        known.set_neg(state, None)
    elif write.verb is Verb.ATTACH:
        state.endpoints = (state.endpoints or set()) | write.endpoints
    else:
        state.endpoints = (state.endpoints or set()) - write.endpoints
