{{- if include "pinfold.admits" . }}
{{- if not .Values.controller.enabled }}
{{- fail "admission is served by the controller; set controller.enabled=true, or turn off the values under admission" }}
{{- end }}
{{- $own := .Values.admission }}
{{- $port := include "pinfold.admissionPort" . }}
{{- if eq (int $port) (int .Values.controller.port) }}
{{- fail "admission.port and controller.port are the same; change one" }}
{{- end }}
{{- if ne (empty $own.clientCA) (empty $own.clientName) }}
{{- fail "admission.clientCA and admission.clientName go together; set both or neither" }}
{{- end }}
{{- if and $own.callerCIDRs .Values.controller.hostNetwork }}
{{- fail "no NetworkPolicy holds on the host's network; turn off controller.hostNetwork, or use admission.clientCA in place of callerCIDRs" }}
{{- end }}
{{- $name := include "pinfold.admissionName" . }}
{{- $labels := include "pinfold.labels" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  selector:
    {{- include "pinfold.selector" . | nindent 4 }}
    app.kubernetes.io/component: controller
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# The controller fills it. Made here, so that the controller needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
{{- with $own.callerCIDRs }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "pinfold.selector" $ | nindent 6 }}
      app.kubernetes.io/component: controller
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ $.Values.controller.port }}}]
    - ports: [{port: {{ $port }}}]
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
{{- end }}
{{- if gt (int (include "pinfold.controllerReplicas" .)) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "pinfold.selector" . | nindent 6 }}
      app.kubernetes.io/component: controller
{{- end }}
{{- $parts := dict "Mutating" (list "pin" "cover" "claims" "room" "foreign") "Validating" (list "cover" "quota" "claims") }}
{{- range $kind, $features := $parts }}
{{- $webhooks := "" }}
{{- range $features }}
{{- $webhooks = print $webhooks (include (printf "pinfold.%s.%s" (lower $kind) .) $) }}
{{- end }}
{{- with trim $webhooks }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
webhooks:
  {{- . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
