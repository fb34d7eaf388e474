{{/*
A hook's Job, with an account and rights that last as long as it runs. Takes the root, and
  name, events: of the hook
  weight: its Job's place among those of one event, 1 by default
  args: for `pinfold`
  rules: by the kind of role
  file: text for /etc/pinfold/hook.json, if any
*/}}
{{- define "pinfold.hook" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $namespace := $root.Release.Namespace }}
{{- /* A Job's name becomes a label. */}}
{{- $name := printf "%s-%s" (include "pinfold.name" $root | trunc 50 | trimSuffix "-") .name }}
{{- $labels := merge (include "pinfold.labels" $root | fromYaml) (dict "app.kubernetes.io/component" "hook") }}
{{- /* If the Job fails, Helm also deletes the hooks before it, which have succeeded. */}}
{{- $hook := dict "helm.sh/hook" .events "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $clustered := dict "name" $name "labels" $labels "annotations" $hook }}
{{- $namespaced := merge (dict "namespace" $namespace) $clustered }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $namespaced | nindent 2 }}
{{- range $kind, $rules := .rules }}
{{- $metadata := ternary $namespaced $clustered (eq $kind "Role") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $namespace }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
  annotations:
    {{- toYaml $hook | nindent 4 }}
    helm.sh/hook-weight: {{ .weight | default 1 | quote }}
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 0
  # Twice Helm's timeout. One that could not start must not do so days later, under another release.
  activeDeadlineSeconds: 600
  # One that fails stays for a while, since older Helms do not print its log.
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- merge (deepCopy $labels) $values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* It must start even if the runtime requires an agent that is broken. */}}
        {{- $annotations := dict "pinfold.dev/tolerate-missing-plugins" "true" }}
        {{- with .file }}{{ $_ := set $annotations "pinfold.dev/file" . }}{{ end }}
        {{- merge $annotations $values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      enableServiceLinks: false
      {{- /* Where the controller runs, if it does: the agents also tolerate a node that is down. */}}
      {{- if $values.controller.enabled }}
      {{- merge (pick $values.controller "hostNetwork" "priorityClassName" "nodeSelector" "tolerations") (pick $values "imagePullSecrets") | toYaml | nindent 6 }}
      {{- else }}
      hostNetwork: true
      {{- include "pinfold.onEveryNode" $root | nindent 6 }}
      {{- end }}
      {{- if .file }}
      volumes:
        - name: file
          downwardAPI:
            items:
              - {path: hook.json, fieldRef: {fieldPath: "metadata.annotations['pinfold.dev/file']"}}
      {{- end }}
      containers:
        - name: {{ .name }}
          image: {{ include "pinfold.image" $root | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          args: {{ toJson .args }}
          {{- with include "pinfold.apiServerEnv" $root }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          {{- if .file }}
          volumeMounts:
            - {name: file, mountPath: /etc/pinfold, readOnly: true}
          {{- end }}
          # It is critical, so on a full node the scheduler would preempt a workload for any request.
          resources:
            {{- merge (dict "requests" (dict "cpu" "0" "memory" "0")) (pick ($values.controller.resources | default dict) "limits") | toYaml | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
{{- end }}
