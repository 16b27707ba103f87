"""Works out the binding of a NEG that was made for a Service, when the Service has no record of it.

That happens when something wipes the status annotations while negsync is down. The NEG may be carrying
traffic, so it is released only when nothing suggests that it belongs to an exposed port.
"""

from collections.abc import Sequence
from typing import NamedTuple

from negsync.annotations.marker import own_marker, read_marker
from negsync.annotations.names import generated_name, was_generated_for
from negsync.annotations.status import Binding, Phase, read_status
from negsync.model import keys
from negsync.model.cloud import Endpoint
from negsync.model.problems import Problem
from negsync.plan.inputs import ServiceInput
from negsync.plan.lifecycle.protection import unknown_port
from negsync.plan.observed import NegState
from negsync.plan.ownership import NegOwnership


class Recovery(NamedTuple):
    binding: Binding | None = None
    # The answer has to wait for a read, or for the Service's endpoints.
    undecided: bool = False
    to_read: Sequence[NegState] = ()
    problem: Problem | None = None


def recover(given: ServiceInput, owner: NegOwnership) -> Recovery:
    """A name that is found for a port counts as replaced. It becomes active if the port has no other."""
    service, name, ports = given.service, owner.name, _ports(given)
    generated_here = name in (generated_name(given.config.cluster_id, service.key, port) for port in ports)
    marked = _is_marked(given, name)
    if marked is None or not _is_available(given, owner, generated_here):
        return Recovery()
    # An empty NEG of the Go controller's counts as ours only under the name that this cluster would generate.
    if marked or generated_here or _occupied(owner):
        if port := next((port for port in ports if was_generated_for(name, service.key, port)), None):
            return Recovery(Binding(name, port, Phase.REPLACED))
        # The garbage collector would leave it, because the Service uses that name in another project.
        in_use = read_status(service.annotations).in_use() if marked else ()
        if port := next((port for port, each in in_use if each == name and port in ports), None):
            return Recovery(Binding(name, port, Phase.REPLACED))
        if given.has_finalizer and (service.deleted or not (given.spec.any or given.protected)):
            return Recovery(Binding(name, 0, Phase.RELEASING))
    return _recover_by_contents(given, owner, may_release=marked and not given.spec.broken)


def _recover_by_contents(given: ServiceInput, owner: NegOwnership, may_release: bool) -> Recovery:
    occupied, desired = _occupied(owner), {port: given.desired_for(port) for port in _ports(given)}
    contents = frozenset[Endpoint]().union(*map(NegState.staying, occupied))
    all_read = all(state.contents_known for state in occupied)
    matching = [port for port, each in desired.items() if any(map(each.zone_of, contents))]
    if may_release and all_read:
        matching += _ports_by_number(given, contents)
    if matching:
        return Recovery(Binding(owner.name, matching[0], Phase.REPLACED))
    if not all_read or owner.undecided or (contents and any(each.partial for each in desired.values())):
        return Recovery(undecided=True, to_read=occupied)
    return _release(given, owner.name, empty=not contents) if may_release else Recovery()


def _release(given: ServiceInput, name: str, empty: bool) -> Recovery:
    if given.protected:
        return Recovery(problem=unknown_port(given.service, name))
    # An empty NEG is left to the garbage collector.
    return Recovery(None if empty else Binding(name, 0, Phase.RELEASING))


def _ports_by_number(given: ServiceInput, contents: frozenset[Endpoint]) -> list[int]:
    """Every pod may have been replaced since the wipe, but the new ones listen on the same port number."""
    numbers = {endpoint.port for endpoint in contents}
    wiped = (port for port in _ports(given) if port not in given.status.names)
    return [port for port in wiped if numbers & given.desired_for(port).port_numbers()]


def _ports(given: ServiceInput) -> list[int]:
    exposed, every = given.spec.ports, [port.port for port in given.service.ports]
    if given.spec.broken:
        return every
    # Ports that are not exposed come first. Taken for an exposed port's former name, a NEG would be deleted.
    return [*(port for port in every if given.protected and port not in exposed), *exposed]


def _occupied(owner: NegOwnership) -> list[NegState]:
    # Ownership was decided from the listed endpoints, so a newer size must not count. It may be a twin's.
    return [each for each in owner.writable.values() if each.occupied]


def _is_marked(given: ServiceInput, name: str) -> bool | None:
    """Whether the name has this cluster's marker in some zone. None if it has only other clusters'."""
    descriptions = [state.neg.description for state in given.observed.negs[name].values() if state.neg]
    if any(own_marker(given.config, each) for each in descriptions):
        return True
    return None if all(map(read_marker, descriptions)) else False


def _is_available(given: ServiceInput, owner: NegOwnership, generated_here: bool) -> bool:
    key, others = given.service.key, given.others
    wanted = any(other.key != key for other in others.wanting.get(owner.name, ()))
    # Another Service may have inherited this NEG and still be emptying it.
    # Its detaches would undo our attaches.
    inherited = any(
        other.key != key and other.key.namespace == key.namespace and keys.FINALIZER in other.finalizers
        for other in others.listing.get(owner.name, ())
    )
    usable = owner.writable or (owner.undecided and not owner.conflicts)
    return bool(usable) and (generated_here or not (wanted or inherited))
