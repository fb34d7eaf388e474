{{- define "pinfold.name" -}}
{{- if contains "pinfold" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-pinfold{{ end }}
{{- end }}

{{- define "pinfold.selector" -}}
app.kubernetes.io/name: pinfold
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "pinfold.labels" -}}
{{ include "pinfold.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "pinfold.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* The driver names that an agent may publish slices for. */}}
{{- define "pinfold.drivers" -}}
["dra.cpu", "dra.memory", "dra.cache"]
{{- end }}

{{/* Not empty if any pool grows hugepages on demand. */}}
{{- define "pinfold.grows" -}}
{{- range include "pinfold.pools" . | fromJson }}{{ if .config.hugepagesOnDemand }}yes{{ end }}{{ end }}
{{- end }}

{{/* Not empty if this pool manages resctrl. */}}
{{- define "pinfold.poolRdt" -}}
{{- with .config }}
{{- if or .manageRDT .rdtOnly .cacheClaimWays .sharedBandwidth .mountResctrl .hwdrc }}yes{{ end }}
{{- end }}
{{- end }}

{{/* Not empty if any pool does. */}}
{{- define "pinfold.rdt" -}}
{{- range include "pinfold.pools" . | fromJson }}{{ include "pinfold.poolRdt" . }}{{ end }}
{{- end }}

{{/* Fails the install for settings that would stop each agent of a pool. */}}
{{- define "pinfold.checkRdt" -}}
{{- $config := .config }}
{{- if ne (empty $config.cacheClaimWays) (empty $config.cacheClaimGroups) }}
  {{- fail (printf "%s: cacheClaimWays and cacheClaimGroups go together; set both above 0, or neither" .name) }}
{{- else if and $config.cacheClaimWays $config.rdtOnly }}
  {{- fail (printf "%s: rdtOnly serves no CPU claims, which cache claims need; drop it or cacheClaimWays" .name) }}
{{- else if and (include "pinfold.poolRdt" .) (hasKey $config "manageRDT") (not $config.manageRDT) }}
  {{- fail (printf "%s: manageRDT is false, but another setting needs it; drop one of them" .name) }}
{{- else if and $config.resctrlMountOptions (not $config.mountResctrl) }}
  {{- fail (printf "%s: resctrlMountOptions needs mountResctrl" .name) }}
{{- end }}
{{- end }}

{{/*
The host's folders that quiet CPUs need, as YAML. A kernel may lack the watchdog's file, and systemd makes irqbalance's
folder anew at each restart, so for those two it is the folder above.
*/}}
{{- define "pinfold.quietMounts" -}}
{{- with .config }}
{{- $power := or .allowedGovernors .allowedFrequencies (and (hasKey . "minWakeLatency") (ne (toString .minWakeLatency) "")) }}
{{- if and .quietCPUs .rdtOnly }}
  {{- fail (printf "%s: rdtOnly serves no CPU claims, which quiet CPUs need; drop it or quietCPUs" $.name) }}
{{- else if .quietCPUs }}
interrupts: /proc/irq
watchdog: /proc/sys/kernel
workqueues: /sys/devices/virtual/workqueue
irqbalance: /run
{{- if $power }}
power: /sys/devices/system/cpu
{{- end }}
{{- else if or $power .quietExempt }}
  {{- fail (printf "%s: quietExempt and the limits on power need quietCPUs; set it to true, or drop them" $.name) }}
{{- end }}
{{- end }}
{{- end }}

{{/* A pool can have that name too. */}}
{{- define "pinfold.standbyName" -}}
{{ include "pinfold.name" . }}-standby{{ if hasKey .Values.nodePools.pools "standby" }}-plugin{{ end }}
{{- end }}

{{/* The new pod is ready before the old one is deleted. */}}
{{- define "pinfold.rollout" -}}
type: RollingUpdate
rollingUpdate:
  maxSurge: {{ .Values.maxUnavailable }}
  maxUnavailable: 0
{{- end }}

{{/* By a file, since the pod that it replaces answers on the same port. /dev is new with each container. */}}
{{- define "pinfold.startupProbe" -}}
exec:
  command: [sh, -c, test -e /dev/pinfold-started]
periodSeconds: 2
timeoutSeconds: 10
failureThreshold: 300
{{- end }}

{{/* What the pods of the agent and of the standby share. */}}
{{- define "pinfold.onEveryNode" -}}
{{- $spec := dict "tolerations" .Values.tolerations }}
{{- with .Values.startupTaint }}
  {{- $_ := set $spec "tolerations" (append $spec.tolerations (dict "key" . "operator" "Exists")) }}
{{- end }}
{{- range $key, $value := merge $spec (pick .Values "priorityClassName" "imagePullSecrets" "nodeSelector") }}
  {{- if not $value }}{{ $_ := unset $spec $key }}{{ end }}
{{- end }}
{{- if $spec }}{{ toYaml $spec }}{{ end }}
{{- end }}

{{- define "pinfold.apiServerEnv" -}}
{{- with .Values.apiServer.host -}}
- {name: KUBERNETES_SERVICE_HOST, value: {{ quote . }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ quote $.Values.apiServer.port }}}
{{- end }}
{{- end }}

{{/*
Every pool by name, as JSON: its object name, its whole settings, and the requirement that picks its nodes.
A node has one value for a label, so pools with distinct values of one label cannot overlap.
*/}}
{{- define "pinfold.pools" -}}
{{- $name := include "pinfold.name" . }}
{{- $label := .Values.nodePools.label }}
{{- $common := pick .Values "config" "exposePCIeRoots" "logLevel" "extraArgs" "extraVolumes" "extraVolumeMounts" "kubeletRootDir" "port" "setupRuntime" "resources" }}
{{- if and (.Values.dashboard).create (not (hasKey .Values.config "claimMetrics")) }}
  {{- $_ := set $common "config" (set (deepCopy .Values.config) "claimMetrics" true) }}
{{- end }}
{{- $pools := dict }}
{{- $owners := dict }}
{{- range $pool, $own := .Values.nodePools.pools }}
  {{- if not $label }}
    {{- fail "nodePools.pools needs nodePools.label: the node label whose value chooses the pool" }}
  {{- end }}
  {{- if eq $pool "default" }}
    {{- fail "nodePools.pools.default: that is the pool of all other nodes; choose another name" }}
  {{- end }}
  {{- range $own.labelValues }}
    {{- if hasKey $owners . }}
      {{- fail (printf "nodePools: %s=%s is in both %s and %s; a node runs one agent" $label . (get $owners .) $pool) }}
    {{- end }}
    {{- $_ := set $owners . $pool }}
  {{- end }}
  {{- $settings := mergeOverwrite (deepCopy $common) (omit $own "labelValues") }}
  {{- $nodes := dict "key" $label "operator" "In" "values" $own.labelValues }}
  {{- $_ := set $pools $pool (merge (dict "name" (printf "%s-%s" $name $pool) "nodes" $nodes) $settings) }}
{{- end }}
{{- $default := set (deepCopy $common) "name" $name }}
{{- if $owners }}
  {{- $_ := set $default "nodes" (dict "key" $label "operator" "NotIn" "values" (keys $owners | sortAlpha)) }}
{{- end }}
{{- set $pools "default" $default | toJson }}
{{- end }}

{{/* A pool's configuration file. YAML and --set read a lone CPU as a number; the agent wants a list. */}}
{{- define "pinfold.config" -}}
{{- $config := deepCopy .config }}
{{- range list "reservedCPUs" "sharedCPUs" }}
  {{- if hasKey $config . }}{{ $_ := set $config . (get $config . | toString) }}{{ end }}
{{- end }}
{{- /* A claim's CPUs must lie under its cache, and on AMD a NUMA node has several. */}}
{{- if and $config.cacheClaimWays (not $config.groupBy) (eq ($config.cpuDeviceMode | default "grouped") "grouped") }}
  {{- $_ := set $config "groupBy" "uncorecache" }}
{{- end }}
{{- toYaml $config }}
{{- end }}
