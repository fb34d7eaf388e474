{{- /*
Helm never upgrades what is in crds/. As a template, the CRD would belong to no release where it exists already.
One that is absent was skipped on purpose, or `helm template` cannot see it.
*/}}
{{- $wanted := .Files.Get "crds/resourceslicepatches.yaml" | fromYaml }}
{{- with lookup $wanted.apiVersion $wanted.kind "" $wanted.metadata.name }}
{{- $live := .spec }}
{{- $differs := false }}
{{- range $key, $value := $wanted.spec }}
{{- if ne (toJson $value) (get $live $key | toJson) }}{{ $differs = true }}{{ end }}
{{- end }}
{{- if $differs }}
{{- $rule := dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions")
  "resourceNames" (list $wanted.metadata.name) "verbs" (list "get" "update") }}
{{- include "pinfold.hook" (dict "root" $ "name" "upgrade-crd" "events" "pre-install,pre-upgrade"
  "args" (list "upgrade-crd" "/etc/pinfold/hook.json") "file" (toJson $wanted)
  "rules" (dict "ClusterRole" (list $rule))) }}
{{- end }}
{{- end }}
