"""The life cycle of a NEG name: the transition table, and which event applies to each name."""

from collections.abc import Container, Mapping
from enum import Enum, auto

from negsync.annotations.spec import names_in_spec
from negsync.annotations.status import Binding, Phase
from negsync.plan.inputs import ServiceInput
from negsync.plan.ownership import NegOwnership


class Event(Enum):
    # The annotation asks for this name.
    EXPOSED = auto()
    # The name's port is exposed under another name.
    RENAMED = auto()
    # The name's port is no longer exposed, or the Service is being deleted.
    REMOVED = auto()
    # No NEG of this name is left that concerns the Service.
    GONE = auto()


# None means that the binding is dropped. A released name comes back only when it is asked for.
TRANSITIONS: Mapping[tuple[Phase, Event], Phase | None] = {
    (Phase.ACTIVE, Event.EXPOSED): Phase.ACTIVE,
    (Phase.ACTIVE, Event.RENAMED): Phase.REPLACED,
    (Phase.ACTIVE, Event.REMOVED): Phase.RELEASING,
    (Phase.ACTIVE, Event.GONE): None,
    (Phase.REPLACED, Event.EXPOSED): Phase.ACTIVE,
    (Phase.REPLACED, Event.RENAMED): Phase.REPLACED,
    (Phase.REPLACED, Event.REMOVED): Phase.RELEASING,
    (Phase.REPLACED, Event.GONE): None,
    (Phase.RELEASING, Event.EXPOSED): Phase.ACTIVE,
    (Phase.RELEASING, Event.RENAMED): Phase.RELEASING,
    (Phase.RELEASING, Event.REMOVED): Phase.RELEASING,
    (Phase.RELEASING, Event.GONE): None,
}


def asked_names(given: ServiceInput) -> dict[int, str]:
    """The name that each exposed port gets if it has no NEG yet."""
    return names_in_spec(given.service, given.config.cluster_id)


def recorded_bindings(given: ServiceInput) -> list[Binding]:
    bindings, service = dict(given.status.bindings), given.service
    if service.deleted or given.moved:
        # A NEG with no marker is known only from the annotation if the status has been lost.
        for port, name in asked_names(given).items():
            # In a former project no name is active, so this is also how a port gets a released one back.
            if name not in bindings or not (service.deleted or port in dict(given.status.in_use())):
                bindings[name] = Binding(name, port, Phase.ACTIVE)
    return list(bindings.values())


def advance(
    given: ServiceInput,
    bindings: list[Binding],
    owners: Mapping[str, NegOwnership],
    refused: Container[str],
    *,
    recovering: bool,
) -> list[Binding]:
    """Moves each binding through the table. While a lost name may yet be found, no name is generated."""
    # A rename to a name that a limit refuses does not begin, so the port keeps the name that it has.
    explicit = {port: name for port, name in given.spec.ports.items() if name and name not in refused}
    # A renumbered port is on its way to the name that is generated for its new number.
    explicit |= {
        port: name for port, name in asked_names(given).items() if _is_replacing(bindings, name, port)
    }
    names = {} if given.service.deleted else _names_by_port(given, bindings, owners, explicit, recovering)
    exposed = {name: port for port, name in names.items() if name and not given.moved}
    known = {name: Binding(name, port, Phase.ACTIVE) for name, port in exposed.items()}
    known |= {each.name: each for each in bindings}
    advanced = []
    for name, port, phase in known.values():
        if name in exposed:
            event = Event.EXPOSED
        elif owners[name].gone and not owners[name].appearing:
            event = Event.GONE
        else:
            event = Event.RENAMED if port in names else Event.REMOVED
        if next_phase := TRANSITIONS[phase, event]:
            advanced.append(Binding(name, exposed.get(name, port), next_phase))
    return advanced


def _is_replacing(bindings: list[Binding], name: str, port: int) -> bool:
    phases = {each.phase for each in bindings if each.port == port}
    return Binding(name, port, Phase.ACTIVE) in bindings and Phase.REPLACED in phases


def _names_by_port(
    given: ServiceInput,
    bindings: list[Binding],
    owners: Mapping[str, NegOwnership],
    explicit: dict[int, str],
    recovering: bool,
) -> dict[int, str | None]:
    """Every port that counts as exposed, with the name that it is to have if that can be told yet."""
    spec, listed = given.spec, given.status.names.values()
    candidates = [
        each
        for each in bindings
        if each.port and each.name not in explicit.values() and _may_stand(given, each)
    ]
    names: dict[int, str | None] = {each.port: None for each in candidates if _may_be_exposed(given, each)}
    names |= dict.fromkeys(spec.ports) if spec.broken or recovering else asked_names(given)
    # Where no name is given, the port keeps the one that it has. The name in the status comes last and wins.
    for each in sorted(candidates, key=lambda each: (each.name in listed, each.phase is Phase.ACTIVE)):
        if each.port in names and _is_usable(owners[each.name], listed=each.name in listed):
            names[each.port] = each.name
    return names | explicit


def _is_usable(owner: NegOwnership, listed: bool) -> bool:
    """A listed name whose NEGs have been deleted is created again, unless it has gone to another owner."""
    return not owner.gone or (listed and not owner.has_other_owner)


def _may_stand(given: ServiceInput, binding: Binding) -> bool:
    """Whether a port with no name in the annotation may keep this one."""
    return binding.phase is not Phase.RELEASING or binding.name in given.spec.unresolved.values()


def _may_be_exposed(given: ServiceInput, binding: Binding) -> bool:
    """An annotation that is in error, or that names a port which the Service lacks, releases nothing.

    Nor does a protected Service.
    """
    unresolved = given.spec.unresolved.values()
    return given.spec.keeps_ports or binding.name in unresolved or None in unresolved
