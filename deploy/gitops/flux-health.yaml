# A Kustomization that waits for its Services' NEGs, and fails at once on a mistake in a manifest.
# Provisioning, and trouble that may pass, count as in progress until the timeout.
# With --read-gke-annotations, make it look for cloud.google.com/neg too, where that has exposed_ports.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: shop
  namespace: flux-system
spec:
  interval: 10m
  path: apps/shop
  prune: true
  sourceRef:
    kind: GitRepository
    name: apps
  wait: true
  timeout: 5m
  healthCheckExprs:
    - apiVersion: v1
      kind: Service
      current: >-
        !has(metadata.annotations) || !('solutions.cloud.google.com/hybrid-neg' in metadata.annotations)
        || (has(status.conditions)
        && status.conditions.exists(c, c.type == 'negsync.dev/Synced' && c.status == 'True'))
      failed: >-
        has(status.conditions) && status.conditions.exists(c, c.type == 'negsync.dev/Synced'
        && c.reason in ['InvalidAnnotation', 'UnsupportedService', 'PortNotFound', 'NotAllowed'])
