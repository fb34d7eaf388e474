{{- if include "pinfold.admits" . }}
{{- if not .Values.controller.enabled }}
{{- fail "admission is served by the controller; set controller.enabled=true, or turn off the values under admission" }}
{{- end }}
{{- $own := .Values.admission }}
{{- if eq (int $own.port) (int .Values.controller.port) }}
{{- fail "admission.port and controller.port are the same; change one" }}
{{- end }}
{{- if ne (empty $own.clientCA) (empty $own.clientName) }}
{{- fail "admission.clientCA and admission.clientName go together; set both or neither" }}
{{- end }}
{{- if and $own.callerCIDRs .Values.controller.hostNetwork }}
{{- fail "no NetworkPolicy holds on the host's network; turn off controller.hostNetwork, or use admission.clientCA in place of callerCIDRs" }}
{{- end }}
{{- $name := include "pinfold.admissionName" . }}
{{- $labels := include "pinfold.labels" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  selector:
    {{- include "pinfold.selector" . | nindent 4 }}
    app.kubernetes.io/component: controller
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# The controller fills it. Made here, so that the controller needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
{{- with $own.callerCIDRs }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "pinfold.selector" $ | nindent 6 }}
      app.kubernetes.io/component: controller
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ $.Values.controller.port }}}]
    - ports: [{port: {{ $own.port }}}]
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
{{- end }}
{{- if gt (int $own.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "pinfold.selector" . | nindent 6 }}
      app.kubernetes.io/component: controller
{{- end }}
{{- if $own.pinPods }}
---
# The API server calls these only for pods that are to be pinned, so no other pod depends on the controller.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
webhooks:
  - name: annotated.pin.pinfold.dev
    {{- include "pinfold.webhook" (dict "root" . "path" "/pin" "policy" "Fail") | nindent 4 }}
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
    {{- include "pinfold.webhook" (dict "root" . "path" "/pin" "policy" "Fail" "labels" (dict "pinfold.dev/cpus" "auto")) | nindent 4 }}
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
            {{- include "pinfold.staticPolicyPins" . | nindent 12 }})
{{- end }}
{{- if or $own.claimQuotas (ne $own.uncoveredClaims "ignore") }}
{{- $enforced := dict "pinfold.dev/quota" "enforced" }}
---
# Those that may see another driver's pods or claims let them pass while the controller is away.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
webhooks:
  {{- if ne $own.uncoveredClaims "ignore" }}
  - name: cover.pinfold.dev
    {{- include "pinfold.webhook" (dict "root" . "path" "/cover" "policy" "Ignore") | nindent 4 }}
    rules:
      {{- include "pinfold.workloadRules" . | nindent 6 }}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
    matchConditions:
      - name: may-claim
        expression: |-
          {{- include "pinfold.mayClaim" . | nindent 10 }}
  {{- end }}
  {{- if $own.claimQuotas }}
  - name: claims.quota.pinfold.dev
    {{- include "pinfold.webhook" (dict "root" . "path" "/quota" "policy" "Fail" "labels" $enforced) | nindent 4 }}
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims], operations: [CREATE]}
    matchConditions:
      - name: of-our-classes
        expression: |-
          {{- include "pinfold.claimIsOurs" . | nindent 10 }}
  - name: other-claims.quota.pinfold.dev
    {{- include "pinfold.webhook" (dict "root" . "path" "/quota" "policy" "Ignore" "labels" $enforced) | nindent 4 }}
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims, resourceclaimtemplates], operations: [CREATE]}
    matchConditions:
      - name: of-other-classes-or-a-template
        expression: |-
          request.kind.kind != "ResourceClaim" || !(
            {{- include "pinfold.claimIsOurs" . | nindent 12 }})
  - name: pods.quota.pinfold.dev
    {{- include "pinfold.webhook" (dict "root" . "path" "/quota" "policy" "Ignore" "labels" $enforced) | nindent 4 }}
    rules:
      {{- include "pinfold.workloadRules" . | nindent 6 }}
    matchConditions:
      - name: may-claim
        expression: |-
          {{- include "pinfold.mayClaim" . | nindent 10 }}
  {{- end }}
{{- end }}
{{- end }}
