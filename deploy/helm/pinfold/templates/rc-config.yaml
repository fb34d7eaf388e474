{{- if include "pinfold.rdt" . }}
{{- $name := include "pinfold.name" . }}
{{- /* One that k8s-rdt-controller's users have made is not ours to take over. */}}
{{- if and .Values.rcConfigNamespace.create (not (lookup "v1" "Namespace" "" "rc-config")) }}
apiVersion: v1
kind: Namespace
metadata:
  name: rc-config
  annotations:
    # The ConfigMaps in it are the operator's.
    helm.sh/resource-policy: keep
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-rc-config
  namespace: rc-config
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-rc-config
  namespace: rc-config
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-rc-config
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
