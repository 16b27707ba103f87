"""What the controller would make of some manifests, checked with no cluster and no cloud."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from negsync.annotations.names import generated_name
from negsync.annotations.spec import ServiceSpec, read_spec
from negsync.annotations.status import read_status
from negsync.config import values
from negsync.config.cluster import EXCLUDED, ClusterConfig
from negsync.config.manifests import Manifest
from negsync.config.settings import Settings
from negsync.model import keys
from negsync.model.objects import Key, Service
from negsync.model.problems import some
from negsync.tools.lint.fields import ANNOTATIONS, Mistake, asks_for_anything, read_service, stray_keys


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    severity: str
    object: str
    message: str


@dataclass(frozen=True)
class NamedNeg:
    file: str
    line: int
    service: Key
    port: int
    # None if it is generated, and the cluster ID or the namespace is not known.
    name: str | None


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    negs: list[NamedNeg] = field(default_factory=list)
    services: int = 0


def lint(manifests: Iterable[Manifest], settings: Settings) -> Report:
    """A manifest's namespace may be empty, for unknown."""
    report = Report()
    config = ClusterConfig(settings, settings.cluster_id, "", settings.project_id, settings.configured_zones)
    first_use: dict[str, NamedNeg] = {}
    for manifest in manifests:
        report.services += manifest.is_service
        mistakes = list(stray_keys(manifest))
        service, refusals = read_service(manifest) if asks_for_anything(manifest) else (None, [])
        mistakes += refusals
        if service:
            spec = read_spec(service)
            negs = list(_negs(manifest, service, spec, config))
            report.negs += negs
            mistakes += _in_annotations(service, spec)
            mistakes += _against_the_service(manifest, service, spec)
            mistakes += _against_the_settings(service, spec, config)
            mistakes += _shared_names(negs, first_use)
        found = (
            Finding(manifest.file, manifest.line(*path), severity, _title(manifest), message)
            for path, message, severity in mistakes
        )
        report.findings += sorted(found, key=lambda finding: finding.line)
    return report


def _at(key: str, message: str, severity: str = "error") -> Mistake:
    return Mistake((*ANNOTATIONS, key), f"{key}: {message}", severity)


def _in_annotations(service: Service, spec: ServiceSpec) -> Iterator[Mistake]:
    annotations = service.annotations
    yield from (_at(key, cause) for key, cause in spec.errors)
    yield from (_at(key, cause, "warning") for key, cause in spec.warnings)
    for key, parse in ((keys.REFLECT, values.boolean), (keys.ACCEPT_FROM, _cluster_ids)):
        try:
            if key in annotations:
                parse(annotations[key].strip())
        except ValueError as error:
            yield _at(key, str(error))
    if keys.NEG not in annotations:
        for key in (keys.TARGET, keys.READINESS, keys.BACKENDS):
            if key in annotations:
                yield _at(key, f"it has no effect without {keys.NEG}", "warning")


def _cluster_ids(text: str) -> object:
    return [values.cluster_id(each) for each in text.replace(",", " ").split()]


def _against_the_service(manifest: Manifest, service: Service, spec: ServiceSpec) -> Iterator[Mistake]:
    if not spec.any:
        return
    if service.type == "ExternalName":
        yield _at(keys.NEG, "an ExternalName Service has no endpoints")
        return
    written = manifest.body.get("spec") or {}
    if not service.ipv4 and written.get("ipFamilyPolicy") not in ("PreferDualStack", "RequireDualStack"):
        yield _at(keys.NEG, "hybrid NEGs take only IPv4, and the Service has only IPv6")
    exposed: list[int | str] = [*spec.ports, *spec.unresolved]
    for port in exposed:
        if not service.find_port(port):
            yield _at(keys.NEG, f"the Service has no port {port}; {_port_hint(service, port)}")
    for membership in () if spec.broken else spec.backends.memberships:
        found = service.find_port(membership.port)
        if not found or found.port not in spec.ports:
            yield _at(keys.BACKENDS, f"port {membership.port} is not exposed, so it has no NEG to add")
    yield from _against_the_target(service, spec, written.get("allocateLoadBalancerNodePorts") is not False)


def _against_the_target(service: Service, spec: ServiceSpec, allocates_node_ports: bool) -> Iterator[Mistake]:
    if spec.target == "node-port" and service.type not in ("NodePort", "LoadBalancer"):
        yield _at(keys.TARGET, f"node-port needs a NodePort or LoadBalancer Service, not {service.type}")
    elif spec.target == "node-port" and not allocates_node_ports:
        for found in filter(None, map(service.find_port, spec.ports)):
            if not found.node_port:
                fix = "set its nodePort, or allocateLoadBalancerNodePorts"
                yield _at(keys.TARGET, f"port {found.port} gets no node port; {fix}")
    elif spec.target == "host-port" and not service.selector:
        yield _at(keys.TARGET, "host-port needs pods, and the Service has no selector", "warning")


def _port_hint(service: Service, port: int | str) -> str:
    if meant := next((each for each in service.ports if each.target_port == port), None):
        return f"that is the targetPort of port {meant.port}, so use {meant.port}"
    if not service.ports:
        return "it has none, so if this file is a patch, lint the rendered manifest"
    return f"it has {some({each.port for each in service.ports})}"


def _against_the_settings(service: Service, spec: ServiceSpec, config: ClusterConfig) -> Iterator[Mistake]:
    namespace, grants = service.key.namespace, config.settings.allow_backend_service
    if spec.any and config.excludes(namespace):
        yield _at(keys.NEG, EXCLUDED, "warning")
    # If lint was given no grant, it cannot know which grants the controller has.
    if namespace and grants.pairs:
        for name in sorted({each.service.name for each in spec.backends.memberships}):
            if not grants.cover(namespace, name):
                yield _at(keys.BACKENDS, f"joining {name} needs --allow-backend-service {namespace}={name}")


def _negs(
    manifest: Manifest, service: Service, spec: ServiceSpec, config: ClusterConfig
) -> Iterator[NamedNeg]:
    listed = read_status(service.annotations).names
    can_generate = config.cluster_id and service.key.namespace
    for port, name in sorted(spec.ports.items()):
        if service.find_port(port):
            generated = generated_name(config.cluster_id, service.key, port) if can_generate else None
            line = manifest.line(*ANNOTATIONS, keys.NEG)
            yield NamedNeg(manifest.file, line, service.key, port, name or listed.get(port) or generated)


def _shared_names(negs: list[NamedNeg], first_use: dict[str, NamedNeg]) -> Iterator[Mistake]:
    for neg in negs:
        first = first_use.setdefault(neg.name, neg) if neg.name else neg
        # One Service may be in several files: one for each environment, say.
        namespaces = {first.service.namespace, neg.service.namespace} - {""}
        if first.service.name != neg.service.name or len(namespaces) > 1:
            where = f"{first.service} ({first.file}:{first.line})"
            yield _at(keys.NEG, f"the NEG name {neg.name} is also on {where}; only one Service can have it")


def _title(manifest: Manifest) -> str:
    metadata = manifest.body.get("metadata")
    fields = metadata if isinstance(metadata, dict) else {}
    key = Key(str(fields.get("namespace") or ""), str(fields.get("name") or ""))
    return f"{manifest.body.get('kind') or 'Object'} {key}".strip()
