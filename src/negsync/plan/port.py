"""Plans the NEGs of one exposed port: its active name, the names that it replaces, and retired zones."""

from collections.abc import Iterator, Sequence

from negsync.annotations.marker import Marker
from negsync.model.cloud import Create, Neg, NegRef, Verb
from negsync.model.problems import Notice, Problem, Reason, some
from negsync.plan.backends import BackendView
from negsync.plan.calls import create_or_delete
from negsync.plan.endpoints.diff import plan_endpoints
from negsync.plan.endpoints.port_input import PortInput
from negsync.plan.endpoints.table import Phase, Table
from negsync.plan.exposed_port import Port
from negsync.plan.inputs import ServiceInput
from negsync.plan.lifecycle.switch_over import retire, switch_over
from negsync.plan.limits import refusal, report_out_of_range
from negsync.plan.ownership import NegOwnership
from negsync.plan.port_table import plan_table
from negsync.plan.result import Difference, Item, NegPlan, Role


def plan_port(given: ServiceInput, port: Port, backends: Sequence[BackendView]) -> Iterator[Item]:
    source = port.desired.source
    if source.unusable:
        yield Problem(Reason.UNSUPPORTED_SERVICE, source.unusable)
    if source.skipped:
        yield Notice(Reason.ENDPOINTS_SKIPPED, f"port {port.number} skips {some(set(source.skipped))}")
    yield from report_out_of_range(given, port.number, port.desired, port.names)
    if source.why_empty:
        yield Notice(Reason.NO_ENDPOINTS, f"port {port.number}: {source.why_empty}")
    yield from _report_out_of_reach(given, port)
    endpoints, table, items = plan_table(given, port, backends)
    yield from items
    for owner in port.names:
        yield from _keep_in_sync(endpoints, table, owner, active=owner is port.active)
        yield from _report_conflicts(owner, replaced=owner is not port.active)
    for owner in port.replaced if given.moved else ():
        yield from retire(given, owner, None, backends, port.number in given.moved_ports)
    if port.active is None:
        return
    if misplaced := _report_other_network(given, port.active):
        yield misplaced
        return
    if port.valid and not source.unusable:
        yield from _create(given, port, port.active)
    yield from switch_over(endpoints, table, port, port.active, backends)


def _report_out_of_reach(given: ServiceInput, port: Port) -> Iterator[Problem]:
    """A regional backend service takes only the NEGs of its own region."""
    services = sorted({membership.service for membership in port.memberships})
    occupied = [zone for zone in given.config.zones if port.desired.in_zone(zone)]
    mapping = given.config.setting("zone-mapping")
    fix = f"use a global backend service or one in that region, or change {mapping}"
    for service in services:
        if not any(map(service.reaches, zones := occupied or given.config.zones)):
            cause = f"{service} takes only NEGs of its region, so no endpoint can land there"
            where = f"those of port {port.number} are in {some(zones)}"
            yield Problem(Reason.BACKEND_SERVICE, f"{cause}: {where}; {fix}")
    stranded = [zone for zone in occupied if not any(service.reaches(zone) for service in services)]
    if services and stranded and stranded != occupied:
        cause = f"no backend service of port {port.number} takes a NEG of {some(stranded)}"
        message = f"{cause}, so its pods there get no traffic and their readiness gates stay closed"
        yield Notice(Reason.BACKEND_SERVICE, f"{message}; {fix}")


def _keep_in_sync(port: PortInput, table: Table, owner: NegOwnership, active: bool) -> Iterator[Item]:
    given = port.given
    for zone in sorted(
        {*owner.writable, *owner.conflicts, *owner.undecided, *(owner.missing if active else ())}
    ):
        ref, conflict = NegRef(zone, owner.name), owner.conflicts.get(zone)
        wanted = port.desired.attachable(given.observed.neg(ref))
        role = Role.RETIRED if zone not in given.config.zones else Role.CURRENT if active else Role.FORMER
        if state := owner.writable.get(zone):
            draining = {row.address for row in table.negs[ref].rows.values() if row.phase is Phase.DRAINING}
            unwanted = draining & (state.endpoints or set())
            take_back = {
                each for each in table.to_take_back(ref) if not port.may_have_been_given_up(ref, each)
            }
            yield from plan_endpoints(given, state, port.wanted[ref], unwanted, take_back)
        elif active and (zone not in owner.undecided or given.changed):
            yield Difference(ref, wanted)
        why_not = conflict.message if conflict else None
        yield NegPlan(ref, port.number, role, wanted, why_not, zone in owner.borrowed)


def _report_conflicts(owner: NegOwnership, replaced: bool) -> Iterator[Item]:
    for conflict in dict.fromkeys(owner.conflicts.values()):
        zones = some(zone for zone, each in owner.conflicts.items() if each == conflict)
        cause, _, fix = conflict.message.partition("; ")
        if replaced:
            fix = "as a former name, it counts until its owner deletes it, or negsync may write it"
        yield Problem(Reason.CONFLICT, f"NEG {owner.name} in {zones} {cause}; {fix}")


def _report_other_network(given: ServiceInput, active: NegOwnership) -> Problem | None:
    """A NEG cannot change its network, and its name cannot be used twice in a zone."""
    config = given.config
    negs = (state.neg for zone, state in active.writable.items() if zone in config.zones and state.neg)
    if networks := {neg.network for neg in negs if not config.is_network(neg.network)}:
        cause = f"NEG {active.name} is in {some(networks)}, not {config.network}, and is kept in step there"
        return Problem(Reason.CONFLICT, f"{cause}; check {config.setting('network')}, or choose another name")
    return None


def _create(given: ServiceInput, port: Port, owner: NegOwnership) -> Iterator[Item]:
    config, down = given.config, given.observed.coverage.errors
    # A zone that is down must not hold up the others, but one that has yet to answer may show an owner.
    if owner.conflicts or any(zone in config.zones and zone not in down for zone in owner.undecided):
        return
    if owner.missing and (refused := refusal(given, owner, port.number)):
        yield from refused
        return
    for zone in owner.missing:
        marker = Marker(config.cluster_id, config.cluster_uid, given.service.key)
        neg = Neg(NegRef(zone, owner.name), str(marker), network=config.network)
        yield Difference(neg.ref, {Verb.CREATE})
        yield from create_or_delete(given, Create(neg))
