{{- /* The --config file. */}}
{{- define "negsync.settings" -}}
{{- $v := .Values }}
{{- $given := $v.settings | default dict }}

{{- /* RBAC and the pod follow these values, so a setting must not go behind their back. */}}
{{- $valueFor := dict
  "project-id" "projectId" "zone-mapping" "zoneMapping" "network" "network" "cluster-id" "clusterId"
  "readiness-gates" "readinessGates" "endpoint-source" "endpointSource" "namespaces" "namespaces"
  "service-selector" "serviceSelector" "leader-election-id" "leaseName" "target-kubeconfig" "reflector.hubSecret"
  "webhook-bind-address" "webhook.enabled" "webhook-cert-dir" "webhook.enabled" }}
{{- $fixed := list "leader-elect" "leader-election-namespace" "metrics-bind-address" "health-probe-bind-address" }}
{{- range $flag, $value := $given }}
  {{- if kindIs "invalid" $value }}
    {{- fail (printf "settings.%s has no value; give it one, or remove the key" $flag) }}
  {{- else if hasKey $valueFor $flag }}
    {{- fail (printf "settings.%s: use the value %s" $flag (get $valueFor $flag)) }}
  {{- else if has $flag $fixed }}
    {{- fail (printf "settings.%s: the chart depends on its default" $flag) }}
  {{- end }}
{{- end }}

{{- $own := dict "cluster-id" $v.clusterId "namespaces" $v.namespaces "endpoint-source" $v.endpointSource "leader-election-id" (include "negsync.lease" .) }}
{{- if $v.reflector.enabled }}
  {{- $_ := required "a reflector needs clusterId" $v.clusterId }}
  {{- $_ = required "a reflector needs reflector.hubSecret" $v.reflector.hubSecret }}
  {{- if or $v.serviceSelector $v.readinessGates $v.targets.nodePort $v.targets.hostPort ($v.webhook).enabled }}
    {{- fail "a reflector takes no serviceSelector, readinessGates, targets or webhook" }}
  {{- end }}
  {{- $_ = set $own "target-kubeconfig" "/var/run/secrets/negsync/hub/kubeconfig" }}
{{- else }}
  {{- if not (or $v.zoneMapping (get $given "neg-zones")) }}
    {{- fail "set zoneMapping, such as zoneMapping.us-east-1a=us-east4-a, or settings.neg-zones" }}
  {{- end }}
  {{- $own = merge $own (dict
    "project-id" (required "set projectId, the project of the NEGs" $v.projectId) "zone-mapping" $v.zoneMapping
    "network" $v.network "service-selector" $v.serviceSelector "readiness-gates" $v.readinessGates
    "preflight" (not (hasKey $given "preflight"))) }}
  {{- if ($v.webhook).enabled }}
    {{- $own = merge $own (dict "webhook-bind-address" ":9443" "webhook-cert-dir" "/var/run/secrets/negsync/webhook/") }}
  {{- end }}
{{- end }}

{{- $settings := deepCopy $given }}
{{- range $flag, $value := $own }}
  {{- if $value }}
    {{- $_ := set $settings $flag $value }}
  {{- end }}
{{- end }}
{{- toYaml $settings }}
{{- end }}
