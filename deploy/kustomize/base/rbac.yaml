apiVersion: v1
kind: ServiceAccount
metadata:
  name: negsync
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: negsync
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
    resourceNames: [kubernetes]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
    resourceNames: [ingress-uid]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [get, patch]
    resourceNames: [negsync-webhook]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [get, patch]
    resourceNames: [negsync-webhook]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: negsync
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: negsync
subjects:
  - kind: ServiceAccount
    name: negsync
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: negsync-leader
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, patch]
    resourceNames: [negsync-webhook-tls]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: negsync-leader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: negsync-leader
subjects:
  - kind: ServiceAccount
    name: negsync
