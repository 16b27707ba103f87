"""Finds the Service ports that a pod, a Service or an address has to do with,
and walks the chain for each.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from negsync.annotations.spec import read_spec
from negsync.endpoints.library.pods import pods_at
from negsync.endpoints.nodes import LeftOut
from negsync.endpoints.readiness import is_finished, precedence
from negsync.model import keys
from negsync.model.cloud import Endpoint
from negsync.model.errors import NegsyncError
from negsync.model.objects import Key, Pod, Service, ServicePort
from negsync.runtime.store import by_namespace
from negsync.tools.cluster_view import ClusterView
from negsync.tools.explain.chain import Check, Finding, Link, LinkState, Trace, UncheckedError, walk
from negsync.tools.explain.cloud_links import CloudLinks
from negsync.tools.explain.cluster_links import ClusterLinks, lists_pod, original_ips
from negsync.tools.explain.service_view import ServiceFindings, ServiceView

_CLOUD_CHECKS: dict[Link, Callable[[CloudLinks], str]] = {
    Link.ZONE: CloudLinks.zone,
    Link.OWNERSHIP: CloudLinks.ownership,
    Link.ATTACHED: CloudLinks.attached,
    Link.BACKEND_SERVICE: CloudLinks.backend_service,
    Link.CAPACITY: CloudLinks.capacity,
    Link.HEALTH: CloudLinks.health,
}


class Explainer:
    def __init__(self, view: ClusterView) -> None:
        self._view = view
        self._watcher = view.watcher
        self._shared = cache(self._view_service)

    def pod(self, key: Key) -> list[Trace]:
        pod = self._watcher.pods.get(key)
        if pod is None:
            raise NegsyncError(f"there is no pod {key}")
        return list(map(self._walk, self._through_services(pod))) or [_unselected(pod)]

    def service(self, key: Key) -> list[Trace]:
        """Follows each pod, node or address that should get traffic. If there is none, the trace says why."""
        shared = self._shared(key)
        return [
            self._walk(links)
            for number in _exposed(shared)
            for links in self._meant_to_serve(shared, number) or [ClusterLinks(shared, number)]
        ]

    def address(self, ip: str, port: int | None) -> list[Trace]:
        """With a port, the address is as the load balancer sees it. A bare IP may be untranslated too."""
        ips = {ip} if port else {ip, self._view.config.settings.address_map.translate(ip)}

        def matches(address: Endpoint) -> bool:
            return address.ip in ips and port in (None, address.port)

        found = [links for each in self._view.services() for links in self._members(each.key, matches)]
        traces = list(map(self._walk, found or self._leftovers(matches)))
        if not (found and port):
            traces += self._pods_at(ip, port, found)
        return traces or [self._nobody_at(f"{ip}:{port}" if port else ip)]

    def findings(self, traces: Sequence[Trace]) -> list[ServiceFindings]:
        services = dict.fromkeys(each.service for each in traces if each.service)
        return [self._shared(Key.parse(each)).findings() for each in services]

    def _view_service(self, key: Key) -> ServiceView:
        service = self._watcher.services.get(key)
        if service is None:
            raise NegsyncError(f"there is no Service {key}")
        return ServiceView(self._view, service)

    def _meant_to_serve(self, shared: ServiceView, number: int | str | None) -> list[ClusterLinks]:
        """Leaves out what gets no traffic by design, such as a terminating pod or an excluded node."""
        port = None if number is None else shared.service.find_port(number)
        if port is None:
            return []
        if shared.target != "node-port" or shared.nodes_forbidden:
            return self._live_pods_and_addresses(shared, port)
        view = shared.port(port)
        if not view.desired.source.ready:
            return []
        meant = (each for each, (_, cause) in view.nodes_at.items() if cause in (None, LeftOut.NOT_READY))
        return [self._links_at(shared, port, address) for address in sorted(meant)]

    def _live_pods_and_addresses(self, shared: ServiceView, port: ServicePort) -> list[ClusterLinks]:
        """The selected pods, and then whatever else the slices list, such as reflected endpoints."""
        service = shared.service
        pods = filter(service.selects, self._watcher.pods.lookup(by_namespace, service.key.namespace))
        live = {pod.key.name: pod for pod in pods if not (pod.terminating or is_finished(pod))}
        others = (
            self._links_at(shared, port, address)
            for address, entries in sorted(shared.port(port).entries_at.items())
            if any(not each.terminating and each.pod not in live for each, _ in entries)
        )
        return [*(ClusterLinks(shared, port.port, live[name]) for name in sorted(live)), *others]

    def _pods_at(self, ip: str, port: int | None, found: Sequence[ClusterLinks]) -> list[Trace]:
        """The traces of the pods that have the address, less those in `found`."""
        originals = original_ips(self._view, ip)
        # If --address-map translates the address away, it can only be a pod's address inside the cluster.
        address = Endpoint(ip, port) if port and originals else None
        ips = originals if address else dict.fromkeys([*originals, ip])
        seen = {(each.service.key, each.number, each.pod and each.pod.key) for each in found}
        traces = []
        for pod in (pod for each in ips for pod in pods_at(self._watcher.pods, each, port or 0)):
            through = self._through_services(pod, address)
            traces += [self._walk(x) for x in through if (x.service.key, x.number, pod.key) not in seen]
            traces += [] if through else [_unselected(pod)]
        return traces

    def _nobody_at(self, address: str) -> Trace:
        if self._view.cloud.gaps():
            text = f"no endpoint or pod that could be read has the address {address}"
            return Trace(None, endpoint=address, links=[Finding(Link.SLICE, LinkState.UNCHECKED, text)])
        text = f"no endpoint, pod or NEG of this controller has the address {address}"
        fix = "if a pod had it, that pod is gone; else check --context and --address-map"
        return Trace(None, endpoint=address, links=[Finding(Link.SLICE, LinkState.BROKEN, text, fix)])

    def _through_services(self, pod: Pod, address: Endpoint | None = None) -> list[ClusterLinks]:
        services = (self._shared(each.key) for each in self._services_of(pod))
        return [
            ClusterLinks(shared, number, pod, address=address)
            for shared in services
            for number in _exposed(shared)
        ]

    def _services_of(self, pod: Pod) -> list[Service]:
        """The Services with a NEG that lead to the pod, or else the Services that were probably meant to."""
        services = sorted(self._watcher.services.lookup(by_namespace, pod.key.namespace), key=lambda s: s.key)
        leading = [service for service in services if self._leads_to(service, pod)]
        if annotated := [service for service in leading if _is_annotated(service)]:
            return annotated

        def likeness(service: Service) -> int:
            return len(service.selector.items() & pod.labels.items())

        nearest = max((each for each in services if _is_annotated(each)), key=likeness, default=None)
        return leading + ([nearest] if nearest and (likeness(nearest) or not leading) else [])

    def _leads_to(self, service: Service, pod: Pod) -> bool:
        if service.selector:
            return service.selects(pod)
        slices = self._watcher.slices_of(service.key)
        return any(lists_pod(entry, pod) for slice in slices for entry in slice.endpoints)

    def _members(self, key: Key, matches: Callable[[Endpoint], bool]) -> Iterator[ClusterLinks]:
        shared = self._shared(key)
        for port in filter(None, map(shared.service.find_port, shared.ports)):
            view = shared.port(port)
            for address in sorted(filter(matches, (*view.entries_at, *view.nodes_at))):
                yield self._links_at(shared, port, address)

    def _links_at(self, shared: ServiceView, port: ServicePort, address: Endpoint) -> ClusterLinks:
        view = shared.port(port)
        if address in view.nodes_at:
            node = self._watcher.nodes.get(Key("", view.nodes_at[address][0]))
            return ClusterLinks(shared, port.port, node=node, address=address)
        entry = min((each for each, _ in view.entries_at[address]), key=precedence)
        pod = self._watcher.pods.get(Key(shared.service.key.namespace, entry.pod)) if entry.pod else None
        return ClusterLinks(
            shared, port.port, pod if pod and lists_pod(entry, pod) else None, address=address
        )

    def _leftovers(self, matches: Callable[[Endpoint], bool]) -> Iterator[ClusterLinks]:
        """Addresses that are in a NEG, although no slice or Node has them."""
        services = [each for each in self._view.services() if not self._shared(each.key).nodes_forbidden]
        for key, plan in self._view.plans_if_unpaused(services).items():
            attached = (
                (neg.port, each)
                for project, neg in plan.all_negs()
                for each in self._view.cloud.projects[project].contents_of(neg.ref) or ()
            )
            for port, address in sorted({(port, each) for port, each in attached if matches(each)}):
                yield ClusterLinks(self._shared(key), port, address=address)

    def _walk(self, cluster: ClusterLinks) -> Trace:
        cloud = cache(partial(CloudLinks, cluster))
        links = walk(self._checks(cluster, cloud))
        followed = any(each.link is Link.ZONE for each in links) and not cluster.shared.nodes_forbidden
        project = cloud().project.name if followed else cluster.shared.config.project
        pod, endpoint = cluster.pod, cluster.address
        return Trace(
            str(cluster.service.key),
            cluster.number,
            str(pod.key) if pod else None,
            str(endpoint) if endpoint else None,
            links,
            cluster.node.key.name if cluster.node else None,
            cluster.shared.why_held(cluster.number, endpoint, pod),
            None if self._view.lacks_cloud_settings else project,
        )

    def _checks(self, cluster: ClusterLinks, cloud: Callable[[], CloudLinks]) -> Iterator[tuple[Link, Check]]:
        yield Link.ANNOTATION, cluster.annotation
        yield Link.SELECTOR, cluster.selector
        yield Link.SLICE, cluster.slice
        yield Link.READINESS, cluster.readiness
        yield Link.PORT, cluster.port
        for link, check in _CLOUD_CHECKS.items():
            yield link, _address_unknown if cluster.shared.nodes_forbidden else partial(check, cloud())
        yield Link.GATE, cluster.gate


def _is_annotated(service: Service) -> bool:
    return service.key_for(keys.NEG) in service.annotations or read_spec(service).protected


def _exposed(shared: ServiceView) -> list[int | str | None]:
    return [*shared.ports, *shared.spec.unresolved] or [None]


def _unselected(pod: Pod) -> Trace:
    text = f"no Service in {pod.key.namespace} selects the pod, or asks for a NEG"
    fix = f"create a Service that selects it, with the annotation {keys.NEG}"
    return Trace(None, pod=str(pod.key), links=[Finding(Link.ANNOTATION, LinkState.BROKEN, text, fix)])


def _address_unknown() -> str:
    raise UncheckedError("the address is not known without the Nodes")
