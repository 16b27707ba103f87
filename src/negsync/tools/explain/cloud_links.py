"""The links of the chain that lie in Google Cloud, for one endpoint of one Service port."""

from functools import cached_property

from negsync.annotations.spec import read_spec
from negsync.compute.api import may_use_negs_of
from negsync.model import keys
from negsync.model.cloud import Backend, BackendServiceRef, Endpoint
from negsync.model.errors import CloudError
from negsync.model.problems import Reason, some
from negsync.plan.result import NegPlan, Role
from negsync.tools.explain.chain import BrokenError, UncheckedError
from negsync.tools.explain.cluster_links import ClusterLinks
from negsync.tools.explain.service_view import LIMITS
from negsync.tools.project_view import Holders, ProjectView


class CloudLinks:
    def __init__(self, cluster: ClusterLinks) -> None:
        """The caller has checked the links of `cluster` up to the port, and they hold."""
        assert cluster.address and isinstance(cluster.number, int)
        self._view = cluster.view
        self._shared = cluster.shared
        self._service = cluster.service
        self._address = cluster.address
        self._kubernetes_zone = cluster.kubernetes_zone
        self._plan = cluster.shared.plan
        projects = cluster.view.cloud.projects
        self._everywhere = [
            (projects[project], neg)
            for project, neg in self._plan.all_negs()
            if neg.port == cluster.number and neg.role is not Role.RELEASED
        ]
        self._moving = len({(project, neg.ref.name) for project, neg in self._everywhere}) > 1
        self._listed_name = cluster.shared.status.names.get(cluster.number)
        # The NEG that carries the endpoint's traffic. In a rename or a move, it may be the former one.
        best = max(self._everywhere, key=self._rank, default=None)
        self.project = best[0] if best else projects[cluster.shared.config.project]
        self._followed = best[1] if best else None
        self._negs = [neg for project, neg in self._everywhere if project is self.project]

    def _rank(self, candidate: tuple[ProjectView, NegPlan]) -> tuple[bool, ...]:
        project, neg = candidate
        holders = _holders_in(project) if self._moving and project.cache.coverage.zones else ""
        named = (each for at, each in self._everywhere if at is project and each.ref.name == neg.ref.name)
        used = not isinstance(holders, str) and any(each.ref in holders for each in named)
        holds = self._address in (project.contents_of(neg.ref) or ())
        holds &= "DRAINING" not in project.health_of(neg.ref).get(self._address, ())
        listed = neg.ref.name == self._listed_name
        return used, holds, self._address in neg.wanted, listed, neg.role is Role.CURRENT

    @property
    def _neg(self) -> NegPlan:
        if not self.project.compute:
            raise UncheckedError("Google Cloud could not be read")
        if not self._followed:
            raise UncheckedError("its NEG could not be read")
        return self._followed

    def zone(self) -> str:
        config, own = self._shared.classes[self.project.name], self._kubernetes_zone
        if not (self.project.compute or config.settings.configured_zones):
            raise UncheckedError("the controller's zones are not known")
        zone = config.zone_for(own, self._shared.status.of(config.project).zones_in_order)
        if (config.settings.zone_mapping.get(own) if config.settings.zone_mapping else own) == zone:
            words = zone if own == zone else f"{own} maps to {zone}"
        else:
            cause = f"{own} is not mapped" if own else "it has no zone"
            words = f"{cause}, so it goes to the default, {zone}"
        if self.project.compute:
            self._require_neg(zone)
        return words

    def ownership(self) -> str:
        if rival := self._conflict():
            cause, _, fix = str(rival.conflict).partition("; ")
            raise BrokenError(f"NEG {rival.ref} {cause}", fix)
        self._require_contents()
        words = f"NEG {self._neg.ref} is {'lent to' if self._neg.borrowed else 'owned by'} this Service"
        others = {
            f"{neg.ref.name} in project {at.name}" for at, neg in self._everywhere if at is not self.project
        }
        return f"{words}, which is moving and also has NEG {some(others)}" if others else words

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
        states = set(self.project.health_of(self._neg.ref).get(self._address, ()))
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
        listed = _holders_in(self.project)
        if isinstance(listed, str):
            raise UncheckedError(listed)
        others = self._shared.classes.keys() - {self.project.name}
        unread = [each for each in others if self._view.cloud.projects[each].gaps]
        if unread and self._neg.ref not in listed:
            raise UncheckedError(f"the traffic may be in project {some(unread)}, which could not be read")
        return listed.get(self._neg.ref, {})

    def _require_neg(self, zone: str) -> None:
        missing = bool(self._negs) and self.project.is_missing(self._neg.ref)
        limits = [each.message for each in self._plan.problems if each.reason in LIMITS]
        if limits and (missing or not self._negs):
            raise BrokenError("a limit keeps its NEG from being created", "; ".join(limits))
        # If another owner has the name, that is why the NEG is missing, and the ownership link reports it.
        if missing and not self._conflict():
            raise BrokenError(f"NEG {self._neg.ref.name} does not exist in {zone}", self._why_unwritten())

    def _conflict(self) -> NegPlan | None:
        own = self._neg
        if own.conflict or not self.project.is_missing(own.ref):
            return own if own.conflict else None
        return next((neg for neg in self._negs if neg.conflict and neg.ref.name == own.ref.name), None)

    def _require_contents(self) -> frozenset[Endpoint]:
        contents = self.project.contents_of(self._neg.ref)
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


def _holders_in(project: ProjectView) -> Holders | str:
    """Returns the reason instead if they could not be read, and notes that as a gap."""
    if isinstance(listed := project.list_holders(), CloudError):
        gaps, cause = [f"the backend services: {listed}"], "the backend services could not be listed"
    else:
        zones = project.cache.config.zones
        unknown = [scope for scope in listed[1] if any(may_use_negs_of(scope, zone) for zone in zones)]
        if not unknown:
            return listed[0]
        gaps = [f"the backend services in {scope}: no answer" for scope in unknown]
        cause = f"the backend services in {', '.join(unknown)} could not be listed"
    project.gaps += [gap for gap in gaps if gap not in project.gaps]
    return cause
