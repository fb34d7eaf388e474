{{- $values := .Values }}
{{- $pins := false }}
{{- range include "pinfold.pools" . | fromJson }}{{ if not .config.rdtOnly }}{{ $pins = true }}{{ end }}{{ end }}
{{- if $pins }}
# A pod of its own, so that it stays when the agent's pod is deleted.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "pinfold.standbyName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "pinfold.selector" . | nindent 6 }}
      app.kubernetes.io/component: standby
  updateStrategy:
    {{- include "pinfold.rollout" . | nindent 4 }}
  template:
    metadata:
      labels:
        {{- merge (include "pinfold.labels" . | fromYaml) (dict "app.kubernetes.io/component" "standby") $values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "pinfold.dev/tolerate-missing-plugins" "true") $values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "pinfold.name" . }}
      automountServiceAccountToken: false
      # It uses no network, and so need not wait for the cluster's.
      hostNetwork: true
      enableServiceLinks: false
      # While CPUs are claimed, it waits so long for the next standby.
      terminationGracePeriodSeconds: 15
      {{- include "pinfold.onEveryNode" . | nindent 6 }}
      {{- include "pinfold.room.hold" (dict "root" . "component" "standby") | nindent 6 }}
      containers:
        - name: standby
          image: {{ include "pinfold.image" . | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          command: [pinfold-standby, --started-file=/dev/pinfold-started]
          startupProbe:
            {{- include "pinfold.startupProbe" . | nindent 12 }}
          # No CPU limit: every container start waits for its answer.
          resources:
            {{- toYaml (dig "resources" (dict "requests" (dict "cpu" "10m" "memory" "20Mi")) ($values.standby | default dict)) | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: nri, mountPath: /var/run/nri, readOnly: true}
            - {name: cdi, mountPath: /var/run/cdi, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
      volumes:
        - name: nri
          hostPath: {path: /var/run/nri, type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
{{- end }}
