{{- /*
"true" or empty. Only `false` turns something off, because a value can also be absent: when its key has nothing
after it, or after `helm upgrade --reuse-values` from a release that lacked it.
*/}}
{{- define "negsync.unlessFalse" -}}
{{ if ne (toString .) "false" }}true{{ end }}
{{- end }}

{{- /* A subchart's alias is not part of the name, because IAM grants name the ServiceAccount. */}}
{{- define "negsync.name" -}}
{{- $chart := .Values.nameOverride | default "negsync" }}
{{- $usual := contains $chart .Release.Name | ternary .Release.Name (print .Release.Name "-" $chart) -}}
{{ .Values.fullnameOverride | default $usual | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "negsync.account" -}}
{{ (.Values.serviceAccount).name | default (include "negsync.name" .) }}
{{- end }}

{{- /*
Kubernetes refuses any change to a Deployment's selector. Two copies of this chart in one release must not select
each other's pods, so a copy that has only a fullnameOverride is labelled with its alias.
*/}}
{{- define "negsync.selector" -}}
{{- $chart := empty .Values.fullnameOverride | ternary "negsync" .Chart.Name -}}
app.kubernetes.io/name: {{ .Values.nameOverride | default $chart | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "negsync.labels" -}}
{{- $own := dict "app.kubernetes.io/managed-by" .Release.Service "app.kubernetes.io/version" .Chart.AppVersion -}}
{{ merge (include "negsync.selector" . | fromYaml) $own (.Values.commonLabels | default dict) | toYaml }}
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

{{- /* The next two are "true" or empty. A reflector has neither protection. */}}
{{- define "negsync.gates" -}}
{{ if not .Values.reflector.enabled }}{{ include "negsync.unlessFalse" .Values.readinessGates }}{{ end }}
{{- end }}

{{- define "negsync.webhook" -}}
{{ if not .Values.reflector.enabled }}{{ include "negsync.unlessFalse" (.Values.webhook).enabled }}{{ end }}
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
