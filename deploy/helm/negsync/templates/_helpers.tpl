{{- define "negsync.name" -}}
{{ contains "negsync" .Release.Name | ternary .Release.Name (print .Release.Name "-negsync") }}
{{- end }}

{{- define "negsync.selector" -}}
app.kubernetes.io/name: negsync
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "negsync.labels" -}}
{{ include "negsync.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "negsync.metadata" -}}
name: {{ include "negsync.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "negsync.labels" . | nindent 2 }}
{{- end }}

{{- define "negsync.lease" -}}
{{- $apart := or .Values.namespaces .Values.serviceSelector .Values.reflector.enabled -}}
{{ .Values.leaseName | default (empty $apart | ternary "hybrid-neg-controller-manager" (include "negsync.name" .)) }}
{{- end }}

{{- /* The webhook's Service. A Service's name has at most 63 characters. */}}
{{- define "negsync.webhookName" -}}
{{ include "negsync.name" . | trunc 55 | trimSuffix "-" }}-webhook
{{- end }}

{{- /* Helm cannot take over a Secret that cert-manager made, so each has a name of its own. */}}
{{- define "negsync.webhookSecret" -}}
{{ include "negsync.webhookName" . }}{{ if .Values.webhook.certManager }}-issued{{ end }}
{{- end }}

{{- /* The identity provider's resource name. Empty without federation. */}}
{{- define "negsync.provider" -}}
{{- with .Values.workloadIdentity }}
{{- if and .projectNumber .pool .provider -}}
{{- /* Helm reads a number as a float, which would print as 1.2e+11. */ -}}
//iam.googleapis.com/projects/{{ int64 .projectNumber }}/locations/global/workloadIdentityPools/{{ .pool }}/providers/{{ .provider }}
{{- else if or .projectNumber .pool .provider }}
{{- fail "workloadIdentity needs all of projectNumber, pool and provider" }}
{{- end }}
{{- end }}
{{- end }}
