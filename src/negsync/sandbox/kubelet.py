"""A stand-in for the scheduler and the kubelets, so that real Deployments roll.

It runs no container, and the addresses that it hands out are only data. It does not model probes, restarts,
container statuses, resources, taints or affinity.
"""

import math
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from ipaddress import IPv4Network
from itertools import count
from typing import Self

from negsync.kube.client import STRATEGIC_PATCH, KubeClient
from negsync.model.errors import KubeError
from negsync.sandbox import manifests
from negsync.sandbox.manifests import Manifest
from negsync.sandbox.pod_status import seconds_to_stop, status_changes
from negsync.sandbox.pod_watch import PodWatch

# On the Nodes, with the namespace as its value. It is also a taint, to keep a real cluster's pods off them.
NODE_LABEL = "sandbox.negsync.dev/namespace"
# A pod with this annotation set to "true" stops answering and fails its readiness probe.
FAILING = "sandbox.negsync.dev/failing"

_ALL_PORTS = range(1, 65536)
_NODE_PORTS = range(30000, 32768)
_RETRY_SECONDS = 0.2
# A real cluster marks a Node's pods unready after 40 s or more without one.
_HEARTBEAT_SECONDS = 15


@dataclass(frozen=True)
class Node:
    name: str
    zone: str
    address: str
    labels: Mapping[str, str]


@dataclass
class _Pod:
    manifest: Manifest
    due: float = 0  # When to look at it next. All times are monotonic.
    node: Node | None = None
    ip: str = ""
    starts: float = math.inf
    stops: float = math.inf
    healthy: bool = True
    reported_alive: bool = False

    def is_alive(self, now: float) -> bool:
        failing = self.manifest["metadata"].get("annotations", {}).get(FAILING) == "true"
        return self.healthy and not failing and self.starts <= now < self.stops

    def ports_at(self, ip: str) -> list[range]:
        """A pod listens on the ports that it declares, or on every port if it declares none."""
        declared = [each for c in self.manifest["spec"]["containers"] for each in c.get("ports", ())]
        if ip == self.ip:
            if not declared:
                return [_ALL_PORTS]
            numbers = [each["containerPort"] for each in declared]
        elif self.node and ip == self.node.address:
            numbers = [each["hostPort"] for each in declared if "hostPort" in each]
        else:
            return []
        return [range(number, number + 1) for number in numbers]

    @property
    def owner(self) -> str:
        owners = self.manifest["metadata"].get("ownerReferences")
        return str(owners[0]["uid"]) if owners else ""


class Kubelet:
    """Runs the pods of one namespace, or of all. Pods that name another Node are left alone.

    Its Nodes are named after the namespace, and exist while it is entered.
    """

    def __init__(
        self,
        client: KubeClient,
        namespace: str,
        zones: Sequence[str] = manifests.ZONES,
        *,
        nodes_per_zone: int = 1,
        start_delay: float = 0,
        all_namespaces: bool = False,
        on_answering: Callable[[str, list[range]], None] | None = None,
    ) -> None:
        """`on_answering` is told an address's open ports whenever a pod there starts or stops answering."""
        self._on_answering = on_answering
        self.start_delay = start_delay
        self._client = client
        self._namespace = namespace
        self._watched = "" if all_namespaces else namespace
        self._pod_ips = _addresses("10.128.0.0/9", namespace)
        node_ips = _addresses("172.16.0.0/12", namespace)
        self.nodes: list[Node] = []
        for index in range(nodes_per_zone):
            for zone in zones:
                name = f"{namespace}-{zone}-{index}"
                labels = {NODE_LABEL: namespace, manifests.ZONE_LABEL: zone, "kubernetes.io/hostname": name}
                labels["kubernetes.io/os"] = "linux"
                self.nodes.append(Node(name, zone, next(node_ips), labels))
        self._changed = threading.Condition()  # Guards the pods and `_stopping`.
        self._pods: dict[str, _Pod] = {}
        self._stopping = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            taints = [{"key": NODE_LABEL, "value": self._namespace, "effect": "NoSchedule"}]
            for node in self.nodes:
                body = manifests.node(node.name, node.zone, node.address, labels=node.labels, taints=taints)
                self._client.request("POST", manifests.path("Node"), body=body)
                stack.callback(self._delete_node, node)
                self._report_ports(node.address)
            watch = PodWatch(self._client, self._watched, self._observe)
            watch.start()
            stack.callback(watch.stop)
            worker = threading.Thread(target=self._run, name="kubelet", daemon=True)
            worker.start()
            stack.callback(worker.join, 5)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        self._cleanup.close()

    def alive_ips(self) -> frozenset[str]:
        """The pods that would answer a request now, whatever Kubernetes says about them."""
        with self._changed:
            now = time.monotonic()
            return frozenset(pod.ip for pod in self._pods.values() if pod.is_alive(now))

    def who_answers(self, ip: str, port: int) -> str | None:
        """The pod or the Node that would answer a request to this address now."""
        with self._changed:
            now = time.monotonic()
            for pod in self._pods.values():
                if pod.is_alive(now) and any(port in ports for ports in pod.ports_at(ip)):
                    return "pod {namespace}/{name}".format_map(pod.manifest["metadata"])
        nodes = (node for node in self.nodes if node.address == ip and port in _NODE_PORTS)
        return next((f"node {node.name}" for node in nodes), None)

    def set_containers_ready(self, name: str, ready: bool) -> None:
        """Makes a pod stop answering and fail its readiness probe, or recover."""
        uid = self._client.get(manifests.path("Pod", self._namespace, name))["metadata"]["uid"]
        with self._changed:
            self._changed.wait_for(lambda: uid in self._pods, timeout=10)
            pod = self._pods[uid]
            pod.healthy, pod.due = ready, 0
            self._changed.notify_all()

    def _observe(self, uid: str, manifest: Manifest | None) -> None:
        with self._changed:
            if manifest is None:
                if gone := self._pods.pop(uid, None):
                    self._report(gone, alive=False)
                return
            pod = self._pods.setdefault(uid, _Pod(manifest))
            pod.manifest, pod.due = manifest, 0
            if "deletionTimestamp" in manifest["metadata"]:
                now = time.monotonic()
                # A container that has not started has no preStop hook to run.
                pod.stops = min(pod.stops, now + (seconds_to_stop(manifest) if pod.starts <= now else 0))
            self._changed.notify_all()

    def _run(self) -> None:
        heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
        while True:
            with self._changed:
                now = time.monotonic()
                due = [pod for pod in self._pods.values() if pod.due <= now]
                if not due and not self._stopping:
                    self._changed.wait(min([heartbeat, *(pod.due for pod in self._pods.values())]) - now)
            for pod in due:
                if self._stopping:
                    break
                try:
                    self._sync(pod)
                except KubeError:
                    with self._changed:
                        pod.due = min(pod.due, time.monotonic() + _RETRY_SECONDS)
            if self._stopping:
                return
            if time.monotonic() >= heartbeat:
                heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
                self._send_heartbeats()

    def _sync(self, pod: _Pod) -> None:
        with self._changed:
            manifest, now = pod.manifest, time.monotonic()
            node = pod.node = pod.node or self._choose_node(pod)
            bound = bool(manifest["spec"].get("nodeName"))
            if node and bound and not pod.ip:
                pod.ip = node.address if manifest["spec"].get("hostNetwork") else next(self._pod_ips)
                pod.starts = now + self.start_delay
            pod.due = min((moment for moment in (pod.starts, pod.stops) if moment > now), default=math.inf)
            phase = "Succeeded" if now >= pod.stops else "Running" if now >= pod.starts else "Pending"
            alive = pod.is_alive(now)
            self._report(pod, alive)
        if node is None:
            return
        metadata = manifest["metadata"]
        path = manifests.path("Pod", metadata["namespace"], metadata["name"])
        if not bound:
            identity = {"name": metadata["name"], "uid": metadata["uid"]}
            binding = {"metadata": identity, "target": {"kind": "Node", "name": node.name}}
            self._client.request("POST", f"{path}/binding", body=binding)
            return
        if changes := status_changes(manifest, phase, alive, pod.ip, node.address):
            # The version makes it fail if Ready was worked out from gates that have changed since.
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": changes}
            self._client.request("PATCH", f"{path}/status", body=patch, content_type=STRATEGIC_PATCH)
        if phase == "Succeeded" and metadata.get("deletionGracePeriodSeconds"):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            self._client.request("DELETE", path, body=options)

    def _report(self, pod: _Pod, alive: bool) -> None:
        if pod.node and alive != pod.reported_alive:
            pod.reported_alive = alive
            self._report_ports(pod.ip)
            self._report_ports(pod.node.address)

    def _report_ports(self, ip: str) -> None:
        if self._on_answering:
            ports = [each for pod in self._pods.values() if pod.reported_alive for each in pod.ports_at(ip)]
            if any(node.address == ip for node in self.nodes):
                ports.append(_NODE_PORTS)
            self._on_answering(ip, ports)

    def _choose_node(self, pod: _Pod) -> Node | None:
        spec = pod.manifest["spec"]
        if name := spec.get("nodeName"):
            return next((node for node in self.nodes if node.name == name), None)
        placed = [
            (each.node.name, each.owner)
            for each in self._pods.values()
            if each.node and each.stops == math.inf
        ]
        everyone = Counter(name for name, _ in placed)
        # Each ReplicaSet is spread by itself, so that the zones are even again when a rollout ends.
        siblings = Counter(name for name, owner in placed if owner == pod.owner)
        fitting = [node for node in self.nodes if spec.get("nodeSelector", {}).items() <= node.labels.items()]
        return min(fitting, key=lambda node: (siblings[node.name], everyone[node.name]), default=None)

    def _send_heartbeats(self) -> None:
        patch = {"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": manifests.timestamp()}]}}
        for node in self.nodes:
            with suppress(KubeError):
                path = manifests.path("Node", name=f"{node.name}/status")
                self._client.request("PATCH", path, body=patch, content_type=STRATEGIC_PATCH)

    def _delete_node(self, node: Node) -> None:
        # The Node, or the whole control plane, may be gone already.
        with suppress(KubeError):
            self._client.request("DELETE", manifests.path("Node", name=node.name), timeout=5)


def _addresses(cidr: str, namespace: str) -> Iterator[str]:
    """Each address once, from a start that depends on the namespace, so that two stand-ins rarely overlap."""
    network = IPv4Network(cidr)
    for offset in count(zlib.crc32(namespace.encode()) * 256):
        if offset % 256 not in (0, 255):
            yield str(network[offset % network.num_addresses])
