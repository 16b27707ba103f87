"""The snapshot of a Service whose NEGs hold its Nodes' addresses and its node ports."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from negsync.endpoints.addresses import SliceView
from negsync.endpoints.nodes import LeftOut, why_left_out
from negsync.endpoints.readiness import Readiness, readiness_of
from negsync.endpoints.snapshot import PortEndpoints, Snapshot
from negsync.model import keys
from negsync.model.cloud import Endpoint
from negsync.model.objects import Key, Node, ServicePort, SliceEndpoint
from negsync.model.selector import Selector
from negsync.runtime.clock import Clock

# Heartbeats are staggered, so Nodes that are lost at one moment turn NotReady over several seconds.
_TOGETHER_SECONDS = 30.0


class RecentFailures:
    """The Node that last stopped being Ready, and those that did so just before it."""

    def __init__(self, clock: Clock) -> None:
        self.nodes: Mapping[Key, float] = {}
        self._clock = clock

    def observe(self, old: Node | None, new: Node | None) -> None:
        if old and new and old.ready and not new.ready:
            now = self._clock.now()
            recent = {key: time for key, time in self.nodes.items() if now - time <= _TOGETHER_SECONDS}
            self.nodes = recent | {new.key: now}


@dataclass(frozen=True, kw_only=True)
class NodePortSnapshot(Snapshot):
    nodes: tuple[Node, ...]
    nodes_synced: bool
    failed_together: Collection[Key]
    # None while the annotation is in error.
    selector: Selector | None

    @property
    def unknown(self) -> str | None:
        if not self.nodes_synced:
            return (
                "the Nodes cannot be read; negsync needs the permission to list and watch nodes,"
                " which the chart grants with targets.nodePort=true"
            )
        if self.selector is None:
            return f"{keys.NODE_SELECTOR} is in error"
        # Losing every Node at once is more likely a mistake, or a control plane that has lost sight of them.
        if not self._any_ready:
            return "no eligible Node is Ready, so the last ones are kept"
        return super().unknown if self.service.local_traffic else None

    def port(self, port: ServicePort | None) -> PortEndpoints:
        found = PortEndpoints(unknown=self.unknown)
        if port is None or self.selector is None:
            return found
        if not port.node_port:
            found.unusable = f"port {port.port} has no node port; make the Service a NodePort or LoadBalancer"
            return found
        none_eligible = None not in self.left_out.values()
        for node in self.nodes:
            cause, pods = self.left_out[node.key.name], self._local_pods.get(node.key.name, ())
            if cause is None:
                into = found.ready[node.zone]
            elif cause is LeftOut.LEAVING or (cause is LeftOut.NO_READY_POD and Readiness.SERVING in pods):
                into = found.serving
            elif none_eligible and node.ready and node.internal_ip and Readiness.READY in pods:
                # Traffic stays on its Node, so detaching the only Nodes with ready pods would be an outage.
                into = found.doubtful
            else:
                continue
            if address := self._endpoint(node.internal_ip, port.node_port, found.skipped):
                into.add(address)
        found.listed = self._listed(port, found.serving)
        found.why_empty = self._why_empty() if none_eligible else None
        return found

    def node_members(self, port: ServicePort) -> Mapping[Endpoint, tuple[str, LeftOut | None]]:
        # A new Node can have the address of a Node whose object is still there, and the attached one counts.
        nodes = sorted(self.nodes, key=lambda node: self.left_out[node.key.name] is None)
        return {
            address: (node.key.name, self.left_out[node.key.name])
            for node in nodes
            if (address := self._endpoint(node.internal_ip, port.node_port, []))
        }

    def _listed(self, port: ServicePort, serving: Set[Endpoint]) -> dict[Key | None, SliceView]:
        """Lists each Node as a slice lists a pod. With local traffic, it goes under the slice of its pods."""
        local = self.slices if self.service.local_traffic else ()
        slice_of = {entry.node: slice.key for slice in local for entry in slice.endpoints}
        zones = {node.key.name: node.zone for node in self.nodes}
        groups = (None, *(slice.key for slice in self.slices))
        entries: dict[Key | None, list[tuple[Endpoint, SliceEndpoint]]] = {key: [] for key in groups}
        for address, (name, cause) in self.node_members(port).items():
            leaving = address in serving
            unready = cause is LeftOut.NOT_READY or (cause is LeftOut.NO_READY_POD and name in slice_of)
            if cause is None or leaving or unready:
                entry = SliceEndpoint(
                    (),
                    ready=cause is None,
                    serving=not unready or leaving,
                    terminating=leaving,
                    zone=zones[name],
                    node=name,
                )
                entries[slice_of.get(name)].append((address, entry))
        return {key: SliceView.of(each) for key, each in entries.items()}

    @cached_property
    def left_out(self) -> Mapping[str, LeftOut | None]:
        """By the name of each Node, why it is not attached, or None if it is."""
        causes = dict(self._own_causes)
        usable = {Readiness.READY}
        if not self._any_ready:
            # The failures come one event at a time, so all but the last may have been detached already.
            lost = (key.name for key in self.failed_together if causes.get(key.name) is LeftOut.NOT_READY)
            causes |= dict.fromkeys(lost)
            # When every Node is lost, Kubernetes marks their pods as not ready too.
            usable.add(Readiness.UNREADY)
        for name, cause in causes.items() if self.service.local_traffic else ():
            if cause in (None, LeftOut.LEAVING) and usable.isdisjoint(self._local_pods.get(name, ())):
                causes[name] = LeftOut.NO_READY_POD
        if None in causes.values():
            return causes
        # Nodes that are about to be removed still answer, so they are better than none.
        return {name: None if cause is LeftOut.LEAVING else cause for name, cause in causes.items()}

    @cached_property
    def _own_causes(self) -> Mapping[str, LeftOut | None]:
        return {node.key.name: why_left_out(node, self.selector or Selector()) for node in self.nodes}

    @cached_property
    def _any_ready(self) -> bool:
        return any(cause in (None, LeftOut.LEAVING) for cause in self._own_causes.values())

    def _why_empty(self) -> str | None:
        if not self.nodes_synced or (self.service.local_traffic and super().unknown):
            return None
        counts = Counter(self.left_out.values())
        causes = (f"{n} {'is' if n == 1 else 'are'} {cause}" for cause in LeftOut if (n := counts[cause]))
        return f"no Node is eligible: {', '.join(causes) or 'the cluster has none'}"

    @cached_property
    def _local_pods(self) -> Mapping[str, set[Readiness]]:
        """The states of the Service's pods on each Node. They matter only if traffic stays on its Node."""
        states = defaultdict[str, set[Readiness]](set)
        for slice in self.slices if self.service.local_traffic else ():
            for each in slice.endpoints:
                states[each.node].add(readiness_of(each))
        return states
