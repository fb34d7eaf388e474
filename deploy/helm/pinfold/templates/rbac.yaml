{{- $name := include "pinfold.name" . -}}
{{- $rdt := include "pinfold.rdt" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get{{ if $rdt }}, list, watch{{ end }}{{ if or .Values.startupTaint $rdt }}, patch{{ end }}]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get{{ if include "pinfold.grows" . }}, list, watch{{ end }}]
  {{- if include "pinfold.grows" . }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [patch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: {{ include "pinfold.drivers" . }}
    verbs: ["associated-node:patch", "associated-node:update"]
  {{- end }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if or .Values.takeover $rdt }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [{{ if $rdt }}get, list, watch{{ else }}list{{ end }}]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}
