{{- if include "negsync.unlessFalse" .Values.enabled }}
{{- $provider := include "negsync.provider" . }}
{{- $webhook := include "negsync.webhook" . }}
{{- /* The parentheses allow for a value that is absent, as after `helm upgrade --reuse-values`. */}}
{{- $certManager := and $webhook (.Values.webhook).certManager }}
{{- $caBundle := (.Values.caBundle).configMap }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "negsync.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "negsync.selector" . | nindent 6 }}
  strategy:
    rollingUpdate:
      {{- if and .Values.hostNetwork (gt (int .Values.replicas) 1) }}
      # Two pods cannot share a Node's ports, so an extra pod would need a spare Node.
      maxUnavailable: 1
      maxSurge: 0
      {{- else }}
      # A pod that fails its preflight check never gets ready, and so replaces none that works.
      maxUnavailable: 0
      maxSurge: 1
      {{- end }}
  template:
    metadata:
      labels:
        {{- $own := merge (include "negsync.selector" . | fromYaml) (.Values.podLabels | default dict) (include "negsync.labels" . | fromYaml) }}
        {{- /* negsync's own pods must not wait for its webhook or for its gate. */}}
        {{- merge $own (dict "sidecar.istio.io/inject" "false" "negsync.dev/inject" "false") | toYaml | nindent 8 }}
      annotations:
        {{- $own = dict "checksum/config" (include (print .Template.BasePath "/configmap.yaml") . | sha256sum) }}
        {{- merge $own (.Values.podAnnotations | default dict) (dict "linkerd.io/inject" "disabled") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "negsync.account" . | quote }}
      # A Service named negsync-* would add NEGSYNC_* variables.
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext:
        {{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
        {{- mergeOverwrite $restricted (.Values.podSecurityContext | default dict) | toYaml | nindent 8 }}
      topologySpreadConstraints:
        {{- $usual := list (dict "topologyKey" "topology.kubernetes.io/zone") (dict "topologyKey" "kubernetes.io/hostname") }}
        {{- range .Values.topologySpreadConstraints | default $usual }}
        {{- $pods := .labelSelector | default (dict "matchLabels" (include "negsync.selector" $ | fromYaml)) }}
        {{- merge (dict "labelSelector" $pods) . (dict "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway") | list | toYaml | nindent 8 }}
        {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ if kindIs "map" . }}{{ quote .name }}{{ else }}{{ quote . }}{{ end }}
        {{- end }}
      {{- end }}
      containers:
        - name: negsync
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [negsync, {{ .Values.reflector.enabled | ternary "reflect" "run" }}]
          args: [--config=/etc/negsync/settings.yaml]
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            {{- if $provider }}
            - name: GOOGLE_APPLICATION_CREDENTIALS
              value: /etc/negsync/credentials.json
            {{- end }}
            {{- with (.Values.proxy).url }}
            - name: HTTPS_PROXY
              value: {{ quote . }}
            # The Kubernetes client would use the proxy too. The kubelet fills in the API server's address.
            - name: NO_PROXY
              value: {{ prepend ($.Values.proxy.noProxy | default list) "$(KUBERNETES_SERVICE_HOST)" | join "," | quote }}
            {{- end }}
            {{- if $caBundle }}
            - name: SSL_CERT_FILE
              value: /etc/negsync-ca/{{ .Values.caBundle.key | default "ca.crt" }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            {{- range $name, $port := include "negsync.ports" . | fromYaml }}
            - name: {{ $name }}
              containerPort: {{ $port }}
            {{- end }}
          {{- if $webhook }}
          lifecycle:
            # A pod that stops gets requests for a little longer, and a refused one would skip the webhook.
            preStop:
              exec:
                command: [sleep, "5"]
          {{- end }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: config
              mountPath: /etc/negsync
              readOnly: true
            {{- if $provider }}
            - name: google-token
              mountPath: /var/run/secrets/negsync/google
              readOnly: true
            {{- end }}
            {{- if .Values.reflector.enabled }}
            - name: hub
              mountPath: /var/run/secrets/negsync/hub
              readOnly: true
            # The Kubernetes client writes a kubeconfig's inline certificates to temporary files.
            - name: tmp
              mountPath: /tmp
            {{- end }}
            {{- if $certManager }}
            - name: webhook-certificate
              mountPath: /var/run/secrets/negsync/webhook
              readOnly: true
            {{- end }}
            {{- if $caBundle }}
            - name: ca-bundle
              mountPath: /etc/negsync-ca
              readOnly: true
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "negsync.name" . }}
        {{- if $provider }}
        - name: google-token
          projected:
            sources:
              - serviceAccountToken:
                  path: token
                  audience: https:{{ $provider }}
                  expirationSeconds: 3600
        {{- end }}
        {{- if .Values.reflector.enabled }}
        - name: hub
          secret:
            secretName: {{ quote .Values.reflector.hubSecret }}
        - name: tmp
          emptyDir:
            medium: Memory
            sizeLimit: 8Mi
        {{- end }}
        {{- if $certManager }}
        - name: webhook-certificate
          secret:
            secretName: {{ include "negsync.webhookSecret" . }}
        {{- end }}
        {{- with $caBundle }}
        - name: ca-bundle
          configMap:
            name: {{ quote . }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
