apiVersion: apps/v1
kind: Deployment
metadata:
  name: negsync
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        sidecar.istio.io/inject: "false"
        negsync.dev/inject: "false"
      annotations:
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: negsync
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {}
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: negsync
          image: negsync:0.2.0
          imagePullPolicy: IfNotPresent
          command: [negsync, run]
          args: [--config=/etc/negsync/settings.yaml]
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # These go with rbac.yaml and webhook.yaml, so they are not in the file that an overlay replaces.
            - name: NEGSYNC_READINESS_GATES
              value: "true"
            - name: NEGSYNC_WEBHOOK_BIND_ADDRESS
              value: ":9443"
            - name: NEGSYNC_WEBHOOK_CONFIGURATION
              value: negsync-webhook
            - name: NEGSYNC_WEBHOOK_SECRET
              value: negsync-webhook-tls
          ports:
            - name: metrics
              containerPort: 8080
            - name: probes
              containerPort: 8081
            - name: webhook
              containerPort: 9443
          lifecycle:
            # A pod that stops gets requests for a little longer, and a refused one would skip the webhook.
            preStop:
              exec:
                command: [sleep, "5"]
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
            requests:
              cpu: 100m
              memory: 256Mi
            limits:
              memory: 512Mi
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
      volumes:
        - name: config
          configMap:
            name: negsync
