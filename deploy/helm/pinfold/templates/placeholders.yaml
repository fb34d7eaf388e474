{{- if .Values.controller.enabled }}
{{- $name := printf "%s-placeholder" (include "pinfold.name" .) }}
{{- $controller := printf "%s-controller" (include "pinfold.name" .) }}
{{- $image := include "pinfold.image" . }}
{{- /* It needs no program but the shell: nothing ever comes from a new terminal. */}}
{{- $command := list "sh" "-c" "trap 'exit 0' TERM; read -r line </dev/ptmx" -}}
# The highest that is not critical. The kubelet would evict other pods to make room for a critical one.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
value: 1000000000
preemptionPolicy: Never
description: For the pods that hold what Pinfold keeps from other pods.
---
# The controller adds the node and the requests. This owns the pods, so they go with it.
apiVersion: v1
kind: PodTemplate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
    pinfold.dev/placeholder: template
template:
  metadata:
    labels:
      {{- merge (include "pinfold.selector" . | fromYaml) (dict "app.kubernetes.io/component" "placeholder") .Values.podLabels | toYaml | nindent 6 }}
    annotations:
      # To the cluster autoscaler it is then part of its node, and needs no place elsewhere.
      {{- merge (dict "cluster-autoscaler.kubernetes.io/daemonset-pod" "true" "cluster-autoscaler.kubernetes.io/safe-to-evict" "true") .Values.podAnnotations | toYaml | nindent 6 }}
  spec:
    priorityClassName: {{ $name }}
    # It takes no address, and does not wait for the network plugin.
    hostNetwork: true
    automountServiceAccountToken: false
    enableServiceLinks: false
    # Its room is free at once, and no drain waits for it, even on a node that does not answer.
    terminationGracePeriodSeconds: 0
    tolerations:
      - operator: Exists
    {{- with .Values.imagePullSecrets }}
    imagePullSecrets:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    containers:
      - name: placeholder
        image: {{ quote $image }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: {{ toJson $command }}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65534
          runAsGroup: 65534
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $controller }}
    namespace: {{ .Release.Namespace | quote }}
{{- if .Values.admissionPolicy.create }}
---
# Whoever may create any pod in this namespace has every node. RBAC cannot say "only such pods".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/resize], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $controller }}"
    - name: not-making-room
      expression: >-
        {{- print "!" (include "pinfold.room.judges" .) | nindent 8 }}
  variables:
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
  validations:
    - expression: >-
        [variables.after, variables.before].all(pod, pod == null || (
          pod.metadata.name.startsWith("{{ $name }}-") &&
          pod.metadata.?labels[?"pinfold.dev/placeholder"].hasValue() &&
          pod.metadata.?ownerReferences.orValue([]).map(owner, owner.kind + "/" + owner.name) == ["PodTemplate/{{ $name }}"]))
      reason: Forbidden
      message: Pinfold's controller may write no pods here but its placeholders
    # Besides the template's fields, these lists have what the API server and its own admission plugins add.
    - expression: >-
        request.operation != "CREATE" || [variables.after.spec].all(spec,
          spec.all(field, field in [
            "automountServiceAccountToken", "containers", "dnsPolicy", "enableServiceLinks", "hostNetwork",
            "imagePullSecrets", "nodeName", "nodeSelector", "preemptionPolicy", "priority", "priorityClassName",
            "restartPolicy", "schedulerName", "securityContext", "serviceAccount", "serviceAccountName",
            {{- if include "pinfold.preempts" . }}
            "activeDeadlineSeconds", "affinity",
            {{- end }}
            "terminationGracePeriodSeconds", "tolerations"]) &&
          spec.?automountServiceAccountToken.orValue(true) == false &&
          spec.?serviceAccountName.orValue("default") == "default" &&
          spec.?priorityClassName.orValue("") == "{{ $name }}" &&
          size(spec.?securityContext.orValue({})) == 0 &&
          size(spec.containers) == 1 && spec.containers.all(one,
            one.all(field, field in [
              "command", "env", "image", "imagePullPolicy", "name", "resizePolicy", "resources", "securityContext",
              "terminationMessagePath", "terminationMessagePolicy"]) &&
            one.?command.orValue([]) == {{ toJson $command }} &&
            one.?env.orValue([]).all(entry, entry.name.startsWith("KUBERNETES_") && !has(entry.valueFrom)) &&
            one.?terminationMessagePath.orValue("") == "/dev/termination-log" &&
            one.?securityContext.orValue({}).all(field, field in [
              "allowPrivilegeEscalation", "capabilities", "readOnlyRootFilesystem", "runAsGroup", "runAsNonRoot",
              "runAsUser", "seccompProfile"]) &&
            one.?securityContext.?runAsUser.orValue(0) == 65534 &&
            one.?securityContext.?allowPrivilegeEscalation.orValue(true) == false &&
            one.?securityContext.?seccompProfile.?type.orValue("") == "RuntimeDefault" &&
            one.?securityContext.?capabilities.?drop.orValue([]) == ["ALL"] &&
            !one.?securityContext.?capabilities.?add.hasValue()))
      reason: Forbidden
      message: a placeholder only waits, and has no volume, token or privilege; keep other admission from adding to it
    {{- if include "pinfold.preempts" . }}
    # A wider topology key would let one pod close a zone.
    - expression: >-
        variables.after == null || !has(variables.after.spec.affinity) || [variables.after.spec].all(spec,
          variables.after.metadata.?labels[?"pinfold.dev/placeholder"].orValue("") == "hold" &&
          has(spec.activeDeadlineSeconds) &&
          spec.affinity.all(kind, kind == "podAntiAffinity") &&
          spec.affinity.?podAntiAffinity.orValue({}).all(field, field == "requiredDuringSchedulingIgnoredDuringExecution") &&
          spec.affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue([]).all(term,
            term.topologyKey == "kubernetes.io/hostname"))
      reason: Forbidden
      message: a placeholder has no affinity, but for a hold, which repels pods from its own node until its deadline
    {{- end }}
    - expression: >-
        variables.after == null || variables.after.spec.containers.all(one,
          (one.image + "@").startsWith({{ printf "%s@" $image | quote }}) ||
          variables.before != null && one.image == variables.before.spec.containers[0].image)
      reason: Forbidden
      message: {{ printf "a placeholder runs %s; if admission renames images, give the chart the new name" $image | quote }}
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
{{- end }}
