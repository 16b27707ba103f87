"""The settings, with what had to be looked up: which cluster, which project, which zones.

The top-level settings have a `ClusterConfig`, whose `classes` holds another one for each class.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from negsync.config.classes import NegClass
from negsync.config.grants import Grants
from negsync.config.settings import Settings
from negsync.model import keys
from negsync.model.cloud import NegRef, link_path
from negsync.model.objects import Service
from negsync.model.problems import some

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
    # The class of the top-level settings has no name, and any namespace may use it.
    neg_class: NegClass = field(default_factory=lambda: NegClass("", {}, open_to=("*",)))

    @cached_property
    def classes(self) -> Mapping[str, "ClusterConfig"]:
        """Each class by its name. The top-level settings come first, under the empty name."""
        return {"": self} | {each.name: self._of_class(each) for each in self.settings.classes}

    def _of_class(self, neg_class: NegClass) -> "ClusterConfig":
        settings = self.settings.of_class(neg_class)
        project, zones = settings.project_id or self.project, settings.configured_zones or self.zones
        return replace(self, settings=settings, project=project, zones=zones, neg_class=neg_class)

    @cached_property
    def projects(self) -> Mapping[str, Sequence["ClusterConfig"]]:
        """The classes of each project."""
        found: dict[str, list[ClusterConfig]] = {}
        for each in self.classes.values():
            found.setdefault(each.project, []).append(each)
        return found

    def of_project(self, project: str) -> "ClusterConfig":
        """The project's first class with the zones of all its classes, for work on the whole project."""
        classes = self.projects[project]
        return replace(classes[0], zones=tuple(sorted({zone for each in classes for zone in each.zones})))

    def class_in(self, project: str, zones: Set[str], namespace: str = "") -> "ClusterConfig":
        """The project's first class with the most of these zones, and if possible open to the namespace."""

        def fit(each: ClusterConfig) -> tuple[int, bool]:
            return len(zones & set(each.zones)), bool(namespace) and each.neg_class.is_open_to(namespace)

        return max(self.projects[project], key=fit)

    def class_of(self, service: Service) -> "ClusterConfig | None":
        """None if the Service names a class that does not exist, or that is not open to its namespace."""
        if (name := service.annotations.get(keys.CLASS)) is None:
            return self.default_class(service.key.namespace)
        named = self.classes.get(name.strip()) if name.strip() else None
        return named if named and named.neg_class.is_open_to(service.key.namespace) else None

    def default_class(self, namespace: str) -> "ClusterConfig":
        if namespace not in self._defaults:
            matching = (each for each in self.classes.values() if each.neg_class.is_default_for(namespace))
            self._defaults[namespace] = next(matching, self)
        return self._defaults[namespace]

    @cached_property
    def _defaults(self) -> dict[str, "ClusterConfig"]:
        return {}

    def setting(self, name: str) -> str:
        """Where a message tells the user to change a setting that a class can override."""
        return f"{name} in class {self.neg_class.name}" if self.neg_class.name else f"--{name}"

    def why_no_class(self, service: Service) -> str:
        """It does not say whether the class exists, as a tenant need not learn of other teams' classes."""
        namespace = service.key.namespace
        names = [name for name, each in self.classes.items() if name and each.neg_class.is_open_to(namespace)]
        choice = f"choose one of {some(names)}, remove" if names else "remove"
        return (
            f"no class {service.annotations[keys.CLASS][:70]!r} is open to namespace {namespace};"
            f" {choice} {keys.CLASS}, or add the namespace to that class's open-to"
        )

    @cached_property
    def network(self) -> str:
        path = link_path(self.settings.network)
        name = path.rpartition("/")[2]
        return path if path.startswith("projects/") else f"projects/{self.project}/global/networks/{name}"

    @cached_property
    def allow_adopt(self) -> Grants:
        """Only `lint` may lack the cluster ID. For it, `{cluster}` matches any ID."""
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
        return self.mapped_zone(kubernetes_zone) or self.default_zone(earlier)

    def mapped_zone(self, kubernetes_zone: str) -> str | None:
        mapping = self.settings.zone_mapping
        zone = mapping.get(kubernetes_zone) if mapping else kubernetes_zone
        return zone if zone in self.zones else None

    def default_zone(self, earlier: Sequence[str] = ()) -> str:
        """A Service keeps to its `earlier` zones, because the NEG in a new zone may not be a backend yet."""
        choices = (self.settings.default_neg_zone, *earlier, *self.zones)
        return next(zone for zone in choices if zone in self.zones)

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
