{{- if include "negsync.unlessFalse" .Values.enabled }}
{{- with .Values.settingsReaders }}
{{- $to := dict "root" $ "name" (print (include "negsync.name" $) "-settings-reader") "subjects" . }}
{{- /* The leader publishes its settings on its Lease. The list finds the Leases of shards. */}}
{{- $leases := list (list "coordination.k8s.io" "leases" "get list") }}
{{- include "negsync.grant" (merge (dict "namespace" $.Release.Namespace "rules" $leases) $to) }}
{{- /* This Service's UID tells which NEGs are the cluster's. */}}
{{- include "negsync.grant" (merge (dict "rules" (list (list "" "services" "get" "kubernetes"))) $to) }}
{{- end }}
{{- end }}
