"""What the checks of Google Cloud need to know about the cluster."""

from collections.abc import Iterable, Iterator

from negsync.annotations.marker import go_service, read_marker
from negsync.annotations.spec import wants
from negsync.annotations.status import read_status
from negsync.config.cluster import ClusterConfig
from negsync.kube.client import KubeClient
from negsync.kube.resources import services_kind
from negsync.model.cloud import HYBRID, Neg
from negsync.model.objects import Service


def served_services(kube: KubeClient, config: ClusterConfig) -> Iterator[Service]:
    """Annotated or not."""
    for namespace in config.settings.namespaces or ("",):
        for service in services_kind(config.settings.read_gke_annotations).list(kube, namespace):
            if config.serves(service.key.namespace) and config.in_shard(service):
                yield service


def negs_in_use(kube: KubeClient, config: ClusterConfig, negs: Iterable[Neg]) -> list[Neg]:
    """The NEGs that are kept in sync under the top-level settings.

    Leftovers, and those of other shards and of classes, may be in any network.
    """
    hybrid = [neg for neg in negs if neg.type == HYBRID]
    if not hybrid:
        return []
    services = {each.key: each for each in served_services(kube, config) if config.class_of(each) is config}
    statuses = {key: read_status(each.annotations).of(config.project) for key, each in services.items()}
    recorded = {(name, key) for key, status in statuses.items() for _, name in status.in_use()}
    borrowed = {name for name, key in recorded if config.allow_adopt.cover(key.namespace, name)}

    def is_in_use(neg: Neg) -> bool:
        name = neg.ref.name
        if marker := read_marker(neg.description):
            service = services.get(marker.service) if config.is_own_uid(marker.uid) else None
            return service is not None and wants(service, name, config.cluster_id)
        made_for = go_service(neg)
        return (name, made_for) in recorded if made_for else name in borrowed

    return list(filter(is_in_use, hybrid))
