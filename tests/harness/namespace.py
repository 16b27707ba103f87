"""One namespace of the in-memory cluster, as its users edit it. The verbs are those of `support.cluster`."""

import uuid
from datetime import UTC, datetime

from msgspec.structs import replace

from negsync.model import keys
from negsync.model.objects import Condition, Key, Slice, SliceEndpoint, SlicePort
from negsync.sandbox import manifests
from tests.harness.base import as_text
from tests.harness.wiring import decode

_FIRST_NODE_PORT = 30000


class Namespace:
    """Objects go in as manifests, and come out as `negsync.model` values."""

    def __init__(self, kube, timeline, namespace):
        self.kube = kube
        self.namespace = namespace
        self._timeline = timeline

    def create_service(self, name="web", ports=None, *, annotations=None, **options):
        """With no selector unless one is given, so that the test's slices are the only ones."""
        given = {key: value for key, value in as_text(annotations or {}).items() if value is not None}
        manifest = manifests.service(name, ports, annotations=given, **options)
        if options.get("type") == "NodePort":
            numbered = enumerate(manifest["spec"]["ports"], _FIRST_NODE_PORT)
            manifest["spec"]["ports"] = [{"nodePort": number, **port} for number, port in numbered]
        assert self.service(name) is None, f"Service {name} exists already"
        return self._put_service(self._decode(manifest))

    def service(self, name="web"):
        """The Service, or None."""
        return self.kube.services.objects.get(self._key(name))

    def edit_service(self, name, **fields):
        return self._put_service(replace(self.service(name), **fields))

    def delete_service(self, name="web"):
        self.edit_service(name, deleted=self._timeline.wall())

    def annotate(self, name, annotations):
        """A value that is not a string is written as JSON, and None removes the annotation."""
        return self._put_service(self.kube.annotate(self.service(name), as_text(annotations)))

    def annotations(self, name="web"):
        return self.service(name).annotations

    def finalizers(self, name="web"):
        return list(self.service(name).finalizers)

    def remove_finalizers(self, name, annotations=None):
        """The annotations change in the same write."""
        self._put_service(replace(self.kube.annotate(self.service(name), annotations or {}), finalizers=()))

    def condition(self, name="web"):
        """The Synced condition, or an empty dict."""
        service = self.service(name)
        return _as_dict(service and service.synced)

    def events(self, name=None, **fields):
        """Oldest first. `reason` and `type` narrow them."""
        ours = (each for each in self.kube.events if each[0].namespace == self.namespace)
        return [event for key, event in ours if name in (None, key.name) and fields.items() <= event.items()]

    def put_slice(self, service, endpoints, ports=None, *, name=None, **options):
        """Writes the slice `<service>-1`, unless named. See `manifests.endpoint_slice` for the endpoints."""
        manifest = manifests.endpoint_slice(name or f"{service}-1", service, endpoints, ports, **options)
        return self.put_slice_manifest(manifest)

    def put_slice_manifest(self, manifest):
        return self.kube.slices.put(self._decode(manifest))

    def delete_slice(self, name):
        self.kube.slices.remove(self._key(name))

    def put_node(self, name, zone, address, **options):
        return self.kube.nodes.put(decode(manifests.node(name, zone, address, **options)))

    def create_pod(self, name, ports=None, *, ip, ready=True, **options):
        """It is running. There is no kubelet, so it changes only when a test or negsync changes it."""
        self.kube.pods.put(self._decode(manifests.pod(name, ports, **options)))
        conditions = {"containers_ready": ready, "ready": ready and not options.get("readiness_gates")}
        return self.edit_pod(name, phase="Running", ips=(ip,), **conditions)

    def pod(self, name):
        return self.kube.pods.objects.get(self._key(name))

    def edit_pod(self, name, **fields):
        """For `ready` and `containers_ready`, True or False stands for a condition that changes now."""
        for condition in ("ready", "containers_ready"):
            if isinstance(fields.get(condition), bool):
                fields[condition] = Condition(fields[condition], since=self._timeline.wall())
        pod = self.kube.pods.put(replace(self.pod(name), **fields))
        self._write_slices_for(pod)
        return pod

    def delete_pod(self, name):
        pod = self.pod(name)
        self.kube.pods.remove(pod.key)
        self._write_slices_for(pod)

    def pod_condition(self, name, type="Ready"):
        """The condition, or an empty dict if nobody has set it."""
        pod = self.pod(name)
        condition = {"Ready": pod.ready, "ContainersReady": pod.containers_ready, keys.GATE: pod.gate}[type]
        return _as_dict(condition if condition and condition.since else None)

    def _key(self, name):
        return Key(self.namespace, name)

    def _decode(self, manifest):
        created = datetime.fromtimestamp(int(self._timeline.wall()), UTC)
        assigned = {"namespace": self.namespace, "uid": str(uuid.uuid4()), "creationTimestamp": created}
        return decode(manifest | {"metadata": manifest["metadata"] | assigned})

    def _put_service(self, service):
        stored = self.kube.put_service(service)
        if service.selector:
            self._write_slice(service)
        return stored

    def _write_slices_for(self, pod):
        for service in self.kube.services.objects.values():
            if service.selects(pod):
                self._write_slice(service)

    def _write_slice(self, service):
        """Stands in for the EndpointSlice controller, for pods that agree on their port numbers."""
        pods = [pod for pod in self.kube.pods.objects.values() if service.selects(pod)]
        numbers = {port.name: port.container_port for pod in pods for port in pod.ports}
        targets = ((port, port.target_port or port.port) for port in service.ports)
        ports = tuple(
            SlicePort(port.name, numbers.get(target, target), port.protocol)
            for port, target in targets
            if isinstance(target, int) or target in numbers
        )
        key = self._key(f"{service.key.name}-pods")
        wanted = Slice(key, service.key.name, ports=ports, endpoints=tuple(map(self._endpoint, pods)))
        current = self.kube.slices.objects.get(key)
        if current is None or replace(current, version="") != wanted:
            self.kube.slices.put(wanted)

    def _endpoint(self, pod):
        node, serving = self.kube.nodes.objects.get(Key("", pod.node)), pod.ready.holds
        where = {"zone": node.zone if node else "", "node": pod.node, "pod": pod.key.name}
        return SliceEndpoint(pod.ips, serving and not pod.terminating, serving, pod.terminating, **where)


def _as_dict(condition):
    if not condition:
        return {}
    texts = {"status": str(condition.holds), "reason": str(condition.reason), "message": condition.message}
    return texts | {"lastTransitionTime": condition.since}
