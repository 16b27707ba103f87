"""What the NEGs of zones that are no longer configured should hold.

Usually nothing: their endpoints move to the port's current NEGs. But a backend service that has none of the
current NEGs would be left with no endpoint, so for its sake a retired NEG goes on following the Service.
"""

from collections.abc import Mapping, Set

from negsync.model.cloud import EVERY_BACKEND_SERVICE, BackendServiceRef, Endpoint, NegRef
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.inputs import ServiceInput
from negsync.plan.observed import NegState


def still_following(
    given: ServiceInput,
    desired: DesiredEndpoints,
    states: Mapping[NegRef, NegState],
    joining: Set[BackendServiceRef],
) -> dict[NegRef, frozenset[Endpoint]]:
    """`joining` has the backend services to which negsync adds the current NEGs itself."""
    retired = {ref for ref in states if ref.zone not in given.config.zones}
    if not retired:
        return {}
    every = given.observed.backend(EVERY_BACKEND_SERVICE).service
    if every is None:
        # Until the backend services have been listed, a NEG keeps what it has and gets nothing new.
        joined = {ref for each in joining for ref in given.observed.backend(each).joined_at}
        relied_on = retired - joined
    else:
        current = states.keys() - retired
        others = (negs for each, negs in every.members.items() if each not in joining)
        relied_on = {ref for negs in others if current.isdisjoint(negs) for ref in retired & negs}

    everything = frozenset[Endpoint]().union(*desired.by_zone.values())
    wanted = {ref: states[ref].arriving() & everything for ref in sorted(relied_on)}
    for name in {ref.name for ref in wanted} if every else ():
        own = [ref for ref in wanted if ref.name == name]
        # The former zone mapping is not known, so new endpoints all go to the first zone.
        if all(states[ref].endpoints is not None for ref in own):
            wanted[own[0]] |= everything.difference(desired.barred, *(wanted[ref] for ref in own))
    return wanted
