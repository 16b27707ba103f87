projectId: pinned-project
zoneMapping: {us-east-1a: us-east4-a, us-east-1b: us-east4-b}
network: projects/pinned-host/global/networks/shared
clusterId: pinned-cluster
workloadIdentity: {projectNumber: 123456789012, pool: pinned-pool, provider: pinned-provider}
settings:
  allow-adopt: [shop=web-*]
  allow-backend-service: {shop: [checkout]}
  workers: 8
readinessGates: true
endpointSource: endpoints
targets: {nodePort: true, hostPort: true}
hub: {reflectors: [pinned-edge]}
image: {repository: example.invalid/pinned, tag: pinned-tag, pullPolicy: Always, pullSecrets: [pinned-pull]}
replicas: 3
resources: {requests: {cpu: 123m, memory: 345Mi}, limits: {memory: 678Mi}}
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: pinned-prometheus}}
serviceAccountAnnotations: {note: pinned-account}
podAnnotations: {note: pinned-annotation}
podLabels: {note: pinned-label}
podSecurityContext: {runAsUser: null, runAsGroup: null, fsGroup: 24680}
priorityClassName: pinned-priority
nodeSelector: {pool: pinned-nodes}
tolerations: [{key: pinned-taint, operator: Exists}]
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: pinned-topology}]
env: [{name: PINNED_NAME, value: pinned-value}]
volumes: [{name: extra, configMap: {name: pinned-volume}}]
volumeMounts: [{name: extra, mountPath: /pinned-mount}]
global: {}
webhook: {enabled: true, certManager: true, timeoutSeconds: 7}
settingsReaders: [{kind: Group, name: pinned-tenants}]
proxy: {url: "http://pinned-proxy.invalid:3128", noProxy: [pinned-direct.invalid]}
caBundle: {configMap: pinned-ca, key: pinned.crt}
