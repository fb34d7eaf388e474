{{- if .Values.podMonitor.create }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "pinfold.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "pinfold.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "pinfold.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component, __meta_kubernetes_pod_container_name]
          regex: controller;controller
          action: keep
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
    # An agent's pod declares no port, so that two fit on a node. Its annotation names it.
    - path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component, __meta_kubernetes_pod_container_name]
          regex: agent;agent
          action: keep
        - sourceLabels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_pinfold_dev_port]
          regex: ([0-9.]+);([0-9]+)
          replacement: $1:$2
          targetLabel: __address__
        - sourceLabels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_pinfold_dev_port]
          regex: (.*:.*);([0-9]+)
          replacement: "[$1]:$2"
          targetLabel: __address__
        - {replacement: http, targetLabel: endpoint}
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        # One agent answers for both pods of a rollout. Without their names they are one target, and no sum doubles.
        - {regex: pod, action: labeldrop}
{{- end }}
