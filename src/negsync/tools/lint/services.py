"""What the controller would make of some manifests, checked with no cluster and no cloud."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from negsync.annotations.names import generated_name
from negsync.annotations.spec import ServiceSpec, read_spec
from negsync.annotations.status import read_status
from negsync.config.cluster import ClusterConfig
from negsync.config.manifests import Manifest
from negsync.config.settings import Settings
from negsync.model import keys
from negsync.model.objects import Key, Service
from negsync.tools.lint.checks import at_annotation, check_service, project_of
from negsync.tools.lint.fields import (
    ANNOTATIONS,
    Mistake,
    asks_for_anything,
    misspelt_gates,
    read_service,
    stray_keys,
)


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    severity: str
    object: str
    message: str
    # The warning changes the exit code only with `--strict`.
    strict_only: bool = False


@dataclass(frozen=True)
class NamedNeg:
    file: str
    line: int
    service: Key
    port: int
    # None if it is generated, and the cluster ID or the namespace is not known.
    name: str | None
    # None if the settings do not tell, as when they lack the Service's class.
    project: str | None


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    negs: list[NamedNeg] = field(default_factory=list)
    services: int = 0


def lint(manifests: Iterable[Manifest], settings: Settings, empty_files: Iterable[str] = ()) -> Report:
    """A manifest's namespace may be empty, for unknown."""
    nothing = "it has no objects, so nothing was checked"
    report = Report([Finding(file, 1, "warning", "", nothing, strict_only=True) for file in empty_files])
    config = ClusterConfig(settings, settings.cluster_id, "", settings.project_id, settings.configured_zones)
    reads_gke = settings.read_gke_annotations
    # By project, because a name needs to be unique only there.
    first_use = defaultdict[str, dict[str, NamedNeg]](dict)
    # By namespace. For --max-negs-per-namespace, Services count as created in the order of the files.
    earlier = defaultdict[str, dict[Key, Service]](dict)
    for manifest in manifests:
        report.services += manifest.is_service
        mistakes = [*stray_keys(manifest, reads_gke), *misspelt_gates(manifest)]
        service, refusals = (
            read_service(manifest, reads_gke) if asks_for_anything(manifest, reads_gke) else (None, [])
        )
        mistakes += refusals
        if service:
            spec = read_spec(service, config.cluster_id)
            negs = list(_negs(manifest, service, spec, config))
            report.negs += negs
            others = earlier[service.key.namespace]
            mistakes += check_service(service, config, others.values(), manifest.body.get("spec") or {})
            others[service.key] = service
            mistakes += _shared_names(service.key_for(keys.NEG), negs, first_use[project_of(config, service)])
        found = (
            Finding(manifest.file, manifest.line(*path), severity, _title(manifest), message, strict_only)
            for path, message, severity, strict_only in mistakes
        )
        report.findings += sorted(found, key=lambda finding: finding.line)
    return report


def _negs(
    manifest: Manifest, service: Service, spec: ServiceSpec, config: ClusterConfig
) -> Iterator[NamedNeg]:
    listed = read_status(service.annotations).names
    # The namespace decides which classes are open, and which is the default.
    own = config.class_of(service) if service.key.namespace or not config.settings.classes else None
    project = (own.project or None) if own else None
    can_generate = config.cluster_id and service.key.namespace
    for port, name in sorted(spec.ports.items()):
        if service.find_port(port):
            generated = generated_name(config.cluster_id, service.key, port) if can_generate else None
            line = manifest.line(*ANNOTATIONS, service.key_for(keys.NEG))
            name = name or listed.get(port) or generated
            yield NamedNeg(manifest.file, line, service.key, port, name, project)


def _shared_names(key: str, negs: list[NamedNeg], first_use: dict[str, NamedNeg]) -> Iterator[Mistake]:
    for neg in negs:
        first = first_use.setdefault(neg.name, neg) if neg.name else neg
        # One Service may be in several files: one for each environment, say.
        namespaces = {first.service.namespace, neg.service.namespace} - {""}
        if first.service.name != neg.service.name or len(namespaces) > 1:
            where = f"{first.service} ({first.file}:{first.line})"
            yield at_annotation(
                key, f"the NEG name {neg.name} is also on {where}; only one Service can have it"
            )


def _title(manifest: Manifest) -> str:
    metadata = manifest.body.get("metadata")
    fields = metadata if isinstance(metadata, dict) else {}
    key = Key(str(fields.get("namespace") or ""), str(fields.get("name") or ""))
    return f"{manifest.body.get('kind') or 'Object'} {key}".strip()
