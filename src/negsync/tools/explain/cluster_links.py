"""The links of the chain that lie in Kubernetes, for one Service port and one pod, node or address."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from negsync.annotations.spec import read_spec
from negsync.config.cluster import EXCLUDED
from negsync.endpoints.addresses import usable_ip
from negsync.endpoints.readiness import Readiness, is_finished, is_starting, readiness_of, waits_at_gate
from negsync.model import keys
from negsync.model.address_map import AddressMap
from negsync.model.cloud import Endpoint
from negsync.model.objects import Condition, Node, Pod, Service, ServicePort, Slice, SliceEndpoint
from negsync.model.problems import some
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.tools.cluster_view import ClusterView
from negsync.tools.explain.chain import BrokenError


@dataclass
class ClusterLinks:
    view: ClusterView
    service: Service
    # The exposed port, or None if the annotation gives none.
    number: int | str | None
    pod: Pod | None = None
    # For a node port that was asked about by its address.
    node: Node | None = None
    # The address that was asked about, and once the port has been checked, the one that was found.
    address: Endpoint | None = None
    kubernetes_zone: str = ""

    def __post_init__(self) -> None:
        self._spec = read_spec(self.service)
        self._target = self._spec.target or "pod"
        self._snapshot = self.view.watcher.snapshot(self.service, self._target)
        self._port = None if self.number is None else self.service.find_port(self.number)
        self._entries = self._find_entries()

    def annotation(self) -> str:
        service, spec = self.service, self._spec
        if not spec.any:
            port = service.ports[0].port if service.ports else 80
            fix = f"""annotate it with {keys.NEG}: '{{"exposed_ports":{{"{port}":{{}}}}}}'"""
            raise BrokenError(f"Service {service.key} asks for no NEG", fix)
        if cause := self.view.outside_shard(service.key.namespace, service):
            raise BrokenError(cause, "add it to this shard, or choose its own with --leader-election-id")
        if self.view.config.excludes(service.key.namespace):
            raise BrokenError(*EXCLUDED.split("; "))
        if service.deleted:
            raise BrokenError(f"Service {service.key} is being deleted", "create it again once it is gone")
        if spec.broken:
            causes = "; ".join(problem.message for problem in spec.problems())
            raise BrokenError(causes, "correct it; until then existing NEGs go on, and none is created")
        return f"Service {service.key} exposes port {self.number}"

    def selector(self) -> str:
        selector, pod = self.service.selector, self.pod
        if not selector:
            return "the Service has none, so its EndpointSlices decide"
        if pod is None:
            return f"the Service selects {_labels(selector.items())}"
        if not self.service.selects(pod):
            lacking = _labels(selector.items() - pod.labels.items())
            raise BrokenError(f"the pod lacks the label {lacking}", "label the pod, or change the selector")
        return f"the pod has {_labels(selector.items())}"

    def slice(self) -> str:
        pod = self.pod
        if self._entries:
            slices = some({slice.key.name for _, slice in self._entries})
            return f"{'the Service has endpoints' if self.node else 'listed'} in {slices}"
        if self.node:
            raise BrokenError("the Service has no endpoints to forward to", "start a pod that it selects")
        if pod is None:
            fix = "it is still in the NEG: either it is draining, or the controller has yet to detach it"
            raise BrokenError(f"no EndpointSlice of the Service lists {self.address}", fix)
        if is_finished(pod) or not pod.ips:
            raise BrokenError(f"the pod is {pod.phase}, and has no address in use", _describe(pod))
        if all(":" in ip for ip in pod.ips) or not self.service.ipv4:
            raise BrokenError("it has no IPv4 endpoint", "hybrid NEGs take only IPv4; make both dual-stack")
        writer = "kube-controller-manager" if self.service.selector else "whatever writes its slices"
        raise BrokenError("no EndpointSlice of the Service lists the pod", f"if this lasts, check {writer}")

    def readiness(self) -> str:
        states, pod = {readiness_of(entry) for entry, _ in self._entries}, self.pod
        if self.node:
            return self._node_readiness(self.node)
        if Readiness.READY in states:
            return "ready"
        what = "the pod" if pod else "the endpoint"
        if Readiness.UNREADY not in states:
            raise BrokenError(f"{what} is terminating", "none is needed, once its replacement is ready")
        if pod is None:
            raise BrokenError("the endpoint is not ready", "check whatever writes the Service's slices")
        if is_starting(pod) and self._snapshot.gates:
            return "its containers are ready, so it is attached ahead of its gate"
        if waits_at_gate(pod) and pod.containers_ready.holds:
            if pod.gate and pod.gate.message:
                raise _closed(pod.gate)
            fix = "run the controller with --readiness-gates, or use `negsync open-gates`"
            raise BrokenError("the pod is not ready: nothing has opened its gate", fix)
        detail = pod.containers_ready.message or pod.ready.message
        raise BrokenError("the pod is not ready" + (f": {detail}" if detail else ""), _describe(pod))

    def port(self) -> str:
        port = self._port
        if port is None:
            raise BrokenError(
                f"the Service has no port {self.number}", f"add it, or take it out of {keys.NEG}"
            )
        source = self._snapshot.port(port)
        if source.unusable:
            cause, _, fix = source.unusable.partition("; ")
            raise BrokenError(cause, fix)
        desired = DesiredEndpoints.of(source, self.view.config)
        found = self._node_addresses(port) if self._target == "node-port" else self._addresses(port)
        found = {address: zone for address, zone in found.items() if desired.zone_of(address)}
        if not found:
            raise self._no_address(port)
        if self.address and self.address not in found:
            fix = "the load balancer should not be using it; see `negsync status`"
            raise BrokenError(f"port {port.port} goes to {some(found)}, not to {self.address}", fix)
        self.address = self.address or next(iter(found))
        self.kubernetes_zone = found[self.address]
        how = [] if self._target == "pod" else [f"a {self._target.replace('-', ' ')}"]
        if original_ips(self.view, self.address.ip) != [self.address.ip]:
            how.append("after --address-map")
        return ", ".join([f"port {port.port} goes to {self.address}", *how])

    def gate(self) -> str:
        gate = self.pod.gate if self.pod else None
        if gate is None:
            return "there is none"
        if not gate.holds:
            raise _closed(gate)
        return "open"

    def _find_entries(self) -> list[tuple[SliceEndpoint, Slice]]:
        entries = [(entry, slice) for slice in self._snapshot.slices for entry in slice.endpoints]
        if self.node:
            return entries
        if pod := self.pod:
            return [(entry, slice) for entry, slice in entries if lists_pod(entry, pod)]
        members = self._snapshot.members(self._port) if self._port else ()
        return [(entry, slice) for address, entry, slice in members if address == self.address]

    def _node_readiness(self, node: Node) -> str:
        name = node.key.name
        if not node.ready:
            raise BrokenError(f"node {name} is not ready", f"see `kubectl describe node {name}`")
        if node.excluded:
            fix = "remove its label node.kubernetes.io/exclude-from-external-load-balancers"
            raise BrokenError(f"node {name} is excluded from load balancers", fix)
        ready = {entry.node for entry, _ in self._entries if readiness_of(entry) is Readiness.READY}
        if not ready:
            raise BrokenError("no pod of the Service is ready", "explain one of its pods")
        if self.service.local_traffic and name not in ready:
            fix = "none is needed: with externalTrafficPolicy Local, only nodes with one get traffic"
            raise BrokenError(f"node {name} has no ready pod of the Service", fix)
        return f"node {name} is ready, and has a ready pod to forward to"

    def _addresses(self, port: ServicePort) -> dict[Endpoint, str]:
        mine = {entry for entry, _ in self._entries}
        return {address: entry.zone for address, entry, _ in self._snapshot.members(port) if entry in mine}

    def _node_addresses(self, port: ServicePort) -> dict[Endpoint, str]:
        """Any node forwards to the pod, unless traffic stays local. The pod's own comes first."""
        own = {entry.node for entry, _ in self._entries}
        nodes = [self.node] if self.node else self.view.watcher.nodes.all()
        found = {}
        for node in sorted(nodes, key=lambda each: (each.key.name not in own, each.key)):
            if node.key.name in own or not self.service.local_traffic:
                with suppress(ValueError):
                    ip = self._snapshot.address_map.translate(usable_ip(node.internal_ip))
                    found[Endpoint(ip, port.node_port)] = node.zone
        return found

    def _no_address(self, port: ServicePort) -> BrokenError:
        if self._target == "node-port":
            return BrokenError("no ready node forwards to it", "see `kubectl get nodes`")
        if not any(each.name == port.name for _, slice in self._entries for each in slice.ports):
            if isinstance(port.target_port, str) and self.service.selector:
                fix = "give a container port that name, or change the Service's targetPort"
                return BrokenError(f"the pod has no port named {port.target_port}", fix)
            return BrokenError(f"its slice has no port named {port.name!r}", "add the port to the slice")
        if self._target == "host-port":
            return BrokenError(f"the pod has no hostPort for port {port.port}", "set one on the container")
        skipped = some(set(self._snapshot.port(port).skipped))
        return BrokenError(f"a NEG cannot hold {skipped or 'its address'}", "correct the slice")


def lists_pod(entry: SliceEndpoint, pod: Pod) -> bool:
    """A slice that someone else writes may give the address alone."""
    return entry.pod in ("", pod.key.name) and not set(pod.ips).isdisjoint(entry.addresses)


def original_ips(view: ClusterView, ip: str) -> list[str]:
    """The cluster's own addresses that the load balancer sees as `ip`."""
    address_map = view.config.settings.address_map
    backwards = (AddressMap(((target, source),)).translate(ip) for source, target in address_map.ranges)
    return [each for each in dict.fromkeys([*backwards, ip]) if address_map.translate(each) == ip]


def _labels(pairs: Iterable[tuple[str, str]]) -> str:
    return some(f"{key}={value}" for key, value in pairs)


def _describe(pod: Pod) -> str:
    return f"see `kubectl describe pod -n {pod.key.namespace} {pod.key.name}`"


def _closed(gate: Condition) -> BrokenError:
    fix = "the controller opens it once the pod passes; if that is down, use `negsync open-gates`"
    return BrokenError("the gate is closed" + (f": {gate.message}" if gate.message else ""), fix)
