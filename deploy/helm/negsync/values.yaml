# For a parent chart's `condition`. With false, nothing is installed.
enabled: true

# The project of the NEGs.
projectId: ""
# The Compute Engine zone for each Kubernetes zone, such as `us-east-1a: us-east4-a`. Without it, set
# `settings.neg-zones`.
zoneMapping: {}
# The VPC network's name, or for Shared VPC its path: projects/HOST/global/networks/NAME.
network: default
# Other projects, networks, zones and identities for some Services, as the `classes` setting takes them. For example:
# `{name: payments, default-for: [payments-*], project-id: payments-prod}`.
classes: []
# Goes into generated NEG names, so set it before the first NEG. A reflector needs one.
clusterId: ""
# The most capacity, in percent, of any backend that negsync joined: 10 to 100, or 0 to drain the cluster.
capacity: 100

# Workload identity federation: all three, or none. With none, Google's default credentials apply.
workloadIdentity:
  projectNumber: ""
  pool: ""
  provider: ""

# Any other setting, by its flag's name, such as `allow-adopt: [shop=web-*]`. Here, `preflight` defaults to true.
settings: {}

# Keeps a new pod unready until the load balancer has it. Grants reading Pods and Namespaces, and patching
# pod status.
readinessGates: true

# With `endpoints`, grants reading Endpoints and Nodes in place of EndpointSlices.
endpointSource: slices
# These grant reading Nodes and Pods, which the node-port and host-port targets need.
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
# For an API server that cannot reach pod addresses, as on EKS with another CNI than AWS's. Let the control plane
# reach the Nodes on webhook.port, and label the namespace pod-security.kubernetes.io/enforce=privileged.
# Each replica needs a Node to itself, so an upgrade stops one before it starts its replacement. If a port is taken,
# move it with webhook.port, or with the settings metrics-bind-address and health-probe-bind-address.
hostNetwork: false

# RBAC subjects who may read the controller's settings for `negsync status`, such as `{kind: Group, name: tenants}`.
settingsReaders: []

# Either of these makes the release a shard. Turn on the alerts and the dashboard in only one shard.
namespaces: []
serviceSelector: ""
# A shard has rights in every namespace, so that it can clean up in one that is being deleted. With this, it gets
# only a Role in each of `namespaces`, which must exist, and `get` on Service default/kubernetes. Deleting such a
# namespace deletes its Role, and then hangs on the finalizers: delete its annotated Services first.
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

# One replica leads, and the others keep their caches warm.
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

# If the proxy's URL has a password, set HTTPS_PROXY and NO_PROXY from a Secret in `env` instead. A pod reaches the
# API server by its address, so NO_PROXY then needs the cluster's Service range: `.svc` does not match it.
# A kubeconfig's proxy-url overrides both. Without it, an API server on loopback is reached directly, and a
# metadata server always is.
proxy:
  # HTTPS_PROXY, such as http://proxy.example.com:3128.
  url: ""
  # Hosts and ranges to reach directly. The cluster's own API server always is.
  noProxy: []
# A ConfigMap with the PEM certificates to trust for Google's APIs, besides the public ones. An unusable file is
# logged and ignored. This sets SSL_CERT_FILE, which applies to the API server only if the kubeconfig or the pod's
# account names no CA. REQUESTS_CA_BUNDLE would replace the public CAs, and SSL_CERT_DIR is not read for Google.
caBundle:
  configMap: ""
  key: ca.crt

# For anything else, such as another kind of credential.
env: []
envFrom: []
volumes: []
volumeMounts: []
