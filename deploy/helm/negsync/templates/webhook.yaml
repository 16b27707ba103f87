{{- if (.Values.webhook).enabled }}
{{- $name := include "negsync.webhookName" . }}
{{- $namespace := .Release.Namespace }}
{{- $host := printf "%s.%s.svc" $name $namespace }}
{{- $labels := include "negsync.labels" . | fromYaml }}
{{- $metadata := dict "name" $name "namespace" $namespace "labels" $labels }}
{{- $configuration := dict "name" (include "negsync.name" .) "labels" $labels }}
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

{{- if .Values.webhook.certManager }}
{{- $_ := set $configuration "annotations" (dict "cert-manager.io/inject-ca-from" (print $namespace "/" $name)) }}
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
{{- $data := (lookup "v1" "Secret" $namespace $name).data | default dict }}
{{- if not (and (get $data "ca.crt") (get $data "tls.crt") (get $data "tls.key")) }}
  {{- $ca := genCA "negsync-webhook-ca" 3650 }}
  {{- $issued := genSignedCert "negsync-webhook" nil (list $host) 3650 $ca }}
  {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
{{- end }}
{{- $caBundle = get $data "ca.crt" }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- toYaml $metadata | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}

{{- /* Neither negsync nor the cluster's own components may wait for the webhook in order to start. */}}
{{- $left := has "kube-system" (.Values.namespaces | default list) | ternary (list $namespace) (list $namespace "kube-system") }}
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
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds | default 5 }}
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
          operator: NotIn
          values: {{ uniq $left | toJson }}
        {{- with $.Values.namespaces }}
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ toJson . }}
        {{- end }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [{{ .resource }}]
        operations: [{{ .operations }}]
{{- end }}
{{- end }}
