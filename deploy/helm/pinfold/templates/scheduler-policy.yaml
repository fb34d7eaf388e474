{{- $partitioned := false }}
{{- range include "pinfold.pools" . | fromJson }}
  {{- /* A configuration file of the user's own may set the mode, and Helm cannot read it. */}}
  {{- if or (eq (toString .config.cpuDeviceMode) "partitioned") (regexMatch `partitioned|"--?config[="]` (toJson .extraArgs)) }}
    {{- $partitioned = true }}
  {{- end }}
{{- end }}
{{- /* A vendor's suffix, as in 1.36.2-gke.1, would sort before the release itself. */}}
{{- $release := regexFind "[0-9]+[.][0-9]+[.][0-9]+" .Capabilities.KubeVersion.Version }}
{{- if and $partitioned (semverCompare ">=1.35.0 <1.35.6 || >=1.36.0 <1.36.2" $release) }}
{{- $name := printf "%s-all-devices" (include "pinfold.name" .) }}
# This release's scheduler panics when allocationMode All meets a device that consumes counters.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims, resourceclaimtemplates]
        operations: [CREATE]
  variables:
    - name: spec
      expression: 'request.kind.kind == "ResourceClaim" ? dyn(object).spec : dyn(object).spec.spec'
  validations:
    - expression: >-
        variables.spec.?devices.?requests.orValue([]).all(one,
          (has(one.exactly) ? [one.exactly] : one.?firstAvailable.orValue([])).all(ask,
            ask.?allocationMode.orValue("") != "All" ||
            !ask.deviceClassName.matches("^dra[.]cpu(-(core|l3|numa|socket|p-core|e-core|isolated|quiet))?$")))
      message: >-
        allocationMode All on partitioned CPUs crashes the scheduler of Kubernetes {{ $release }};
        ask for a count or for one larger device, or upgrade to 1.35.6 or 1.36.2 and then run helm upgrade
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
