{{- if include "pinfold.foreignDrivers" . }}
{{- if not .Values.controller.enabled }}
{{- fail "patches.foreignDrivers needs the controller; set controller.enabled=true, or list no driver" }}
{{- end }}
{{- range .Values.patches.foreignDrivers }}
{{- if has . (include "pinfold.drivers" $ | fromJsonArray) }}
{{- fail (printf "patches.foreignDrivers lists %s, whose devices Pinfold patches anyway; remove it" .) }}
{{- end }}
{{- end }}
{{- $name := include "pinfold.foreignName" . }}
{{- $controller := printf "%s-controller" (include "pinfold.name" .) }}
{{- $labels := include "pinfold.labels" . -}}
# Not a flag of the controller, since a hook must empty it while the webhook goes on answering.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
data:
  drivers: {{ ternary "" (join " " .Values.patches.foreignDrivers) (not (empty .Values.retire)) | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}]
    verbs: [list, watch]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $controller }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- if .Values.admissionPolicy.create }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceslices], operations: [UPDATE]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $controller }}"
  variables:
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
  validations:
    # After a write it gives up its ownership of the fields, also of a slice that it has just restored.
    - expression: >-
        object.spec == oldObject.spec && !(object.spec.driver in {{ include "pinfold.drivers" . }}) ||
        {{- include "pinfold.foreign.reaches" (dict "root" . "slice" "oldObject") | nindent 8 }}
      reason: Forbidden
      message: the controller may change only the slices of the drivers in patches.foreignDrivers
    - expression: >-
        sets.equivalent(object.spec.?devices.orValue([]).map(one, one.name), oldObject.spec.?devices.orValue([]).map(one, one.name))
      reason: Forbidden
      message: the controller may neither add nor remove a device
    # An owner that does not exist, for one, would have the slice collected.
    - expression: >-
        [variables.after, variables.before].all(one,
          one.metadata.all(field, field in ["managedFields", "generation"] ||
            variables.after.metadata[?field] == variables.before.metadata[?field]) &&
          one.spec.all(field, field == "devices" || variables.after.spec[?field] == variables.before.spec[?field]))
      reason: Forbidden
      message: the controller may change nothing of a slice but its devices
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
