apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: negsync
spec:
  maxUnavailable: 1
  # Remove this line for Kubernetes 1.26 and older.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {}
