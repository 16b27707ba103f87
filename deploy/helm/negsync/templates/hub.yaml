{{- if include "negsync.unlessFalse" .Values.enabled }}
{{- with .Values.hub.reflectors }}
{{- $name := print (include "negsync.name" $) "-from" }}
{{- $accounts := list }}
{{- range . }}
{{- $accounts = append $accounts (print $name "-" .) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ last $accounts }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "negsync.labels" $ | nindent 4 }}
{{- end }}
{{- $rules := list (list "" "services" "list watch") (list "discovery.k8s.io" "endpointslices" "get list watch create patch delete") }}
{{- range $.Values.namespaces | default (list "") }}
{{- include "negsync.grant" (dict "root" $ "name" (print $name "-reflectors") "namespace" . "accounts" $accounts "rules" $rules) }}
{{- end }}
{{- end }}
{{- end }}
