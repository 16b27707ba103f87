{{- if include "negsync.unlessFalse" .Values.enabled }}
{{- $budget := .Values.podDisruptionBudget | default dict }}
{{- if include "negsync.unlessFalse" $budget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "negsync.metadata" . | nindent 2 }}
spec:
  {{- $limit := dict }}
  {{- range $key, $value := pick $budget "minAvailable" "maxUnavailable" }}
    {{- if not (kindIs "invalid" $value) }}{{ $_ := set $limit $key $value }}{{ end }}
  {{- end }}
  {{- if gt (len $limit) 1 }}{{ fail "podDisruptionBudget takes minAvailable or maxUnavailable, but not both" }}{{ end }}
  {{- $limit | default (dict "maxUnavailable" 1) | toYaml | nindent 2 }}
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "negsync.selector" . | nindent 6 }}
{{- end }}
{{- end }}
