affinity: {}
caBundle:
  configMap: ''
  key: ca.crt
clusterId: ''
confineToNamespaces: false
endpointSource: slices
env: []
hub:
  reflectors: []
image:
  pullPolicy: IfNotPresent
  pullSecrets: []
  repository: negsync
  tag: ''
leaseName: ''
monitoring:
  alerts: false
  dashboard: false
  labels: {}
  serviceMonitor: false
namespaces: []
network: default
nodeSelector:
  kubernetes.io/os: linux
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsGroup: 65532
  runAsUser: 65532
priorityClassName: ''
projectId: my-project
proxy:
  noProxy: []
  url: ''
readinessGates: false
reflector:
  enabled: false
  hubSecret: ''
replicas: 2
resources:
  limits:
    memory: 384Mi
  requests:
    cpu: 100m
    memory: 256Mi
serviceAccountAnnotations: {}
serviceSelector: ''
settings: {}
settingsReaders: []
targets:
  hostPort: false
  nodePort: false
tolerations: []
volumeMounts: []
volumes: []
webhook:
  certManager: false
  enabled: false
  timeoutSeconds: 5
workloadIdentity:
  pool: ''
  projectNumber: ''
  provider: ''
zoneMapping:
  us-east-1a: us-east4-a
