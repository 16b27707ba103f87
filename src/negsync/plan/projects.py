"""Plans a Service in each project that has NEGs of its own, and makes one plan of those.

NEGs are created only in the project of the Service's class. In any other, they follow the Service's endpoints
until no backend service holds them, as the former name of a rename does.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import TypeVar

from msgspec.structs import replace

from negsync.annotations.status import Status, read_status
from negsync.model import keys
from negsync.model.cloud import Verb
from negsync.model.problems import Notice, Problem, Reason, some
from negsync.plan.endpoints.serving import report_outages, serving_by_port
from negsync.plan.inputs import ServiceInput
from negsync.plan.result import Plan, Role
from negsync.plan.service import plan_service

P = TypeVar("P", bound=Problem)


def plan_projects(inputs: Sequence[ServiceInput]) -> Plan:
    """The first input is that of the Service's class, unless the Service names a class that it may not."""
    given, project = inputs[0], inputs[0].config.project
    plan = plan_service(given)
    parts = {project: plan}
    for other in inputs[1:]:
        parts[other.config.project] = plan_service(replace(other, moved_ports=_ready_ports(given, plan)))

    stored = read_status(given.service.annotations)
    statuses = {each: part.memory.status for each, part in parts.items()}
    # The record of a project that the settings no longer name stays, so that its Warning does.
    unnamed = {each: stored.of(each) for each in stored.projects - parts.keys()}
    kept = unnamed if given.spec.any and not given.service.deleted else {}
    # Other tools read the listed names, so the former ones stay listed until there are new ones.
    status = Status.combined(statuses | kept, listed_first=(project, stored.project))
    memories = {each: part.memory for each, part in parts.items()}
    combined = replace(plan, parts=parts, memory=replace(plan.memory, status=status, parts=memories))
    for other in inputs[1:]:
        combined = _with_former(combined, other.config.project, parts[other.config.project])
    serving = serving_by_port(parts.values())
    notices = (*combined.notices, *_report_unnamed(unnamed), *report_outages(serving))
    if given.moved or (len(parts) > 1 and (plan.problems or not plan.memory.status.names)):
        # Nothing replaces the former NEGs yet, so the advice to take them out would stop the traffic.
        notices = tuple(each for each in notices if each.reason is not Reason.RENAME_PENDING)
    return replace(combined, notices=notices, serving=serving)


def _ready_ports(given: ServiceInput, plan: Plan) -> Set[int]:
    """The ports whose NEGs exist, and hold all that they should."""
    if given.moved or plan.problems or plan.incomplete or plan.undecided:
        return frozenset()
    current = [neg for neg in plan.negs if neg.role is Role.CURRENT]
    # If a move is undone, the NEGs that it left may still have a delete under way.
    deleting = {neg.ref for neg in current if given.observed.neg(neg.ref).operations(Verb.DELETE)}
    unready = deleting | plan.differences.keys()
    return {neg.port for neg in current} - {neg.port for neg in current if neg.ref in unready}


def _with_former(plan: Plan, project: str, former: Plan) -> Plan:
    """A former project that does not answer must not keep the current one's problems from being reported."""

    def labelled(found: P) -> P:
        return dataclasses.replace(found, message=f"in the former project {project}, {found.message}")

    problems = (labelled(each) for each in former.problems if each not in plan.problems)
    notices = (labelled(each) for each in former.notices if each not in plan.notices)
    return replace(
        plan,
        problems=(*plan.problems, *problems),
        notices=(*plan.notices, *notices),
        differences={**former.differences, **plan.differences},
        requeue_at=min(plan.requeue_at, former.requeue_at),
        undecided=plan.undecided or former.undecided or former.incomplete,
        finalizer=plan.finalizer or former.finalizer,
        active=plan.active or former.active,
    )


def _report_unnamed(statuses: Mapping[str, Status]) -> Iterator[Notice]:
    for project, status in sorted(statuses.items()):
        yield Notice(
            Reason.LEFT_BEHIND,
            f"NEG {some(status.bindings)} in project {project} no longer follows the endpoints, because the"
            " settings do not name that project; add a class for it, and negsync sees to the NEG,"
            f" or delete the NEG by hand and remove {keys.PROJECT_STATUS}",
        )
