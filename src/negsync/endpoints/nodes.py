"""Which Nodes may take a load balancer's traffic on a node port."""

from enum import StrEnum

from negsync.model import keys
from negsync.model.objects import Node, Service
from negsync.model.selector import Selector, parse_node_selector

EXCLUSION_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
# Kubernetes reads that label with Go's ParseBool, and a value that does not parse excludes the Node too.
_FALSE = frozenset({"0", "f", "F", "false", "False", "FALSE"})

# A cordon, cluster-autoscaler's DeletionCandidateOfClusterAutoscaler and AWS's rebalance recommendation are
# not here, because a Node can have one of those for days and never be removed.
_REMOVAL_TAINTS = frozenset(
    {
        "ToBeDeletedByClusterAutoscaler",
        "karpenter.sh/disrupted",
        # Karpenter's name for it before version 1.
        "karpenter.sh/disruption",
        "cloud.google.com/impending-node-termination",
        "aws-node-termination-handler/spot-itn",
        "aws-node-termination-handler/asg-lifecycle-termination",
        "aws-node-termination-handler/scheduled-maintenance",
    }
)


class LeftOut(StrEnum):
    """Why a Node is not attached. If several apply, the first counts. Each value follows "the node is"."""

    NO_ADDRESS = "without an internal IPv4 address"
    VIRTUAL = "virtual (Fargate or virtual-kubelet)"
    EXCLUDED = f"labelled {EXCLUSION_LABEL}"
    NOT_SELECTED = f"not matched by {keys.NODE_SELECTOR}"
    NOT_READY = "not Ready"
    # This applies only with externalTrafficPolicy Local.
    NO_READY_POD = "without a ready pod of the Service"
    LEAVING = "about to be removed"


def why_left_out(node: Node, selector: Selector) -> LeftOut | None:
    """Judges the Node by itself. `NodePortSnapshot` also considers the pods and the other Nodes."""
    if not node.internal_ip:
        return LeftOut.NO_ADDRESS
    if _is_virtual(node):
        return LeftOut.VIRTUAL
    if node.labels.get(EXCLUSION_LABEL, "false") not in _FALSE:
        return LeftOut.EXCLUDED
    if not selector.matches(node.labels):
        return LeftOut.NOT_SELECTED
    if not node.ready:
        return LeftOut.NOT_READY
    return LeftOut.LEAVING if node.terminating or not _REMOVAL_TAINTS.isdisjoint(node.taints) else None


def node_selector_of(service: Service) -> Selector | None:
    """None if the annotation is in error."""
    try:
        return parse_node_selector(service.annotations.get(keys.NODE_SELECTOR, "").strip())
    except ValueError:
        return None


def _is_virtual(node: Node) -> bool:
    """Such a Node runs no kube-proxy, so nothing listens on its node ports."""
    return (
        node.labels.get("eks.amazonaws.com/compute-type") == "fargate"
        or node.labels.get("type") == "virtual-kubelet"
        or "virtual-kubelet.io/provider" in node.taints
    )
