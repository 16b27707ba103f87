"""The settings, with what had to be looked up: which cluster, which project, which zones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from negsync.config.settings import Settings
from negsync.config.values import Grants
from negsync.model.cloud import NegRef, link_path
from negsync.model.objects import Service

# Naming the namespace in --namespaces would work too, but would stop every other one from being served.
EXCLUDED = (
    "negsync skips namespaces that end in -system;"
    " unless another shard serves one of them, run it with --exclude-system-namespaces=false"
)


def serves_namespace(settings: Settings, namespace: str) -> bool:
    if settings.namespaces:
        return namespace in settings.namespaces
    return not (settings.exclude_system_namespaces and namespace.endswith("-system"))


@dataclass(frozen=True)
class ClusterConfig:
    settings: Settings
    cluster_id: str
    cluster_uid: str
    project: str
    # The NEG zones, sorted.
    zones: tuple[str, ...]

    @cached_property
    def network(self) -> str:
        path = link_path(self.settings.network)
        name = path.rpartition("/")[2]
        return path if path.startswith("projects/") else f"projects/{self.project}/global/networks/{name}"

    @cached_property
    def allow_adopt(self) -> Grants:
        """Only `lint` may lack the cluster ID, and then takes any."""
        return self.settings.allow_adopt.in_cluster(self.cluster_id or "*")

    @cached_property
    def allow_neg_name(self) -> Grants:
        return self.settings.allow_neg_name.in_cluster(self.cluster_id or "*")

    def is_network(self, path: str) -> bool:
        _, project, rest = self.network.split("/", 2)
        # Links name a project by its ID, even where the settings have its number.
        return path == self.network or (project.isdigit() and path.endswith("/" + rest))

    def is_own_uid(self, uid: str) -> bool:
        return uid == self.cluster_uid or uid in self.settings.take_over

    def zone_for(self, kubernetes_zone: str, earlier: Sequence[str] = ()) -> str:
        mapping = self.settings.zone_mapping
        zone = mapping.get(kubernetes_zone) if mapping else kubernetes_zone
        return zone if zone and zone in self.zones else self.default_zone(earlier)

    def default_zone(self, earlier: Sequence[str] = ()) -> str:
        """A Service keeps to its `earlier` zones, because a zone that was added may be no backend yet."""
        still_configured = (zone for zone in earlier if zone in self.zones)
        return self.settings.default_neg_zone or next(still_configured, self.zones[0])

    def link(self, ref: NegRef) -> str:
        path = f"projects/{self.project}/zones/{ref.zone}/networkEndpointGroups/{ref.name}"
        return f"https://www.googleapis.com/compute/v1/{path}"

    def excludes(self, namespace: str) -> bool:
        settings = self.settings
        named = namespace in settings.namespaces
        return settings.exclude_system_namespaces and namespace.endswith("-system") and not named

    def serves(self, namespace: str) -> bool:
        return serves_namespace(self.settings, namespace)

    def in_shard(self, service: Service) -> bool:
        return self.settings.service_selector.matches(service.labels)
