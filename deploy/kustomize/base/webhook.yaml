apiVersion: v1
kind: Service
metadata:
  name: negsync-webhook
  # With this, kustomize carries an overlay's namespace into the two configurations.
  namespace: hybrid-neg-system
spec:
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
# negsync fills this in, and writes the certificate into the two configurations below.
apiVersion: v1
kind: Secret
metadata:
  name: negsync-webhook-tls
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: negsync-webhook
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - name: services.negsync.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service:
        name: negsync-webhook
        namespace: hybrid-neg-system
        path: /validate-service
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [hybrid-neg-system, kube-system]}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [services]
        operations: [CREATE, UPDATE, DELETE]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: negsync-webhook
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - name: pods.negsync.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    reinvocationPolicy: IfNeeded
    clientConfig:
      service:
        name: negsync-webhook
        namespace: hybrid-neg-system
        path: /mutate-pod
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [hybrid-neg-system, kube-system]}
        - {key: negsync.dev/inject, operator: NotIn, values: ["false"]}
    objectSelector:
      matchExpressions:
        - {key: negsync.dev/inject, operator: NotIn, values: ["false"]}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
