"""The writes that negsync makes to Services and Pods. Each touches negsync's own keys alone."""

from collections.abc import Mapping
from datetime import UTC, datetime

from negsync.kube.client import MERGE_PATCH, STRATEGIC_PATCH, KubeClient
from negsync.kube.decode.objects import decode_meta, decode_service
from negsync.kube.resources import PODS, SERVICES
from negsync.model import keys
from negsync.model.errors import KubeError, suppress_status
from negsync.model.objects import Condition, Pod, Service


class Patches:
    """A Service patch names the version that it was planned from, and fails with a 409 on any other."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client

    def metadata(self, service: Service, annotations: Mapping[str, str | None], finalizer: bool) -> Service:
        metadata: dict[str, object] = {"resourceVersion": service.version}
        if annotations:
            metadata["annotations"] = dict(annotations)
        if finalizer != (keys.FINALIZER in service.finalizers):
            others = [name for name in service.finalizers if name != keys.FINALIZER]
            metadata["finalizers"] = [*others, keys.FINALIZER] if finalizer else others
        path = SERVICES.path_of(service.key)
        raw = self._client.request("PATCH", path, body={"metadata": metadata}, content_type=MERGE_PATCH)
        return decode_service(raw, service.reads_gke)

    def conditions(self, service: Service, synced: Condition | None, serving: Condition | None) -> Service:
        entries = [
            _entry(type, condition) if condition else {"type": type, "$patch": "delete"}
            for type, condition in ((keys.SYNCED, synced), (keys.SERVING, serving))
        ]
        body = {"metadata": {"resourceVersion": service.version}, "status": {"conditions": entries}}
        path = SERVICES.path_of(service.key) + "/status"
        raw = self._client.request("PATCH", path, body=body, content_type=STRATEGIC_PATCH)
        return decode_service(raw, service.reads_gke)

    def open_gate(self, pod: Pod, condition: Condition) -> bool:
        """False if the pod is gone. The patch names its UID, so a new pod of that name is untouched."""
        try:
            self._gate(pod, condition, {})
        except KubeError as error:
            # Another UID is refused as a conflict, or as a change to a field that is immutable.
            if error.status == 404 or (error.status in (409, 422) and self._live(pod) is None):
                return False
            raise
        return True

    def explain_gate(self, pod: Pod, condition: Condition) -> None:
        """Says why a gate is closed. It never closes one: if the pod changes meanwhile, this is a 409."""
        raw = self._live(pod)
        if raw and (gate := PODS.decode(raw).gate) and not gate.holds:
            self._gate(pod, condition, {"resourceVersion": decode_meta(raw).resource_version})

    def _gate(self, pod: Pod, condition: Condition, metadata: Mapping[str, str]) -> None:
        body = {
            "metadata": {"uid": pod.uid, **metadata},
            "status": {"conditions": [_entry(keys.GATE, condition)]},
        }
        path = PODS.path_of(pod.key) + "/status"
        self._client.request("PATCH", path, body=body, content_type=STRATEGIC_PATCH)

    def _live(self, pod: Pod) -> bytes | None:
        """The pod as it is now, or None if it is gone or replaced."""
        with suppress_status(404):
            raw = self._client.request("GET", PODS.path_of(pod.key))
            return raw if decode_meta(raw).uid == pod.uid else None
        return None


def _entry(type: str, condition: Condition) -> dict[str, str]:
    return {
        "type": type,
        "status": "Unknown" if condition.unknown else str(condition.holds),
        "reason": str(condition.reason),
        "message": condition.message,
        "lastTransitionTime": f"{datetime.fromtimestamp(condition.since, UTC):%Y-%m-%dT%H:%M:%SZ}",
    }
