"""What the table of one port is worked out from."""

from collections.abc import Mapping, Set
from functools import cached_property

from msgspec import Struct

from negsync.endpoints.readiness import Readiness
from negsync.model.cloud import Endpoint, NegRef
from negsync.model.objects import Key
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.endpoints.table import Row
from negsync.plan.inputs import ServiceInput
from negsync.plan.observed import NegState


class PortInput(Struct, frozen=True, kw_only=True, dict=True):
    given: ServiceInput
    number: int
    # The name of the Service port that is followed, if that is known.
    port_name: str | None
    desired: DesiredEndpoints
    # The port's NEG names, with the active one first, and those of their zonal NEGs that exist.
    names: tuple[str, ...]
    states: Mapping[NegRef, NegState]
    # What each NEG should hold for now. In a move, that is not yet everything.
    wanted: Mapping[NegRef, Set[Endpoint]]
    # Since when each NEG has been in all of its backend services, or NEVER. One that is absent joins none.
    joined_at: Mapping[NegRef, float] = {}
    # The former names whose endpoints are moving to the active name, under a backend service of both.
    moving_from: Set[str] = frozenset()
    # Whether a read of each backend service has ended. Until then, `moving_from` may lack names.
    backends_tried: bool = True
    # The NEGs of retired zones that go on following the Service, for the reason that `retired.py` gives.
    following: Set[NegRef] = frozenset()

    def destination(self, row: Row) -> NegRef | None:
        """The NEG to which a leaving endpoint moves. None if it is wanted nowhere."""
        if (zone := self.desired.zone_of(row.address)) is None:
            return None
        same_name = NegRef(zone, row.neg.name)
        stays = row.neg.name not in self.moving_from or row.address in self.wanted.get(same_name, ())
        return same_name if stays else NegRef(zone, self.names[0])

    def may_take_over(self, row: Row) -> bool:
        """Whether a wanted endpoint may be about to replace one in another NEG."""
        others = (state.endpoints or () for ref, state in self.states.items() if ref != row.neg)
        return bool(self.moving_from) or self.has_retired_neg or any(row.address in each for each in others)

    def may_have_been_given_up(self, neg: NegRef, address: Endpoint) -> bool:
        """Whether a rename may have moved the endpoint out of `neg`, for all that a new leader has read."""
        if len(self.names) == 1:
            return False
        others = [state for ref, state in self.states.items() if ref != neg and state.occupied]
        elsewhere = any(state.endpoints is None or address in state.endpoints for state in others)
        return any(state.unlisted for state in others) or (elsewhere and not self.backends_tried)

    def owners(self, row: Row) -> dict[Key, Readiness] | None:
        """The pods that now have the IP of an endpoint that left the slices. None if that is not known."""
        found = [self.given.address_owners.get(ip) for ip in row.pod_ips]
        if all(owners is None for owners in found):
            return None
        return {pod: readiness for owners in found for pod, readiness in (owners or {}).items()}

    @cached_property
    def has_retired_neg(self) -> bool:
        return any(ref.zone not in self.given.config.zones for ref in self.states)

    @cached_property
    def names_with_ready_attached(self) -> Set[str]:
        ready = self.desired.source.ready.values()
        attached = {ref: state.surely_attached() & self.wanted[ref] for ref, state in self.states.items()}
        return {ref.name for ref, each in attached.items() if not all(map(each.isdisjoint, ready))}
