"""`plan_service`: one Service's plan, from its annotations, its endpoints and the observed cloud."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import chain

from msgspec.structs import replace

from negsync.annotations.backends import Membership
from negsync.annotations.marker import made_for
from negsync.annotations.status import Binding, Phase
from negsync.config.values import how_to_add
from negsync.model import keys
from negsync.model.cloud import NegRef, Verb
from negsync.model.problems import Notice, Problem, Reason, some
from negsync.plan.backends import (
    BackendView,
    established,
    joined,
    plan_backends,
    that_can_be_left,
    view_backends,
)
from negsync.plan.calls import confirm_negs, refresh_contents
from negsync.plan.checks import check_annotations, check_ports, check_zones, reason_to_stop
from negsync.plan.endpoints.table import Table
from negsync.plan.exposed_port import Port
from negsync.plan.inputs import ServiceInput
from negsync.plan.lifecycle.bindings import advance, asked_names, recorded_bindings
from negsync.plan.lifecycle.protection import report_unexposed
from negsync.plan.lifecycle.recovery import recover
from negsync.plan.lifecycle.release import plan_release
from negsync.plan.lifecycle.renumbering import followed_port, renumber
from negsync.plan.limits import refused_names
from negsync.plan.observed import NEVER
from negsync.plan.ownership import NegOwnership, is_on_record, resolve_ownership
from negsync.plan.port import plan_port
from negsync.plan.read_only import plan_read_only
from negsync.plan.result import Flag, Intent, Item, KnownEntries, Memory, NegPlan, Plan, Requeue, Role, Step
from negsync.plan.status import Bound, claims, next_status

# Even if the finalizer's time ran out while negsync was down, the release gets this long.
_LEAST_TIME_TO_RELEASE = 60.0


def plan_service(given: ServiceInput) -> Plan:
    service, spec, deleted_at = given.service, given.spec, _deleted_at(given)
    active, finalizer = spec.any and not service.deleted, given.has_finalizer
    memory = replace(given.memory, status=given.status)
    if not given.config.in_shard(service):
        return _plan_for_gates(given)
    items = list(check_annotations(given))
    if stop := reason_to_stop(given):
        items += (stop, *plan_read_only(given))
    elif active or finalizer or given.status or memory.owned or given.protected:
        planned, memory, finalizer = _plan_negs(given)
        items += planned
    active |= (finalizer or given.protected) and any(type(item) is Problem for item in items)

    # The API server takes no new finalizer on an object that is being deleted.
    if service.deleted and (finalizer := finalizer and given.has_finalizer):
        items, finalizer = _limit_finalizer(given, items, memory, deleted_at)
    tables = {**memory.tables, **{item.port: item for item in items if type(item) is Table}}
    memory = replace(memory, tables=tables, target=spec.target or memory.target, deleted_at=deleted_at)
    return Plan.of(items, memory, finalizer=finalizer, active=active)


def _plan_for_gates(given: ServiceInput) -> Plan:
    """The NEGs of another shard's Service are only read, for as long as a gate waits for them."""
    items = list(plan_read_only(given))
    tables = {item.port: item for item in items if type(item) is Table}
    return Plan.of(items, Memory(tables=tables), finalizer=False, active=False)


def _plan_negs(given: ServiceInput) -> tuple[list[Item], Memory, bool]:
    """Returns the items, the status to store, and whether the Service needs the finalizer."""
    bound, items, recovering = _bind(given)
    items += (*check_zones(given), *confirm_negs(given))
    memberships, refusals = _memberships(given)
    # The status can be forged, so on its own it leads to no read in a project that the Service has left.
    forged = given.moved and all(owner.gone for _, owner in bound)
    refs = (
        *(() if forged else given.status.joined),
        *(state.holder for _, owner in bound for state in owner.writable.values()),
        *(each.service for of_port in memberships.values() for each in of_port),
    )
    backends = view_backends(given, given.service.key, refs)
    items += (*refusals, *_plan_ports(given, bound, memberships, backends, exclusive=not refusals))
    releases, finished = _plan_releases(given, bound, backends, items, recovering)
    items += releases
    known = _recorded_entries(given) if given.memory.backends is None else given.memory.backends
    items += plan_backends(given, given.service.key, backends, tuple(items), known)

    written = [(binding, owner) for binding, owner in bound if binding.name not in finished]
    memory = _remember(given, bound, written, backends, items)
    undecided = recovering or any(owner.undecided for _, owner in written)
    items += [Flag.UNDECIDED] * (undecided or not given.others.synced)
    unsure = undecided or Flag.INCOMPLETE in items
    # A plan that has yet to see the NEGs asks for no entry, and must not forget any.
    memory = replace(memory, backends={**(known if unsure else {}), **established(backends, items, known)})
    needed = memory.owned or memory.status.joined or Flag.RELEASE_PENDING in releases
    return _hold_until_recorded(given, bound, items), memory, bool(needed or (given.has_finalizer and unsure))


def _recorded_entries(given: ServiceInput) -> KnownEntries:
    """What the Service tells a new leader of its entries.

    The status names a backend service even before it is joined, so only the condition shows that it was.
    """
    status, synced = given.stored_status, given.service.synced
    was_last = synced is not None and synced.reason == Reason.LAST_BACKEND
    if not (was_last or (synced and synced.holds)):
        return {}
    negs = [NegRef(zone, name) for zone in status.zones for name in status.names.values()]
    return {(ref, neg): {"capacityScaler": 1.0} if was_last else {} for ref in status.joined for neg in negs}


def _bind(given: ServiceInput) -> tuple[list[Bound], list[Item], bool]:
    """Returns the bindings, the reads and problems that go with them,
    and whether a lost binding may yet be found.
    """
    owners = {name: resolve_ownership(given, name) for name in given.observed.negs}
    bindings = recorded_bindings(given)
    named = {*(each.name for each in bindings), *given.spec.ports.values(), *given.spec.unresolved.values()}
    lost = [recover(given, owners[name]) for name in sorted(given.observed.made_for_service - named)]
    bindings += (each.binding for each in lost if each.binding)
    recovering = any(each.undecided for each in lost)
    refused = {} if given.moved else refused_names(given, owners)
    # While it is not known whether a port was renumbered or removed, no binding moves on.
    if (renumbered := renumber(given, bindings, owners)) is not None:
        bindings = advance(given, renumbered, owners, refused, recovering=recovering)
    recovering |= renumbered is None
    to_read = [*(each.to_read for each in lost), *(owner.to_read for owner in owners.values())]
    reads = (refresh_contents(given, state, urgent=True) for states in to_read for state in states)
    problems = filter(None, (*(each.problem for each in lost), *report_unexposed(given, bindings)))
    items = list(chain(*reads, *refused.values(), problems))
    return [(each, owners[each.name]) for each in bindings], items, recovering


def _plan_ports(
    given: ServiceInput,
    bound: Sequence[Bound],
    memberships: Mapping[int, list[Membership]],
    backends: Sequence[BackendView],
    exclusive: bool,
) -> Iterator[Item]:
    service, spec = given.service, given.spec
    if service.deleted:
        return
    supported = service.type != "ExternalName" and (service.ipv4 or given.has_ipv4_slices)
    yield from check_ports(given, supported)
    # A mistake in the annotation must not take the NEGs out of the right backend service.
    exclusive &= given.others.synced and not spec.backends.errors
    by_port: dict[int, dict[Phase, list[NegOwnership]]] = defaultdict(lambda: defaultdict(list))
    for binding, owner in bound:
        if binding.phase is not Phase.RELEASING:
            by_port[binding.port][binding.phase].append(owner)
    for number, names in sorted(by_port.items()):
        # A port that is kept only because an exposed port name is unresolved has no endpoints.
        follows = number in spec.ports or spec.keeps_ports
        name, desired = followed_port(given, number, [*names[Phase.ACTIVE], *names[Phase.REPLACED]])
        desired = desired if follows else given.desired[None]
        valid = supported and not spec.broken and number in spec.ports and bool(service.find_port(number))
        active, replaced = next(iter(names[Phase.ACTIVE]), None), names[Phase.REPLACED]
        port = Port(
            number, name, desired, active, replaced, memberships.get(number, ()), valid, valid and exclusive
        )
        yield from plan_port(given, port, backends)


def _plan_releases(
    given: ServiceInput,
    bound: Sequence[Bound],
    backends: Sequence[BackendView],
    planned: Sequence[Item],
    recovering: bool,
) -> tuple[list[Item], set[str]]:
    """Also returns the names whose release has finished, as far as the Service is concerned."""
    releasing = [(binding, owner) for binding, owner in bound if binding.phase is Phase.RELEASING]
    finished = {owner.name for _, owner in releasing if _is_left_to_collector(given, owner)}
    unfinished = {binding: owner for binding, owner in releasing if binding.name not in finished}
    if not unfinished:
        return [], finished
    leavable, notices = that_can_be_left(backends, {each.name for each in unfinished}, planned)
    items: list[Item] = [*notices]
    # During a recovery, a name that is asked for again may have to wait to become active.
    asked = asked_names(given).values() if recovering else ()
    for binding, owner in unfinished.items():
        items += (release := list(_plan_release(given, binding, owner, leavable, binding.name in asked)))
        if Flag.RELEASE_PENDING not in release:
            finished.add(binding.name)
    return items, finished


def _plan_release(
    given: ServiceInput,
    binding: Binding,
    owner: NegOwnership,
    backends: Sequence[BackendView],
    asked: bool,
) -> Iterator[Item]:
    spec, name = given.spec, binding.name
    # While the Services cannot be read, or the annotation is unclear, someone may want the NEGs after all.
    unclear = not given.service.deleted and (asked or spec.broken or name in spec.unresolved.values())
    if unclear or not given.others.synced:
        yield Flag.RELEASE_PENDING
    else:
        yield from plan_release(given, owner, backends)
    for zone, state in owner.writable.items():
        yield NegPlan(state.ref, binding.port, Role.RELEASED, borrowed=zone in owner.borrowed)
    if owner.conflicts and not owner.has_other_owner and name in given.status.names.values():
        yield Notice(
            Reason.LEFT_BEHIND, f"NEG {name} is left as it is: it {min(owner.conflicts.values()).message}"
        )


def _is_left_to_collector(given: ServiceInput, owner: NegOwnership) -> bool:
    """Whether the Service has finished this release, and keeps the binding only so as not to recover it."""
    writing, unmarked = is_on_record(given, owner.name), owner.not_marked_for(given.service.key)
    # A detach has failed, or a late attach has landed, since the release was finished.
    refilled = any(state.staying() for state in owner.writable.values() if state.ref not in unmarked)
    return given.status.is_releasing(owner.name) and not (writing or refilled or given.service.deleted)


def _remember(
    given: ServiceInput,
    bound: Sequence[Bound],
    written: Sequence[Bound],
    backends: Sequence[BackendView],
    items: Sequence[Item],
) -> Memory:
    intents = (item for item in items if isinstance(item, Intent) and item.verb is Verb.CREATE)
    creating = {each.resource for each in intents if isinstance(each.resource, NegRef)}
    owned = {ref.name for ref in creating} | {owner.name for _, owner in written if _is_owned(given, owner)}
    names = {binding.name for binding, _ in written}
    stored = [(each, owner) for each, owner in bound if _is_worth_storing(given, each, owner, owned)]
    status = replace(
        next_status(given, written, creating),
        joined=joined(backends, items, names, given.status.joined),
        bindings={binding.name: binding for binding, _ in stored},
        claims=claims(given, (owner for _, owner in stored)),
    )
    releasing = {binding.name for binding, _ in written if binding.phase is Phase.RELEASING}
    tables = {
        port: table
        for port, table in given.memory.tables.items()
        if table.negs and all(ref.name in releasing for ref in table.negs)
    }
    return replace(given.memory, status=status, owned=owned, tables=tables)


def _is_owned(given: ServiceInput, owner: NegOwnership) -> bool:
    unseen = not owner.conflicts and bool(owner.undecided or owner.missing)
    return bool(owner.writable) or (
        unseen and owner.name in given.memory.owned and owner.name not in given.without_room
    )


def _is_worth_storing(given: ServiceInput, binding: Binding, owner: NegOwnership, owned: Set[str]) -> bool:
    if binding.name in owned or (owner.undecided and binding.name in given.status.bindings):
        return True
    # Without its binding, a released NEG that still exists would be recovered as if its record had been lost.
    negs = (state.neg for state in owner.writable.values() if state.neg)
    return not given.service.deleted and any(made_for(neg) == given.service.key for neg in negs)


def _hold_until_recorded(given: ServiceInput, bound: Sequence[Bound], items: list[Item]) -> list[Item]:
    """Marks the writes that the next leader could not account for if this one crashed right after them."""
    if not any(isinstance(item, Step) for item in items):
        return items
    stored, key = given.stored_status, given.service.key
    unmarked = {ref for _, owner in bound for ref in owner.not_marked_for(key)}
    # A deletion cannot be undone, so there the phase need not be stored first.
    turning = {
        name
        for (name, _, phase), _ in bound
        if (phase is Phase.RELEASING) != stored.is_releasing(name) and not given.service.deleted
    }

    def must_wait(step: Step) -> bool:
        ref = step.write.resource
        attaching = step.write.verb is Verb.ATTACH
        return isinstance(ref, NegRef) and (ref.name in turning or (attaching and ref in unmarked))

    return [
        replace(item, record_first=True) if isinstance(item, Step) and must_wait(item) else item
        for item in items
    ]


def _memberships(given: ServiceInput) -> tuple[dict[int, list[Membership]], list[Problem]]:
    service, spec, namespace = given.service, given.spec, given.service.key.namespace
    by_port: dict[int, list[Membership]] = {}
    refusals = []
    for membership in spec.backends.memberships if spec.any and not (service.deleted or given.moved) else ():
        port, name = service.find_port(membership.port), membership.service.name
        number = port.port if port else membership.port
        if not given.config.settings.allow_backend_service.cover(namespace, name):
            grant = how_to_add(f"{namespace}={name}", "--allow-backend-service")
            refusals.append(f"joining backend service {name} is not allowed; {grant}")
        elif number in spec.ports or (port and spec.broken):
            by_port.setdefault(int(number), []).append(membership)
        else:
            refusals.append(
                f"{service.key_for(keys.BACKENDS)} names port {membership.port}, which is not exposed"
            )
    return by_port, [Problem(Reason.BACKEND_SERVICE, message) for message in refusals]


def _deleted_at(given: ServiceInput) -> float:
    if not given.service.deleted:
        return NEVER
    usable = max(0.0, given.config.settings.finalizer_timeout - _LEAST_TIME_TO_RELEASE)
    return min(given.memory.deleted_at, given.now - min(given.wall - given.service.deleted, usable))


def _limit_finalizer(
    given: ServiceInput, items: list[Item], memory: Memory, deleted_at: float
) -> tuple[list[Item], bool]:
    deadline = deleted_at + given.config.settings.finalizer_timeout
    if given.now < deadline:
        return [*items, Requeue(deadline)], True
    left = some({*memory.status.names.values(), *memory.owned}, most=20) or "any NEG it had"
    notice = Notice(
        Reason.LEFT_BEHIND,
        f"--finalizer-timeout has passed, and left as they are: {left}; the garbage collector goes on with"
        " those that negsync made, and any other has to be taken out of its backend services by hand",
    )
    # An incomplete plan is not reported, and this is the last chance to report anything.
    return [*(item for item in items if item is not Flag.INCOMPLETE), notice], False
