"""Decides what one hub Service gets from this source, and which Event each source Service gets."""

from dataclasses import dataclass, field, replace

from negsync.config import values
from negsync.controllers.reflect import slices
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.endpoints.watcher import Watcher
from negsync.model import keys
from negsync.model.objects import Key, Service, Slice
from negsync.model.problems import some

# An Event's reason and message.
Notice = tuple[str, str]
REFLECTED = "Reflected"


def asks(service: Service) -> bool:
    """Whether the Service asks to be reflected. A mistyped value of the annotation counts as asking."""
    return _reflect_flag(service) is not False


@dataclass
class Plan:
    settings: ReflectSettings
    watcher: Watcher
    key: Key
    hub: Service | None
    stored: list[Slice]
    wanted: list[Slice] = field(default_factory=list)
    # The reflected source namespaces whose endpoints are all known.
    known: set[str] = field(default_factory=set)
    # The other reflected source namespaces. None of their slices may be deleted.
    unknown: set[str] = field(default_factory=set)

    def add(self, source: Service) -> Notice:
        cluster, namespace, hub = self.settings.cluster_id, source.key.namespace, self.hub
        typo = (
            None
            if _reflect_flag(source)
            else ("InvalidAnnotation", f'{keys.REFLECT} must be "true" or "false"')
        )
        # A typo starts nothing, and stops nothing that is being reflected.
        if typo and not any(slices.source_namespace(each) == namespace for each in self.stored):
            return typo
        if source.type == "ExternalName":
            return "UnsupportedService", "an ExternalName Service has no endpoints to reflect"
        if self.settings.is_displaced(namespace):
            return (
                "NamespaceTaken",
                f"--namespace-map gives the hub's {namespace} to another; map this one too",
            )
        if hub is None:
            return "NoHubService", f"create Service {self.key} in the hub, with {keys.ACCEPT_FROM}: {cluster}"
        if cluster not in hub.annotations.get(keys.ACCEPT_FROM, "").replace(",", " ").split():
            return "NotAccepted", f"add {cluster} to {keys.ACCEPT_FROM} on the hub's Service {self.key}"
        if unknown := self._reflect(source, hub):
            self.unknown.add(namespace)
            return "EndpointsUnknown", f"{unknown}, so none is removed from the hub"
        self.known.add(namespace)
        if names := _unmatched_ports(source, hub):
            return "PortNotFound", f"the hub's Service {self.key} needs a port named {some(map(repr, names))}"
        return typo or (REFLECTED, f"the endpoints are reflected to the hub's Service {self.key}")

    def _reflect(self, source: Service, hub: Service) -> str | None:
        """Adds the source's slices to `wanted`. If endpoints may be missing, returns the reason."""
        snapshot = self.watcher.snapshot(source)
        own = [each for each in self.watcher.slices_of(source.key) if not slices.is_reflection(each)]
        # The snapshot's own slices leave out IPv6 and include reflections, so they are replaced.
        unknown = replace(snapshot, slices=tuple(own)).unknown
        for each in own:
            self.wanted += slices.reflect(each, hub, self.stored, self.settings, keep=bool(unknown))
        return unknown


def _unmatched_ports(source: Service, hub: Service) -> set[str]:
    """The source's port names, if the hub's Service has ports and none of them has such a name."""
    names = {each.name for each in source.ports}
    return names if hub.ports and names.isdisjoint(each.name for each in hub.ports) else set()


def _reflect_flag(service: Service) -> bool | None:
    """None if the annotation is neither true nor false."""
    try:
        return values.boolean(service.annotations.get(keys.REFLECT, "false").strip())
    except ValueError:
        return None
