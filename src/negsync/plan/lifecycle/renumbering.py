"""Recognises a Service port whose number has changed, so that its NEGs go on following it."""

from collections.abc import Mapping, Sequence

from negsync.annotations.names import generated_name, was_generated_for
from negsync.annotations.status import Binding, Phase
from negsync.model.objects import ServicePort
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.inputs import ServiceInput
from negsync.plan.observed import NegState
from negsync.plan.ownership import NegOwnership


def followed_port(
    given: ServiceInput, number: int, owners: Sequence[NegOwnership]
) -> tuple[str | None, DesiredEndpoints]:
    """The name and the endpoints of the Service port that the NEGs of an exposed port follow."""
    if port := given.service.find_port(number) or _successor(given, number, owners):
        return port.name, given.desired_for(port.port)
    return _last_name(given, number), given.desired[None]


def renumber(
    given: ServiceInput, bindings: list[Binding], owners: Mapping[str, NegOwnership]
) -> list[Binding] | None:
    """Moves the bindings of a port whose number has changed in the annotation too.

    Returns None if that cannot be told until a NEG has been listed.
    """
    spec, service = given.spec, given.service
    in_use = [each for each in bindings if each.port and each.phase is not Phase.RELEASING]
    bound = {each.port for each in in_use}
    old = [port for port in sorted(bound) if port not in spec.ports and not service.find_port(port)]
    new = [port for port in spec.ports if port not in bound and service.find_port(port)]
    for number in old if new and not service.deleted else ():
        own = [each for each in in_use if each.port == number]
        negs = [owners[each.name] for each in own]
        # A port that is exposed by its name needs no other sign, if no other port could be meant.
        by_name = len(old) == len(new) == 1 and new[0] in spec.by_name
        successor = service.find_port(new[0]) if by_name else _successor(given, number, negs)
        if successor and successor.port in new:
            moved = (each for binding in own for each in _moved(given, binding, successor.port))
            bindings = [*(each for each in bindings if each not in own), *moved]
        elif any(
            each.undecided or any(state.endpoints is None for state in each.writable.values())
            for each in negs
        ):
            return None
    return bindings


def _moved(given: ServiceInput, binding: Binding, port: int) -> list[Binding]:
    """A name that was generated from the old number is replaced by the new number's, as in a rename."""
    key, spec = given.service.key, given.spec
    if spec.ports[port] or port in spec.by_name or not was_generated_for(binding.name, key, binding.port):
        return [binding._replace(port=port)]
    name = generated_name(given.config.cluster_id, key, port)
    return [Binding(binding.name, port, Phase.REPLACED), Binding(name, port, Phase.ACTIVE)]


def _successor(given: ServiceInput, number: int, owners: Sequence[NegOwnership]) -> ServicePort | None:
    """The port of the same name. A new leader does not know the name, and goes by what the NEGs hold."""
    ports, name = given.service.ports, _last_name(given, number)
    if same_name := next((port for port in ports if port.name == name), None):
        return same_name
    # The oldest name decides, because the active one may come from another port, and hold its endpoints.
    occupied = [each.writable for each in owners if any(map(_keeps_endpoints, each.writable.values()))]
    targets = {each.port for negs in occupied[-1:] for state in negs.values() for each in state.staying()}
    free = (port for port in ports if port.port not in given.status.names)
    return next((port for port in free if targets & given.desired_for(port.port).port_numbers()), None)


def _keeps_endpoints(state: NegState) -> bool:
    return state.occupied if state.endpoints is None else bool(state.staying())


def _last_name(given: ServiceInput, number: int) -> str | None:
    table = given.memory.tables.get(number)
    return table.port_name if table else None
