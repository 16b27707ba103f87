"""The RBAC verbs that the enabled features need, each put to the API server."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from negsync.annotations.spec import read_spec
from negsync.config.settings import Settings
from negsync.controllers.preflight.checks import Check, Result
from negsync.kube.access import is_allowed, own_user
from negsync.kube.client import KubeClient
from negsync.kube.resources import services_kind
from negsync.model.errors import KubeError
from negsync.model.objects import Key
from negsync.model.problems import some

_WATCH = ("list", "watch")


class Need(NamedTuple):
    resource: str
    verbs: tuple[str, ...]
    # An empty namespace stands for the whole cluster.
    namespaces: tuple[str, ...]
    # What goes wrong if the permission is missing.
    otherwise: str
    name: str = ""
    required: bool = True


def check_rbac(kube: KubeClient, settings: Settings, lease: Key, account: Key | None) -> Iterator[Check]:
    if account:
        yield Check("rbac", Result.OK, f"these are the rights of ServiceAccount {account}")
    else:
        whose = f"these are your own rights, as {_own_name(kube)}"
        yield Check("rbac", Result.OK, f"{whose}; for the controller's, give --service-account")
    targets = set[str | None]()
    try:
        for namespace in settings.namespaces or ("",):
            for service in services_kind(settings.read_gke_annotations).list(kube, namespace):
                if settings.service_selector.matches(service.labels) and (spec := read_spec(service)).any:
                    targets.add(spec.target)
    except KubeError as error:
        yield Check("rbac targets", Result.UNCHECKED, f"whether node or host ports are in use: {error}")
    for need in _needs(settings, lease, targets):
        yield _check(kube, account, need)


def _needs(settings: Settings, lease: Key, targets: Collection[str | None]) -> Iterator[Need]:
    served, writes = settings.namespaces or ("",), not settings.dry_run
    yield Need("services", (*_WATCH, "patch") if writes else _WATCH, served, "no Service is served")
    yield Need("services", ("get",), ("default",), "the cluster's UID is unknown", "kubernetes")
    source = "endpoints" if settings.endpoint_source == "endpoints" else "endpointslices.discovery.k8s.io"
    yield Need(source, _WATCH, served, "no endpoint is seen")
    if settings.leader_elect and writes:
        leases, home = "leases.coordination.k8s.io", (lease.namespace,)
        yield Need(leases, ("get", "update"), home, "no replica can lead", lease.name)
        yield Need(leases, ("create",), home, "the Lease cannot be made")
    if writes:
        yield Need("services/status", ("patch",), served, "there is no Synced condition", required=False)
        yield Need("events", ("create", "patch"), served, "there are no Events", required=False)
    if not settings.cluster_id:
        otherwise = "the cluster's UID goes into NEG names, unless --cluster-id is set"
        yield Need("configmaps", ("get",), ("kube-system",), otherwise, "ingress-uid", required=False)
    if settings.readiness_gates:
        yield Need("pods", ("get", *_WATCH), served, "readiness gates stay closed")
        if writes:
            yield Need("pods/status", ("patch",), served, "readiness gates stay closed")
    elif "host-port" in targets:
        yield Need("pods", _WATCH, served, "Services with the target host-port are not served")
    if settings.webhook_bind_address or settings.webhook_configuration:
        otherwise = "the webhook cannot check the deletion of a protected Service"
        yield from (Need("namespaces", ("get",), (name,), otherwise, name) for name in served)
    elif settings.readiness_gates and writes:
        otherwise = "a namespace that has opted out gets UnsafeRollout Warnings"
        yield from (Need("namespaces", ("get",), (name,), otherwise, name, required=False) for name in served)
    if settings.webhook_secret and not settings.webhook_cert_dir:
        verbs, otherwise = ("get", "patch"), "the webhook has no certificate that the API server trusts"
        yield Need("secrets", verbs, (lease.namespace,), otherwise, settings.webhook_secret)
        for kind in ("mutating", "validating"):
            resource = f"{kind}webhookconfigurations.admissionregistration.k8s.io"
            yield Need(resource, verbs, ("",), otherwise, settings.webhook_configuration)
    if "node-port" in targets:
        yield Need("nodes", _WATCH, ("",), "Services with the target node-port are not served")
    elif settings.endpoint_source == "endpoints":
        yield Need("nodes", _WATCH, ("",), "the zones of endpoints are unknown")


def _own_name(kube: KubeClient) -> str:
    try:
        return own_user(kube)
    except KubeError:
        return f"the user of context {kube.context}"


def _check(kube: KubeClient, account: Key | None, need: Need) -> Check:
    name = f"rbac {need.resource.partition('.')[0]} {need.name}".strip()
    try:
        denied = [
            (verb, namespace)
            for namespace in need.namespaces
            for verb in need.verbs
            if not is_allowed(kube, account, verb, need.resource, Key(namespace, need.name))
        ]
    except KubeError as error:
        return Check(name, Result.FAILED, f"the API server would not say: {error}")
    if not denied:
        return Check(name, Result.OK, f"may {', '.join(need.verbs)} {_where(need.namespaces)}")
    verbs = ", ".join(dict.fromkeys(verb for verb, _ in denied))
    detail = f"may not {verbs} {_where({namespace for _, namespace in denied})}, so {need.otherwise}"
    return Check(name, Result.FAILED if need.required else Result.WARNING, detail)


def _where(namespaces: Collection[str]) -> str:
    return "across the cluster" if "" in namespaces else f"in {some(namespaces)}"
