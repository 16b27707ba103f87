# Carries an overlay's namePrefix or nameSuffix into the variables and the RBAC that name these objects.
nameReference:
  - kind: Secret
    fieldSpecs:
      - {kind: Deployment, path: spec/template/spec/containers/env/value}
  - kind: MutatingWebhookConfiguration
    fieldSpecs:
      - {kind: Deployment, path: spec/template/spec/containers/env/value}
      - {kind: ClusterRole, path: rules/resourceNames}
