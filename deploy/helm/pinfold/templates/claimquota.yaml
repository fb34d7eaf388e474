{{- if .Values.admission.claimQuotas }}
{{- $name := printf "%s-quotas" (include "pinfold.name" .) }}
{{- $exempt := concat (list "kube-system" .Release.Namespace) .Values.admission.exemptNamespaces | uniq -}}
# Not in crds/, which Helm installs whatever the values say, and never on an upgrade.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: claimquotas.pinfold.dev
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: pinfold.dev
  scope: Namespaced
  names: {kind: ClaimQuota, listKind: ClaimQuotaList, plural: claimquotas, singular: claimquota}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Used, type: string, jsonPath: .status.used}
        - {name: Hard, type: string, jsonPath: .spec.hard}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Limits the CPUs, memory, hugepages and cache ways that a namespace's claims take.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [hard]
              properties:
                hard:
                  description: The most of each resource. One that is left out has no limit.
                  type: object
                  maxProperties: 16
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    minimum: 0
                    pattern: '^[0-9]{1,19}((\.[0-9]{1,9})?([KMGTPE]i|[kMGTPE]))?$'
                  x-kubernetes-validations:
                    - rule: >-
                        self.all(name, name in ["cpu", "memory", "cache-ways", "hugepages-2Mi", "hugepages-1Gi",
                        "hugepages-64Ki", "hugepages-32Mi", "hugepages-512Mi", "hugepages-16Gi"])
                      message: unknown resource; write cpu, memory, cache-ways, or a page size such as hugepages-2Mi
            status:
              type: object
              properties:
                state:
                  description: Enforced, or NamespaceNotLabelled once the label pinfold.dev/quota is removed.
                  type: string
                observedGeneration: {type: integer, format: int64}
                used:
                  description: What the namespace's claims take.
                  type: object
                  additionalProperties: {type: string}
                reserved:
                  description: Deprecated, and always empty. Only claims that are stored count.
                  type: array
                  items:
                    type: object
                    required: [uid, name]
                    properties:
                      uid: {type: string}
                      name: {type: string}
                      amounts:
                        type: object
                        additionalProperties: {type: string}
---
# The controller's replicas note here which claims they have just admitted.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "pinfold.admissionName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
---
# A namespace's users may see its quotas, and not change them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [pinfold.dev]
    resources: [claimquotas]
    verbs: [get, list, watch]
---
# The label keeps other namespaces' claims from depending on the controller. Without it a quota would be idle.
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
      - {apiGroups: [pinfold.dev], apiVersions: [v1alpha1], resources: [claimquotas], operations: [CREATE]}
  validations:
    - expression: '!(request.namespace in {{ toJson $exempt }})'
      messageExpression: '"namespace " + request.namespace + " is exempt from admission, so no quota can hold there; use another"'
    - expression: namespaceObject.metadata.?labels[?"pinfold.dev/quota"].orValue("") == "enforced"
      messageExpression: >-
        "a ClaimQuota holds only in a labelled namespace; first run: kubectl label namespace " +
        request.namespace + " pinfold.dev/quota=enforced"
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
