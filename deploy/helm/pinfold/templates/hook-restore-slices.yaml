{{- /* Before the webhook for other drivers' slices goes: at an uninstall, or at the upgrade that empties the list. */}}
{{- $name := include "pinfold.foreignName" . }}
{{- $lists := include "pinfold.foreignDrivers" . }}
{{- if or $lists (lookup "v1" "ConfigMap" .Release.Namespace $name) }}
{{- $slices := dict "apiGroups" (list "resource.k8s.io") "resources" (list "resourceslices") "verbs" (list "list" "patch") }}
{{- $list := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list $name) "verbs" (list "get" "update") }}
{{- /* After the retirement, so that an uninstall which that refuses leaves the patches in force. */}}
{{- include "pinfold.hook" (dict "root" . "name" "restore" "weight" 2 "events" (ternary "pre-upgrade" "pre-delete" (empty $lists))
  "args" (list "restore-slices" (printf "--namespace=%s" .Release.Namespace) $name)
  "rules" (dict "ClusterRole" (list $slices) "Role" (list $list))) }}
{{- end }}
