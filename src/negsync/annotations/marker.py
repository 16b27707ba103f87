"""Who made a NEG or a backend. negsync's marker is stored in the cloud, and its fields never change."""

import json
from dataclasses import dataclass
from functools import lru_cache

from negsync.config.cluster import ClusterConfig
from negsync.model.cloud import Neg
from negsync.model.objects import Key

_VERSION = 1


@dataclass(frozen=True, slots=True)
class Marker:
    # The cluster ID is only for people to read. `uid` identifies the cluster.
    cluster: str
    # Empty if the marker is damaged or of a later version, so that it matches no cluster.
    uid: str
    service: Key
    # In a backend that negsync has lowered, the capacity that it had before.
    capacity: float | None = None
    # The capacity to which `--capacity` has lowered it. None if it is being drained in order to leave.
    ceiling: float | None = None

    def __str__(self) -> str:
        fields: dict[str, object] = {"cluster": self.cluster, "uid": self.uid, "service": str(self.service)}
        fields |= {} if self.capacity is None else {"capacity": self.capacity}
        fields |= {} if self.ceiling is None else {"ceiling": self.ceiling}
        return json.dumps({"managed-by": "negsync", "v": _VERSION, **fields}, separators=(",", ":"))


@lru_cache(maxsize=16384)
def read_marker(description: str) -> Marker | None:
    try:
        fields = json.loads(description)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or fields.get("managed-by") != "negsync":
        return None
    service = Key.parse(str(fields.get("service", "")))
    understood = fields.get("v") == _VERSION and all(service)
    uid = str(fields.get("uid", "")) if understood else ""
    capacity, ceiling = _capacity(fields.get("capacity")), _capacity(fields.get("ceiling"))
    return Marker(str(fields.get("cluster", "")), uid, service, capacity or None, ceiling)


def _capacity(value: object) -> float | None:
    return value if isinstance(value, int | float) and (value == 0 or 0.1 <= value <= 1) else None


def own_marker(config: ClusterConfig, description: str) -> Marker | None:
    """The marker, if it is this cluster's, or that of a cluster which this one has taken over."""
    marker = read_marker(description)
    return marker if marker and config.is_own_uid(marker.uid) else None


def is_taken_over(config: ClusterConfig, neg: Neg | None) -> bool:
    """Whether a former cluster made the NEG, and `--take-over` names that cluster."""
    marker = own_marker(config, neg.description) if neg else None
    return marker is not None and marker.uid != config.cluster_uid


def go_service(neg: Neg) -> Key | None:
    """The Service that the Go controller made this NEG for."""
    if neg.annotations.get("created-by") != "k8s-hybrid-neg-controller":
        return None
    return Key.parse(neg.annotations.get("k8s-service", ""))


def made_for(neg: Neg) -> Key | None:
    """The Service that negsync or the Go controller made this NEG for, in any cluster."""
    marker = read_marker(neg.description)
    return marker.service if marker else go_service(neg)
