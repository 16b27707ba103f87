{{- if include "negsync.unlessFalse" .Values.enabled }}
{{- $metadata := include "negsync.metadata" . | fromYaml | merge (dict "labels" (.Values.monitoring.labels | default dict | deepCopy)) }}
{{- $missing := "the chart's links to deploy/monitoring were lost; install it from `helm package`" }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "negsync.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      # A series' `namespace` and `service` name the Service that it is about, not negsync's own.
      honorLabels: true
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  groups:
    {{- $groups := (.Files.Get "files/alerts.yaml" | fromYaml).groups | required $missing }}
    {{- with $base := .Values.monitoring.runbookUrl }}
      {{- range $groups }}
        {{- range .rules }}
          {{- $_ := set .annotations "runbook_url" (replace "docs/runbook.md" $base .annotations.runbook_url) }}
        {{- end }}
      {{- end }}
    {{- end }}
    {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $own := dict "name" (print $metadata.name "-dashboard") }}
  {{- merge $own $metadata (dict "labels" (dict "grafana_dashboard" "1")) | toYaml | nindent 2 }}
data:
  negsync.json: {{ .Files.Get "files/dashboard.json" | required $missing | toJson }}
{{- end }}
{{- end }}
