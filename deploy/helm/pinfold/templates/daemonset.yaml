{{- $values := .Values }}
{{- range $poolName, $pool := include "pinfold.pools" . | fromJson }}
{{- $kubelet := clean $pool.kubeletRootDir }}
{{- $rdt := include "pinfold.poolRdt" $pool }}
{{- $claims := not $pool.config.rdtOnly }}
{{- $memory := ne (toString $pool.config.offerMemory) "false" }}
{{- $quiet := $pool.config.quietCPUs }}
{{- $quietMounts := include "pinfold.quietMounts" $pool | fromYaml }}
{{- include "pinfold.checkRdt" $pool }}
{{- if and $pool.setupRuntime.requirePlugin (not $pool.setupRuntime.enabled) }}
{{- fail (printf "pool %s: setupRuntime.requirePlugin needs setupRuntime.enabled" $poolName) }}
{{- end }}
{{- /* The probes, `map` and `doctor` go to the port that the chart knows. */}}
{{- range regexFindAll "--bind-address[= ]\\S+" (join " " $pool.extraArgs) -1 }}
{{- if not (hasSuffix (printf ":%d" (int $pool.port)) .) }}
{{- fail (printf "pool %s: extraArgs has %s, but port is %d; set port, and drop the flag" $poolName . (int $pool.port)) }}
{{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $pool.name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "pinfold.labels" $ | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "pinfold.selector" $ | nindent 6 }}
      pinfold.dev/pool: {{ $poolName | quote }}
  updateStrategy:
    {{- include "pinfold.rollout" $ | nindent 4 }}
  template:
    metadata:
      labels:
        {{- $own := include "pinfold.labels" $ | fromYaml }}
        {{- merge $own (dict "app.kubernetes.io/component" "agent" "pinfold.dev/pool" $poolName) $values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* Always: the pod that turns requirePlugin off starts while the runtime still requires the plugin. */}}
        {{- $annotations := dict "pinfold.dev/tolerate-missing-plugins" "true" "kubectl.kubernetes.io/default-container" "agent" "pinfold.dev/port" (toString $pool.port) }}
        {{- if $pool.config }}
        {{- $_ := set $annotations "checksum/config" (include "pinfold.config" $pool | sha256sum) }}
        {{- end }}
        {{- merge $annotations $values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "pinfold.name" $ }}
      hostNetwork: true
      {{- /* resctrl takes thread ids as their writer sees them, and quiet CPUs move the host's. */}}
      {{- if or $pool.setupRuntime.enabled $rdt $quiet }}
      hostPID: true
      {{- end }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      {{- include "pinfold.onEveryNode" $ | nindent 6 }}
      {{- include "pinfold.room.hold" (dict "root" $ "component" "agent") | nindent 6 }}
      {{- with $pool.nodes }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  {{- list . | toYaml | nindent 18 }}
      {{- end }}
      {{- with $pool.setupRuntime }}
      {{- if .enabled }}
      initContainers:
        - name: setup-runtime
          image: {{ include "pinfold.image" $ | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          args:
            - setup-runtime
            - --host-root=/host
            {{- if and .requirePlugin (not $values.retire) }}
            - --require-plugin
            {{- end }}
            {{- with .containerdConfig }}
            - {{ printf "--containerd-config=%s" . | quote }}
            {{- end }}
            {{- with .restartCommand }}
            - {{ printf "--restart-command=%s" . | quote }}
            {{- end }}
          # No limits: the containerd that checks the new configuration runs in this container's cgroup.
          # It has the pod's share. Requests of its own could not be shrunk to make room for the next agent.
          resources:
            requests: {cpu: "0", memory: "0"}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            privileged: true
            runAsUser: 0
          volumeMounts:
            - {name: host, mountPath: /host}
      {{- end }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "pinfold.image" $ | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          args:
            - agent
            - --hostname-override=$(NODE_NAME)
            - --bind-address=:{{ $pool.port }}
            - {{ printf "--kubelet-root-dir=%s" $kubelet | quote }}
            - --v={{ $pool.logLevel }}
            - --rollout-generation=$(GENERATION)
            - --started-file=/dev/pinfold-started
            {{- if $pool.config }}
            - --config=/etc/pinfold/config.yaml
            {{- end }}
            {{- if $pool.exposePCIeRoots }}
            - --expose-pcie-roots
            {{- end }}
            {{- if $rdt }}
            - {{ printf "--resctrl-dir=/host/fs/%s" (base $values.resctrlDir) | quote }}
            {{- end }}
            {{- if $quiet }}
            - --quiet-root=/host
            {{- end }}
            {{- with $values.startupTaint }}
            - --startup-taint={{ . }}
            {{- end }}
            {{- if $values.retire }}
            - --retire
            {{- end }}
            {{- range $pool.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: GENERATION
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['pod-template-generation']"}
            {{- with include "pinfold.apiServerEnv" $ }}
            {{- . | nindent 12 }}
            {{- end }}
          # No `ports`: on the node's network, the scheduler would keep the next agent's pod from the node.
          startupProbe:
            {{- include "pinfold.startupProbe" $ | nindent 12 }}
          livenessProbe:
            httpGet: {path: /livez, port: {{ $pool.port }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $pool.port }}}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 5
          resources:
            {{- toYaml $pool.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Root owns the sockets and cgroup files, so it needs no capability to use them.
            runAsUser: 0
            {{- if or $pool.config.hwdrc $pool.config.mountResctrl }}
            # For the MSR devices, or for a mount that reaches the host.
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            {{- end }}
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- /* Groups are made in the roots of resctrl and of the cgroups, whose mode is 0555. */}}
              {{- $needed := ternary (list "DAC_OVERRIDE") list (ne $rdt "") }}
              {{- if $quiet }}{{ $needed = list "DAC_OVERRIDE" "SYS_NICE" }}{{ end }}
              {{- with concat ($values.addCapabilities | default list) $needed | uniq }}
              add: {{ toJson . }}
              {{- end }}
            seccompProfile: {type: RuntimeDefault}
            # SELinux keeps the ordinary container type from the host's sockets and cgroups.
            seLinuxOptions: {type: spc_t}
            {{- if or $pool.config.hugepagesOnDemand $rdt }}
            # The default profile forbids writes to /sys outside the cgroups.
            appArmorProfile: {type: Unconfined}
            {{- end }}
          volumeMounts:
            {{- if $claims }}
            # Not the folder above: storage drivers have their sockets and the pods' volumes in it.
            {{- range include "pinfold.drivers" $ | fromJsonArray }}
            - {name: {{ replace "." "-" . }}, mountPath: {{ printf "%s/plugins/%s" $kubelet . | quote }}}
            {{- end }}
            - {name: plugins-registry, mountPath: {{ printf "%s/plugins_registry" $kubelet | quote }}}
            - {name: cpu-manager-state, mountPath: {{ printf "%s/cpu_manager_state" $kubelet | quote }}, readOnly: true}
            {{- if $memory }}
            - {name: memory-manager-state, mountPath: {{ printf "%s/memory_manager_state" $kubelet | quote }}, readOnly: true}
            {{- end }}
            - {name: pod-resources, mountPath: {{ printf "%s/pod-resources" $kubelet | quote }}, readOnly: true}
            {{- if $values.takeover }}
            - {name: dra-manager-state, mountPath: {{ printf "%s/dra_manager_state" $kubelet | quote }}, readOnly: true}
            {{- end }}
            {{- end }}
            - {name: nri, mountPath: /var/run/nri}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            {{- if $pool.config.hugepagesOnDemand }}
            - {name: numa, mountPath: /sys/devices/system/node}
            {{- end }}
            {{- if $rdt }}
            # The directory above, since resctrl's own may be missing, or be mounted later.
            - {name: resctrl, mountPath: /host/fs, mountPropagation: {{ if $pool.config.mountResctrl }}Bidirectional{{ else }}HostToContainer{{ end }}}
            {{- end }}
            {{- range $name, $path := $quietMounts }}
            - {name: {{ $name }}, mountPath: /host{{ $path }}{{ if eq $path "/run" }}, readOnly: true, mountPropagation: HostToContainer{{ end }}}
            {{- end }}
            {{- if $pool.config }}
            - {name: config, mountPath: /etc/pinfold, readOnly: true}
            {{- end }}
            {{- with $pool.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if $claims }}
        {{- range include "pinfold.drivers" $ | fromJsonArray }}
        - name: {{ replace "." "-" . }}
          hostPath: {path: {{ printf "%s/plugins/%s" $kubelet . | quote }}, type: DirectoryOrCreate}
        {{- end }}
        - name: plugins-registry
          hostPath: {path: {{ printf "%s/plugins_registry" $kubelet | quote }}, type: Directory}
        # The file alone, since its folder holds every pod's secrets. Each start of the container binds the
        # current one, and only then is it read. Never FileOrCreate: an empty one stops the kubelet.
        - name: cpu-manager-state
          hostPath: {path: {{ printf "%s/cpu_manager_state" $kubelet | quote }}, type: File}
        {{- if $memory }}
        # The kubelet writes it under the policy None too.
        - name: memory-manager-state
          hostPath: {path: {{ printf "%s/memory_manager_state" $kubelet | quote }}, type: File}
        {{- end }}
        # The folder, since the kubelet makes its socket anew at each start.
        - name: pod-resources
          hostPath: {path: {{ printf "%s/pod-resources" $kubelet | quote }}, type: Directory}
        {{- if $values.takeover }}
        # The kubelet writes it when it starts, even with no claim.
        - name: dra-manager-state
          hostPath: {path: {{ printf "%s/dra_manager_state" $kubelet | quote }}, type: File}
        {{- end }}
        {{- end }}
        - name: nri
          hostPath: {path: /var/run/nri, type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        {{- if $pool.config.hugepagesOnDemand }}
        - name: numa
          hostPath: {path: /sys/devices/system/node, type: Directory}
        {{- end }}
        {{- if $rdt }}
        - name: resctrl
          hostPath: {path: {{ dir $values.resctrlDir | quote }}, type: Directory}
        {{- end }}
        {{- range $name, $path := $quietMounts }}
        - name: {{ $name }}
          hostPath: {path: {{ $path }}, type: Directory}
        {{- end }}
        {{- if $pool.setupRuntime.enabled }}
        - name: host
          hostPath: {path: /, type: Directory}
        {{- end }}
        {{- if $pool.config }}
        - name: config
          configMap: {name: {{ $pool.name }}}
        {{- end }}
        {{- with $pool.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
