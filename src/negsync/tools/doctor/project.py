"""doctor's checks of what hybrid NEGs need from the project: routing, addresses, quota and names.

The controller runs whatever these find, so none of them fails. It does not need these reads either, so its
roles may lack them.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from ipaddress import IPv4Address, IPv4Network

from negsync.annotations.marker import read_marker
from negsync.annotations.spec import read_spec, wanted_names
from negsync.compute.api import Compute
from negsync.controllers.preflight.checks import Check, Result
from negsync.controllers.preflight.cloud import CloudChecks
from negsync.controllers.preflight.cluster import served_services
from negsync.endpoints.addresses import by_service, usable_ip
from negsync.kube.client import KubeClient
from negsync.kube.resources import NODES, SLICES
from negsync.model import keys
from negsync.model.cloud import NegRef
from negsync.model.errors import NegsyncError
from negsync.model.objects import Service
from negsync.model.problems import some

Outcome = tuple[Result, str]

_NO_NETWORK = Result.UNCHECKED, "the network was not found"


def check_project(cloud: CloudChecks, kube: KubeClient | None) -> Iterator[Check]:
    project = _Project(cloud, kube)
    checks: dict[str, Callable[[Compute], Outcome]] = {
        "cluster id": project.cluster_id,
        "routing": project.routing,
        "address overlap": project.overlap,
    }
    for region in sorted(set(map(_region_of, cloud.usable_zones))):
        checks[f"quota {region}"] = partial(project.quota, region)
    for name, check in checks.items():
        try:
            if isinstance(cloud.compute, str):
                yield Check(name, Result.UNCHECKED, cloud.compute)
            else:
                yield Check(name, *check(cloud.compute))
        except NegsyncError as error:
            yield Check(name, Result.UNCHECKED, str(error))


class _Project:
    def __init__(self, cloud: CloudChecks, kube: KubeClient | None) -> None:
        self._cloud = cloud
        self._config = cloud.config
        self._reachable = kube

    @property
    def _kube(self) -> KubeClient:
        if self._reachable is None:
            raise NegsyncError("the cluster cannot be used")
        return self._reachable

    @cached_property
    def _services(self) -> list[Service]:
        return list(served_services(self._kube, self._config))

    def cluster_id(self, compute: Compute) -> Outcome:
        config = self._config
        if not config.cluster_uid:
            return Result.UNCHECKED, "the cluster's UID is not known"
        prefix = config.cluster_id[:8]
        self._cloud.collect(lambda: compute.list_all_negs()[0])
        found = filter(None, (read_marker(neg.description) for neg in self._cloud.negs.values()))
        markers = [each for each in found if each.uid and each.cluster[:8] == prefix]
        others = {f"{each.cluster} (UID {each.uid})" for each in markers if not config.is_own_uid(each.uid)}
        if not others:
            if self._cloud.listed_zones != list(config.zones) or not config.zones:
                return Result.UNCHECKED, "not every zone's NEGs could be listed"
            return Result.OK, f"no other cluster's NEGs have an ID that starts with {prefix}"
        if any(config.is_own_uid(each.uid) for each in markers):
            # Another ID would rename this cluster's NEGs under its load balancers.
            fix = f"give each new port a NEG name of its own in {keys.NEG}"
        else:
            fix = "set a --cluster-id that differs within its first 8 characters"
        return Result.WARNING, (
            f"NEGs of cluster {some(others)} have an ID that starts with {prefix} too, so a Service in"
            f" both clusters gets one generated NEG name, which only one of them can have; {fix}"
        )

    def routing(self, compute: Compute) -> Outcome:
        mode = compute.get_routing_mode(self._config.network)
        if mode is None:
            return _NO_NETWORK
        if mode == "GLOBAL":
            return Result.OK, "the network uses global dynamic routing"
        return Result.WARNING, (
            f"hybrid NEGs need global dynamic routing, which {self._config.network} does not use; ask its"
            " owner to turn that on, and to expect each Cloud Router to advertise every region's subnets"
        )

    def overlap(self, compute: Compute) -> Outcome:
        subnets, complete = compute.list_subnets(self._config.network)
        ranges = [
            (subnet.name, IPv4Network(cidr))
            for subnet in subnets
            if self._config.is_network(subnet.network_path)
            for cidr in subnet.ranges
        ]
        addresses = self._addresses()
        overlaps = [
            f"{inside} is in {cidr} of subnet {name}"
            for name, cidr in ranges
            for inside in addresses[bisect_left(addresses, cidr.network_address) :][:1]
            if inside in cidr
        ]
        if overlaps:
            return Result.WARNING, (
                f"{some(overlaps)}, so traffic for such endpoints would stay in the VPC; they need addresses"
                " outside its subnets, which --address-map gives only where a static NAT translates them too"
            )
        if not complete or not addresses:
            return Result.UNCHECKED, "there is no endpoint yet" if complete else "a region did not answer"
        return Result.OK, f"no endpoint address is in a subnet ({len(addresses)} compared)"

    def quota(self, region: str, compute: Compute) -> Outcome:
        quota = compute.get_neg_quota(region)
        if quota is None:
            return Result.UNCHECKED, "Google reports no NEG quota for the region"
        zones = [zone for zone in self._cloud.usable_zones if _region_of(zone) == region]
        known = self._services if self._reachable else []
        services = [each for each in known if self._config.class_of(each) is self._config]
        names = {name for each in services for name in wanted_names(each, self._config.cluster_id)}
        # A NEG in a zone that could not be listed may well exist.
        listed = [zone for zone in zones if zone in self._cloud.listed_zones]
        missing = sum(NegRef(zone, name) not in self._cloud.negs for zone in listed for name in names)
        used = f"{quota.usage:.0f} of {quota.limit:.0f} NEGs are used"
        if quota.usage + (missing or len(zones)) <= quota.limit:
            return Result.OK, used
        need = f"the annotated Services need {missing} more" if missing else f"a new port needs {len(zones)}"
        return Result.WARNING, f"{used}, and {need}; ask Google for a higher NETWORK_ENDPOINT_GROUPS quota"

    def _addresses(self) -> list[IPv4Address]:
        """The sorted addresses of the annotated Services, or of all pods if no Service is annotated."""
        settings = self._config.settings
        targets = {each.key: spec.target for each in self._services if (spec := read_spec(each)).any}
        pod_services = {key for key, target in targets.items() if target == "pod"}
        found = [
            address
            for namespace in settings.namespaces or ("",)
            for slice in SLICES.list(self._kube, namespace)
            for endpoint in slice.endpoints
            if (not pod_services.isdisjoint(by_service(slice)) if targets else endpoint.pod)
            for address in endpoint.addresses
        ]
        if not {"node-port", "host-port"}.isdisjoint(targets.values()):
            found += [node.internal_ip for node in NODES.list(self._kube)]
        addresses = set()
        for address in found:
            with suppress(ValueError):
                addresses.add(IPv4Address(settings.address_map.translate(usable_ip(address))))
        return sorted(addresses)


def _region_of(zone: str) -> str:
    return zone.rpartition("-")[0]
