{{- if .Values.controller.enabled }}
{{- $name := printf "%s-handback" (include "pinfold.name" .) }}
{{- $account := printf "%s-controller" (include "pinfold.name" .) -}}
# The controller fails a pod whose claim its node cannot deliver.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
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
    name: {{ $account }}
    namespace: {{ .Release.Namespace | quote }}
{{- if .Values.admissionPolicy.create }}
---
# That right alone would also let it change any pod's labels and addresses.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}"
    - name: not-making-room
      expression: >-
        {{- print "!" (include "pinfold.room.judges" .) | nindent 8 }}
    {{- if include "pinfold.preempts" . }}
    - name: not-preempting
      expression: >-
        {{- print "!" (include "pinfold.preemption.judges" .) | nindent 8 }}
    {{- end }}
  variables:
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
  validations:
    - expression: >-
        (has(variables.before.spec.resourceClaims) || has(variables.before.status.extendedResourceClaimStatus)) &&
        !variables.before.status.?containerStatuses.orValue([]).exists(one, one.?state.?running.hasValue()) &&
        variables.after.status.phase == "Failed"
      reason: Forbidden
      message: the controller may only fail a pod that has claims and no running container
    - expression: >-
        [variables.after, variables.before].all(one,
          one.status.all(field, field in ["phase", "reason", "message", "conditions"] ||
            variables.after.status[?field] == variables.before.status[?field]) &&
          one.metadata.all(field, field in ["managedFields", "annotations"] ||
            variables.after.metadata[?field] == variables.before.metadata[?field]) &&
          one.metadata.?annotations.orValue({}).all(key, key == "pinfold.dev/handed-back" ||
            variables.after.metadata.?annotations[?key] == variables.before.metadata.?annotations[?key]))
      reason: Forbidden
      message: the controller may change nothing else of a pod that it hands back
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
