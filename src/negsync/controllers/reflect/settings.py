"""The settings of `negsync reflect`."""

from collections.abc import Mapping
from dataclasses import dataclass

from negsync.config import values
from negsync.config.options import option
from negsync.config.settings import ProcessSettings
from negsync.model.errors import NegsyncError

DEFAULT_LEASE = "negsync-reflect"

# The ID becomes a label's value, which cannot end in a dash.
_cluster_id = values.matching(values.DNS_LABEL, "an ID of lower-case letters, digits and inner dashes")


def _namespace_map(text: str) -> dict[str, str]:
    pairs = values.mapping("shop=edge-shop", values.namespace)(text)
    return {values.namespace(source): target for source, target in pairs.items()}


@dataclass(frozen=True, kw_only=True)
class ReflectSettings(ProcessSettings):
    cluster_id: str = option(
        "ID", _cluster_id, "", "Required. The source's name, as the hub's Services list it in accept-from."
    )
    source_kubeconfig: str = option(
        "FILE", str, "", "Default: KUBECONFIG, the pod's own account, or ~/.kube/config.", local=True
    )
    source_context: str = option("NAME", str, "", "The source's context.", local=True)
    target_kubeconfig: str = option("FILE", str, "", "The hub's. It has the same default.", local=True)
    target_context: str = option("NAME", str, "", "The hub's context.", local=True)
    namespace_map: Mapping[str, str] = option(
        "SOURCE=HUB,...", _namespace_map, "", "Namespaces that have another name in the hub."
    )
    skip_node: tuple[str, ...] = option(
        "NAME,...",
        values.list_of(values.object_name),
        "",
        "Leave out the endpoints on these Nodes, such as a virtual one that stands for the hub.",
    )
    leader_election_id: str = option(
        "NAME", values.object_name, DEFAULT_LEASE, "The name of the Lease, in the source.", local=True
    )

    def __post_init__(self) -> None:
        if not self.cluster_id:
            raise NegsyncError("set --cluster-id to the name by which the hub's Services accept this cluster")
        source = (self.source_kubeconfig, self.source_context)
        if source == (self.target_kubeconfig, self.target_context) and not self.namespace_map:
            raise NegsyncError("the source is the hub too; set --target-kubeconfig or --target-context")

    def serves(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces

    def hub_namespace(self, namespace: str) -> str:
        return self.namespace_map.get(namespace, namespace)

    def is_displaced(self, namespace: str) -> bool:
        """Whether --namespace-map gives the hub's namespace of this name to another source namespace."""
        return namespace not in self.namespace_map and namespace in self.namespace_map.values()
