{{- if .Values.deviceClass.create }}
# The pods of `pinfold selftest` make way for every workload, and no autoscaler adds a node for them.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "pinfold.name" . }}-selftest
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
value: -1000000000
preemptionPolicy: Never
description: For the pods of `pinfold selftest`.
{{- end }}
