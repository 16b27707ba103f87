"""Mistakes in one decoded Service. `lint` and the admission webhook share these, so they agree."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from negsync.annotations.lenient import shown
from negsync.annotations.limits import may_choose, no_room_message, not_allowed_message, requested_names
from negsync.annotations.names import CLUSTER
from negsync.annotations.spec import ServiceSpec, read_spec
from negsync.annotations.status import read_status
from negsync.config import values
from negsync.config.cluster import EXCLUDED, ClusterConfig
from negsync.model import keys
from negsync.model.objects import Service
from negsync.model.problems import Reason, some
from negsync.tools.lint.fields import ANNOTATIONS, Mistake


def check_service(
    service: Service, config: ClusterConfig, others: Iterable[Service], written: Mapping[str, Any]
) -> list[Mistake]:
    """`others` are the other Services of its namespace, and are read only if the number of NEGs is limited.

    `written` is the object's `spec` as JSON holds it, for the fields that `Service` leaves out.
    """
    spec = read_spec(service, config.cluster_id)
    return [
        *_in_annotations(service, spec),
        *_against_the_service(service, spec, written),
        *_likely_unintended(service, spec, written),
        *_without_effect(service, spec),
        *_against_the_settings(service, spec, config),
        *_against_the_class(service, spec, config),
        *_against_the_limits(service, spec, config, others),
    ]


def at_annotation(key: str, message: str, severity: str = "error") -> Mistake:
    return Mistake((*ANNOTATIONS, key), f"{key}: {message}", severity)


def _strict_warning(key: str, message: str) -> Mistake:
    return at_annotation(key, message, "warning")._replace(strict_only=True)


def _in_annotations(service: Service, spec: ServiceSpec) -> Iterator[Mistake]:
    annotations = service.annotations
    yield from (at_annotation(key, cause) for key, cause in spec.errors)
    yield from (at_annotation(key, cause, "warning") for key, cause in spec.warnings)
    # As errors, these would make the webhook refuse the status that GKE's own controller writes.
    yield from (Mistake((*ANNOTATIONS, key), each.message, "warning") for key, each in spec.refusals)
    for key, parse in ((keys.REFLECT, values.boolean), (keys.ACCEPT_FROM, _cluster_ids)):
        try:
            if key in annotations:
                parse(annotations[key].strip())
        except ValueError as error:
            yield at_annotation(key, str(error))
    if service.key_for(keys.NEG) not in annotations:
        for key in (keys.TARGET, keys.READINESS, keys.CLASS, service.key_for(keys.BACKENDS)):
            if key in annotations:
                yield at_annotation(key, f"it has no effect without {keys.NEG}", "warning")


def _cluster_ids(text: str) -> object:
    return [values.cluster_id(each) for each in text.replace(",", " ").split()]


def _against_the_service(
    service: Service, spec: ServiceSpec, written: Mapping[str, Any]
) -> Iterator[Mistake]:
    if not spec.any:
        return
    if service.type == "ExternalName":
        yield at_annotation(service.key_for(keys.NEG), "an ExternalName Service has no endpoints")
        return
    if not service.ipv4 and written.get("ipFamilyPolicy") not in ("PreferDualStack", "RequireDualStack"):
        yield at_annotation(
            service.key_for(keys.NEG), "hybrid NEGs take only IPv4, and the Service has only IPv6"
        )
    exposed: list[int | str] = [*spec.ports, *spec.unresolved]
    for port in exposed:
        if not service.find_port(port):
            yield at_annotation(
                service.key_for(keys.NEG), f"the Service has no port {port}; {_port_hint(service, port)}"
            )
    for membership in () if spec.broken else spec.backends.memberships:
        found = service.find_port(membership.port)
        if not found or found.port not in spec.ports:
            yield at_annotation(
                service.key_for(keys.BACKENDS),
                f"port {membership.port} is not exposed, so it has no NEG to add",
            )
    yield from _against_the_target(service, spec, written.get("allocateLoadBalancerNodePorts") is not False)


def _against_the_target(service: Service, spec: ServiceSpec, allocates_node_ports: bool) -> Iterator[Mistake]:
    if spec.target == "node-port" and service.type not in ("NodePort", "LoadBalancer"):
        yield at_annotation(
            keys.TARGET, f"node-port needs a NodePort or LoadBalancer Service, not {service.type}"
        )
    elif spec.target == "node-port" and not allocates_node_ports:
        for found in filter(None, map(service.find_port, spec.ports)):
            if not found.node_port:
                fix = "set its nodePort, or allocateLoadBalancerNodePorts"
                yield at_annotation(keys.TARGET, f"port {found.port} gets no node port; {fix}")
    elif spec.target == "host-port" and not service.selector:
        yield at_annotation(keys.TARGET, "host-port needs pods, and the Service has no selector", "warning")


def _likely_unintended(service: Service, spec: ServiceSpec, written: Mapping[str, Any]) -> Iterator[Mistake]:
    for found in filter(None, map(service.find_port, spec.ports)):
        if found.protocol != "TCP":
            cause = f"port {found.port} is only {shown(found.protocol)}, and hybrid NEGs carry only TCP"
            yield _strict_warning(service.key_for(keys.NEG), f"{cause}; expose a TCP port")
    if spec.any and written.get("publishNotReadyAddresses") is True:
        cause = "with publishNotReadyAddresses, pods that are unready or terminating are attached too"
        yield _strict_warning(
            service.key_for(keys.NEG), f"{cause}; if that is not meant, use a Service without it for the NEG"
        )
    if spec.protected and not spec.broken and not service.deleted:
        asked = {*spec.ports.values(), *spec.unresolved.values()}
        in_use = read_status(service.annotations).in_use()
        if kept := {name for port, name in in_use if port not in spec.ports and name not in asked}:
            yield _strict_warning(keys.PROTECTED, f"it keeps NEG {some(kept)}, whose port is not exposed")
        elif not spec.any:
            yield _strict_warning(keys.PROTECTED, "no port is exposed, but any NEG that exists is kept")


def _without_effect(service: Service, spec: ServiceSpec) -> Iterator[Mistake]:
    annotations = service.annotations
    for key in (keys.FAIL_OPEN, keys.NODE_SELECTOR, keys.PRESTOP_SECONDS):
        if key not in annotations:
            continue
        if service.key_for(keys.NEG) not in annotations:
            yield _strict_warning(key, f"it has no effect without {keys.NEG}")
        elif key == keys.NODE_SELECTOR and spec.target not in ("node-port", None):
            yield _strict_warning(key, f"it has no effect unless {keys.TARGET} is node-port")
        elif key == keys.PRESTOP_SECONDS and not service.selector:
            yield _strict_warning(key, "it has no effect, because the Service has no selector")


def _port_hint(service: Service, port: int | str) -> str:
    if meant := next((each for each in service.ports if each.target_port == port), None):
        return f"that is the targetPort of port {meant.port}, so use {meant.port}"
    if not service.ports:
        return "it has none, so if this file is a patch, lint the rendered manifest"
    return f"it has {some({each.port for each in service.ports})}"


def _against_the_settings(service: Service, spec: ServiceSpec, config: ClusterConfig) -> Iterator[Mistake]:
    namespace, grants = service.key.namespace, config.settings.allow_backend_service
    if spec.any and config.excludes(namespace):
        yield at_annotation(service.key_for(keys.NEG), EXCLUDED, "warning")
    # If lint was given no grant, it cannot know which grants the controller has.
    if namespace and grants.pairs:
        for name in sorted({each.service.name for each in spec.backends.memberships}):
            if not grants.cover(namespace, name):
                grant = values.how_to_add(f"{namespace}={name}", "--allow-backend-service")
                yield at_annotation(service.key_for(keys.BACKENDS), f"joining {name} is not allowed; {grant}")


def _against_the_class(service: Service, spec: ServiceSpec, config: ClusterConfig) -> Iterator[Mistake]:
    if own := config.class_of(service):
        for ref in sorted({each.service for each in spec.backends.memberships}):
            if own.zones and not any(map(ref.reaches, own.zones)):
                cause = f"{ref} takes only NEGs of its region, and this Service's are in {some(own.zones)}"
                yield at_annotation(service.key_for(keys.BACKENDS), cause, "warning")
    # Unless lint was given classes, it cannot know the controller's. Only lint lacks the cluster's UID.
    elif spec.any and (config.settings.classes or config.cluster_uid):
        if service.key.namespace or service.annotations[keys.CLASS].strip() not in config.classes:
            yield at_annotation(keys.CLASS, config.why_no_class(service))
        else:
            yield _strict_warning(keys.CLASS, "it was not checked, because the namespace is unknown; give -n")


def project_of(config: ClusterConfig, service: Service) -> str:
    """A class that is not known is taken to have a project of its own."""
    own = config.class_of(service)
    return own.project if own else f"that of class {service.annotations[keys.CLASS].strip()}"


def _against_the_limits(
    service: Service, spec: ServiceSpec, config: ClusterConfig, others: Iterable[Service]
) -> Iterator[Mistake]:
    """With no cloud to ask, a name in a Service's status is taken to exist. No limit applies to those."""
    project, limit = project_of(config, service), config.settings.max_negs_per_namespace
    counted = _existing(config, service)
    names = filter(None, (*spec.ports.values(), *spec.unresolved.values()))
    yield from _against_the_names(service, [name for name in names if (project, name) not in counted], config)
    requested = requested_names(config, service)
    if limit is None or all((project, name) in counted for name in requested.values()):
        return
    for other in others:
        if other.key != service.key:
            waiting = ((project_of(config, other), name) for name in _waiting_for_room(config, other))
            counted.update(_existing(config, other), waiting)
    for port, name in requested.items():
        if (project, name) in counted or len(counted) < limit:
            counted.add((project, name))
        else:
            yield at_annotation(service.key_for(keys.NEG), no_room_message(config, port))


def _existing(config: ClusterConfig, service: Service) -> set[tuple[str, str]]:
    """Each NEG name with its project. A project that is not configured counts as the Service's own."""
    status = read_status(service.annotations)
    return {
        (project if project in config.projects else project_of(config, service), name)
        for project in status.projects or [config.project]
        for name in status.of(project).bindings
    }


def _against_the_names(service: Service, new: list[str], config: ClusterConfig) -> Iterator[Mistake]:
    namespace, key = service.key.namespace, service.key_for(keys.NEG)
    for name in new if config.allow_neg_name.pairs else ():
        if not namespace or CLUSTER in name:
            unknown = (
                "cluster ID is unknown; give --cluster-id" if namespace else "namespace is unknown; give -n"
            )
            yield _strict_warning(key, f"--allow-neg-name was not checked, because the {unknown}")
            return
        # A NEG that may be borrowed probably exists.
        if not may_choose(config, service, name) and not config.allow_adopt.cover(namespace, name):
            yield at_annotation(key, not_allowed_message(config, namespace, name))


def _waiting_for_room(config: ClusterConfig, service: Service) -> Iterable[str]:
    """A name that has another owner is not going to be created."""
    in_conflict = service.synced and service.synced.reason == Reason.CONFLICT
    return () if in_conflict else requested_names(config, service).values()
