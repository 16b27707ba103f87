"""Finds the NEGs that no Service wants, as far as the caches can tell."""

from negsync.cloudcache.cache import CloudCache
from negsync.controllers.inputs import Inputs
from negsync.plan.inputs import Context
from negsync.plan.lifecycle.orphans import Orphan, collectable


def find_orphans(inputs: Inputs) -> list[Orphan]:
    found = (each for cache in inputs.caches.values() for each in collectable(cache.config, cache.all_negs()))
    return [each for each in found if is_unwanted(inputs, each)]


def is_unwanted(inputs: Inputs, orphan: Orphan) -> bool:
    services = inputs.watcher.services
    if inputs.caches[orphan.project].is_owned(orphan.name) or not services.synced(orphan.owner.namespace):
        return False
    related = [
        *services.lookup(inputs.wanted_names, orphan.name),
        *filter(None, [services.get(orphan.owner)]),
    ]
    return not orphan.is_wanted(inputs.config, related)


def for_orphan(cache: CloudCache, orphan: Orphan, now: float) -> Context:
    """The planner's input for an orphan."""
    return Context(config=cache.config, observed=cache.observe({orphan.name}, subscriber=orphan), now=now)
