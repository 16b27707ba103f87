apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "negsync.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "negsync.selector" . | nindent 6 }}
