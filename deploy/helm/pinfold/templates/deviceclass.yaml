{{- if .Values.deviceClass.create }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu"
{{- /* A selector that reads a missing attribute fails the pod, so each has a fallback. */}}
{{- $units := dict "single" "cpu" "group" "cpu-group" "core" "core" "l3" "l3" "numa" "numa-node" "socket" "socket" }}
{{- range $name, $test := dict
  "single" `.?numCPUs.orValue(0) == 0`
  "group" `.?numCPUs.orValue(0) > 0 && device.attributes["dra.cpu"].?level.orValue("") == ""`
  "core" `.?level.orValue("") == "core"`
  "l3" `.?level.orValue("") == "l3"`
  "numa" `.?level.orValue("") == "numa"`
  "socket" `.?level.orValue("") == "socket"`
  "p-core" `.?coreType.orValue("") == "p-core"`
  "e-core" `.?coreType.orValue("") == "e-core"`
  "isolated" `.?isolated.orValue(false)`
  "quiet" `.?quiet.orValue(false)`
}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-{{ $name }}
  labels:
    {{- include "pinfold.labels" $ | nindent 4 }}
spec:
  {{- with get $units $name }}
  extendedResourceName: pinfold.dev/{{ . }}
  {{- end }}
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"]{{ $test }}
  {{- if eq $name "quiet" }}
  config:
    - opaque:
        driver: dra.cpu
        parameters: {apiVersion: v1alpha1, cpuConfig: {quiet: true}}
  {{- end }}
{{- end }}
{{- range $name, $test := dict
  "dra.memory" `.?hugeTLB.orValue(true) == false`
  "dra.hugepages-2m" `.?pageSize.orValue("") == "2Mi"`
  "dra.hugepages-1g" `.?pageSize.orValue("") == "1Gi"`
}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $name }}
  labels:
    {{- include "pinfold.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.memory" && device.attributes["resource.kubernetes.io"]{{ $test }}
{{- end }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cache
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cache"
{{- end }}
