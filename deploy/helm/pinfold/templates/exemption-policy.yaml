{{- if .Values.admissionPolicy.create }}
{{- $name := printf "%s-tolerate-missing-plugins" (include "pinfold.name" .) }}
{{- $key := "pinfold.dev/tolerate-missing-plugins" -}}
# Bind this to the service accounts whose pods may start while a required NRI plugin is away.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
rules:
  - apiGroups: [pinfold.dev]
    resources: [exemptions]
    resourceNames: [tolerate-missing-plugins]
    verbs: [use]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # Whoever may create pods in these has every node already.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
    # NRI also reads the key with /pod or /container.NAME after it. A pod that has it already can still be updated.
    - name: sets-the-annotation
      expression: >-
        has(object.metadata.annotations) && object.metadata.annotations.exists(key,
          key.startsWith("{{ $key }}") &&
          (key == "{{ $key }}" || key.startsWith("{{ $key }}/")) &&
          (oldObject == null || oldObject.metadata.?annotations[?key] != object.metadata.?annotations[?key]))
  variables:
    - name: account
      expression: string(object.spec.?serviceAccountName.orValue("default"))
  validations:
    # A kubelet creates only the mirrors of its static pods. For the rest the pod's account decides, and not the
    # caller, who is usually a controller that creates everybody's pods.
    - expression: >-
        "system:nodes" in request.userInfo.?groups.orValue([]) ||
        authorizer.serviceAccount(request.namespace, variables.account).group("pinfold.dev").resource("exemptions")
          .namespace(request.namespace).name("tolerate-missing-plugins").check("use").allowed()
      reason: Forbidden
      messageExpression: >-
        "the annotation {{ $key }} is reserved; remove it, or have an admin run: kubectl create rolebinding " +
        "{{ $name }}-" + variables.account + " --clusterrole={{ $name }} --namespace=" + request.namespace +
        " --serviceaccount=" + request.namespace + ":" + variables.account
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
