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
{{- end }}
