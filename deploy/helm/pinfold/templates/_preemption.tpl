{{/* Not empty if the controller preempts. An upgrade with --reuse-values may bring no such key. */}}
{{- define "pinfold.preempts" -}}
{{- if and .Values.controller.enabled (dig "enabled" true (.Values.preemption | default dict)) }}yes{{ end }}
{{- end }}

{{/* CEL: whether a write of a pod's status is for the policy in preemption.yaml to judge, and not for hand-back's. */}}
{{- define "pinfold.preemption.judges" -}}
(dyn(object).status.?phase == dyn(oldObject).status.?phase)
{{- end }}
