# Installs negsync with Argo CD. See docs/gitops.md.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: negsync
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/negsync.git
    targetRevision: main
    path: deploy/helm/negsync
    helm:
      valuesObject:
        image:
          repository: registry.example.com/negsync
        projectId: my-project
        zoneMapping:
          us-east-1a: us-east4-a
        workloadIdentity:
          projectNumber: "123456789012"
          pool: negsync
          provider: cluster
  destination:
    server: https://kubernetes.default.svc
    namespace: hybrid-neg-system
  syncPolicy:
    automated:
      selfHeal: true
    syncOptions: [CreateNamespace=true]
