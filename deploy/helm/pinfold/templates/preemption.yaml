{{- if include "pinfold.preempts" . }}
{{- $name := printf "%s-preemption" (include "pinfold.name" .) }}
{{- $claimant := printf "%s-claimant" (include "pinfold.name" .) }}
{{- $account := printf "%s-controller" (include "pinfold.name" .) }}
{{- $api := "admissionregistration.k8s.io/v1" -}}
# What the scheduler's filters read. It evicts, holds and nominates with the rights of its other duties.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers]
    verbs: [get]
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
apiVersion: {{ $api }}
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
    - name: preempts
      expression: >-
        {{- include "pinfold.preemption.judges" . | nindent 8 }}
  variables:
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
    - name: waits
      expression: >-
        !has(variables.before.spec.nodeName) && (has(variables.before.spec.resourceClaims) ||
          (variables.before.spec.containers + variables.before.spec.?initContainers.orValue([])).exists(one,
            one.?resources.?limits.orValue({}).exists(name, name.contains("/"))))
    - name: leaves
      expression: has(variables.before.metadata.deletionTimestamp)
  validations:
    - expression: >-
        [variables.after, variables.before].all(one,
          one.metadata.all(field, field in ["managedFields", "labels"] ||
            variables.after.metadata[?field] == variables.before.metadata[?field]) &&
          one.metadata.?labels.orValue({}).all(key, key == "pinfold.dev/claimant" && variables.waits ||
            key == "pinfold.dev/retried-after" && !has(variables.before.spec.nodeName) ||
            variables.after.metadata.?labels[?key] == variables.before.metadata.?labels[?key]) &&
          one.status.all(field, field == "nominatedNodeName" && variables.waits ||
            field == "conditions" && variables.leaves ||
            variables.after.status[?field] == variables.before.status[?field])) &&
        variables.after.status.?conditions.orValue([]).filter(one, one.type != "DisruptionTarget") ==
          variables.before.status.?conditions.orValue([]).filter(one, one.type != "DisruptionTarget")
      reason: Forbidden
      message: >-
        to preempt, the controller may only label and nominate a pod that waits, and tell an evicted pod why
---
apiVersion: {{ $api }}
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
# Without that label, or with the value of the pod that a hold is for, a pod would pass the hold.
apiVersion: {{ $api }}
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $claimant }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: pinfold.dev/claimant, operator: Exists}
    {{- include "pinfold.admittedNamespaces" (dict "root" .) | nindent 4 }}
  matchConditions:
    - name: not-from-the-controller
      expression: request.userInfo.username != "system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}"
    - name: waits
      expression: "!has(oldObject.spec.nodeName)"
  validations:
    - expression: >-
        object.metadata.?labels[?"pinfold.dev/claimant"] == oldObject.metadata.?labels[?"pinfold.dev/claimant"] ||
        object.metadata.?labels[?"pinfold.dev/claimant"].orValue("") == "waited"
      reason: Forbidden
      message: while a pod waits, keep its label pinfold.dev/claimant, or set it to "waited"
---
apiVersion: {{ $api }}
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $claimant }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  policyName: {{ $claimant }}
  validationActions: [Deny]
{{- end }}
{{- if .Capabilities.APIVersions.Has (print $api "/MutatingAdmissionPolicy") }}
---
# Room that is being made for one pod repels the others by this label. The controller, too, labels pods that wait,
# but the scheduler may see a new one first.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    {{- include "pinfold.admittedNamespaces" (dict "root" .) | nindent 4 }}
  {{- /* The webhook that pins adds claims later, and only a policy that has matched is invoked again. */}}
  {{- if not .Values.admission.pinPods }}
  matchConditions:
    - name: may-claim
      expression: |-
        {{- include "pinfold.mayClaim" . | nindent 8 }}
  {{- end }}
  variables:
    - name: claims
      expression: |-
        {{- include "pinfold.mayClaim" . | nindent 8 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.claims ? [] :
          (has(object.metadata.labels) ? [] : [JSONPatch{op: "add", path: "/metadata/labels", value: {}}]) +
          [JSONPatch{op: "add", path: "/metadata/labels/pinfold.dev~1claimant", value: "true"}]
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
{{- end }}
{{- end }}
