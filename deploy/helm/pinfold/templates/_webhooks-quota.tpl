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
# A claim that was stored beyond the quota, by a race or while the controller was away, gets no device.
- name: allocations.quota.pinfold.dev
  {{- include "pinfold.webhook" (dict "root" . "path" "/allocation" "policy" "Fail" "labels" $enforced) | nindent 2 }}
  rules:
    - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims/status], operations: [UPDATE]}
  matchConditions:
    - name: allocates-our-devices
      expression: >-
        !oldObject.?status.?allocation.hasValue() &&
        object.?status.?allocation.?devices.?results.orValue([]).exists(one,
          one.driver in {{ include "pinfold.drivers" . }} && !one.?adminAccess.orValue(false))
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
