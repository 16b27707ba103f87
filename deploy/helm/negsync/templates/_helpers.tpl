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

{{- /* The webhook's Service and its two configurations. A Service's name has at most 63 characters. */}}
{{- define "negsync.webhookName" -}}
{{ include "negsync.name" . | trunc 55 | trimSuffix "-" }}-webhook
{{- end }}

{{- /* cert-manager makes its own Secret, which Helm cannot take over, so each has a name of its own. */}}
{{- define "negsync.webhookSecret" -}}
{{ include "negsync.webhookName" . }}-{{ if (.Values.webhook).certManager }}issued{{ else }}tls{{ end }}
{{- end }}

{{- /*
The next two are "true" or empty. Only `false` turns a protection off: a value is also absent when its key was
left with nothing after it. A reflector has neither.
*/}}
{{- define "negsync.gates" -}}
{{ if not (or .Values.reflector.enabled (eq (toString .Values.readinessGates) "false")) }}true{{ end }}
{{- end }}

{{- define "negsync.webhook" -}}
{{ if not (or .Values.reflector.enabled (eq (toString (.Values.webhook).enabled) "false")) }}true{{ end }}
{{- end }}

{{- /* The pod's ports, by name. On the host's network, the defaults may be taken. */}}
{{- define "negsync.ports" -}}
{{- $ports := dict "metrics" 8080 "probes" 8081 }}
{{- range $name, $flag := dict "metrics" "metrics-bind-address" "probes" "health-probe-bind-address" }}
  {{- if hasKey ($.Values.settings | default dict) $flag }}
    {{- $address := get $.Values.settings $flag | toString }}
    {{- if not (regexMatch "^:[1-9][0-9]*$" $address) }}
      {{- fail (printf "settings.%s: the chart needs a port on every address, such as :18080" $flag) }}
    {{- end }}
    {{- $_ := set $ports $name (trimPrefix ":" $address | int) }}
  {{- end }}
{{- end }}
{{- if include "negsync.webhook" . }}
  {{- $_ := set $ports "webhook" ((.Values.webhook).port | default 9443 | int) }}
{{- end }}
{{- if ne (len $ports) (values $ports | uniq | len) }}
  {{- fail "webhook.port, settings.metrics-bind-address and settings.health-probe-bind-address need different ports" }}
{{- end }}
{{- toYaml $ports }}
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
