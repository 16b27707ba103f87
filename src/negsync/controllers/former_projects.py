"""Finds the projects in which a Service has NEGs although its class is elsewhere."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from msgspec import structs

from negsync.annotations.marker import go_service, own_marker, read_marker
from negsync.annotations.status import Status, read_status
from negsync.cloudcache.cache import CloudCache
from negsync.config.cluster import ClusterConfig
from negsync.model.cloud import Neg
from negsync.model.objects import Key, Service
from negsync.plan.observed import ObservedState


def former_classes(
    config: ClusterConfig, caches: Mapping[str, CloudCache], service: Service, remembered: Status
) -> Iterator[ClusterConfig]:
    """For each such project, the class that fits the NEGs there best, with their zones as its own."""
    own, stored = config.class_of(service), read_status(service.annotations)
    # A status that names no project is older than classes.
    listed = stored.project or (config.project if stored else "")
    # Markers lead to the NEGs even if the status annotations have been lost.
    marked = (project for project, cache in caches.items() if cache.has_negs_of(service.key))
    for project in dict.fromkeys((listed, *stored.others, *sorted(remembered.projects), *marked)):
        if project in caches and not (own and own.project == project):
            observed = caches[project].observe(frozenset(), made_for=service.key)
            covered, vouched = observed.coverage.zones, observed.coverage.by_project_list
            zones = {zone for zone in stored.of(project).zones if zone in covered or not vouched(zone)}
            zones |= _marked_zones(config, observed)
            former = config.class_in(project, zones, service.key.namespace)
            # A zone that has not been listed may have a NEG too, whose endpoints must not go to another.
            zones |= set(former.zones) - covered
            yield replace(former, zones=tuple(sorted(zones)) or former.zones)


def _marked_zones(config: ClusterConfig, observed: ObservedState) -> set[str]:
    negs = (state.neg for states in observed.negs.values() for state in states.values() if state.neg)
    return {neg.ref.zone for neg in negs if own_marker(config, neg.description)}


def only_its_own(
    config: ClusterConfig, project: str, service: Key, status: Status, observed: ObservedState
) -> ObservedState:
    """Hides the other NEGs of a former project.

    A status can be forged. So it vouches for a borrowed NEG only in a project that is open to the namespace.
    """
    is_open = _is_open(config, project, service.namespace)

    def is_its_own(neg: Neg) -> bool:
        if marker := own_marker(config, neg.description):
            return marker.service.namespace == service.namespace
        return neg.ref.name in status.bindings and (is_open or go_service(neg) == service)

    negs = {
        name: {zone: each for zone, each in states.items() if each.neg is None or is_its_own(each.neg)}
        for name, states in observed.negs.items()
    }
    return structs.replace(observed, negs=negs)


def borrowed_where_closed(
    config: ClusterConfig, project: str, service: Key, status: Status, observed: ObservedState
) -> set[str]:
    """The names that `only_its_own` hides although the status may be true, which the Service is told of."""
    if _is_open(config, project, service.namespace):
        return set()
    lent = (name for name in status.bindings if config.allow_adopt.cover(service.namespace, name))
    negs = (state.neg for name in lent for state in observed.negs.get(name, {}).values() if state.neg)
    return {neg.ref.name for neg in negs if not (read_marker(neg.description) or go_service(neg))}


def _is_open(config: ClusterConfig, project: str, namespace: str) -> bool:
    return any(each.neg_class.is_open_to(namespace) for each in config.projects[project])
