{{- define "pinfold.mutating.cover" }}
{{- end }}

{{- define "pinfold.validating.cover" }}
{{- if has .Values.admission.uncoveredClaims (list "warn" "deny") }}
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
