{{- if .Values.admission.pinPods }}
{{- $name := include "pinfold.name" . -}}
# These need no webhook, so they hold while the controller is away.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-annotations
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "pinfold.admittedNamespaces" (dict "root" .) | nindent 4 }}
    resourceRules:
      {{- include "pinfold.workloadRules" . | nindent 6 }}
  matchConditions:
    - name: annotated
      expression: >-
        {{ include "pinfold.podOf" "object" }}
        .?metadata.?annotations.orValue({}).exists(key, key in ["pinfold.dev/cpus", "pinfold.dev/memory"])
    - name: not-a-mirror
      expression: '!object.metadata.?annotations[?"kubernetes.io/config.mirror"].hasValue()'
    - name: new-or-changed
      expression: >-
        oldObject == null ||
        {{ include "pinfold.podOf" "object" }} !=
        {{ include "pinfold.podOf" "oldObject" }}
  variables:
    - name: pod
      expression: >-
        {{ include "pinfold.podOf" "object" }}
    - name: cpus
      expression: string(variables.pod.metadata.annotations[?"pinfold.dev/cpus"].orValue("none"))
    - name: memory
      expression: string(variables.pod.metadata.annotations[?"pinfold.dev/memory"].orValue("any"))
    - name: entries
      expression: 'variables.cpus in ["auto", "none"] ? [] : variables.cpus.split(",")'
    - name: malformed
      expression: variables.entries.filter(entry, !entry.matches("^ *[a-z0-9][-a-z0-9]{0,62}=[1-9][0-9]{0,3} *$"))
    - name: named
      expression: variables.entries.map(entry, entry.trim().split("=")[0])
    - name: containers
      expression: (variables.pod.spec.?initContainers.orValue([]) + variables.pod.spec.containers).map(one, string(one.name))
  validations:
    - expression: size(variables.malformed) == 0
      message: annotation pinfold.dev/cpus is malformed; write auto, none, or such as app=4,worker=2
      messageExpression: >-
        "annotation pinfold.dev/cpus has '" + variables.malformed[0] +
        "'; write auto, none, or containers with 1 to 9999 whole CPUs each, such as app=4,worker=2"
    - expression: variables.named.all(name, name in variables.containers)
      messageExpression: >-
        "annotation pinfold.dev/cpus names " + variables.named.filter(name, !(name in variables.containers))[0] +
        ", but the containers are " + variables.containers.join(", ")
    - expression: variables.named.all(name, variables.named.exists_one(other, other == name))
      message: annotation pinfold.dev/cpus names a container twice; keep one
    - expression: variables.memory in ["local", "any"]
      message: annotation pinfold.dev/memory is malformed; write local or any
      messageExpression: >-
        "annotation pinfold.dev/memory is '" + variables.memory + "'; write local or any"
    - expression: >-
        variables.memory != "local" || variables.pod.metadata.annotations[?"pinfold.dev/cpus"].hasValue() ||
        namespaceObject.metadata.?labels[?"pinfold.dev/cpus"].orValue("") == "auto"
      message: "annotation pinfold.dev/memory needs pinned CPUs to be local to; add the annotation pinfold.dev/cpus: auto"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-labels
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE, UPDATE]}
  validations:
    {{- range $key, $values := dict "pinfold.dev/cpus" (list "auto" "none") "pinfold.dev/memory" (list "local" "any") }}
    - expression: >-
        object.metadata.?labels[?{{ quote $key }}].orValue({{ first $values | quote }}) in {{ toJson $values }} ||
        oldObject != null && object.metadata.?labels[?{{ quote $key }}] == oldObject.metadata.?labels[?{{ quote $key }}]
      message: label {{ $key }} has an unknown value; write {{ join " or " $values }}
    {{- end }}
{{- range list "annotations" "labels" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-{{ . }}
  labels:
    {{- include "pinfold.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}-{{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
