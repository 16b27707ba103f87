# Settings for `negsync reflect --config config/reflect.yaml`, run in an edge cluster. See docs/networks.md.

# The hub's Services list this in negsync.dev/accept-from. No two sources of one hub may share it.
cluster-id: edge1

# The source is the cluster that the process runs in. This is the way to the hub.
target-kubeconfig: /etc/negsync/hub/kubeconfig

# Namespaces that have another name in the hub.
namespace-map:
  shop: edge-shop

# The pod range, and the range at which Google Cloud reaches it through static NAT.
address-map:
  10.244.0.0/16: 100.64.0.0/16

# A virtual node that stands for the hub. Its pods are the hub's own already.
skip-node:
  - hub-virtual-node
