"""Terse access to one test's namespace on the real API server."""

import json
from contextlib import contextmanager

from negsync.kube.client import MERGE_PATCH, STRATEGIC_PATCH
from negsync.model.errors import KubeError
from negsync.sandbox import manifests
from tests.harness.base import as_text

SYNCED = "negsync.dev/Synced"


class Cluster:
    def __init__(self, kube, namespace):
        self.kube = kube
        self.namespace = namespace
        self._cluster_scoped = []

    def path(self, kind, name=""):
        return manifests.path(kind, self.namespace, name)

    def create(self, manifest):
        kind = manifest["kind"]
        created = self._send("POST", self.path(kind), manifest)
        if "namespace" not in created["metadata"]:
            self._cluster_scoped.append((kind, created["metadata"]["name"]))
        return created

    def put(self, manifest):
        """Replaces the object, or creates it."""
        with _unless_missing():
            return self._send("PUT", self.path(manifest["kind"], manifest["metadata"]["name"]), manifest)
        return self.create(manifest)

    def get(self, kind, name):
        """The object, or None."""
        with _unless_missing():
            return self.kube.get(self.path(kind, name))
        return None

    def list(self, kind, **query):
        return self.kube.get(self.path(kind), query)["items"] or []

    def patch(self, kind, name, patch, content_type=MERGE_PATCH):
        return self._send("PATCH", self.path(kind, name), patch, content_type=content_type)

    def delete(self, kind, name, **options):
        self._send("DELETE", self.path(kind, name), options or None)

    def create_service(self, name="web", ports=None, *, annotations=None, **options):
        """With no selector unless one is given, so that the test's slices are the only ones."""
        return self.create(manifests.service(name, ports, annotations=as_text(annotations or {}), **options))

    def service(self, name="web"):
        return self.get("Service", name)

    def patch_service(self, name, patch):
        return self.patch("Service", name, patch)

    def delete_service(self, name="web"):
        self.delete("Service", name)

    def annotate(self, name, annotations):
        """A value that is not a string is written as JSON, and None removes the annotation."""
        return self.patch_service(name, {"metadata": {"annotations": as_text(annotations)}})

    def annotations(self, name="web"):
        return self.service(name)["metadata"].get("annotations", {})

    def finalizers(self, name="web"):
        return self.service(name)["metadata"].get("finalizers", [])

    def remove_finalizers(self, name, annotations=None):
        """The annotations change in the same write."""
        self.patch_service(name, {"metadata": {"finalizers": None, "annotations": annotations or {}}})

    def condition(self, name="web", type=SYNCED, kind="Service"):
        """The status condition, or an empty dict."""
        conditions = (self.get(kind, name) or {}).get("status", {}).get("conditions") or []
        return next((each for each in conditions if each["type"] == type), {})

    def put_slice(self, service, endpoints, ports=None, *, name=None, **options):
        """Writes the slice `<service>-1`, unless named. See `manifests.endpoint_slice` for the endpoints."""
        return self.put(
            manifests.endpoint_slice(name or f"{service}-1", service, endpoints, ports, **options)
        )

    def delete_slice(self, name):
        self.delete("EndpointSlice", name)

    def slice_endpoints(self, service="web"):
        slices = self.list("EndpointSlice", labelSelector=f"{manifests.SERVICE_NAME_LABEL}={service}")
        return [endpoint for each in slices for endpoint in each["endpoints"] or []]

    def create_pod(self, name, ports=None, *, ip=None, ready=True, **options):
        """Given an IP it is running, with no need for a kubelet."""
        pod = self.create(manifests.pod(name, ports, **options))
        if ip is None:
            return pod
        conditions = {"ContainersReady": ready, "Ready": ready and not options.get("readiness_gates")}
        return self.set_pod_status(name, conditions, phase="Running", podIP=ip, podIPs=[{"ip": ip}])

    def set_pod_status(self, name, conditions=None, **status):
        """`conditions` maps a type to True or False. The pod's other conditions stay."""
        if conditions:
            status["conditions"] = [
                {"type": type, "status": str(value), "lastTransitionTime": manifests.timestamp()}
                for type, value in conditions.items()
            ]
        return self.patch("Pod", f"{name}/status", {"status": status}, STRATEGIC_PATCH)

    def pod_condition(self, name, type="Ready"):
        return self.condition(name, type, "Pod")

    def events(self, name=None, *, reason=None, type=None):
        """negsync's own: the API server now and then warns about a new Service's cluster IP."""
        fields = {"involvedObject.name": name, "reason": reason, "type": type, "source": "negsync"}
        return self.list("Event", fieldSelector=",".join(f"{k}={v}" for k, v in fields.items() if v))

    def clean_up(self):
        """Removes what a later test's controller could see. Deleting the namespace would cost far more."""
        for service in self.list("Service"):
            if service["metadata"].get("finalizers"):
                with _unless_missing():
                    self.remove_finalizers(service["metadata"]["name"])
        for kind in ("Service", "Deployment", "ReplicaSet", "Pod", "EndpointSlice", "Endpoints", "Lease"):
            self.delete(kind, "", gracePeriodSeconds=0)
        for kind, name in self._cluster_scoped:
            with _unless_missing():
                self.delete(kind, name)

    def _send(self, method, path, body, **options):
        return json.loads(self.kube.request(method, path, body=body, **options))


@contextmanager
def _unless_missing():
    try:
        yield
    except KubeError as error:
        if error.status != 404:
            raise
