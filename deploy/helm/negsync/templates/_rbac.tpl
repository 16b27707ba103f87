{{- /*
A role and its binding, if there is a rule to create. Takes `root`, `name`, `namespace` (empty for the whole
cluster), either `accounts` or RBAC `subjects`, and `rules`. Each rule is a list of an API group, a resource,
verbs with spaces and maybe a name.
*/}}
{{- define "negsync.grant" }}
{{- if and .rules (include "negsync.unlessFalse" (.root.Values.rbac).create) }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" .name "labels" (include "negsync.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range .rules }}
  - apiGroups: [{{ index . 0 | quote }}]
    resources: [{{ index . 1 }}]
    verbs: [{{ index . 2 | replace " " ", " }}]
    {{- if eq (len .) 4 }}
    resourceNames: [{{ index . 3 | quote }}]
    {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  {{- with .subjects }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- range .accounts }}
  - kind: ServiceAccount
    name: {{ quote . }}
    namespace: {{ $.root.Release.Namespace | quote }}
  {{- end }}
{{- end }}
{{- end }}
