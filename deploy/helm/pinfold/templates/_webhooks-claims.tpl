{{/* CEL: whether the opaque configs of the object that it is given have one for the given drivers. */}}
{{- define "pinfold.hasParameters" -}}
{{ .holder }}.?config.orValue([]).exists(one, one.?opaque.?driver.orValue("") in {{ toJson .drivers }})
{{- end }}

{{- define "pinfold.mutating.claims" }}
- name: guards.pinfold.dev
  {{- include "pinfold.webhook" (dict "root" . "path" "/guards" "policy" "Ignore") | nindent 2 }}
  rules:
    - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: has-parameters
      expression: >-
        {{ include "pinfold.hasParameters" (dict "holder" "object.spec.?devices" "drivers" (list "dra.cpu")) }}
    # Finalizers and labels change without a call.
    - name: new-or-applied-again
      expression: oldObject == null || object.spec.?devices.?requests != oldObject.spec.?devices.?requests
{{- end }}

{{- define "pinfold.validating.claims" }}
{{- $holder := `(request.kind.kind == "DeviceClass" ? dyn(object).?spec : request.kind.kind == "ResourceClaim" ? dyn(object).?spec.?devices : dyn(object).?spec.?spec.?devices)` }}
- name: parameters.pinfold.dev
  {{- include "pinfold.webhook" (dict "root" . "path" "/parameters" "policy" "Ignore") | nindent 2 }}
  rules:
    - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims, resourceclaimtemplates], operations: [CREATE]}
    - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [deviceclasses], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: has-parameters
      expression: >-
        {{ include "pinfold.hasParameters" (dict "holder" $holder "drivers" (list "dra.cpu" "dra.memory" "dra.cache")) }}
    - name: new-or-changed
      expression: oldObject == null || object.spec != oldObject.spec
{{- end }}
