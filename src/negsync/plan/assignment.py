"""Sorts NEG names into those that each port has, had before a rename, and that are to be released."""

from collections.abc import Callable
from dataclasses import dataclass, field

from negsync.annotations.marker import read_marker
from negsync.annotations.names import generated_name, was_generated_for
from negsync.annotations.spec import ServiceSpec
from negsync.model import keys
from negsync.model.cloud import Endpoint
from negsync.model.objects import Service
from negsync.plan.desired import Desired
from negsync.plan.ownership import Claim, Judge


@dataclass
class PortNegs:
    # None while it cannot be told whether an existing NEG stands.
    current: Claim | None = None
    formers: list[Claim] = field(default_factory=list)
    # The annotation names a port that the Service lacks, and this may have been it.
    orphaned: bool = False

    @property
    def claims(self) -> list[Claim]:
        return [*filter(None, [self.current]), *self.formers]


@dataclass
class Assignment:
    ports: dict[int, PortNegs] = field(default_factory=dict)
    # Each with its port, or 0 if that is not known.
    released: list[tuple[int, Claim]] = field(default_factory=list)
    # Some NEG that may be this Service's has yet to be read.
    incomplete: bool = False


def assign(
    judge: Judge, spec: ServiceSpec, desired: Callable[[int], Desired], has_finalizer: bool
) -> Assignment:
    service, config = judge.service, judge.draft.config
    # Names in the status come first: among a port's names, the first one stands.
    had = {name: port for port, name in judge.status.names.items()}
    unlisted = ((ref.name, port) for ref, port in judge.status.unlisted.items())
    for name, port in (*judge.memory.claims.items(), *unlisted):
        had.setdefault(name, port)
    had = _follow_renumbering(had, service, spec)
    exposed = dict(spec.ports)
    assignment = Assignment()
    if service.deleted:
        for port, given in exposed.items():
            had.setdefault(given or generated_name(config.cluster_id, service.key, port), port)
        exposed = {}
    elif spec.broken:
        exposed = dict.fromkeys(port for port in had.values() if port) | exposed
    for port, given in exposed.items():
        assignment.ports[port] = PortNegs(judge.claim(given) if given else None)

    for name, port in had.items():
        if name in exposed.values():
            continue
        claim = judge.claim(name)
        if port in exposed:
            assignment.ports[port].formers.append(claim)
        elif (
            port
            and not service.deleted
            and (name in spec.unresolved.values() or None in spec.unresolved.values())
        ):
            assignment.ports.setdefault(port, PortNegs(orphaned=True)).formers.append(claim)
        elif not spec.broken or service.deleted:
            assignment.released.append((port, claim))

    accounted = {*had, *filter(None, exposed.values()), *filter(None, spec.unresolved.values())}
    candidates = (
        [port.port for port in service.ports] if spec.broken and not service.deleted else list(exposed)
    )
    leaving = has_finalizer and bool(service.deleted or not spec.any)
    for name in sorted({ref.name for ref in judge.draft.known.made_for.get(service.key, ())} - accounted):
        _recover(
            judge, assignment, name, candidates, desired, leaving, may_release=leaving or not spec.broken
        )

    for port, negs in assignment.ports.items():
        if negs.current is None:
            _choose_current(judge, assignment, port, negs, generate=not spec.broken and not negs.orphaned)
        negs.formers = [claim for claim in negs.formers if not claim.gone]
    return assignment


def _follow_renumbering(had: dict[str, int], service: Service, spec: ServiceSpec) -> dict[str, int]:
    """A port that is exposed by its name keeps its NEG when its number changes, if that is unambiguous."""
    old = {port for port in had.values() if port and port not in spec.ports and not service.find_port(port)}
    new = [port for port in spec.by_name if port not in had.values()]
    if len(old) != 1 or len(new) != 1:
        return had
    return {name: new[0] if port in old else port for name, port in had.items()}


def _choose_current(judge: Judge, assignment: Assignment, port: int, negs: PortNegs, generate: bool) -> None:
    """With no name given, the one that the port has stands, unless it is provably someone else's."""
    listed = judge.status.names.get(port)
    standing = (
        claim for claim in negs.formers if not claim.gone or (claim.name == listed and not claim.anothers)
    )
    negs.current = next(standing, None)
    if negs.current is None and generate and not assignment.incomplete:
        negs.current = judge.claim(generated_name(judge.draft.config.cluster_id, judge.service.key, port))
    negs.formers = [
        claim for claim in negs.formers if negs.current is None or claim.name != negs.current.name
    ]


def _recover(
    judge: Judge,
    assignment: Assignment,
    name: str,
    ports: list[int],
    desired: Callable[[int], Desired],
    leaving: bool,
    may_release: bool,
) -> None:
    """Finds the port of a NEG that was made for this Service, and that no annotation names.

    A lost status annotation leaves such NEGs, and they may be carrying traffic.
    """
    draft, key = judge.draft, judge.service.key
    states = [state for state in draft.known.negs[name].values() if state.neg]
    markers = [read_marker(state.neg.description) for state in states if state.neg]
    marked = any(marker and draft.config.is_own_uid(marker.uid) for marker in markers)
    if not marked and all(markers):
        return
    ours = [generated_name(draft.config.cluster_id, key, port) == name for port in ports]
    if any(other.key != key for other in judge.directory.wanting(name)) and not any(ours):
        return
    # An heir that is releasing it would detach what this Service attaches.
    heirs = (other.key for other in judge.directory.listing(name) if keys.FINALIZER in other.finalizers)
    if any(heir != key and heir.namespace == key.namespace for heir in heirs) and not any(ours):
        return
    claim = judge.claim(name)
    if claim.gone or (claim.conflicts and not claim.held):
        return
    # The claim was judged by the listed endpoints, so a newer size must not count: it may be a twin's.
    occupied = [
        state for state in claim.held.values() if (state.size if state.endpoints is None else state.endpoints)
    ]
    named = [port for port in ports if was_generated_for(name, key, port)]
    # An empty NEG of the Go controller's counts as ours only where a Service asks for it by name.
    if named and (marked or occupied or generated_name(draft.config.cluster_id, key, named[0]) == name):
        assignment.ports.setdefault(named[0], PortNegs()).formers.append(claim)
        return
    if leaving and (marked or occupied):
        assignment.released.append((0, claim))
        return
    readings = [draft.contents_known(state, urgent=True) for state in occupied]
    contents = set[Endpoint]().union(*(state.staying() for state in occupied))
    port = next((port for port in ports if any(map(desired(port).zone_of, contents))), None)
    if port is None and marked and may_release and all(readings):
        # Since a wipe of the status, every pod may have been replaced, but not the number that it listens on.
        numbers = {endpoint.port for endpoint in contents}
        wiped = (port for port in ports if port not in judge.status.names)
        port = next((port for port in wiped if numbers & desired(port).port_numbers()), None)
    if port is not None:
        assignment.ports.setdefault(port, PortNegs()).formers.append(claim)
    elif not all(readings) or claim.undecided or (contents and any(desired(port).partial for port in ports)):
        assignment.incomplete = True
    elif contents and marked and may_release:
        assignment.released.append((0, claim))
