{{- if .Values.admissionPolicy.create }}
{{- $name := printf "%s-own-node" (include "pinfold.name" .) }}
{{- $names := printf "%s-own-names" (include "pinfold.name" .) -}}
# RBAC cannot say "only on your own node". The token of a pod names its node, so this can.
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
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims/status]
        operations: [UPDATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [events]
        operations: [CREATE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "pinfold.name" . }}"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: resource
      expression: request.resource.resource
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
  validations:
    - expression: variables.node != ""
      reason: Forbidden
      message: this token names no node; only the token of an agent's pod may write
    # The pool too: the scheduler joins slices by pool name, whatever their node.
    - expression: >-
        variables.resource != "resourceslices" ||
        [variables.after, variables.before].all(slice, slice == null || (
          slice.spec.?nodeName.orValue("") == variables.node &&
          slice.spec.pool.name == variables.node &&
          slice.spec.driver in {{ include "pinfold.drivers" . }}))
      reason: Forbidden
      messageExpression: '"the agent of " + variables.node + " may write only Pinfold''s ResourceSlices of that node"'
    - expression: >-
        variables.resource != "nodes" || (
          variables.after.metadata.name == variables.node &&
          variables.after.spec.?taints.orValue([]) ==
            variables.before.spec.?taints.orValue([]).filter(taint, taint.key != {{ quote .Values.startupTaint }}) &&
          [variables.after, variables.before].all(one,
            one.spec.all(field, field == "taints" ||
              variables.after.spec[?field] == variables.before.spec[?field]) &&
            {{- if include "pinfold.rdt" . }}
            one.metadata.?labels.orValue({}).all(key, key in ["RDT", "HWDRC"] ||
              variables.after.metadata.?labels[?key] == variables.before.metadata.?labels[?key]) &&
            one.metadata.all(field, field in ["managedFields", "labels"] ||
            {{- else }}
            one.metadata.all(field, field == "managedFields" ||
            {{- end }}
              variables.after.metadata[?field] == variables.before.metadata[?field])))
      reason: Forbidden
      messageExpression: '"the agent of " + variables.node + " may only remove the start-up taint from that node{{ if include "pinfold.rdt" . }}, and set its labels RDT and HWDRC{{ end }}"'
    - expression: >-
        variables.resource != "resourceclaims" || (
          variables.after.status.?allocation == variables.before.status.?allocation &&
          variables.after.status.?reservedFor == variables.before.status.?reservedFor &&
          variables.after.status.?devices.orValue([]).filter(device,
            device.pool != variables.node || !(device.driver in {{ include "pinfold.drivers" . }})) ==
          variables.before.status.?devices.orValue([]).filter(device,
            device.pool != variables.node || !(device.driver in {{ include "pinfold.drivers" . }})))
      reason: Forbidden
      messageExpression: '"the agent of " + variables.node + " may report only on Pinfold''s devices of that node"'
    - expression: >-
        variables.resource != "events" || (
          variables.after.?source.?host.orValue("") == variables.node &&
          variables.after.?source.?component.orValue("") == "pinfold" &&
          variables.after.?reportingInstance.orValue("") == variables.node &&
          variables.after.?reportingComponent.orValue("") == "pinfold")
      reason: Forbidden
      messageExpression: '"the agent of " + variables.node + " may report events only as pinfold on that node"'
---
# Whoever has a node has its kubelet's credentials too, which Kubernetes holds only to spec.nodeName.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $names }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceslices], operations: [CREATE]}
  matchConditions:
    - name: from-a-node
      expression: >-
        "system:nodes" in request.userInfo.?groups.orValue([]) ||
        request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "pinfold.name" . }}"
  variables:
    - name: node
      expression: string(object.spec.?nodeName.orValue(""))
    - name: name
      expression: string(object.metadata.name)
    - name: own
      expression: string(object.spec.driver) + "-" + variables.node
  validations:
    - expression: >-
        !("system:nodes" in request.userInfo.?groups.orValue([])) ||
        !(object.spec.driver in {{ include "pinfold.drivers" . }}) || object.spec.pool.name == variables.node
      reason: Forbidden
      message: a node's slices of Pinfold's drivers must be in the pool that is named after it
    # An agent cannot publish while its slice's name is taken. A name that would be too long ends in a hash.
    - expression: >-
        !variables.name.matches("^[0-9a-f]{5}-dra[.](cpu|memory|cache)-") ||
        object.spec.driver in {{ include "pinfold.drivers" . }} && (
        variables.name.substring(6) == variables.own ||
        size(variables.name) > 230 && variables.own.startsWith(variables.name.substring(6, size(variables.name) - 17)))
      reason: Forbidden
      messageExpression: '"the name " + variables.name + " belongs to another node or driver"'
{{- range list $name $names }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels:
    {{- include "pinfold.labels" $ | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
