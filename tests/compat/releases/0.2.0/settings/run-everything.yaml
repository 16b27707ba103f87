# Each form that a value or a key may take. The kubeconfig and its context are left to the test.
address-map: {10.244.0.0/16: 100.64.0.0/16}
allow-adopt: {shop: [web-*, api]}
allow-backend-service: [shop=checkout, "*=shared"]
cluster-id: 0123
compute-endpoint: http://127.0.0.1:1
compute-reads-per-minute: 5000
compute_writes_per_minute: "4000"
default-neg-zone: us-central1-b
drift-period: 1m30s
dry-run: no
endpoint-source: slices
exclude-system-namespaces: yes
finalizer-timeout: 1h
gate-settle: 500ms
gate-timeout: never
health-probe-bind-address: 127.0.0.1:0
leader-elect: true
leader-election-id: shop
leader-election-namespace: shop
log-format: json
log-level: warning
metrics-bind-address: 0
namespaces: [shop, billing]
neg-zones: us-central1-a,us-central1-b
network: projects/host/global/networks/shared
orphan-grace: 0
orphans: report
project-id: my-project
readiness-gates: false
reconcile-requeue-delay-seconds: 5
resync-period: 1.5h
service-selector: "!canary,tier notin (a,b)"
take-over: [11111111-2222-3333-4444-555555555555]
timeout-create-zonal-neg-seconds: 100
timeout-delete-zonal-neg-seconds: 110
timeout-sync-service-endpoints-seconds: 120
timeout-sync-zonal-neg-seconds: 130
watch-timeout: 40s
--workers: 2
zone-mapping: {us-central1-a: us-central1-a, us-east-1b: us-central1-b}
allow-address-range: {shop: [10.0.0.0/8, 100.64.0.0/16]}
allow-neg-name: ["*={namespace}-*", shop=web]
exclude-zones: [us-east-1b]
handover-timeout: 45s
max-negs-per-namespace: 20
preflight: false
read-gke-annotations: true
webhook-bind-address: 0
webhook-cert-dir: /etc/negsync/webhook
