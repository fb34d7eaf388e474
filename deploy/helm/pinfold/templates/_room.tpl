{{- define "pinfold.room.components" -}}
["agent", "standby", "controller"]
{{- end }}

{{/* CEL: whether the request changes a pod of this release's agent, standby or controller. */}}
{{- define "pinfold.room.isOurs" -}}
(request.operation == "UPDATE" && request.namespace == {{ quote .Release.Namespace }} &&
  oldObject.metadata.?labels[?"app.kubernetes.io/name"].orValue("") == "pinfold" &&
  oldObject.metadata.?labels[?"app.kubernetes.io/instance"].orValue("") == {{ quote .Release.Name }} &&
  oldObject.metadata.?labels[?"app.kubernetes.io/component"].orValue("") in {{ include "pinfold.room.components" . }})
{{- end }}

{{/* CEL: whether the request is for the policy in room.yaml to judge, and not for the controller's other two. */}}
{{- define "pinfold.room.judges" -}}
({{ include "pinfold.room.isOurs" . }} &&
  (request.?subResource.orValue("") != "" ||
    oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == "pinfold.dev/room")))
{{- end }}

{{/*
Holds a pod that the webhook has not seen off a node that has another of its component. No preemption could satisfy
that, so the scheduler tries none. A daemon's pod has one domain, and with fewer than minDomains the skew is its count.
*/}}
{{- define "pinfold.room.hold" -}}
{{- if and (include "pinfold.admits" .root) (not .root.Values.retire) -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    minDomains: 2
    whenUnsatisfiable: DoNotSchedule
    labelSelector:
      matchLabels:
        {{- include "pinfold.selector" .root | nindent 8 }}
        app.kubernetes.io/component: {{ .component }}
{{- end }}
{{- end }}

{{- define "pinfold.mutating.room" }}
- name: room.pinfold.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 5
  clientConfig:
    service:
      name: {{ include "pinfold.admissionName" . }}
      namespace: {{ .Release.Namespace | quote }}
      path: /room
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
  objectSelector:
    matchLabels:
      {{- include "pinfold.selector" . | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: {{ include "pinfold.room.components" . }}}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
{{- end }}
