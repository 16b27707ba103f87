"""Plans the NEGs of one exposed port: its current name, former names, and retired zones."""

from dataclasses import dataclass

from negsync.annotations.backends import Membership
from negsync.annotations.marker import Marker
from negsync.model.cloud import Create, Neg, NegRef, Verb
from negsync.model.objects import Key
from negsync.model.problems import Reason, some
from negsync.plan.assignment import PortNegs
from negsync.plan.backends import Backends
from negsync.plan.desired import Desired
from negsync.plan.diff import converge
from negsync.plan.draft import Draft
from negsync.plan.known import NegState
from negsync.plan.ownership import Claim
from negsync.plan.plan import NegPlan, Role
from negsync.plan.release import delete_when_free, holder_name


@dataclass
class PortPlanner:
    draft: Draft
    service: Key
    port: int
    negs: PortNegs
    desired: Desired
    backends: Backends
    # False while an annotation is in error, or the port cannot be served: nothing is created or deleted.
    free: bool

    def plan(self, memberships: list[Membership], exclusive: bool) -> None:
        source, current = self.desired.source, self.negs.current
        if source.unusable:
            self.draft.problem(Reason.UNSUPPORTED_SERVICE, source.unusable)
        if source.skipped:
            self.draft.notice(Reason.ENDPOINTS_SKIPPED, f"port {self.port} skips {some(set(source.skipped))}")
        for claim in self.negs.claims:
            self._follow(claim)
        if current is None:
            return
        if self.free and not source.unusable:
            self._create(current)

        zones = self.draft.config.zones
        serving = [state for zone, state in current.held.items() if zone in zones]
        outgoing = [
            (claim, state)
            for claim in self.negs.claims
            for state in claim.held.values()
            if state not in serving
        ]
        filled = self.free and bool(outgoing) and self._filled(current, [state for _, state in outgoing])
        # Joining zone by zone, as each is created, would cost a PATCH for each.
        if not any(
            state.flying(Verb.CREATE) for state in self.draft.known.negs.get(current.name, {}).values()
        ):
            refs = [state.ref for state in serving], [state.ref for _, state in outgoing]
            self.backends.place(memberships, *refs, filled=filled, exclusive=exclusive)
        for claim in self.negs.claims:
            self._retire(claim, [state for owner, state in outgoing if owner is claim], current, filled)

    def _follow(self, claim: Claim) -> None:
        draft, desired = self.draft, self.desired
        role = Role.CURRENT if claim is self.negs.current else Role.FORMER
        for zone in sorted(
            {*claim.held, *claim.conflicts, *claim.undecided, *(claim.missing * (role is Role.CURRENT))}
        ):
            ref, wanted = NegRef(zone, claim.name), desired.in_zone(zone)
            zone_role = role if zone in draft.config.zones else Role.RETIRED
            borrowed = zone in claim.borrowed
            draft.plan.negs.append(
                NegPlan(ref, self.port, zone_role, wanted, claim.conflicts.get(zone), borrowed)
            )
            if state := claim.held.get(zone):
                surplus = desired.surplus(state, claim.held)
                if surplus and desired.source.unknown:
                    message = f"nothing is detached, because {desired.source.unknown}"
                    draft.problem(Reason.ENDPOINTS_UNKNOWN, message, patient=True)
                converge(
                    draft,
                    state,
                    wanted,
                    set() if desired.partial else surplus,
                    record_first=ref in claim.not_marked_for(self.service),
                )
            elif role is Role.CURRENT:
                draft.differ(ref, wanted if zone not in claim.undecided or draft.changed else ())
        for conflict in dict.fromkeys(claim.conflicts.values()):
            zones = some(zone for zone, each in claim.conflicts.items() if each == conflict)
            cause, _, mend = conflict.partition("; ")
            if role is Role.FORMER:
                mend = "as a former name, it counts until its owner deletes it, or negsync may write it"
            draft.problem(Reason.CONFLICT, f"NEG {claim.name} in {zones} {cause}; {mend}")

    def _create(self, claim: Claim) -> None:
        draft, config, known = self.draft, self.draft.config, self.draft.known
        # A zone that is down must not hold up the others, but one that has yet to answer may show an owner.
        if claim.conflicts or any(
            zone in config.zones and zone not in known.list_errors for zone in claim.undecided
        ):
            return
        description = str(Marker(config.cluster_id, config.cluster_uid, self.service))
        for zone in claim.missing:
            ref = NegRef(zone, claim.name)
            draft.differ(ref, [Verb.CREATE])
            write = Create(Neg(ref, description, network=config.network))
            draft.create_or_delete(write, known.find(ref) or NegState(ref=ref))

    def _filled(self, current: Claim, outgoing: list[NegState]) -> bool:
        """Whether the current NEGs hold every wanted endpoint that the outgoing ones do."""
        if self.desired.partial or not current.held.keys() >= set(self.draft.config.zones):
            return False
        if any(state.endpoints is None or state.stale for state in (*current.held.values(), *outgoing)):
            return False
        attached = {zone: state.staying() for zone, state in current.held.items()}
        # An endpoint with no zone is terminating or in doubt, and has no place in the current NEGs.
        return all(
            (zone := self.desired.zone_of(endpoint)) is not None and endpoint in attached[zone]
            for state in outgoing
            for endpoint in state.staying()
        )

    def _retire(self, claim: Claim, states: list[NegState], current: Claim, filled: bool) -> None:
        if not states:
            return
        owned = [state for state in states if state.ref.zone not in claim.borrowed]
        if filled and owned and not any(self.backends.may_hold(state.ref) for state in states):
            delete_when_free(self.draft, owned)
        refused = next((state for state in states if Verb.DELETE in state.failures), None)
        if refused:
            mend = f"remove it from {holder_name(refused)}"
        else:
            mend = (
                "negsync deletes it once nothing uses it"
                if owned
                else "it is borrowed, so its owner must delete it"
            )
        if claim is current:
            zones = some(state.ref.zone for state in states)
            message = f"NEG {claim.name} gets no new endpoint in {zones}, which is no longer configured"
            self.draft.problem(Reason.ZONE_RETIRED, f"{message}; restore the zone, or retire the NEG: {mend}")
        elif refused or not owned:
            message = f"NEG {claim.name} is kept in step beside {current.name}, which replaces it; {mend}"
            self.draft.notice(Reason.RENAME_PENDING, message)
