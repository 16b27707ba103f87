{{- /* The --config file. */}}
{{- define "negsync.settings" -}}
{{- $v := .Values }}
{{- $given := $v.settings | default dict }}

{{- /* RBAC and the pod follow these values, so a setting must not go behind their back. */}}
{{- $valueFor := dict
  "project-id" "projectId" "zone-mapping" "zoneMapping" "network" "network" "cluster-id" "clusterId"
  "readiness-gates" "readinessGates" "endpoint-source" "endpointSource" "namespaces" "namespaces"
  "service-selector" "serviceSelector" "leader-election-id" "leaseName" "target-kubeconfig" "reflector.hubSecret"
  "webhook-bind-address" "webhook.port" "webhook-cert-dir" "webhook.certManager" "capacity" "capacity"
  "classes" "classes" }}
{{- $fixed := list "leader-elect" "leader-election-namespace" "webhook-secret" "webhook-configuration" }}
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
  {{- if or $v.classes $v.serviceSelector $v.targets.nodePort $v.targets.hostPort }}
    {{- fail "a reflector takes no classes, serviceSelector or targets" }}
  {{- end }}
  {{- $_ = set $own "target-kubeconfig" "/var/run/secrets/negsync/hub/kubeconfig" }}
{{- else }}
  {{- if not (or $v.zoneMapping (get $given "neg-zones")) }}
    {{- fail "set zoneMapping, such as zoneMapping.us-east-1a=us-east4-a, or settings.neg-zones" }}
  {{- end }}
  {{- $own = merge $own (dict
    "project-id" (required "set projectId, the project of the NEGs" $v.projectId) "zone-mapping" $v.zoneMapping
    "network" $v.network "service-selector" $v.serviceSelector "readiness-gates" (include "negsync.gates" . | eq "true")
    "classes" $v.classes "preflight" (not (hasKey $given "preflight"))) }}
  {{- /* As a string, 0 does not count as empty. Values that an earlier release stored have no capacity. */}}
  {{- if and (hasKey $v "capacity") (ne (int $v.capacity) 100) }}
    {{- $_ := set $own "capacity" (toString $v.capacity) }}
  {{- end }}
  {{- if include "negsync.webhook" . }}
    {{- $port := (include "negsync.ports" . | fromYaml).webhook }}
    {{- $own = merge $own (dict "webhook-bind-address" (print ":" $port) "webhook-configuration" (include "negsync.webhookName" .)) }}
    {{- if ($v.webhook).certManager }}
      {{- $_ := set $own "webhook-cert-dir" "/var/run/secrets/negsync/webhook/" }}
    {{- else }}
      {{- $_ := set $own "webhook-secret" (include "negsync.webhookSecret" .) }}
    {{- end }}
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
