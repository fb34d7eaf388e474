{{- define "pinfold.mutating.claims" }}
{{- end }}

{{- define "pinfold.validating.claims" }}
{{- end }}
