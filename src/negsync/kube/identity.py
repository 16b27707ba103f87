"""Which cluster this is. Neither value is ever invented: NEG names and ownership depend on them."""

from negsync.config.values import cluster_id
from negsync.kube.client import KubeClient
from negsync.kube.resources import SERVICES
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.objects import Key

_SOURCE = "ConfigMap kube-system/ingress-uid"


def read_cluster_uid(client: KubeClient) -> str:
    try:
        return SERVICES.get(client, Key("default", "kubernetes")).uid
    except KubeError as error:
        if error.status == 403:
            hint = "negsync must be allowed to get Service default/kubernetes, whose UID names the cluster"
            raise KubeError(403, f"{error}; {hint}") from error
        if error.status == 401:
            raise
        raise KubeError(error.status, f"{error}; check that the cluster is up, and --kubeconfig") from error


def read_cluster_id(client: KubeClient, cluster_uid: str) -> str:
    try:
        config_map = client.get("/api/v1/namespaces/kube-system/configmaps/ingress-uid")
    except KubeError as error:
        if error.status in (403, 404):
            return cluster_uid
        raise KubeError(
            error.status, f"cannot read {_SOURCE}: {error}; try again, or set --cluster-id"
        ) from error
    try:
        return cluster_id((config_map.get("data") or {}).get("uid", "").strip())
    except ValueError as error:
        raise NegsyncError(f"the uid in {_SOURCE} is unusable: {error}; set --cluster-id") from None
