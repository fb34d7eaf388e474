{{- $names := list }}
{{- range include "pinfold.pools" . | fromJson }}{{ $names = append $names .name }}{{ end }}
{{- $flags := list (printf "--namespace=%s" .Release.Namespace) (printf "--helm-release=%s" .Release.Name) }}
{{- $inCluster := list
  (dict "apiGroups" (list "") "resources" (list "nodes") "verbs" (list "list"))
  (dict "apiGroups" (list "resource.k8s.io") "resources" (list "resourceclaims") "verbs" (list "list")) }}
{{- $inNamespace := list
  (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list"))
  (dict "apiGroups" (list "apps") "resources" (list "daemonsets") "resourceNames" $names "verbs" (list "get" "update")) }}
{{- include "pinfold.hook" (dict "root" . "name" "retire" "events" "pre-delete"
  "args" (concat (list "retire") $flags $names)
  "rules" (dict "ClusterRole" $inCluster "Role" $inNamespace)) }}
