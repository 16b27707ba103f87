"""Decides what negsync may do with GKE's annotations. `Service.key_for` says when they are the ones read."""

from collections.abc import Iterator, Mapping

from negsync.annotations.neg import parse_neg_annotation
from negsync.model import keys
from negsync.model.objects import Service
from negsync.model.problems import Problem, Reason

# The copy of GKE's status key has this value while negsync has a status, but has not written that key.
_NOT_WRITTEN = "{}"

FOREIGN_STATUS = (
    f"negsync did not write {keys.GKE_NEG_STATUS}, and leaves it to GKE's own controller; if it was copied"
    " from a GKE cluster, remove it from the manifest and from the Service"
)


def asks_gke_for_negs(service: Service) -> bool:
    """`{"ingress": true}` alone does not count. GKE adds that to Services by itself."""
    if (text := service.annotations.get(keys.GKE_NEG)) is None:
        return False
    annotation = parse_neg_annotation(text)
    return bool(annotation.exposed or annotation.error)


def how_to_copy(own: str) -> str:
    """Autoneg's defaults do not apply to negsync's own annotation."""
    edits = (
        " (give each entry a name and one balancing mode, and write capacity_scaler as initial_capacity"
        " unless it is to be enforced)"
    )
    return f"copy the value to {own}{edits if own == keys.BACKENDS else ''}"


def has_foreign_status(service: Service) -> bool:
    stored, written = (service.annotations.get(key) for key in keys.GKE_STATUS_KEYS)
    return stored is not None and (stored != written or written == _NOT_WRITTEN)


def refusals(service: Service) -> Iterator[tuple[str, Problem]]:
    """Why an annotation of GKE's or Autoneg's that is read is not fully served, each with its key."""
    for own, key in _stand_ins(service).items():
        if not service.reads_gke:
            message = (
                f"{key}: --read-gke-annotations is off, so negsync only keeps what it has served until now;"
                f" turn it on, {how_to_copy(own)}, or to release, remove the annotation"
            )
            yield key, Problem(Reason.INVALID_ANNOTATION, message)
        elif key == keys.GKE_NEG and has_foreign_status(service):
            yield key, Problem(Reason.CONFLICT, f"{key} is not served: {FOREIGN_STATUS}")


def status_for_gke(service: Service, own: Mapping[str, str | None]) -> dict[str, str | None]:
    """What GKE's status key and negsync's copy of it should hold, given negsync's `own` status."""
    wanted = any(own.values()) and (service.reads_gke or _stand_ins(service))
    if has_foreign_status(service):
        return {keys.GKE_STATUS_COPY: _NOT_WRITTEN if wanted else None}
    status = own[keys.NEG_STATUS] if wanted else None
    return {keys.GKE_NEG_STATUS: status, keys.GKE_STATUS_COPY: (status or _NOT_WRITTEN) if wanted else None}


def _stand_ins(service: Service) -> dict[str, str]:
    """By negsync's own key, the keys that are read in its place and that ask for something."""
    return {
        own: key
        for own, key in keys.STAND_INS.items()
        if service.key_for(own) == key and (key != keys.GKE_NEG or asks_gke_for_negs(service))
    }
