# Settings for `negsync run --config config/negsync.yaml`.
# Keys are the flags' names, and a flag or a variable overrides them. docs/settings.md lists them all.

# Where the NEGs are made. For Shared VPC, the network is a path: projects/HOST/global/networks/NAME.
project-id: my-project
network: default

# Each Kubernetes zone, with the Compute Engine zone whose NEG gets its endpoints.
# Every target gets a NEG for each exposed port.
zone-mapping:
  us-east-1a: us-east4-a
  us-east-1b: us-east4-b
  us-east-1c: us-east4-c

# For endpoints with no zone, or with one that is not mapped.
default-neg-zone: us-east4-a

# Goes into generated NEG names. Give each cluster of a project its own first 8 characters.
cluster-id: prod1

# NEGs made by something else, such as Terraform, that Services may fill. Globs, by namespace.
allow-adopt:
  shop: [web-*]

# The backend services that Services may join.
allow-backend-service:
  shop: [checkout]

# Clusters that share a project divide its quota.
compute-reads-per-minute: 500
compute-writes-per-minute: 500

# A NEG of this cluster that no Service has wanted for this long is deleted.
orphan-grace: 30m

log-format: json
