# What the Helm chart renders by default. ../example shows an overlay with settings and an identity.
# The Deployment turns on the gate and the webhook with variables, which override the settings file.
# For other features than the default ones, take the objects from `helm template`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hybrid-neg-system
labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: negsync
      app.kubernetes.io/instance: negsync
resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
  - disruption-budget.yaml
  - service.yaml
  - webhook.yaml
configurations:
  - name-references.yaml
configMapGenerator:
  - name: negsync
    literals:
      - settings.yaml=
