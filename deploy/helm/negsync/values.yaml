# For a parent chart's `condition`. With false, nothing is installed.
enabled: true

# The project of the NEGs.
projectId: ""
# The Compute Engine zone for each Kubernetes zone, such as `us-east-1a: us-east4-a`.
zoneMapping: {}
# The VPC network's name, or its path for Shared VPC.
network: default
# Other projects, networks, zones and identities for some Services, as the `classes` setting takes them. For example:
# `{name: payments, default-for: [payments-*], project-id: payments-prod}`.
classes: []
# Goes into generated NEG names, so set it before the first NEG. A reflector needs one.
clusterId: ""
# The most capacity, in percent, of any backend that negsync joined: 10 to 100, or 0 to drain the cluster.
capacity: 100

# Workload identity federation: all three, or none.
workloadIdentity:
  projectNumber: ""
  pool: ""
  provider: ""

# Any other setting, by its flag's name, such as `allow-adopt: [shop=web-*]`. Here, `preflight` defaults to true.
settings: {}

# Keeps a new pod unready until the load balancer has it. Grants reading Pods, and patching their status.
readinessGates: true

# Each of these changes what RBAC grants.
endpointSource: slices
targets:
  nodePort: false
  hostPort: false

# The admission webhook, which validates Services, and adds the readiness gate and a preStop sleep to pods.
webhook:
  enabled: true
  # Has cert-manager issue the certificate. Otherwise negsync issues and renews it.
  certManager: false
  port: 9443
  timeoutSeconds: 5
# For an API server that cannot reach pod addresses, as on EKS with another CNI than AWS's.
hostNetwork: false

# RBAC subjects who may read the controller's settings for `negsync status`, such as `{kind: Group, name: tenants}`.
settingsReaders: []

# Either of these makes the release a shard.
namespaces: []
serviceSelector: ""
# A Role in each of `namespaces`, in place of rights in all. Deleting such a namespace deletes its Role, and
# then hangs on the finalizers that negsync may no longer remove: delete its Services first.
confineToNamespaces: false
# Default: hybrid-neg-controller-manager, as in the Go controller. For a shard or a reflector, its own name.
leaseName: ""

# Runs `negsync reflect` in place of the controller.
reflector:
  enabled: false
  # A Secret whose key `kubeconfig` reaches the hub.
  hubSecret: ""
# On a hub: each cluster named here gets a ServiceAccount for its reflector.
hub:
  reflectors: []

image:
  # No image is published. Build one, and name it here.
  repository: negsync
  # Default: the chart's appVersion. It may end in @sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent
  # Each is a Secret's name, or `{name: NAME}`.
  pullSecrets: []

replicas: 2
# Also takes minAvailable or maxUnavailable. Default: maxUnavailable 1.
podDisruptionBudget:
  enabled: true
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 512Mi

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  alerts: false
  # The URL of your copy of docs/runbook.md. Each alert's runbook_url is this, with the alert's anchor.
  runbookUrl: ""
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # On all three, for the selectors of Prometheus and Grafana.
  labels: {}

# Objects are named RELEASE-negsync, or RELEASE if that contains `negsync`. The first of these replaces `negsync`
# there and in the pods' selector, and the second replaces the whole name. Set them at the first install.
# Two copies of this chart in one release need different names.
nameOverride: ""
fullnameOverride: ""
# On every object, and on the pods.
commonLabels: {}

rbac:
  # With false, the chart makes no role and no binding.
  create: true
serviceAccount:
  create: true
  # The name that the IAM roles are granted to. Default: the Deployment's name.
  name: ""
serviceAccountAnnotations: {}

podAnnotations: {}
podLabels: {}
# Merged over the `restricted` level's. On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# Default: over zones and Nodes, where possible. An entry with no labelSelector counts negsync's pods.
topologySpreadConstraints: []

proxy:
  # HTTPS_PROXY, such as http://proxy.example.com:3128.
  url: ""
  # Hosts and ranges to reach directly. The cluster's own API server always is.
  noProxy: []
# A ConfigMap with the PEM certificates to trust for Google's APIs, besides the public ones.
caBundle:
  configMap: ""
  key: ca.crt

# For anything else, such as another kind of credential.
env: []
envFrom: []
volumes: []
volumeMounts: []
