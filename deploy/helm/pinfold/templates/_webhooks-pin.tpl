{{/* The API server calls these only for pods that are to be pinned, so no other pod depends on the controller. */}}
{{- define "pinfold.mutating.pin" }}
{{- if .Values.admission.pinPods }}
- name: annotated.pin.pinfold.dev
  {{- include "pinfold.webhook" (dict "root" . "path" "/pin" "policy" "Fail") | nindent 2 }}
  reinvocationPolicy: IfNeeded
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: not-a-mirror
      expression: '!object.metadata.?annotations[?"kubernetes.io/config.mirror"].hasValue()'
    - name: asks-or-is-a-copy
      expression: >-
        object.metadata.?annotations[?"pinfold.dev/cpus"].orValue("none") != "none" ||
        object.metadata.?labels[?"pinfold.dev/pinned"].hasValue()
- name: guaranteed.pin.pinfold.dev
  {{- include "pinfold.webhook" (dict "root" . "path" "/pin" "policy" "Fail" "labels" (dict "pinfold.dev/cpus" "auto")) | nindent 2 }}
  # A sidecar that another webhook adds can change the pod's class.
  reinvocationPolicy: IfNeeded
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: not-a-mirror
      expression: '!object.metadata.?annotations[?"kubernetes.io/config.mirror"].hasValue()'
    - name: not-annotated
      expression: '!object.metadata.?annotations[?"pinfold.dev/cpus"].hasValue()'
    - name: static-policy-would-pin
      expression: |-
        object.metadata.?labels[?"pinfold.dev/pinned"].hasValue() || [object].all(pod,
          {{- include "pinfold.staticPolicyPins" . | nindent 10 }})
{{- end }}
{{- end }}
