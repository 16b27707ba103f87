"""The links of the chain that lie in Kubernetes, for one Service port and one pod, node or address."""

from collections.abc import Iterable
from dataclasses import dataclass

from negsync.annotations.ignored import ignored_annotations
from negsync.config.cluster import EXCLUDED
from negsync.endpoints.node_ports import NodePortSnapshot
from negsync.endpoints.nodes import LeftOut, node_selector_of
from negsync.endpoints.readiness import Readiness, is_finished, is_starting, readiness_of, waits_at_gate
from negsync.model import keys
from negsync.model.address_map import AddressMap
from negsync.model.cloud import Endpoint
from negsync.model.objects import Condition, Key, Node, Pod, ServicePort, SliceEndpoint
from negsync.model.problems import some
from negsync.tools.cluster_view import ClusterView
from negsync.tools.explain.chain import BrokenError, UncheckedError
from negsync.tools.explain.service_view import Entry, ServiceView

_NODE_FIXES = {
    LeftOut.NO_ADDRESS: "hybrid NEGs take only IPv4; see `kubectl describe node {node}`",
    LeftOut.VIRTUAL: "none: it serves no node port, so traffic has to come through another node",
    LeftOut.EXCLUDED: "none, if that is meant; the label counts for every load balancer of the cluster",
    LeftOut.NOT_SELECTED: "none, if that is meant; else label the node as the annotation asks",
    LeftOut.NOT_READY: "see `kubectl describe node {node}`",
    LeftOut.NO_READY_POD: "none is needed: with externalTrafficPolicy Local, only nodes with one get traffic",
    LeftOut.LEAVING: "none is needed: other nodes take its traffic",
}


@dataclass
class ClusterLinks:
    """With no pod, node or address, the links are checked for the Service port as a whole."""

    shared: ServiceView
    # The exposed port, or None if the annotation gives none.
    number: int | str | None
    pod: Pod | None = None
    # For a node port that was asked about by its address, or that the port link has found.
    node: Node | None = None
    # The address that was asked about, and once the port has been checked, the one that was found.
    address: Endpoint | None = None
    kubernetes_zone: str = ""

    def __post_init__(self) -> None:
        self.view, self.service = self.shared.view, self.shared.service
        self._target, self._snapshot = self.shared.target, self.shared.snapshot
        self._port = None if self.number is None else self.service.find_port(self.number)
        self._entries = self._find_entries()

    def annotation(self) -> str:
        service, spec = self.service, self.shared.spec
        if not spec.any and not self.shared.kept:
            for notice in ignored_annotations(service):
                raise _split(notice.message)
            port = service.ports[0].port if service.ports else 80
            fix = f"""annotate it with {service.key_for(keys.NEG)}: '{{"exposed_ports":{{"{port}":{{}}}}}}'"""
            raise BrokenError(f"Service {service.key} asks for no NEG", fix)
        if cause := self.view.outside_shard(service.key.namespace, service):
            raise BrokenError(cause, "if another shard serves it, choose that one with --leader-election-id")
        if self.view.config.excludes(service.key.namespace):
            raise _split(EXCLUDED)
        if service.deleted:
            fix = "a running controller removes negsync's finalizer; create the Service again once it is gone"
            raise BrokenError(f"Service {service.key} is being deleted", fix)
        if spec.broken:
            causes = "; ".join(problem.message for problem in spec.problems())
            raise BrokenError(causes, "correct it; until then existing NEGs go on, and none is created")
        if self._target == "node-port" and node_selector_of(service) is None:
            cause = f"{keys.NODE_SELECTOR}: {dict(spec.errors).get(keys.NODE_SELECTOR, 'it is in error')}"
            raise BrokenError(cause, "correct it; until then no node is attached or detached")
        if self.number in self.shared.kept:
            return f"port {self.number} is no longer exposed, but {keys.PROTECTED} keeps its NEG"
        return f"Service {service.key} exposes port {self.number}"

    def selector(self) -> str:
        selector, pod = self.service.selector, self.pod
        if not selector:
            return "the Service has none, so its EndpointSlices decide"
        if pod is None:
            return f"the Service selects {_labels(selector.items())}"
        if not self.service.selects(pod):
            lacking = _labels(selector.items() - pod.labels.items())
            fix = "if the pod should get this Service's traffic, add that to its template's labels"
            raise BrokenError(f"the pod lacks the label {lacking}", fix)
        return f"the pod has {_labels(selector.items())}"

    def slice(self) -> str:
        pod = self.pod
        if self._entries:
            slices = some({slice.key.name for _, slice in self._entries})
            return f"{'the Service has endpoints' if self._is_about_all_pods else 'listed'} in {slices}"
        if self._is_about_all_pods:
            compare = (
                "compare its selector with the pods' labels; if it is right, start a pod that it selects"
            )
            fix = compare if self.service.selector else "check what writes its slices"
            raise BrokenError("the Service has no endpoints to forward to", fix)
        if pod is None:
            fix = "it is still in the NEG: either it is draining, or the controller has yet to detach it"
            if self.shared.why_held(self.number, self.address, None):
                fix = f"`negsync status {self.service.key}` says what it is waiting for"
            raise BrokenError(f"no EndpointSlice of the Service lists {self.address}", fix)
        if is_finished(pod) or not pod.ips:
            raise BrokenError(f"the pod is {pod.phase}, and has no address in use", _describe(pod))
        if all(":" in ip for ip in pod.ips) or not self.service.ipv4:
            raise BrokenError("it has no IPv4 endpoint", "hybrid NEGs take only IPv4; make both dual-stack")
        writer = "kube-controller-manager" if self.service.selector else "whatever writes its slices"
        raise BrokenError("no EndpointSlice of the Service lists the pod", f"if this lasts, check {writer}")

    def readiness(self) -> str:
        if self.node:
            return self._node_readiness(self.node)
        states, pod = {readiness_of(entry) for entry, _ in self._entries}, self.pod
        if Readiness.READY in states:
            return "ready"
        if self._is_about_all_pods:
            raise _none_ready()
        if Readiness.UNREADY not in states:
            what = "the pod" if pod else "the endpoint"
            raise BrokenError(f"{what} is terminating", "none is needed, once its replacement is ready")
        if pod is None:
            raise BrokenError("the endpoint is not ready", "check whatever writes the Service's slices")
        if is_starting(pod) and self._snapshot.gates:
            return "its containers are ready, so it is attached ahead of its gate"
        raise _unready(pod)

    def port(self) -> str:
        port = self._port
        if port is None:
            raise BrokenError(
                f"the Service has no port {self.number}",
                f"add it, or take it out of {self.service.key_for(keys.NEG)}",
            )
        if self.shared.nodes_forbidden:
            raise UncheckedError("it is a node port, and you may not list the Nodes")
        desired = self.shared.port(port).desired
        if desired.source.unusable:
            raise _split(desired.source.unusable)
        if self._target == "node-port":
            self._follow_node(port)
        else:
            self._follow_pod(port)
        assert self.address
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

    @property
    def _is_about_all_pods(self) -> bool:
        return self.pod is None and (self.node is not None or self.address is None)

    def _find_entries(self) -> list[Entry]:
        if pod := self.pod:
            listed = (each for ip in pod.ips for each in self.shared.entries_by_ip.get(ip, ()))
            return [(entry, slice) for entry, slice in listed if lists_pod(entry, pod)]
        if self.node or self.address is None:
            return self.shared.entries
        return self.shared.port(self._port).entries_at.get(self.address, []) if self._port else []

    def _node_readiness(self, node: Node) -> str:
        self._require_eligible(node.key.name)
        # When every node is lost the last ones stay attached, which does not make them Ready.
        if not node.ready:
            raise _left_out(node.key.name, LeftOut.NOT_READY)
        if not any(readiness_of(entry) is Readiness.READY for entry, _ in self._entries):
            raise _none_ready()
        return f"node {node.key.name} is ready, and has a ready pod to forward to"

    def _require_eligible(self, node: str) -> None:
        assert isinstance(self._snapshot, NodePortSnapshot)
        if cause := self._snapshot.left_out.get(node):
            raise _left_out(node, cause)

    def _follow_pod(self, port: ServicePort) -> None:
        view = self.shared.port(port)
        found = {
            address: entry.zone
            for entry, _ in self._entries
            for address in view.addresses_of.get(entry, ())
            if view.desired.zone_of(address)
        }
        if not found:
            raise self._no_address(port)
        self.address = self._choose(port, list(found))
        self.kubernetes_zone = found[self.address]

    def _follow_node(self, port: ServicePort) -> None:
        """Any node forwards to the pod, unless traffic stays local. The pod's own comes first."""
        view = self.shared.port(port)
        own = {self.node.key.name} if self.node else {entry.node for entry, _ in self._entries}
        only_own = bool(self.node or (self.pod and self.service.local_traffic))
        eligible = sorted(
            (name not in own, name, address)
            for address, (name, cause) in view.nodes_at.items()
            if cause is None and (name in own or not only_own)
        )
        if not eligible:
            for name in sorted(own) if only_own else ():
                self._require_eligible(name)
            cause = view.desired.source.why_empty or "no ready node forwards to it"
            raise BrokenError(cause, "see `kubectl get nodes --show-labels`")
        self.address = self._choose(port, [address for _, _, address in eligible])
        self.node = self.view.watcher.nodes.get(Key("", view.nodes_at[self.address][0]))
        self.kubernetes_zone = self.node.zone if self.node else ""

    def _choose(self, port: ServicePort, found: list[Endpoint]) -> Endpoint:
        if self.address and self.address not in found:
            fix = f"the load balancer should not be using it; see `negsync status {self.service.key}`"
            raise BrokenError(f"port {port.port} goes to {some(found)}, not to {self.address}", fix)
        return self.address or found[0]

    def _no_address(self, port: ServicePort) -> BrokenError:
        if not any(each.name == port.name for _, slice in self._entries for each in slice.ports):
            if isinstance(port.target_port, str) and self.service.selector:
                fix = "give a container port that name"
                return BrokenError(f"the pod has no port named {port.target_port}", fix)
            return BrokenError(f"its slice has no port named {port.name!r}", "add the port to the slice")
        if zones := {entry.zone for entry, _ in self._entries} & {*self.shared.port(port).desired.excluded}:
            fix = "none, if that is meant; else take the zone out of --exclude-zones"
            return BrokenError(f"its zone, {some(zones)}, is in --exclude-zones", fix)
        if self._target == "host-port":
            return BrokenError(f"the pod has no hostPort for port {port.port}", "set one on the container")
        skipped = some(set(self.shared.port(port).desired.source.skipped))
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


def _split(message: str) -> BrokenError:
    """Splits a message at its first semicolon, into the cause and the fix."""
    cause, _, fix = message.partition("; ")
    return BrokenError(cause, fix)


def _none_ready() -> BrokenError:
    return BrokenError("no pod of the Service is ready", "explain one of its pods")


def _left_out(node: str, cause: LeftOut) -> BrokenError:
    words = "has no ready pod of the Service" if cause is LeftOut.NO_READY_POD else f"is {cause}"
    return BrokenError(f"node {node} {words}", _NODE_FIXES[cause].format(node=node))


def _unready(pod: Pod) -> BrokenError:
    if pod.containers_ready.holds and pod.other_closed_gates:
        text = f"the pod is not ready: another readiness gate is not True: {some(pod.other_closed_gates)}"
        return BrokenError(text, f"check the controller that sets that gate; {_describe(pod)}")
    if pod.containers_ready.holds and waits_at_gate(pod):
        if pod.gate and pod.gate.message:
            return _closed(pod.gate)
        fix = "run the controller with --readiness-gates; if it has that flag, check that it runs"
        return BrokenError("the pod is not ready: nothing has opened its gate", fix)
    detail = pod.containers_ready.message or pod.ready.message
    return BrokenError("the pod is not ready" + (f": {detail}" if detail else ""), _describe(pod))


def _closed(gate: Condition) -> BrokenError:
    # `open-gates` is no fix to offer: it lets rollouts stop old pods while the new ones get no traffic.
    fix = "the controller opens it once the pod passes; if the controller is down, bring it back"
    return BrokenError("the gate is closed" + (f": {gate.message}" if gate.message else ""), fix)
