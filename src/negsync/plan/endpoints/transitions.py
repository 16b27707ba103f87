"""Moves a port's endpoint table on. This is the only definition of an endpoint that works.

An endpoint works when its NEG is in every backend service that the Service asks it to join, and the load
balancer shows it as HEALTHY. Where no health is shown, it works once it has been attached, and joined, for
`--gate-settle`, and no open detach may be draining it.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from negsync.endpoints.addresses import Member, find_members, with_another_pod
from negsync.endpoints.readiness import Readiness, readiness_of
from negsync.model.cloud import Endpoint, Verb
from negsync.model.objects import Key, SliceEndpoint
from negsync.plan.endpoints.holds import apply_holds
from negsync.plan.endpoints.port_input import PortInput
from negsync.plan.endpoints.table import Cause, NegRows, Obstacle, Phase, Row, Table
from negsync.plan.observed import LONG_AGO, NEVER, NegState


def next_table(port: PortInput) -> Table:
    showing = {ref.name for ref, state in port.states.items() if state.health}
    # The names of a move share a load balancer, so what a former name shows, the active one will.
    if showing & port.moving_from:
        showing.add(port.names[0])
    by_health = _names_judged_by_health(port, showing)
    negs, listed = {}, port.desired.source.listed
    # The NEGs were nearly always last planned from the same slices, and then they share one comparison.
    new_pods: dict[int, Set[Endpoint]] = {}
    for ref, state in port.states.items():
        before = port.given.last_rows.get(ref) or NegRows(NegState(ref=ref), listed)
        shown_at = port.given.now if ref.name in showing & by_health else before.health_shown_at
        rows = NegRows(state, before.listed, {}, port.joined_at.get(ref, LONG_AGO), shown_at)
        # Until the NEG has been listed, the older slices are kept: they name the pods that leave meanwhile.
        if state.endpoints is not None:
            if id(before.listed) not in new_pods:
                new_pods[id(before.listed)] = with_another_pod(before.listed, listed)
            rows = _Transition(port, before, rows, by_health, new_pods[id(before.listed)]).apply()
        negs[ref] = rows
    required = tuple(name for name in port.names if name not in port.moving_from)
    table = Table(port.number, port.port_name, negs, required, by_health)
    return replace(table, negs=apply_holds(port, table))


def _names_judged_by_health(port: PortInput, showing: Set[str]) -> Set[str]:
    readiness = port.given.spec.readiness
    if readiness == "attached":
        return frozenset()
    # In a rename, a name that no load balancer uses can never be healthy.
    return set(port.names) if readiness == "healthy" and not showing else showing


def settles_at(port: PortInput, neg: NegRows, row: Row) -> float:
    """When a WARMING endpoint will have waited long enough, if no health is shown for it."""
    return max(row.since, neg.joined_at, neg.health_shown_at) + port.given.config.settings.gate_settle


@dataclass
class _Transition:
    """Works out the rows of one NEG whose contents are known."""

    port: PortInput
    before: NegRows
    # The new part of the table, which has no rows yet.
    after: NegRows
    by_health: Set[str]
    # The addresses that the slices list for another pod than they did for `before`.
    new_pods: Set[Endpoint]

    def __post_init__(self) -> None:
        self.state, self.now = self.after.state, self.port.given.now
        self.ref, self.wanted = self.state.ref, self.port.wanted[self.state.ref]
        self.attached, self.maybe_draining = self.state.surely_attached(), self.state.maybe_draining()
        # On first sight of the contents, nothing is known of how each endpoint came to be there.
        self.first_sight = self.before.state.endpoints is None
        self.listed = self.port.desired.source.listed
        # A zone that cannot be read must not keep the others' endpoints from working.
        others = (each for ref, each in self.port.states.items() if ref.name == self.ref.name)
        occupied = (each for each in others if each.occupied and Verb.READ not in each.failures)
        self.all_read_at = min(each.health_at for each in (self.state, *occupied))

    @cached_property
    def load_balancers(self) -> int:
        """The most load balancers that show health for any endpoint of the NEG's name."""
        states = (each for ref, each in self.port.states.items() if ref.name == self.ref.name)
        return max((len(health) for each in states for health in each.health.values()), default=0)

    def apply(self) -> NegRows:
        arriving = (self._wanted_row(address) for address in self.wanted - self._still_working())
        rows = {row.address: row for row in arriving if row.phase is not Phase.WORKING}
        unwanted = self.state.contents() - self.wanted
        last_listed = find_members(self.before.listed, unwanted)
        listed = find_members(self.listed, unwanted)
        for address in unwanted:
            row = self.before.rows.get(address)
            if row is None or not row.leaving:
                row = self._begin_to_leave(address, last_listed.get(address))
            rows[address] = self._follow_slices(row, listed.get(address))
        return replace(self.after, listed=self.listed, rows=rows)

    def _still_working(self) -> Set[Endpoint]:
        # What was proved before the NEG joined a backend service says nothing of that load balancer.
        if self.before.joined_at == NEVER != self.after.joined_at:
            return frozenset()
        working = (self.before.working & self.attached) - self.new_pods
        if self.ref.name in self.by_health and self.state.health_at != self.before.state.health_at:
            return {each for each in working if _is_healthy(self.state.health.get(each, ()))}
        return working

    def _wanted_row(self, address: Endpoint) -> Row:
        before = self.before.row(address)
        make_row = self._attached_row if address in self.attached else self._attaching_row
        row = make_row(address, before)
        if row.phase is not Phase.WARMING:
            return row
        health = self.state.health.get(address, ()) if self.state.health_at >= row.since else None
        if health is not None and not _is_healthy(health):
            since = self.state.health_at if "DRAINING" in health else row.since
            row = replace(row, since=since, inherited=False)
        obstacle = self._obstacle(row, health)
        return replace(row, obstacle=obstacle, phase=Phase.WARMING if obstacle else Phase.WORKING)

    def _attaching_row(self, address: Endpoint, before: Row | None) -> Row:
        row = before
        if row is None or row.phase is not Phase.ATTACHING:
            drifted = before is not None and not before.leaving and bool(self.state.drifts)
            row = Row(self.ref, address, Phase.ATTACHING, self.now, Cause.DRIFT if drifted else None)
        # An attach that takes an address back from its drain may leave it the health that it had.
        draining = address in self.state.in_flight(Verb.DETACH)
        inherited = draining or (row.inherited and address in (self.state.endpoints or ()))
        return replace(row, obstacle=Obstacle.DRAIN if draining else Obstacle.ATTACH, inherited=inherited)

    def _attached_row(self, address: Endpoint, before: Row | None) -> Row:
        warming = Row(self.ref, address, Phase.WARMING, self.now)
        if before is None:
            # A list has found it. A pod at its gate is new, so its address may be there from an earlier pod.
            gated = address in self.port.given.awaited or self.port.desired.is_starting(address)
            return replace(warming, since=self.state.health_at, inherited=self.first_sight and gated)
        if before.phase is Phase.ATTACHING:
            return replace(warming, inherited=before.inherited)
        if before.worked and address not in self.maybe_draining and self._has_same_pod(before):
            return Row(self.ref, address, Phase.WORKING)
        if before.leaving or address in self.new_pods:
            return replace(warming, inherited=before.member is not None or not before.leaving)
        # It was WORKING if a reading or a join has cast doubt on it, and that reading counts.
        return before if before.phase is Phase.WARMING else replace(warming, since=self.state.health_at)

    def _has_same_pod(self, row: Row) -> bool:
        member = find_members(self.listed, {row.address}).get(row.address)
        return not (row.member and member) or row.member.entry.pod == member.entry.pod

    def _obstacle(self, row: Row, health: tuple[str, ...] | None) -> Obstacle | None:
        """`health` is None if the NEG has not been read since the endpoint was attached."""
        if self.after.joined_at == NEVER:
            return Obstacle.JOIN
        if health is None:
            return Obstacle.READING
        if "DRAINING" in health:
            return Obstacle.DRAIN
        if self.ref.name in self.by_health:
            if not _is_healthy(health):
                return Obstacle.HEALTH
            # An endpoint is shown as HEALTHY until its detach lands.
            outdated = row.inherited or row.address in self.maybe_draining
            # A load balancer that has yet to check the endpoint shows nothing for it. So just after a join,
            # all the health may be another load balancer's, and a move must not rely on that.
            doubted_at = row.since if outdated or len(health) < self.load_balancers else LONG_AGO
            if self.port.may_take_over(row):
                doubted_at = max(doubted_at, self.after.joined_at)
            lasted = self.state.health_at >= doubted_at + self.port.given.config.settings.gate_settle
            return None if lasted else Obstacle.SETTLE
        # Any zone may be the one that shows health. For what the first list found, any reading will do.
        attached_at = row.since if row.since > self.state.first_listed_at else LONG_AGO
        if self.all_read_at == LONG_AGO or self.all_read_at < max(attached_at, self.after.joined_at):
            return Obstacle.READING
        # A new Service's first pods show health only after a while, so a gate goes by a reading at the end.
        waited_until = self.all_read_at if row.address in self.port.given.awaited else self.now
        if waited_until < settles_at(self.port, self.after, row):
            return Obstacle.SETTLE
        return Obstacle.UNSEEN_DRAIN if row.address in self.maybe_draining and not health else None

    def _begin_to_leave(self, address: Endpoint, member: Member | None) -> Row:
        before = self.before.row(address)
        # After a write with an unknown result, an unexpected endpoint may be one of our own.
        if before is None and not self.first_sight and self.state.unsettled_until < self.now:
            return Row(self.ref, address, Phase.DRAINING, self.now, Cause.DRIFT)
        worked = before is not None and before.phase is Phase.WORKING
        answers = worked or member is None or readiness_of(member.entry) is Readiness.READY
        row = Row(self.ref, address, Phase.DRAINING, self.now, Cause.REMOVED)
        return replace(
            row, member=member, found=self.first_sight and not member, answers=answers, worked=worked
        )

    def _follow_slices(self, row: Row, member: Member | None) -> Row:
        """Brings a leaving endpoint up to date with what the slices say of its address now."""
        if row.cause is Cause.REASSIGNED:
            return row
        if not member and not row.member:
            row = replace(row, member=self._presumed_pod(row))
        readiness = readiness_of(member.entry) if member else self._readiness_elsewhere(row)
        cause, answers = self._as_listed(row, member) if member else self._as_unlisted(row, readiness)
        if cause is Cause.REASSIGNED or row.address in self.port.desired.reassigned:
            cause, answers, member, readiness = Cause.REASSIGNED, False, None, None
        return replace(
            row,
            cause=cause,
            member=member or row.member,
            listed=member is not None,
            readiness=readiness,
            found=row.found and member is None,
            answers=answers,
            worked=row.worked and answers,
        )

    def _presumed_pod(self, row: Row) -> Member | None:
        """A new leader does not know whose an address was, and presumes the namespace's pod that has it."""
        given, desired = self.port.given, self.port.desired
        if row.address.ip not in given.address_owners or desired.partial or desired.source.gates_unknown:
            return None
        owners = self.port.owners(row) or {}
        names = (pod.name for pod in owners if pod.namespace == given.service.key.namespace)
        return Member(SliceEndpoint(row.pod_ips, pod=min(names, default="")), None)

    def _pod_of(self, row: Row) -> Key:
        return Key(self.port.given.service.key.namespace, row.member.entry.pod if row.member else "")

    def _readiness_elsewhere(self, row: Row) -> Readiness | None:
        """What the pod cache, or the slices of other Services, say of a pod that has left the slices."""
        owners, pod = self.port.owners(row), self._pod_of(row)
        if owners is None or not pod.name:
            return None
        # The slices of a Service with no selector may name the pods of another cluster.
        return owners.get(pod, Readiness.GONE if self.port.given.service.selector else None)

    def _as_listed(self, row: Row, member: Member) -> tuple[Cause, bool]:
        """Returns the cause of its leaving, and whether it answers."""
        readiness = readiness_of(member.entry)
        if self.port.desired.zone_of(row.address):
            return Cause.MOVED, True
        if readiness is Readiness.READY:
            return Cause.ZONE_EXCLUDED, True
        if row.member and row.member.entry.pod not in ("", member.entry.pod):
            return Cause.REASSIGNED, False
        if readiness is Readiness.UNREADY:
            return Cause.NOT_READY, self.port.given.spec.fail_open
        return Cause.TERMINATING, readiness is Readiness.SERVING

    def _as_unlisted(self, row: Row, readiness: Readiness | None) -> tuple[Cause | None, bool]:
        owners = self.port.owners(row) or {}
        # A terminating pod can still be on record with an address that it has long given up.
        rivals = {pod for pod, each in owners.items() if not each.terminating} - {self._pod_of(row)}
        if row.member and rivals:
            return Cause.REASSIGNED, False
        # A pod that leaves the slices while it is terminating or unready has stopped.
        if row.cause in (Cause.TERMINATING, Cause.NOT_READY, Cause.DRIFT):
            return row.cause, False
        return Cause.REMOVED, readiness.answers if readiness else row.answers


def _is_healthy(states: tuple[str, ...]) -> bool:
    """Every load balancer must say HEALTHY, because each of them loses the old endpoints."""
    return set(states) == {"HEALTHY"}


def unlisted_ips(tables: Iterable[Table]) -> set[str]:
    """The IPs that are held after leaving the Service's slices. Another pod may get one at any moment.

    They count until they are gone, because a hold that an IP's owner has ended would otherwise begin again.
    """
    leaving = (row for table in tables for row in table.rows(Phase.HELD, Phase.DRAINING))
    return {ip for row in leaving if row.was_held and not row.listed for ip in row.pod_ips}
