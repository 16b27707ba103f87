"""A backend's own capacity, and the ceiling that `--capacity` or a drain puts on it.

While a ceiling lowers an entry, its marker saves the own capacity, so that any leader can give it back.
"""

from dataclasses import replace

from negsync.annotations.marker import read_marker
from negsync.model.cloud import Backend, capacity_of


def own_capacity(entry: Backend) -> float:
    """A capacity that someone has set since negsync lowered the entry takes the place of the saved one."""
    marker, capacity = read_marker(str(entry.get("description"))), capacity_of(entry)
    if marker and marker.capacity is not None and capacity == (marker.ceiling or 0.0):
        return marker.capacity
    return capacity


def is_draining(entry: Backend) -> bool:
    """Whether the entry is at capacity 0 so that it can leave, rather than because of `--capacity`."""
    marker = read_marker(str(entry.get("description")))
    return marker is not None and marker.capacity is not None and marker.ceiling is None


def with_capacity(entry: Backend, own: float, ceiling: float | None) -> Backend:
    """A ceiling of None drains the entry. Returns `entry` itself if nothing changes."""
    before, capacity = read_marker(entry["description"]), min(own, ceiling or 0.0)
    assert before is not None
    lowered = capacity < own
    marker = replace(before, capacity=own if lowered else None, ceiling=ceiling if lowered else None)
    if marker == before and capacity == capacity_of(entry):
        return entry
    return {**entry, "capacityScaler": capacity, "description": str(marker)}
