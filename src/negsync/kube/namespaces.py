"""Live reads of a Namespace. They are too rare to be worth a watch."""

from negsync.kube.client import KubeClient
from negsync.kube.decode.objects import decode_meta
from negsync.kube.decode.wire import Meta
from negsync.model import keys
from negsync.model.errors import suppress_status

# The API server may be waiting for the webhook meanwhile, for 5 s under the chart's defaults.
_TIMEOUT = 2.0


def is_ending(kube: KubeClient, namespace: str) -> bool:
    return _read(kube, namespace).deletion_timestamp is not None


def has_opted_out(kube: KubeClient, namespace: str) -> bool:
    """Whether its label turns the protections off. It is False for whoever may not read the Namespace."""
    with suppress_status(403, 404):
        return (_read(kube, namespace).labels or {}).get(keys.INJECT) == "false"
    return False


def _read(kube: KubeClient, namespace: str) -> Meta:
    return decode_meta(kube.request("GET", f"/api/v1/namespaces/{namespace}", timeout=_TIMEOUT))
