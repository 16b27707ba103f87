"""Good manners in a cluster that the demo did not start."""

import json
import time
from datetime import datetime

from negsync.config.settings import DEFAULT_LEASE
from negsync.kube.client import MERGE_PATCH, KubeClient
from negsync.kube.resources import SERVICES
from negsync.model import keys
from negsync.model.errors import KubeError, NegsyncError
from negsync.sandbox import manifests
from negsync.sandbox.manifests import Manifest

# Between this machine and the Lease's holder.
_CLOCK_SKEW = 60.0
_REMOVAL_SECONDS = 60.0


def refuse_live_controller(kube: KubeClient) -> None:
    """It would see the demo's Service, and create real NEGs for it."""
    for items, _ in kube.pages(manifests.path("Lease")):
        for lease in (json.loads(bytes(item)) for item in items):
            if _is_neg_controllers(lease) and _is_held(lease):
                name = "{namespace}/{name}".format_map(lease["metadata"])
                raise NegsyncError(
                    f"a NEG controller is live in this cluster (it holds the Lease {name}), and could create"
                    " real NEGs for the demo; use another cluster, or leave out --kubeconfig"
                )


def remove_namespace(kube: KubeClient, namespace: str) -> None:
    """The controller and the kubelet stand-in have stopped, so what would wait for them is forced."""
    path = manifests.path("Namespace", name=namespace)
    try:
        kube.request("DELETE", path)
    except KubeError as error:
        # The demo was refused the namespace, or never got as far.
        if error.status in (403, 404):
            return
        raise NegsyncError(f"namespace {namespace} is left behind: {error}") from error
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while time.monotonic() < deadline:
        try:
            kube.get(path)
        except KubeError as error:
            if error.status == 404:
                return
            raise
        _force_out(kube, namespace)
        time.sleep(0.5)
    raise NegsyncError(f"namespace {namespace} is still terminating; see `kubectl describe namespace`")


def _force_out(kube: KubeClient, namespace: str) -> None:
    try:
        kube.request("DELETE", manifests.path("Pod", namespace), body={"gracePeriodSeconds": 0})
        for service in SERVICES.list(kube, namespace):
            if keys.FINALIZER in service.finalizers:
                body = {"metadata": {"finalizers": None}}
                kube.request("PATCH", SERVICES.path_of(service.key), body=body, content_type=MERGE_PATCH)
    except KubeError as error:
        if error.status not in (404, 409):
            raise


def _is_neg_controllers(lease: Manifest) -> bool:
    metadata = lease["metadata"]
    return metadata["name"] == DEFAULT_LEASE or keys.LEASE_SETTINGS in metadata.get("annotations", {})


def _is_held(lease: Manifest) -> bool:
    spec = lease.get("spec") or {}
    if not spec.get("holderIdentity") or not spec.get("renewTime"):
        return False
    age = time.time() - datetime.fromisoformat(spec["renewTime"]).timestamp()
    return bool(age < spec.get("leaseDurationSeconds", 0) + _CLOCK_SKEW)
