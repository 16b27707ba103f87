{{- if include "negsync.unlessFalse" .Values.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "negsync.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector:
    {{- include "negsync.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
{{- end }}
