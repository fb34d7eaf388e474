{{/* Not empty if the admin has asked for a webhook that nothing else can stand in for. */}}
{{- define "pinfold.gates" -}}
{{- with .Values.admission }}{{ if or .pinPods .claimQuotas (has .uncoveredClaims (list "warn" "deny")) }}yes{{ end }}{{ end }}
{{- end }}

{{/* Not empty if the controller serves any webhook. */}}
{{- define "pinfold.admits" -}}
{{- if or (include "pinfold.gates" .) (and .Values.controller.enabled (or (eq .Values.admission.uncoveredClaims "raise") (include "pinfold.foreignDrivers" .))) }}yes{{ end }}
{{- end }}

{{- define "pinfold.controllerReplicas" -}}
{{- if include "pinfold.gates" . }}{{ .Values.admission.replicas }}{{ else }}{{ .Values.controller.replicas }}{{ end }}
{{- end }}

{{/* Firewalls have been opened to 9443 for the webhooks that an admin asks for. On a host it is often taken. */}}
{{- define "pinfold.admissionPort" -}}
{{- .Values.admission.port | default (ternary 10474 9443 (and .Values.controller.hostNetwork (not (include "pinfold.gates" .)))) }}
{{- end }}

{{- define "pinfold.admissionName" -}}
{{ include "pinfold.name" . | trunc 53 | trimSuffix "-" }}-admission
{{- end }}

{{/* The namespaces that admission may touch. Takes the root, and the labels that they must have. */}}
{{- define "pinfold.admittedNamespaces" -}}
{{- $exempt := concat (list "kube-system" .root.Release.Namespace) .root.Values.admission.exemptNamespaces -}}
namespaceSelector:
  {{- with .labels }}
  matchLabels: {{ toJson . }}
  {{- end }}
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ uniq $exempt | toJson }}}
{{- end }}

{{/*
What all webhooks have. The controller fills in caBundle. Only a controller that hangs uses up the timeout,
until its readiness probe takes it out of the Service: without endpoints, a call fails at once.
*/}}
{{- define "pinfold.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
failurePolicy: {{ .policy }}
timeoutSeconds: {{ if and (eq .policy "Ignore") (has .path (list "/cover" "/quota")) }}3{{ else }}10{{ end }}
clientConfig:
  service:
    name: {{ include "pinfold.admissionName" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
    path: {{ .path }}
{{ include "pinfold.admittedNamespaces" . }}
{{- end }}

{{- define "pinfold.workloadRules" -}}
- {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
- {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
- {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
{{- end }}

{{/* CEL for the pod, or pod template, of the object that it is given. */}}
{{- define "pinfold.podOf" -}}
(request.kind.kind == "Pod" ? dyn({{ . }}) : request.kind.kind == "CronJob" ? dyn({{ . }}).spec.jobTemplate.spec.template : dyn({{ . }}).spec.template)
{{- end }}

{{/* CEL: whether `pod` has a container that the static policy would pin. */}}
{{- define "pinfold.staticPolicyPins" -}}
!pod.spec.?resources.?limits.hasValue() && [pod.spec.containers + pod.spec.?initContainers.orValue([])].all(everyone,
  everyone.all(one, ["cpu", "memory"].all(name,
    one.?resources.?limits[?name].hasValue() &&
    quantity(one.resources.?requests[?name].orValue(one.resources.limits[name])).compareTo(quantity(one.resources.limits[name])) == 0)) &&
  everyone.exists(one, quantity(one.resources.limits.cpu).isInteger()))
{{- end }}

{{/* CEL: whether the object's pods may get a claim. A mirror pod only shows what runs already. */}}
{{- define "pinfold.mayClaim" -}}
[{{ include "pinfold.podOf" "object" }}].all(pod,
  !pod.?metadata.?annotations[?"kubernetes.io/config.mirror"].hasValue() && (
  has(pod.spec.resourceClaims) ||
  {{- if .Values.admission.pinPods }}
  request.kind.kind != "Pod" && (
    pod.?metadata.?annotations[?"pinfold.dev/cpus"].hasValue() ||
    {{- include "pinfold.staticPolicyPins" . | nindent 4 }}) ||
  {{- end }}
  (pod.spec.containers + pod.spec.?initContainers.orValue([])).exists(one,
    one.?resources.?limits.orValue({}).exists(name,
      name.startsWith("pinfold.dev/") || name.startsWith("deviceclass.resource.kubernetes.io/")))))
{{- end }}

{{/* CEL: whether a claim names a class that is plainly ours. */}}
{{- define "pinfold.claimIsOurs" -}}
object.spec.?devices.?requests.orValue([]).exists(one,
  (has(one.exactly) ? [one.exactly] : one.?firstAvailable.orValue([])).exists(ask,
    ask.deviceClassName.matches("^dra[.](cpu|memory|hugepages|cache)($|[-.])")))
{{- end }}
