{{- if include "negsync.unlessFalse" .Values.enabled }}
{{- if include "negsync.webhook" . }}
{{- $name := include "negsync.webhookName" . }}
{{- $namespace := .Release.Namespace }}
{{- $host := printf "%s.%s.svc" $name $namespace }}
{{- $labels := include "negsync.labels" . | fromYaml }}
{{- $metadata := dict "name" $name "namespace" $namespace "labels" $labels }}
{{- /* Otherwise AKS adds to the namespaceSelector, and the next upgrade stops at the conflict. */}}
{{- $annotations := dict "admissions.enforcer/disabled" "true" }}
{{- $configuration := dict "name" $name "labels" $labels "annotations" $annotations }}
{{- $caBundle := "" }}
apiVersion: v1
kind: Service
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    {{- include "negsync.selector" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook

{{- if (.Values.webhook).certManager }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (print $namespace "/" $name) }}
{{- /* The CA outlives the certificate, so the API server trusts both the old and the new one during a renewal. */}}
{{- $ca := merge (dict "name" (print $name "-ca")) $metadata }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- toYaml $ca | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- toYaml $ca | nindent 2 }}
spec:
  isCA: true
  commonName: negsync-webhook-ca
  duration: 87600h0m0s
  secretName: {{ $ca.name }}
  issuerRef:
    name: {{ $ca.name }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  ca:
    secretName: {{ $ca.name }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  dnsNames: [{{ $host }}]
  secretName: {{ include "negsync.webhookSecret" . }}
  issuerRef:
    name: {{ $name }}
{{- else }}
{{- /* Pods of version 0.2.0 serve the certificate in this Secret, and must stay trusted until they are replaced. */}}
{{- $caBundle = dig "data" "ca.crt" "" (lookup "v1" "Secret" $namespace $name) }}
---
# negsync fills this in, and writes the certificate into the two configurations below.
apiVersion: v1
kind: Secret
metadata:
  {{- merge (dict "name" (include "negsync.webhookSecret" .)) $metadata | toYaml | nindent 2 }}
{{- end }}

{{- /* The cluster's own components must not wait for the webhook. Nor is negsync's -system namespace served. */}}
{{- $skipped := hasSuffix "-system" $namespace | ternary (list $namespace "kube-system") (list "kube-system") }}
{{- range list
  (dict "kind" "Validating" "resource" "services" "path" "/validate-service" "operations" "CREATE, UPDATE, DELETE")
  (dict "kind" "Mutating" "resource" "pods" "path" "/mutate-pod" "operations" "CREATE") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ .kind }}WebhookConfiguration
metadata:
  {{- toYaml $configuration | nindent 2 }}
webhooks:
  - name: {{ .resource }}.negsync.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # While negsync is down, pods still start, and `negsync cleanup` can still remove finalizers.
    failurePolicy: Ignore
    timeoutSeconds: {{ ($.Values.webhook).timeoutSeconds | default 5 }}
    {{- if eq .kind "Mutating" }}
    # A container that another webhook injects needs the preStop sleep too.
    reinvocationPolicy: IfNeeded
    {{- end }}
    clientConfig:
      service:
        name: {{ $name }}
        namespace: {{ quote $namespace }}
        path: {{ .path }}
      {{- with $caBundle }}
      caBundle: {{ . }}
      {{- end }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: {{ empty $.Values.namespaces | ternary "NotIn" "In" }}
          values: {{ $.Values.namespaces | default (uniq $skipped) | toJson }}
    {{- if eq .kind "Mutating" }}
        - {key: negsync.dev/inject, operator: NotIn, values: ["false"]}
    objectSelector:
      matchExpressions:
        - {key: negsync.dev/inject, operator: NotIn, values: ["false"]}
    {{- end }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [{{ .resource }}]
        operations: [{{ .operations }}]
{{- end }}
{{- end }}
{{- end }}
