{{- define "pinfold.mutating.cover" }}
{{- if eq .Values.admission.uncoveredClaims "raise" }}
- name: raise.pinfold.dev
  {{- include "pinfold.webhook" (dict "root" . "path" "/raise" "policy" "Ignore") | nindent 2 }}
  # Another webhook may add a claim or a sidecar.
  reinvocationPolicy: IfNeeded
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: has-claims
      expression: |-
        {{- include "pinfold.hasClaims" . | nindent 8 }}
{{- end }}
{{- end }}

{{- define "pinfold.validating.cover" }}
{{- if eq .Values.admission.uncoveredClaims "raise" }}
- name: resize.pinfold.dev
  {{- include "pinfold.webhook" (dict "root" . "path" "/resize" "policy" "Ignore") | nindent 2 }}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
  matchConditions:
    - name: has-claims
      expression: |-
        {{- include "pinfold.hasClaims" . | nindent 8 }}
{{- else if has .Values.admission.uncoveredClaims (list "warn" "deny") }}
- name: cover.pinfold.dev
  {{- include "pinfold.webhook" (dict "root" . "path" "/cover" "policy" "Ignore") | nindent 2 }}
  rules:
    {{- include "pinfold.workloadRules" . | nindent 4 }}
    - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
  matchConditions:
    - name: may-claim
      expression: |-
        {{- include "pinfold.mayClaim" . | nindent 8 }}
{{- end }}
{{- end }}

{{/* CEL: whether a pod has a claim, or an extended resource of ours. A mirror pod only shows what runs already. */}}
{{- define "pinfold.hasClaims" -}}
!object.metadata.?annotations[?"kubernetes.io/config.mirror"].hasValue() && (
  has(object.spec.resourceClaims) ||
  (object.spec.containers + object.spec.?initContainers.orValue([])).exists(one,
    one.?resources.?limits.orValue({}).exists(name,
      name.startsWith("pinfold.dev/") || name.startsWith("deviceclass.resource.kubernetes.io/"))))
{{- end }}
