"""What a Service asks for, from all of its annotations and its ports."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any

from negsync.annotations.backends import Autoneg, BackendAnnotation, parse_backend_annotation
from negsync.annotations.gke import asks_gke_for_negs, refusals
from negsync.annotations.lenient import shown
from negsync.annotations.names import CLUSTER, generated_name, was_generated_for
from negsync.annotations.neg import NegAnnotation, parse_neg_annotation
from negsync.annotations.status import read_status
from negsync.config import values
from negsync.model import keys
from negsync.model.errors import NegsyncError
from negsync.model.objects import Service, once_per_version
from negsync.model.problems import Problem, Reason
from negsync.model.selector import parse_node_selector
from negsync.model.spelling import meant_key, misspelling

# The values that each of these annotations may have. The first is the default.
_CHOICES = {
    keys.PAUSED: ("false", "true"),
    keys.TARGET: ("pod", "node-port", "host-port"),
    keys.READINESS: ("auto", "healthy", "attached"),
    keys.FAIL_OPEN: ("false", "true"),
    keys.PROTECTED: ("false", "true"),
}
_PARSERS: dict[str, Callable[[str], object]] = {
    keys.NODE_SELECTOR: parse_node_selector,
    keys.PRESTOP_SECONDS: values.prestop_seconds,
}


@dataclass(frozen=True, slots=True)
class ServiceSpec:
    # The NEG's name, if one is given, by port number. The Service may lack the port.
    ports: Mapping[int, str | None] = field(default_factory=dict)
    # The ports that the annotation lists by name instead of by number.
    by_name: tuple[int, ...] = ()
    # Exposed port names that the Service lacks, so that their numbers are not known.
    unresolved: Mapping[str, str | None] = field(default_factory=dict)
    # The NEG annotation is in error or refused, or the target is in error. Existing NEGs go on, and none is
    # created or deleted.
    broken: bool = False
    paused: bool = False
    # None if the annotation is in error.
    target: str | None = "pod"
    readiness: str = "auto"
    fail_open: bool = False
    protected: bool = False
    # The length of the preStop sleep that the webhook adds to pods. None leaves it to `--prestop-seconds`.
    prestop_seconds: int | None = None
    backends: BackendAnnotation = field(default_factory=BackendAnnotation)
    # The key of an annotation that is not read, but may be meant to name the backend services. While there is
    # one, no NEG is removed from a backend service.
    unread_backends: str | None = None
    # What is wrong, each with the annotation's key.
    errors: tuple[tuple[str, str], ...] = ()
    warnings: tuple[tuple[str, str], ...] = ()
    # Why an annotation is not served, although its value may be right.
    refusals: tuple[tuple[str, Problem], ...] = ()

    @property
    def any(self) -> bool:
        return bool(self.ports or self.unresolved or self.broken)

    @property
    def keeps_ports(self) -> bool:
        """Whether a port stays exposed although the annotation does not list it."""
        return self.broken or self.paused or self.protected

    def problems(self) -> list[Problem]:
        invalid = (Problem(Reason.INVALID_ANNOTATION, f"{key}: {cause}") for key, cause in self.errors)
        return [*(problem for _, problem in self.refusals), *invalid]


def read_spec(service: Service, cluster_id: str = "") -> ServiceSpec:
    """A caller that needs the NEG names, or to know that they are valid, must pass the `cluster_id`."""
    # Most Services do not depend on the ID, and keep one spec for all callers.
    needs_id = CLUSTER in service.annotations.get(service.key_for(keys.NEG), "")
    return _read_spec(service, cluster_id if needs_id else "")


@once_per_version
def _read_spec(service: Service, cluster_id: str) -> ServiceSpec:
    annotations = service.annotations
    spec = _read_neg_annotation(service, cluster_id)
    typed = {key: annotations.get(key, choices[0]).strip().lower() for key, choices in _CHOICES.items()}
    chosen = {key: value for key, value in typed.items() if value in _CHOICES[key]}
    errors = [
        (key, f"{shown(value)} is not one of {', '.join(_CHOICES[key])}")
        for key, value in typed.items()
        if key not in chosen
    ]
    parsed: dict[str, Any] = {}
    for key in sorted(_PARSERS.keys() & annotations.keys()):
        try:
            parsed[key] = values.checked(_PARSERS[key], annotations[key].strip())
        except NegsyncError as error:
            errors.append((key, str(error)))
    backends_key = service.key_for(keys.BACKENDS)
    backends = _read_backends(service, backends_key)
    return replace(
        spec,
        broken=spec.broken or (spec.any and keys.TARGET not in chosen),
        # When one of these values is in error, the more careful choice applies.
        paused=chosen.get(keys.PAUSED) != "false",
        readiness=chosen.get(keys.READINESS, "healthy"),
        fail_open=chosen.get(keys.FAIL_OPEN) == "true",
        protected=chosen.get(keys.PROTECTED) != "false",
        prestop_seconds=parsed.get(keys.PRESTOP_SECONDS),
        target=chosen.get(keys.TARGET),
        backends=backends,
        unread_backends=_in_place_of(service, keys.BACKENDS, keys.AUTONEG),
        errors=(*spec.errors, *errors, *((backends_key, error) for error in backends.errors)),
    )


def is_managed(service: Service) -> bool:
    """Whether the Service asks for anything, or has anything of negsync's on it."""
    annotated = any(
        key in service.annotations
        for key in (keys.NEG, keys.PROTECTED, *keys.STATUS_KEYS, keys.GKE_STATUS_COPY)
    )
    annotated = annotated or (service.key_for(keys.NEG) == keys.GKE_NEG and asks_gke_for_negs(service))
    return annotated or keys.FINALIZER in service.finalizers or service.synced is not None


def exposed_ports(service: Service, cluster_id: str) -> Set[int]:
    """The ports that have NEGs in use, or that ask for them.

    A Service that is paused or protected, or whose annotation is in error, keeps the ports that it had.
    """
    spec = read_spec(service, cluster_id)
    if service.deleted and not spec.paused:
        return frozenset()
    in_use = read_status(service.annotations).in_use() if spec.keeps_ports else ()
    return {*spec.ports, *(port for port, _ in in_use)}


def wanted_names(service: Service, cluster_id: str) -> Set[str]:
    """Every NEG name that the Service has a use for, as far as the object itself tells."""
    return _wanted_names(service, cluster_id) if is_managed(service) else frozenset()


@once_per_version
def _wanted_names(service: Service, cluster_id: str) -> Set[str]:
    spec, status = read_spec(service, cluster_id), read_status(service.annotations)
    if service.deleted and not spec.paused:
        return set()
    if spec.paused or spec.broken or spec.unresolved:
        names = {name for _, name in status.on_record()}
    else:
        names = {name for port, name in status.in_use() if port in exposed_ports(service, cluster_id)}
    return names.union(names_in_spec(service, cluster_id).values(), filter(None, spec.unresolved.values()))


def names_in_spec(service: Service, cluster_id: str) -> dict[int, str]:
    """The given or generated NEG name of each exposed port."""
    ports = read_spec(service, cluster_id).ports
    return {port: name or generated_name(cluster_id, service.key, port) for port, name in ports.items()}


def wants(service: Service, name: str, cluster_id: str) -> bool:
    """Whether a NEG that is marked for this Service must be kept.

    A Service that is paused, or whose annotation is in error, keeps every NEG. A protected Service may have
    lost its status, so it keeps every NEG but those that it was already releasing. So does a Service that
    asks for NEGs only in GKE's annotation, while that is not read.
    """
    spec = read_spec(service, cluster_id)
    unread = service.key_for(keys.NEG) not in service.annotations and asks_gke_for_negs(service)
    keeps = spec.broken or (
        (spec.protected or unread) and not read_status(service.annotations).is_releasing(name)
    )
    return spec.paused or (keeps and not service.deleted) or name in wanted_names(service, cluster_id)


def _read_neg_annotation(service: Service, cluster_id: str) -> ServiceSpec:
    key, refused = service.key_for(keys.NEG), dict(refusals(service))
    # A typo in the annotation's key must not release the NEGs, just as one in its value does not.
    if (typed := _in_place_of(service, keys.NEG)) and is_managed(service):
        message = f"{misspelling(typed, service.reads_gke)} Correct it, or to release the NEGs, remove it"
        refused[key] = Problem(Reason.INVALID_ANNOTATION, message)
    if key in refused:
        return ServiceSpec(broken=True, refusals=tuple(refused.items()))
    spec = ServiceSpec()
    if (text := service.annotations.get(key)) is not None:
        spec = _read_ports(service, key, parse_neg_annotation(text, cluster_id))
    return replace(spec, refusals=tuple(refused.items())) if refused else spec


def _in_place_of(service: Service, own: str, *unread: str) -> str | None:
    """If the Service lacks the annotation `own`, a key that is a misspelling of it, or is one of `unread`."""
    if service.key_for(own) in service.annotations:
        return None
    meant = (own, keys.STAND_INS[own])
    found = (
        key for key in service.annotations if key in unread or meant_key(key, service.reads_gke) in meant
    )
    return next(found, None)


def _read_backends(service: Service, key: str) -> BackendAnnotation:
    if (text := service.annotations.get(key)) is None:
        return BackendAnnotation()
    if key == keys.AUTONEG:
        return parse_backend_annotation(
            text, Autoneg(service.key.name, service.annotations.get(keys.AUTONEG_SYNC))
        )
    return parse_backend_annotation(text)


def _read_ports(service: Service, neg_key: str, annotation: NegAnnotation) -> ServiceSpec:
    ports: dict[int, str | None] = {}
    unresolved, by_name, error = {}, [], annotation.error
    for key, name in annotation.exposed:
        port = service.find_port(key)
        number = port.port if port else key
        if isinstance(number, str):
            unresolved[number] = name
        elif number in ports:
            error = f"port {number} is a duplicate: it is listed twice, by number or by name"
        else:
            ports[number] = name
            by_name += [number] if isinstance(key, str) else []
    error = _name_clash(service, ports) or error
    if stray := next(filter(service.find_port, annotation.ignored), None):
        error = f'port {shown(stray)} is not directly in "exposed_ports"; check the braces'
    warnings = tuple((neg_key, warning) for warning in annotation.warnings)
    if error:
        return ServiceSpec(broken=True, errors=((neg_key, error),), warnings=warnings)
    return ServiceSpec(ports, tuple(by_name), unresolved, warnings=warnings)


def _name_clash(service: Service, ports: Mapping[int, str | None]) -> str | None:
    for name in (name for name in ports.values() if name and name.startswith("k8s1-")):
        for port, given in ports.items():
            if given is None and was_generated_for(name, service.key, port):
                return f"the NEG name {name} is on two ports: it is the generated name of port {port}"
    return None
