"""The limits for tenants that can be checked on a Service alone. The planner and `lint` share them."""

from negsync.annotations.names import generated_name
from negsync.annotations.spec import read_spec
from negsync.annotations.status import read_status
from negsync.config.cluster import ClusterConfig
from negsync.config.values import how_to_add
from negsync.model.objects import Service
from negsync.model.problems import some


def may_choose(config: ClusterConfig, service: Service, name: str) -> bool:
    """A name that only looks generated, or was generated for another Service or cluster, needs a grant."""
    grants = config.allow_neg_name
    generated = (generated_name(config.cluster_id, service.key, port.port) for port in service.ports)
    return not grants.pairs or grants.cover(service.key.namespace, name) or name in generated


def requested_names(config: ClusterConfig, service: Service) -> dict[int, str]:
    """By port, the names that the Service would create if they did not exist and its namespace had room."""
    spec, listed = read_spec(service, config.cluster_id), read_status(service.annotations).names
    if service.deleted or spec.paused or spec.broken or service.type == "ExternalName":
        return {}
    names = {
        port: name or listed.get(port) or generated_name(config.cluster_id, service.key, port)
        for port, name in sorted(spec.ports.items())
        if service.find_port(port)
    }
    return {port: name for port, name in names.items() if may_choose(config, service, name)}


def not_allowed_message(config: ClusterConfig, namespace: str, name: str) -> str:
    globs = config.allow_neg_name.globs_for(namespace)
    choice = f"choose one that matches {some(globs)}, give none" if globs else "give none"
    grant = how_to_add(f"{namespace}={name}", "--allow-neg-name")
    return f"the NEG name {name} is not allowed in namespace {namespace}; {choice}, or {grant}"


def no_room_message(config: ClusterConfig, port: int) -> str:
    return (
        f"port {port} gets no new NEG, because the namespace has reached its limit of"
        f" {config.settings.max_negs_per_namespace}, which also counts renamed and released NEGs until they"
        " are deleted; release a NEG that is not needed, or raise --max-negs-per-namespace"
    )
