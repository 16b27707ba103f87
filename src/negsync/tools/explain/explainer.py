"""Finds the Service ports that a pod or an address has to do with, and walks the chain for each."""

from collections.abc import Iterator
from functools import cache

from negsync.annotations.spec import read_spec
from negsync.endpoints.library.pods import pods_at
from negsync.model import keys
from negsync.model.cloud import Endpoint
from negsync.model.errors import CloudError, NegsyncError
from negsync.model.objects import Key, Pod, Service, SliceEndpoint
from negsync.runtime.store import by_namespace
from negsync.tools.cluster_view import ClusterView
from negsync.tools.explain.chain import Check, Finding, Link, LinkState, Trace, walk
from negsync.tools.explain.cloud_links import AllBackends, CloudLinks
from negsync.tools.explain.cluster_links import ClusterLinks, lists_pod, original_ips


class Explainer:
    def __init__(self, view: ClusterView) -> None:
        self._view = view
        self._watcher = view.watcher
        self._all_backends = cache(self._list_backends)

    def pod(self, key: Key) -> list[Trace]:
        pod = self._watcher.pods.get(key)
        if pod is None:
            raise NegsyncError(f"there is no pod {key}")
        return self._of_pod(pod)

    def address(self, address: Endpoint) -> list[Trace]:
        """`address` is as the load balancer sees it."""
        if traces := [self._walk(links) for links in self._members_at(address)]:
            return traces
        originals = original_ips(self._view, address.ip)
        # If --address-map translates the address away, it can only be a pod's address inside the cluster.
        pods = [
            pod for ip in originals or [address.ip] for pod in pods_at(self._watcher.pods, ip, address.port)
        ]
        traces = [self._walk(links) for links in self._leftovers_at(address)]
        traces += [each for pod in pods for each in self._of_pod(pod, address if originals else None)]
        if traces:
            return traces
        text = f"no endpoint, pod or NEG of this controller has the address {address}"
        fix = "if a pod had it, that pod is gone; else check --context and --address-map"
        return [Trace(None, endpoint=str(address), links=[Finding(Link.SLICE, LinkState.BROKEN, text, fix)])]

    def _of_pod(self, pod: Pod, address: Endpoint | None = None) -> list[Trace]:
        traces = [
            self._walk(ClusterLinks(self._view, service, number, pod, address=address))
            for service in self._services_of(pod)
            for number in _exposed(service)
        ]
        text = f"no Service in {pod.key.namespace} selects the pod, or asks for a NEG"
        fix = f"create a Service that selects it, with the annotation {keys.NEG}"
        nothing = Trace(None, pod=str(pod.key), links=[Finding(Link.ANNOTATION, LinkState.BROKEN, text, fix)])
        return traces or [nothing]

    def _services_of(self, pod: Pod) -> list[Service]:
        """The Services with a NEG that lead to the pod, or else the Services that were probably meant to."""
        services = sorted(self._watcher.services.lookup(by_namespace, pod.key.namespace), key=lambda s: s.key)
        leading = [service for service in services if self._leads_to(service, pod)]
        if annotated := [service for service in leading if keys.NEG in service.annotations]:
            return annotated

        def likeness(service: Service) -> int:
            return len(service.selector.items() & pod.labels.items())

        nearest = max((each for each in services if keys.NEG in each.annotations), key=likeness, default=None)
        return leading + ([nearest] if nearest and (likeness(nearest) or not leading) else [])

    def _leads_to(self, service: Service, pod: Pod) -> bool:
        if service.selector:
            return service.selects(pod)
        slices = self._watcher.slices_of(service.key)
        return any(lists_pod(entry, pod) for slice in slices for entry in slice.endpoints)

    def _members_at(self, address: Endpoint) -> Iterator[ClusterLinks]:
        view = self._view
        for service in view.services():
            spec = read_spec(service)
            for port in filter(None, map(service.find_port, spec.ports)):
                if spec.target != "node-port":
                    members = self._watcher.snapshot(service, spec.target or "pod").members(port)
                    if entries := [entry for found, entry, _ in members if found == address]:
                        # An address may pass to a new pod while the old one is still terminating.
                        pod = self._pod_of(service, min(entries, key=lambda each: bool(each.terminating)))
                        yield ClusterLinks(view, service, port.port, pod, address=address)
                elif port.node_port == address.port:
                    for node in self._watcher.nodes.all():
                        if node.internal_ip in original_ips(view, address.ip):
                            yield ClusterLinks(view, service, port.port, node=node, address=address)

    def _pod_of(self, service: Service, entry: SliceEndpoint) -> Pod | None:
        pod = self._watcher.pods.get(Key(service.key.namespace, entry.pod)) if entry.pod else None
        return pod if pod and lists_pod(entry, pod) else None

    def _leftovers_at(self, address: Endpoint) -> Iterator[ClusterLinks]:
        services, cloud = self._view.services(), self._view.cloud
        plans = self._view.plans_if_unpaused(services)
        for service in services:
            negs = plans[service.key].negs
            for port in sorted({neg.port for neg in negs if address in (cloud.contents_of(neg.ref) or ())}):
                yield ClusterLinks(self._view, service, port, address=address)

    def _walk(self, cluster: ClusterLinks) -> Trace:
        links = walk(self._checks(cluster))
        pod, endpoint = cluster.pod, cluster.address
        return Trace(
            str(cluster.service.key),
            cluster.number,
            str(pod.key) if pod else None,
            str(endpoint) if endpoint else None,
            links,
        )

    def _checks(self, cluster: ClusterLinks) -> Iterator[tuple[Link, Check]]:
        yield Link.ANNOTATION, cluster.annotation
        yield Link.SELECTOR, cluster.selector
        yield Link.SLICE, cluster.slice
        yield Link.READINESS, cluster.readiness
        yield Link.PORT, cluster.port
        cloud = CloudLinks(cluster, self._all_backends)
        yield Link.ZONE, cloud.zone
        yield Link.OWNERSHIP, cloud.ownership
        yield Link.ATTACHED, cloud.attached
        yield Link.BACKEND_SERVICE, cloud.backend_service
        yield Link.CAPACITY, cloud.capacity
        yield Link.HEALTH, cloud.health
        yield Link.GATE, cluster.gate

    def _list_backends(self) -> AllBackends:
        compute = self._view.cloud.compute
        assert compute, "a NEG has been read"
        try:
            return compute.list_backends()
        except CloudError as error:
            self._view.cloud.gaps.append(f"the backend services: {error}")
            return "the backend services could not be listed"


def _exposed(service: Service) -> list[int | str | None]:
    spec = read_spec(service)
    return [*sorted(spec.ports), *spec.unresolved] or [None]
