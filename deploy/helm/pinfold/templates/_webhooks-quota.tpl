{{/* Those that may see another driver's pods or claims let them pass while the controller is away. */}}
{{- define "pinfold.validating.quota" }}
{{- if .Values.admission.claimQuotas }}
{{- $enforced := dict "pinfold.dev/quota" "enforced" }}
- name: claims.quota.pinfold.dev
  {{- include "pinfold.webhook" (dict "root" . "path" "/quota" "policy" "Fail" "labels" $enforced) | nindent 2 }}
  rules:
    - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims], operations: [CREATE]}
  matchConditions:
    - name: of-our-classes
      expression: |-
        {{- include "pinfold.claimIsOurs" . | nindent 8 }}
- name: other-claims.quota.pinfold.dev
  {{- include "pinfold.webhook" (dict "root" . "path" "/quota" "policy" "Ignore" "labels" $enforced) | nindent 2 }}
  rules:
    - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims, resourceclaimtemplates], operations: [CREATE]}
  matchConditions:
    - name: of-other-classes-or-a-template
      expression: |-
        request.kind.kind != "ResourceClaim" || !(
          {{- include "pinfold.claimIsOurs" . | nindent 10 }})
- name: pods.quota.pinfold.dev
  {{- include "pinfold.webhook" (dict "root" . "path" "/quota" "policy" "Ignore" "labels" $enforced) | nindent 2 }}
  rules:
    {{- include "pinfold.workloadRules" . | nindent 4 }}
  matchConditions:
    - name: may-claim
      expression: |-
        {{- include "pinfold.mayClaim" . | nindent 8 }}
{{- end }}
{{- end }}
