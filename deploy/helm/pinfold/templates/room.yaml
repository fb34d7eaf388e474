{{- $name := printf "%s-room" (include "pinfold.name" .) }}
{{- if not .Values.controller.enabled }}
# Helm writes this before the DaemonSets, and removes a controller only after them. A controller that
# finds it sets no scheduling gate, since nobody would lift it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-no-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
{{- else if .Values.admissionPolicy.create }}
# Making room uses the rights that the controller has for placeholders and for hand-back.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/resize, pods/status], operations: [UPDATE]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "pinfold.name" . }}-controller"
    - name: makes-room
      expression: >-
        {{- include "pinfold.room.judges" . | nindent 8 }}
  variables:
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
  validations:
    - expression: >-
        [variables.after, variables.before].all(one,
          one.metadata.all(field, field in ["managedFields", "annotations", "generation"] ||
            variables.after.metadata[?field] == variables.before.metadata[?field]) &&
          one.metadata.?annotations.orValue({}).all(key, key == "pinfold.dev/full-requests" ||
            variables.after.metadata.?annotations[?key] == variables.before.metadata.?annotations[?key]) &&
          one.status.all(field, field == "nominatedNodeName" ||
            variables.after.status[?field] == variables.before.status[?field]) &&
          one.spec.all(field, field == "schedulingGates" ||
            field == "containers" && request.?subResource.orValue("") == "resize" ||
            variables.after.spec[?field] == variables.before.spec[?field])) &&
        variables.after.spec.containers.map(one, [one.?resources.?limits, one.?resizePolicy]) ==
          variables.before.spec.containers.map(one, [one.?resources.?limits, one.?resizePolicy])
      reason: Forbidden
      message: of Pinfold's own pods, the controller may change only the requests, the gates and the nomination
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
{{- if and (include "pinfold.admits" .) (eq (include "pinfold.controllerReplicas" .) "1") (not .Values.controller.hostNetwork) }}
---
# A new controller that the old one has not seen has no gate, and could preempt. Its ReplicaSet must try again,
# but only for a while, since it may be the cure for the old one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-for-controller
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: apps/v1, kind: Deployment}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    objectSelector:
      matchLabels:
        {{- include "pinfold.selector" . | nindent 8 }}
        app.kubernetes.io/component: controller
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  # An API server keeps a stale Deployment if this policy was once removed. That one must not hold a pod for ever.
  matchConditions:
    - name: of-this-deployment
      expression: >-
        params.spec.replicas == 1 &&
        object.spec.containers.exists(one, one.?args.orValue([]) == params.spec.template.spec.containers[0].args)
  variables:
    - name: pods
      expression: params.status.?replicas.orValue(0)
    - name: rolloutIsYoung
      expression: >-
        params.metadata.generation != params.status.?observedGeneration.orValue(0) &&
        !params.status.?conditions.orValue([]).exists(one, one.type == "Progressing" && one.status == "False") ||
        variables.pods > params.status.?updatedReplicas.orValue(0) &&
        params.status.conditions.exists(one, one.type == "Progressing" &&
          timestamp(dyn(object.metadata).creationTimestamp) - timestamp(one.lastUpdateTime) < duration("30s"))
  validations:
    - expression: >-
        object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == "pinfold.dev/room") ||
        variables.pods == 0 || !variables.rolloutIsYoung
      reason: Forbidden
      message: the old controller has not answered to make room for this pod; it is admitted within a minute either way
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-for-controller
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-for-controller
  paramRef:
    name: {{ include "pinfold.name" . }}-controller
    namespace: {{ .Release.Namespace | quote }}
    parameterNotFoundAction: Allow
  validationActions: [Deny]
{{- end }}
{{- end }}
