"""Whether the API server reaches the webhook. It fails open, so nothing else shows that it does not.

Each check is a server-side dry run of an object that the webhook knows to refuse. A refusal shows even where
the webhook would change nothing.
"""

from collections.abc import Iterator

from negsync.config.cluster import serves_namespace
from negsync.config.settings import Settings
from negsync.controllers.preflight.checks import Check, Result
from negsync.kube.client import KubeClient
from negsync.kube.decode.objects import decode_meta
from negsync.model import keys
from negsync.model.errors import KubeError, NegsyncError

PROBE_REPLY = "negsync's webhook was reached"

# If Pod Security refused the pod, a webhook that was skipped would count as unchecked.
_RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# By resource, the spec to send, and what is lost without that webhook.
_PROBES = {
    "pods": (
        {"containers": [{"name": "probe", "image": "probe", "securityContext": _RESTRICTED}]},
        "new pods get no readiness gate and no preStop sleep",
    ),
    "services": ({"clusterIP": "None"}, "mistakes in a Service are not refused"),
}


def check_webhooks(kube: KubeClient, settings: Settings) -> Iterator[Check]:
    if not settings.webhook_bind_address and not settings.webhook_configuration:
        return
    for resource, (spec, loss) in _PROBES.items():
        name = f"webhook {resource}"
        try:
            namespace = _covered_namespace(kube, settings)
            reached = _is_refused(kube, namespace, resource, spec, settings.webhook_configuration)
        except NegsyncError as error:
            yield Check(name, Result.UNCHECKED, f"no dry run could be made: {error}")
            continue
        if reached:
            yield Check(name, Result.OK, f"it answered a dry run in {namespace}")
        else:
            fix = "check that a replica is ready, and see docs/runbook.md#negsyncwebhooknotcalled"
            yield Check(name, Result.WARNING, f"a dry run in {namespace} did not reach it, so {loss}; {fix}")


def _covered_namespace(kube: KubeClient, settings: Settings) -> str:
    """A namespace that is served, and that the webhooks' selectors do not leave out."""
    query = {"labelSelector": f"{keys.INJECT}!=false", "fieldSelector": "status.phase=Active"}
    for items, _ in kube.pages("/api/v1/namespaces", query):
        for name in (decode_meta(item).name for item in items):
            if serves_namespace(settings, name) and (settings.namespaces or not name.endswith("-system")):
                return name
    raise NegsyncError(
        f"every namespace that negsync serves has the label {keys.INJECT}=false, or is missing"
    )


def _is_refused(kube: KubeClient, namespace: str, resource: str, spec: object, configuration: str) -> bool:
    metadata = {"generateName": "negsync-doctor-", "annotations": {keys.PROBE: configuration}}
    path = f"/api/v1/namespaces/{namespace}/{resource}"
    try:
        # A webhook that does not answer holds the request up for as long as 30 s.
        kube.request(
            "POST", path, query={"dryRun": "All"}, body={"metadata": metadata, "spec": spec}, timeout=60
        )
    except KubeError as error:
        if PROBE_REPLY not in str(error):
            raise
        return True
    return False
