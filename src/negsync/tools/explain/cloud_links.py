"""The links of the chain that lie in Google Cloud, for one endpoint of one Service port."""

from collections.abc import Callable, Mapping
from functools import cached_property

from negsync.annotations.spec import read_spec
from negsync.model import keys
from negsync.model.cloud import Backend, BackendServiceRef, Endpoint, NegRef
from negsync.model.problems import Reason, some
from negsync.plan.result import NegPlan, Role
from negsync.tools.explain.chain import BrokenError, UncheckedError
from negsync.tools.explain.cluster_links import ClusterLinks
from negsync.tools.explain.service_view import LIMITS

# Every backend service's entries, or why they cannot be listed.
AllBackends = Mapping[BackendServiceRef, tuple[Backend, ...]] | str


def _holding(neg: NegRef, listed: AllBackends) -> dict[BackendServiceRef, Backend]:
    # A backend service can only use NEGs of its own project.
    group = f"/zones/{neg.zone}/networkEndpointGroups/{neg.name}"
    return {
        ref: backend
        for ref, backends in (() if isinstance(listed, str) else listed.items())
        for backend in backends
        if str(backend.get("group", "")).endswith(group)
    }


class CloudLinks:
    def __init__(self, cluster: ClusterLinks, all_backends: Callable[[], AllBackends]) -> None:
        """The caller has checked the links of `cluster` up to the port, and they hold."""
        assert cluster.address and isinstance(cluster.number, int)
        self._view = cluster.view
        self._cloud = cluster.view.cloud
        self._service = cluster.service
        self._address = cluster.address
        self._kubernetes_zone = cluster.kubernetes_zone
        self._all_backends = all_backends
        self._plan = cluster.shared.plan
        self._negs = [
            neg for neg in self._plan.negs if neg.port == cluster.number and neg.role is not Role.RELEASED
        ]
        self._status = cluster.shared.status
        self._listed_name = self._status.names.get(cluster.number)

    @cached_property
    def _neg(self) -> NegPlan:
        """The NEG that carries the endpoint's traffic. In a rename or a zone change, maybe the old NEG."""
        if not self._cloud.compute:
            raise UncheckedError("Google Cloud could not be read")
        renaming = len({neg.ref.name for neg in self._negs}) > 1
        backends = self._all_backends() if renaming else {}
        used = {neg.ref.name for neg in self._negs if _holding(neg.ref, backends)}

        def rank(neg: NegPlan) -> tuple[bool, ...]:
            holds = self._address in (self._cloud.contents_of(neg.ref) or ())
            holds &= "DRAINING" not in self._cloud.health_of(neg.ref).get(self._address, ())
            listed = neg.ref.name == self._listed_name
            return neg.ref.name in used, holds, self._address in neg.wanted, listed, neg.role is Role.CURRENT

        if not self._negs:
            raise UncheckedError("its NEG could not be read")
        return max(self._negs, key=rank)

    def zone(self) -> str:
        config, own = self._view.config, self._kubernetes_zone
        if not (self._cloud.compute or config.settings.configured_zones):
            raise UncheckedError("the controller's zones are not known")
        zone = config.zone_for(own, self._status.zones_in_order)
        if (config.settings.zone_mapping.get(own) if config.settings.zone_mapping else own) == zone:
            words = zone if own == zone else f"{own} maps to {zone}"
        else:
            cause = f"{own} is not mapped" if own else "it has no zone"
            words = f"{cause}, so it goes to the default, {zone}"
        if self._cloud.compute:
            self._require_neg(zone)
        return words

    def ownership(self) -> str:
        if rival := self._conflict():
            cause, _, fix = str(rival.conflict).partition("; ")
            raise BrokenError(f"NEG {rival.ref} {cause}", fix)
        self._require_contents()
        return f"NEG {self._neg.ref} is {'lent to' if self._neg.borrowed else 'owned by'} this Service"

    def attached(self) -> str:
        if self._address not in self._require_contents():
            raise BrokenError(f"{self._address} is not in NEG {self._neg.ref}", self._why_unwritten())
        return f"{self._address} is in NEG {self._neg.ref.name}"

    def backend_service(self) -> str:
        if self._holders:
            return f"the NEG is a backend of {some(self._holders)}"
        asked = read_spec(self._service).backends.memberships
        relevant = (Reason.BACKEND_SERVICE, Reason.INVALID_ANNOTATION)
        causes = [problem.message for problem in self._plan.problems if problem.reason in relevant]
        by_hand = f"add it to one, in every zone, or name one in {self._service.key_for(keys.BACKENDS)}"
        fix = "; ".join(causes) or (self._why_unwritten() if asked else by_hand)
        raise BrokenError(f"no backend service uses NEG {self._neg.ref}", fix)

    def capacity(self) -> str:
        scalers = {ref: backend.get("capacityScaler", 1.0) for ref, backend in self._holders.items()}
        if not any(scalers.values()):
            fix = "unless it was drained on purpose, raise it, or --capacity or capacity_scaler if set"
            raise BrokenError(f"the NEG's capacity scaler is 0 in {some(scalers)}", fix)
        return some(f"{scaler} in {ref}" for ref, scaler in scalers.items())

    def health(self) -> str:
        self._require_contents()
        states = set(self._cloud.health_of(self._neg.ref).get(self._address, ()))
        if not states:
            return "none is shown: some kinds of load balancer never show it"
        if "HEALTHY" in states:
            return "healthy" if len(states) == 1 else f"the load balancers disagree: {some(states)}"
        if "DRAINING" in states:
            raise BrokenError("it is draining after a detach", "the controller attaches it again when it can")
        fix = (
            f"check that the health check passes at {self._address}, that the Service's targetPort is right,"
            " and that routes and firewalls allow it"
        )
        raise BrokenError(f"the load balancer finds it {some(states)}", fix)

    @cached_property
    def _holders(self) -> dict[BackendServiceRef, Backend]:
        self._require_contents()
        listed = self._all_backends()
        if isinstance(listed, str):
            raise UncheckedError(listed)
        return _holding(self._neg.ref, listed)

    def _require_neg(self, zone: str) -> None:
        missing = bool(self._negs) and self._cloud.is_missing(self._neg.ref)
        limits = [each.message for each in self._plan.problems if each.reason in LIMITS]
        if limits and (missing or not self._negs):
            raise BrokenError("a limit keeps its NEG from being created", "; ".join(limits))
        # If another owner has the name, that is why the NEG is missing, and the ownership link reports it.
        if missing and not self._conflict():
            raise BrokenError(f"NEG {self._neg.ref.name} does not exist in {zone}", self._why_unwritten())

    def _conflict(self) -> NegPlan | None:
        own = self._neg
        if own.conflict or not self._cloud.is_missing(own.ref):
            return own if own.conflict else None
        return next((neg for neg in self._negs if neg.conflict and neg.ref.name == own.ref.name), None)

    def _require_contents(self) -> frozenset[Endpoint]:
        contents = self._cloud.contents_of(self._neg.ref)
        if contents is None:
            raise UncheckedError(f"NEG {self._neg.ref} could not be read")
        return contents

    def _why_unwritten(self) -> str:
        if read_spec(self._service).paused:
            return f"the Service is paused; once the reason for that has passed, remove {keys.PAUSED}"
        # The planner leaves out a ready address only if a limit bars it.
        found = (*self._plan.problems, *self._plan.notices)
        skips = [each.message for each in found if each.reason is Reason.ENDPOINTS_SKIPPED]
        if skips and not any(self._address in neg.wanted for neg in self._negs):
            return "; ".join(skips)
        full = (problem for problem in self._plan.problems if problem.reason is Reason.TOO_MANY_ENDPOINTS)
        if problem := self._view.reported(self._service) or next(full, None):
            return problem.message
        return "the controller does this within seconds; if it does not, check that it runs, and its log"
