{{- range include "pinfold.pools" . | fromJson }}
{{- if .config }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "pinfold.labels" $ | nindent 4 }}
data:
  config.yaml: |
    {{- include "pinfold.config" . | nindent 4 }}
{{- end }}
{{- end }}
