{{- /*
Raises the plain cases inside the API server, so also while the controller is away. It never goes beyond what the
webhook would do, and the webhook does the rest. It cannot see slices, so it leaves hugepages alone, and stays
away from clusters whose nodes may count claims themselves.
*/}}
{{- $mapped := false }}
{{- range include "pinfold.pools" . | fromJson }}
  {{- /* A configuration file of the user's own may ask for the mapping, and Helm cannot read it. */}}
  {{- if or .config.publishNodeAllocatableResourceMapping (regexMatch `node-allocatable-resource-mapping|"--?config[="]` (toJson .extraArgs)) }}
    {{- $mapped = true }}
  {{- end }}
{{- end }}
{{- $api := "admissionregistration.k8s.io/v1" }}
{{- if and (eq .Values.admission.uncoveredClaims "raise") (not $mapped) (.Capabilities.APIVersions.Has (print $api "/MutatingAdmissionPolicy")) }}
{{- $name := printf "%s-raise" (include "pinfold.name" .) }}
{{- $labels := include "pinfold.labels" . }}
{{- $namespaces := include "pinfold.admittedNamespaces" (dict "root" .) }}
{{- $cpuClasses := "^dra[.]cpu(-(single|group|core|l3|numa|socket|p-core|e-core|isolated|quiet))?$" }}
{{- /*
Once the last policy on a kind of parameter is deleted, an API server never refreshes its cache of those again
until it restarts. So each new binding has a mark of its own, which no template in such a cache can have.
*/}}
{{- $mark := "true" }}
{{- with lookup $api "MutatingAdmissionPolicyBinding" "" $name }}
  {{- $mark = get .spec.paramRef.selector.matchLabels "pinfold.dev/raises" }}
{{- else }}
  {{- if lookup "v1" "Namespace" "" "kube-system" }}{{ $mark = randAlphaNum 8 | lower }}{{ end }}
{{- end }}
# The API server evaluates a policy once for each parameter, whatever the pod. So only the templates that can
# matter are parameters, and not those that a program makes, which can be hundreds.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}-templates
  labels:
    {{- $labels | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaimtemplates], operations: [CREATE, UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: pinfold.dev/pinned, operator: DoesNotExist}
    {{- $namespaces | nindent 4 }}
  matchConditions:
    - name: unmarked
      expression: '!(object.metadata.?labels[?"pinfold.dev/raises"].orValue("") in ["false", {{ quote $mark }}])'
    - name: not-made-by-a-program
      expression: '!has(object.metadata.ownerReferences) && !has(object.metadata.generateName)'
    - name: of-cpus-or-memory
      expression: >-
        object.spec.spec.?devices.?requests.orValue([]).exists(one, has(one.exactly) && (
          one.exactly.deviceClassName == "dra.memory" || one.exactly.deviceClassName.matches({{ quote $cpuClasses }})))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.metadata.labels) ? [] : [JSONPatch{op: "add", path: "/metadata/labels", value: {}}]) +
          [JSONPatch{op: "add", path: "/metadata/labels/pinfold.dev~1raises", value: {{ quote $mark }}}]
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  paramKind: {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    {{- $namespaces | nindent 4 }}
  matchConditions:
    # One condition, since the server evaluates all of them, and a pod without claims should cost only the first test.
    - name: one-container-uses-the-template
      expression: >-
        has(object.spec.resourceClaims) &&
        object.spec.resourceClaims.exists(one, one.?resourceClaimTemplateName.orValue("") == params.metadata.name) &&
        object.spec.containers.exists_one(one, one.?resources.?claims.hasValue()) &&
        !object.spec.?initContainers.orValue([]).exists(one, one.?resources.?claims.hasValue()) &&
        !(object.spec.containers + object.spec.?initContainers.orValue([])).exists(one,
          one.?resources.?limits.orValue({}).exists(name, name.contains("/"))) &&
        !has(object.spec.resources) && !has(object.spec.schedulingGroup) &&
        object.spec.?os.?name.orValue("") != "windows" &&
        !object.metadata.?annotations[?"pinfold.dev/cpus"].hasValue()
  variables:
    - name: index
      expression: >-
        lists.range(size(object.spec.containers)).filter(index,
          object.spec.containers[index].?resources.?claims.hasValue())[0]
    - name: holder
      expression: object.spec.containers[variables.index]
    - name: uses
      expression: >-
        size(object.spec.resourceClaims.filter(one,
          one.?resourceClaimTemplateName.orValue("") == params.metadata.name &&
          variables.holder.resources.claims.exists(use, use.name == one.name && !has(use.request))))
    - name: asks
      expression: >-
        params.spec.spec.devices.requests.filter(one, has(one.exactly)).map(one, one.exactly).filter(ask,
          ask.allocationMode == "ExactCount" && !ask.?adminAccess.orValue(false))
    - name: cpus
      expression: >-
        variables.asks.filter(ask, ask.deviceClassName.matches({{ quote $cpuClasses }})).map(ask,
          int(ask.count) * [quantity(ask.?capacity.?requests[?"dra.cpu/cpu"].orValue("1"))].map(each,
            each.isInteger() ? each.asInteger() : 1)[0])
    - name: mebibytes
      expression: >-
        variables.asks.filter(ask, ask.deviceClassName == "dra.memory").map(ask,
          int(ask.count) * [quantity(ask.?capacity.?requests[?"size"].orValue("0"))].map(each,
            each.isInteger() ? (each.asInteger() + 1048575) / 1048576 : 0)[0])
    # Each evaluation sees one template, so their sum so far is kept on the pod.
    - name: tally
      expression: object.metadata.?annotations[?"pinfold.dev/tally"].orValue("0,0").split(",").map(one, int(one))
    - name: claimed
      expression: >-
        [variables.cpus, variables.mebibytes].transformList(index, amounts,
          variables.tally[index] + variables.uses * ([0] + amounts.filter(one, 0 < one && one <= 1073741824)).sum())
    - name: wanted
      expression: '{"cpu": string(variables.claimed[0]), "memory": string(variables.claimed[1]) + "Mi"}'
    # A LimitRange, which cannot be read from here, might refuse a higher limit, or requests beyond the pod's limits.
    - name: raised
      expression: >-
        ["cpu", "memory"].filter(name, [quantity(variables.wanted[name])].all(wanted,
          wanted.isGreaterThan(quantity(variables.holder.resources.?requests[?name].orValue("0"))) &&
          object.spec.?initContainers.orValue([]).all(one,
            has(one.restartPolicy) || wanted.isGreaterThan(quantity(one.?resources.?requests[?name].orValue("0")))) &&
          (variables.holder.resources.?limits[?name].hasValue()
            ? !wanted.isGreaterThan(quantity(variables.holder.resources.limits[name])) &&
              (object.spec.containers + object.spec.?initContainers.orValue([])).all(one,
                one.?resources.?limits[?name].hasValue())
            : !(object.spec.containers + object.spec.?initContainers.orValue([])).exists(one,
                one.?resources.?limits[?name].hasValue()))))
    - name: told
      expression: >-
        (object.metadata.?annotations[?"pinfold.dev/raised"].orValue("").split(",") +
          variables.raised.map(name, string(variables.holder.name) + "/" + name)).filter(one, one != "").distinct().join(",")
    - name: requests
      expression: '"/spec/containers/" + string(variables.index) + "/resources/requests"'
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: "add", path: "/metadata/annotations", value: {}}]) +
          (has(variables.holder.resources.requests) ? [] : [JSONPatch{op: "add", path: variables.requests, value: {}}]) +
          variables.raised.map(name, JSONPatch{op: "add", path: variables.requests + "/" + name, value: variables.wanted[name]}) +
          (size(variables.raised) == 0 ? [] : [
            JSONPatch{op: "add", path: "/metadata/annotations/pinfold.dev~1raised", value: variables.told}]) +
          (size(object.spec.resourceClaims) == 1 ? [] : [
            JSONPatch{op: "add", path: "/metadata/annotations/pinfold.dev~1tally",
              value: variables.claimed.map(one, string(one)).join(",")}])
---
# Policies run in any order. If this one comes too early, the server runs it again.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}-tally
  labels:
    {{- $labels | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    {{- $namespaces | nindent 4 }}
  matchConditions:
    - name: has-several-claims
      expression: size(object.spec.?resourceClaims.orValue([])) > 1
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.metadata.?annotations[?"pinfold.dev/tally"].hasValue()
            ? [JSONPatch{op: "remove", path: "/metadata/annotations/pinfold.dev~1tally"}] : []
{{- range list "-templates" "" "-tally" }}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}{{ . }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: {{ $name }}{{ . }}
  {{- if not . }}
  paramRef:
    selector:
      matchLabels: {pinfold.dev/raises: {{ quote $mark }}}
    parameterNotFoundAction: Allow
  {{- end }}
{{- end }}
{{- end }}
