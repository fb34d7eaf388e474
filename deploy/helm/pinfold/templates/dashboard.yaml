{{- if (.Values.dashboard).create }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- /* With a dash, it could be a node pool's name. */}}
  name: {{ include "pinfold.name" . }}.dashboard
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- merge (include "pinfold.labels" . | fromYaml) (.Values.dashboard.labels | default dict) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
  {{- with .Values.dashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  pinfold.json: |
    {{- .Files.Get "dashboards/pinfold.json" | trim | nindent 4 }}
{{- end }}
