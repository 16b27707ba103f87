{{- if include "negsync.unlessFalse" .Values.enabled }}
{{- $v := .Values }}
{{- $name := include "negsync.name" . }}
{{- $controller := not $v.reflector.enabled }}
{{- $webhook := include "negsync.webhook" . }}
{{- $legacy := eq $v.endpointSource "endpoints" }}
{{- $events := list "" "events" "create patch" }}

{{- /* In each namespace that it serves. */}}
{{- $served := list (list "" "services" ($controller | ternary "list watch patch" "list watch")) $events }}
{{- if $controller }}
  {{- $served = append $served (list "" "services/status" "patch") }}
{{- end }}
{{- if $legacy }}
  {{- $served = append $served (list "" "endpoints" "list watch") }}
{{- else }}
  {{- $served = append $served (list "discovery.k8s.io" "endpointslices" "list watch") }}
{{- end }}
{{- if include "negsync.gates" . }}
  {{- $served = concat $served (list (list "" "pods" "get list watch") (list "" "pods/status" "patch")) }}
{{- else if $v.targets.hostPort }}
  {{- $served = append $served (list "" "pods" "list watch") }}
{{- end }}

{{- /* In the whole cluster. The two named objects give the cluster's UID and its default ID. */}}
{{- $cluster := list }}
{{- if $controller }}
  {{- $cluster = append $cluster (list "" "services" "get" "kubernetes") }}
{{- end }}
{{- if not $v.clusterId }}
  {{- $cluster = append $cluster (list "" "configmaps" "get" "ingress-uid") }}
{{- end }}
{{- if or $legacy $v.targets.nodePort }}
  {{- $cluster = append $cluster (list "" "nodes" "list watch") }}
{{- end }}
{{- /* It reads whether a namespace has opted out, or is being deleted. By then, a Role there is gone. */}}
{{- $readsNamespaces := or $webhook (include "negsync.gates" .) }}
{{- if and $readsNamespaces $v.confineToNamespaces }}
  {{- range $v.namespaces }}
    {{- $cluster = append $cluster (list "" "namespaces" "get" .) }}
  {{- end }}
{{- else if $readsNamespaces }}
  {{- $cluster = append $cluster (list "" "namespaces" "get") }}
{{- end }}

{{- /* In its own namespace. No Lease is named, because an upgrade can change the name while the old leader works. */}}
{{- $own := list (list "coordination.k8s.io" "leases" "get create update") }}
{{- if and $webhook (not ($v.webhook).certManager) }}
  {{- $own = append $own (list "" "secrets" "get patch" (include "negsync.webhookSecret" .)) }}
  {{- range list "mutatingwebhookconfigurations" "validatingwebhookconfigurations" }}
    {{- $cluster = append $cluster (list "admissionregistration.k8s.io" . "get patch" (include "negsync.webhookName" $)) }}
  {{- end }}
{{- end }}
{{- if $v.confineToNamespaces }}
  {{- if not $v.namespaces }}{{ fail "confineToNamespaces needs namespaces" }}{{ end }}
  {{- /* A namespace that is being deleted takes no Event, so those go here. */}}
  {{- $own = append $own $events }}
{{- else }}
  {{- $cluster = concat $served $cluster }}
{{- end }}
{{- $account := include "negsync.account" . }}
{{- if include "negsync.unlessFalse" ($v.serviceAccount).create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- merge (dict "name" $account) (include "negsync.metadata" . | fromYaml) | toYaml | nindent 2 }}
  {{- with $v.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- $to := dict "root" . "accounts" (list $account) }}
{{- include "negsync.grant" (merge (dict "name" $name "rules" $cluster) $to) }}
{{- include "negsync.grant" (merge (dict "name" (print $name "-leader") "namespace" .Release.Namespace "rules" $own) $to) }}
{{- range $v.confineToNamespaces | ternary $v.namespaces list }}
{{- include "negsync.grant" (merge (dict "name" $name "namespace" . "rules" $served) $to) }}
{{- end }}
{{- end }}
