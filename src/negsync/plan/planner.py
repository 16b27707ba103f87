"""One Service's plan, from its annotations, its endpoints and what is known of the cloud."""

from collections.abc import Callable
from dataclasses import replace

from negsync.annotations.backends import Membership
from negsync.annotations.spec import read_spec
from negsync.annotations.status import Status, read_status
from negsync.endpoints.snapshot import PortEndpoints, Snapshot
from negsync.model import keys
from negsync.model.cloud import Endpoint, NegRef, Verb
from negsync.model.objects import Service
from negsync.model.problems import Reason, some
from negsync.plan.assignment import Assignment, assign
from negsync.plan.backends import Backends
from negsync.plan.desired import Desired
from negsync.plan.draft import Draft
from negsync.plan.known import NEVER
from negsync.plan.next_status import next_status
from negsync.plan.ownership import Claim, Directory, Judge
from negsync.plan.plan import Memory, NegPlan, Plan, Role
from negsync.plan.port import PortPlanner
from negsync.plan.release import release

# Of the finalizer's time, the part that may be spent draining. The rest is for leaving and deleting.
_DRAIN_SHARE = 0.7
# Even if the finalizer's time ran out while negsync was down, the release gets this long.
_LEAST_TIME_TO_RELEASE = 60.0


class ServicePlanner:
    def __init__(
        self,
        draft: Draft,
        service: Service,
        take_snapshot: Callable[[Service, str], Snapshot],
        directory: Directory,
        memory: Memory,
        wall: float,
    ) -> None:
        self._draft = draft
        self._service = service
        self._directory = directory
        self._memory = memory
        self._spec = read_spec(service)
        self._before = memory.status.over(read_status(service.annotations))
        self._has_finalizer = keys.FINALIZER in service.finalizers
        self._target = self._spec.target or memory.target
        self._snapshot = take_snapshot(service, self._target or "pod")
        self._synced = directory.synced(service.key.namespace)
        self._desired: dict[int, Desired] = {}
        self._deleted_at = NEVER
        if service.deleted:
            usable = max(0.0, draft.config.settings.finalizer_timeout - _LEAST_TIME_TO_RELEASE)
            self._deleted_at = min(memory.deleted_at, draft.now - min(wall - service.deleted, usable))

    def plan(self) -> Plan:
        draft, plan, spec, service = self._draft, self._draft.plan, self._spec, self._service
        plan.active = spec.any and not service.deleted
        plan.finalizer = self._has_finalizer
        plan.memory = replace(self._memory, status=self._before, deleted_at=self._deleted_at)
        if spec.any:
            plan.problems += spec.problems()
        for key, warning in spec.warnings:
            draft.notice(Reason.UNKNOWN_KEY, f"{key}: {warning}")
        for key in service.annotations:
            if key.startswith(keys.PREFIX) and key not in keys.SERVICE_ANNOTATIONS:
                draft.notice(Reason.UNKNOWN_KEY, f"{key}: there is no such annotation, so it is ignored")

        if draft.config.excludes(service.key.namespace):
            mend = "name it in --namespaces, or set --exclude-system-namespaces=false"
            draft.problem(Reason.NAMESPACE_EXCLUDED, f"negsync skips namespaces that end in -system; {mend}")
        elif spec.paused:
            draft.problem(Reason.PAUSED, f"its NEGs are not being updated; remove {keys.PAUSED} to go on")
        elif plan.active or self._has_finalizer or self._before or self._memory.claims:
            self._plan_negs()
        plan.active |= plan.finalizer and bool(plan.problems)

        if service.deleted:
            # The API server takes no new finalizer on an object that is being deleted.
            plan.finalizer &= self._has_finalizer
            if plan.finalizer and draft.due(self._deleted_at + draft.config.settings.finalizer_timeout):
                left = (
                    some({*plan.memory.status.names.values(), *plan.memory.claims}, most=20)
                    or "any NEG it had"
                )
                draft.notice(
                    Reason.LEFT_BEHIND, f"--finalizer-timeout has passed, and left as they are: {left}"
                )
                plan.finalizer = plan.blind = False
        return plan

    def _plan_negs(self) -> None:
        draft, plan, service = self._draft, self._draft.plan, self._service
        self._check_zones()
        judge = Judge(draft, service, self._directory, self._before, self._memory, self._all_endpoints)
        assignment = assign(judge, self._spec, self._desire, self._has_finalizer)
        released = assignment.released
        claims = [(port, claim) for port, negs in assignment.ports.items() for claim in negs.claims]
        memberships = {} if service.deleted else self._memberships()

        holders = (state.holder for _, claim in (*claims, *released) for state in claim.held.values())
        refs = (
            *self._before.joined,
            *filter(None, holders),
            *(each.service for of in memberships.values() for each in of),
        )
        leave_by = self._deleted_at + draft.config.settings.finalizer_timeout * _DRAIN_SHARE
        backends = Backends(draft, service.key, refs, leave_by)

        if not service.deleted:
            self._plan_ports(assignment, memberships, backends)
        releasing = [(port, claim) for port, claim in released if not self._release(port, claim, backends)]
        claims += releasing
        joined = backends.finish({claim.name for _, claim in claims}, self._before.joined)
        self._conclude(
            replace(
                next_status(
                    draft, self._before, read_status(service.annotations), assignment.ports, releasing
                ),
                joined=joined,
            ),
            claims,
            {claim.name for negs in assignment.ports.values() if negs.formers for claim in negs.claims},
        )
        plan.finalizer |= bool(releasing) or (self._has_finalizer and (assignment.incomplete or plan.blind))

    def _conclude(self, status: Status, claims: list[tuple[int, Claim]], renaming: set[str]) -> None:
        plan = self._draft.plan
        creating = {ref.name for ref, verb in plan.valid if verb is Verb.CREATE}
        ours = {
            claim.name: port
            for port, claim in claims
            if claim.held
            or claim.name in creating
            or (
                claim.name in self._memory.claims
                and not claim.conflicts
                and (claim.undecided or claim.missing)
            )
        }
        # A marker names no port, so in a rename even a marked NEG could not be placed again for certain.
        unlisted = {
            ref: port
            for port, claim in claims
            for ref in (claim.refs if claim.name in renaming else claim.not_marked_for(self._service.key))
            if not status.shows(ref)
        }
        unread = {NegRef(zone, claim.name): port for port, claim in claims for zone in claim.undecided}
        unlisted |= {
            ref: port
            for ref, port in unread.items()
            if ref in self._before.unlisted or (self._before.shows(ref) and not status.shows(ref))
        }
        plan.memory = Memory(replace(status, unlisted=unlisted), ours, self._target, self._deleted_at)
        undecided = self._has_finalizer and any(claim.undecided for _, claim in claims)
        plan.finalizer = bool(ours or status.joined or undecided)

    def _check_zones(self) -> None:
        draft, known = self._draft, self._draft.known
        for zone in draft.config.zones:
            if zone in known.list_errors:
                draft.cloud_problem(f"list the NEGs in {zone}", known.list_errors[zone], patient=True)
            elif zone not in known.listed:
                draft.plan.blind = True
        draft.plan.blind |= not known.survey_tried and not draft.plan.active

    def _plan_ports(
        self, assignment: Assignment, memberships: dict[int, list[Membership]], backends: Backends
    ) -> None:
        draft, spec, service = self._draft, self._spec, self._service
        supported = service.type != "ExternalName" and (service.ipv4 or bool(self._snapshot.slices))
        if not supported and spec.any:
            what = (
                "an ExternalName Service has no endpoints" if service.ipv4 else "hybrid NEGs take only IPv4"
            )
            draft.problem(Reason.UNSUPPORTED_SERVICE, f"{what}; change the Service, or remove {keys.NEG}")
        lacking = [*spec.unresolved, *(port for port in spec.ports if not service.find_port(port))]
        if lacking:
            message = f"the Service has no port {some(lacking)}; add it, or take it out of {keys.NEG}"
            draft.problem(Reason.PORT_NOT_FOUND, message)
        for port, negs in sorted(assignment.ports.items()):
            desired = self._resolve(port, orphaned=True) if negs.orphaned else self._desire(port)
            free = supported and not spec.broken and not negs.orphaned and port not in lacking
            planner = PortPlanner(draft, service.key, port, negs, desired, backends, free)
            planner.plan(
                memberships.get(port, []), exclusive=free and self._synced and not spec.backends.errors
            )

    def _release(self, port: int, claim: Claim, backends: Backends) -> bool:
        # Meanwhile the Service may have changed its mind, or another may have come to take the NEGs over.
        done = self._synced and release(self._draft, claim, backends)
        self._draft.plan.negs += [
            NegPlan(state.ref, port, Role.RELEASED, frozenset(), borrowed=zone in claim.borrowed)
            for zone, state in claim.held.items()
        ]
        if claim.conflicts and not claim.anothers and claim.name in self._before.names.values():
            message = f"NEG {claim.name} is left as it is: it {next(iter(claim.conflicts.values()))}"
            self._draft.notice(Reason.LEFT_BEHIND, message)
        return done

    def _memberships(self) -> dict[int, list[Membership]]:
        draft, namespace = self._draft, self._service.key.namespace
        by_port: dict[int, list[Membership]] = {}
        for membership in self._spec.backends.memberships if self._spec.any else ():
            port, name = self._service.find_port(membership.port), membership.service.name
            if not draft.config.settings.allow_backend_service.cover(namespace, name):
                message = f"joining backend service {name} needs --allow-backend-service {namespace}={name}"
            elif port and (port.port in self._spec.ports or self._spec.broken):
                by_port.setdefault(port.port, []).append(membership)
                continue
            else:
                message = f"{keys.BACKENDS} names port {membership.port}, which is not exposed"
            draft.problem(Reason.BACKEND_SERVICE, message)
            # A mistyped name or port must not take the NEGs out of the right backend service.
            self._spec.backends = replace(self._spec.backends, errors=(message,))
        return by_port

    def _desire(self, port: int) -> Desired:
        if port not in self._desired:
            self._desired[port] = self._resolve(port)
        return self._desired[port]

    def _resolve(self, port: int, orphaned: bool = False) -> Desired:
        if self._target is None:
            source = PortEndpoints(unknown=f"{keys.TARGET} is in error")
        else:
            source = self._snapshot.port(None if orphaned else self._service.find_port(port))
        if not self._synced:
            source.unknown = "the Services cannot be read from the Kubernetes API"
        return Desired.of(source, self._draft.config)

    def _all_endpoints(self) -> set[Endpoint]:
        zones = (self._desire(port.port).by_zone.values() for port in self._service.ports)
        return set[Endpoint]().union(*(endpoints for by_zone in zones for endpoints in by_zone))
