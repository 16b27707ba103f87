# Installs negsync with Flux. The chart's alerts and dashboard are symbolic links, which Flux drops from a
# Git source, so package the chart first:
#
#   helm package deploy/helm/negsync
#   helm push negsync-0.2.0.tgz oci://registry.example.com/charts
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: negsync
  namespace: hybrid-neg-system
spec:
  interval: 1h
  url: oci://registry.example.com/charts/negsync
  ref:
    tag: 0.2.0
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: negsync
  namespace: hybrid-neg-system
spec:
  interval: 10m
  chartRef:
    kind: OCIRepository
    name: negsync
  values:
    image:
      repository: registry.example.com/negsync
    projectId: my-project
    zoneMapping:
      us-east-1a: us-east4-a
    workloadIdentity:
      projectNumber: "123456789012"
      pool: negsync
      provider: cluster
