"""What a Service asks for, from all of its annotations and its ports."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from negsync.annotations.backends import BackendAnnotation, parse_backend_annotation
from negsync.annotations.lenient import shown
from negsync.annotations.names import generated_name, was_generated_for
from negsync.annotations.neg import NegAnnotation, parse_neg_annotation
from negsync.annotations.status import read_status
from negsync.model import keys
from negsync.model.objects import Service
from negsync.model.problems import Problem, Reason

TARGETS = ("pod", "node-port", "host-port")
READINESS_MODES = ("auto", "healthy", "attached")


@dataclass(slots=True)
class ServiceSpec:
    # The NEG's name, if one is given, by port number. The Service may lack the port.
    ports: dict[int, str | None] = field(default_factory=dict)
    # Those that the annotation lists by the port's name.
    by_name: list[int] = field(default_factory=list)
    # Exposed port names that the Service lacks, so that their numbers are not known.
    unresolved: dict[str, str | None] = field(default_factory=dict)
    # The NEG annotation or the target is in error: existing NEGs go on, and none is created or deleted.
    broken: bool = False
    paused: bool = False
    # None if the annotation is in error.
    target: str | None = "pod"
    readiness: str = "auto"
    backends: BackendAnnotation = field(default_factory=BackendAnnotation)
    # What is wrong, each with the annotation's key.
    errors: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[tuple[str, str]] = field(default_factory=list)

    @property
    def any(self) -> bool:
        return bool(self.ports or self.unresolved or self.broken)

    def problems(self) -> list[Problem]:
        return [Problem(Reason.INVALID_ANNOTATION, f"{key}: {cause}") for key, cause in self.errors]


def read_spec(service: Service) -> ServiceSpec:
    annotations = service.annotations
    spec = ServiceSpec()
    text = annotations.get(keys.NEG)
    _resolve(spec, service, NegAnnotation() if text is None else parse_neg_annotation(text))
    # A value that is neither is an error, and then writing nothing is the safe reading.
    spec.paused = _choice(spec, annotations, keys.PAUSED, ("false", "true")) != "false"
    spec.target = _choice(spec, annotations, keys.TARGET, TARGETS)
    spec.broken |= spec.target is None and spec.any
    spec.readiness = _choice(spec, annotations, keys.READINESS, READINESS_MODES) or "healthy"
    if keys.BACKENDS in annotations:
        spec.backends = parse_backend_annotation(annotations[keys.BACKENDS])
        spec.errors += [(keys.BACKENDS, error) for error in spec.backends.errors]
    return spec


def is_managed(service: Service) -> bool:
    """Whether the Service asks for anything, or has anything of negsync's on it."""
    annotated = any(key in service.annotations for key in (keys.NEG, *keys.STATUS_KEYS))
    return annotated or keys.FINALIZER in service.finalizers or service.synced is not None


def wanted_names(service: Service, cluster_id: str) -> set[str]:
    """Every NEG name that the Service has a use for, judged from the object alone."""
    if not is_managed(service):
        return set()
    spec = read_spec(service)
    if service.deleted and not spec.paused:
        return set()
    unsure = spec.paused or spec.broken or spec.unresolved
    names = {
        name for port, name in read_status(service.annotations).on_record() if unsure or port in spec.ports
    }
    names |= {name or generated_name(cluster_id, service.key, port) for port, name in spec.ports.items()}
    return names | set(filter(None, spec.unresolved.values()))


def wants(service: Service, name: str, cluster_id: str) -> bool:
    """Of a NEG that is marked for this Service. One that cannot say what it wants keeps them all."""
    spec = read_spec(service)
    return spec.paused or (spec.broken and not service.deleted) or name in wanted_names(service, cluster_id)


def _resolve(spec: ServiceSpec, service: Service, annotation: NegAnnotation) -> None:
    error = annotation.error
    for key, name in annotation.exposed:
        port = service.find_port(key)
        number = port.port if port else key
        if isinstance(number, str):
            spec.unresolved[number] = name
        elif number in spec.ports:
            error = f"port {number} is a duplicate: it is listed twice, by number or by name"
        else:
            spec.ports[number] = name
            if isinstance(key, str):
                spec.by_name.append(number)
    for unnamed in (number for number, given in spec.ports.items() if given is None):
        for name in filter(None, spec.ports.values()):
            if name.startswith("k8s1-") and was_generated_for(name, service.key, unnamed):
                error = f"the NEG name {name} is on two ports: it is the generated name of port {unnamed}"
    if stray := next(filter(service.find_port, annotation.ignored), None):
        error = f'port {shown(stray)} is not directly in "exposed_ports"; check the braces'
    spec.warnings += [(keys.NEG, warning) for warning in annotation.warnings]
    if error:
        spec.ports, spec.unresolved, spec.by_name, spec.broken = {}, {}, [], True
        spec.errors.append((keys.NEG, error))


def _choice(
    spec: ServiceSpec, annotations: Mapping[str, str], key: str, choices: tuple[str, ...]
) -> str | None:
    """The first choice is the default."""
    value = annotations.get(key, choices[0]).strip().lower()
    if value not in choices:
        spec.errors.append((key, f"{shown(value)} is not one of {', '.join(choices)}"))
        return None
    return value
