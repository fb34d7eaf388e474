{{/* The other drivers whose slices are patched, in JSON, or nothing. --reuse-values may bring no such key. */}}
{{- define "pinfold.foreignDrivers" -}}
{{- with (.Values.patches).foreignDrivers }}{{ toJson . }}{{ end }}
{{- end }}

{{- define "pinfold.foreignName" -}}
{{ include "pinfold.name" . }}-foreign-drivers
{{- end }}

{{/*
CEL: whether the slice that it is given is the controller's to change. A driver that has left the list still
sends back what was patched, until it has been answered with its own values.
*/}}
{{- define "pinfold.foreign.reaches" -}}
({{ .slice }}.spec.driver in {{ include "pinfold.foreignDrivers" .root }} ||
  !({{ .slice }}.spec.driver in {{ include "pinfold.drivers" .root }}) &&
  {{ .slice }}.spec.?devices.orValue([]).exists(one, one.?attributes[?"original.pinfold.dev/part0"].hasValue()))
{{- end }}

{{- define "pinfold.mutating.foreign" }}
{{- if include "pinfold.foreignDrivers" . }}
- name: slices.pinfold.dev
  {{- include "pinfold.webhook" (dict "root" . "path" "/slices" "policy" "Ignore") | nindent 2 }}
  rules:
    - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceslices], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: listed-or-patched
      expression: >-
        {{- include "pinfold.foreign.reaches" (dict "root" . "slice" "object") | nindent 8 }}
    # Another replica may not have heard of the patch that the leader writes.
    - name: not-from-the-controller
      expression: request.userInfo.username != "system:serviceaccount:{{ .Release.Namespace }}:{{ include "pinfold.name" . }}-controller"
{{- end }}
{{- end }}
