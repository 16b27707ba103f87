{{- if include "negsync.unlessFalse" .Values.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "negsync.metadata" . | nindent 2 }}
data:
  settings.yaml: |
    {{- include "negsync.settings" . | nindent 4 }}
  {{- with include "negsync.provider" . }}
  credentials.json: |
    {
      "type": "external_account",
      "audience": {{ quote . }},
      "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
      "token_url": "https://sts.googleapis.com/v1/token",
      "credential_source": {"file": "/var/run/secrets/negsync/google/token"}
    }
  {{- end }}
{{- end }}
