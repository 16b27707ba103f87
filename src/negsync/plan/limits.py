"""The limits for tenants. They stop new NEGs and new endpoints, and never touch one that exists."""

from collections.abc import Iterable, Iterator, Mapping

from negsync.annotations.limits import may_choose, no_room_message, not_allowed_message
from negsync.config.values import how_to_add
from negsync.model.problems import Notice, Problem, Reason, some
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.inputs import ServiceInput
from negsync.plan.ownership import NegOwnership
from negsync.plan.result import Item, Requeue

# Most ways of freeing room change a Service, which wakes those that wait. Deleting an orphan does not.
_LOOK_FOR_ROOM = 30.0


def refusal(given: ServiceInput, owner: NegOwnership, port: int) -> list[Item]:
    """What to report instead of creating NEGs of that name. Empty if they may be created."""
    config, service, name = given.config, given.service, owner.name
    if owner.writable:
        return []
    # A name that has been deleted in every zone is vouched for by memory only. The status can be forged.
    if name not in given.memory.owned and not may_choose(config, service, name):
        return [Problem(Reason.NOT_ALLOWED, not_allowed_message(config, service.key.namespace, name))]
    if name in given.without_room:
        problem = Problem(Reason.LIMIT_EXCEEDED, no_room_message(config, port))
        return [problem, Requeue(given.now + _LOOK_FOR_ROOM)]
    return []


def refused_names(given: ServiceInput, owners: Mapping[str, NegOwnership]) -> dict[str, list[Item]]:
    """The names in the annotation that are known not to exist and may not be created, each with why."""
    refusals = {
        name: refusal(given, owners[name], port)
        for port, name in given.spec.ports.items()
        if name and given.service.find_port(port) and not (owners[name].undecided or owners[name].conflicts)
    }
    unasked = given.service.deleted or given.spec.broken or given.service.type == "ExternalName"
    return {} if unasked else {name: items for name, items in refusals.items() if items}


def report_out_of_range(
    given: ServiceInput, port: int, desired: DesiredEndpoints, owners: Iterable[NegOwnership]
) -> Iterator[Item]:
    """It turns the condition False only if it leaves the port with nothing to attach and nothing attached."""
    if ips := {each.ip for each in desired.barred}:
        grant = how_to_add(f"{given.service.key.namespace}={min(ips)}/32", "--allow-address-range")
        if given.config.settings.allow_address_range.pairs:
            stays = ", though any that is attached stays"
            fix = f"use addresses in the namespace's ranges, or {grant}, or a wider range"
        else:
            stays = ""
            # A single entry would turn the limit on, and leave every other namespace with no range.
            fix = "list no pod of another namespace, or set --allow-address-range for every namespace"
        message = f"port {port} may not attach {some(ips)}{stays}; {fix}"
        attached = any(state.endpoints or state.size for owner in owners for state in owner.writable.values())
        kind = Notice if desired.any_ready or attached else Problem
        yield kind(Reason.ENDPOINTS_SKIPPED, message)
