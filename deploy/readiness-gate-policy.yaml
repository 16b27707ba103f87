# Adds negsync's readiness gate to every new pod in the labelled namespaces, for a cluster without the webhook.
# See docs/third-party-chart.md.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: negsync-readiness-gate
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {negsync.dev/readiness-gate: enabled}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: lacks-the-gate
      expression: >-
        !object.spec.?readinessGates.orValue([]).exists(g, g.conditionType == "negsync.dev/load-balancer-ready")
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.spec.readinessGates) ? [] : [JSONPatch{op: "add", path: "/spec/readinessGates", value: []}])
          + [JSONPatch{op: "add", path: "/spec/readinessGates/-",
                       value: {"conditionType": "negsync.dev/load-balancer-ready"}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: negsync-readiness-gate
spec:
  policyName: negsync-readiness-gate
