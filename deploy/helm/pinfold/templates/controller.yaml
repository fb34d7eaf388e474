{{- if and (include "pinfold.grows" .) (not .Values.controller.enabled) }}
{{- fail "hugepagesOnDemand needs the controller, or its pods would never be bound; set controller.enabled=true" }}
{{- end }}
{{- if .Values.controller.enabled }}
{{- $name := printf "%s-controller" (include "pinfold.name" .) }}
{{- $admits := include "pinfold.admits" . }}
{{- $clientCA := and $admits .Values.admission.clientCA }}
{{- $own := .Values.controller -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pinfold.labels" . | nindent 4 }}
spec:
  replicas: {{ include "pinfold.controllerReplicas" . }}
  # A rollback that reused an old ReplicaSet would not look like a new rollout to the policy that makes it wait for room.
  revisionHistoryLimit: 0
  {{- if $own.hostNetwork }}
  # A second pod could not have the port.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "pinfold.selector" . | nindent 6 }}
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        {{- merge (include "pinfold.labels" . | fromYaml) (dict "app.kubernetes.io/component" "controller") .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* It must not wait for an agent whose scheduling gate it has yet to lift. */}}
        {{- $annotations := dict "pinfold.dev/tolerate-missing-plugins" "true" }}
        {{- /* As an annotation, a new authority rolls the pods. */}}
        {{- with $clientCA }}{{ $_ := set $annotations "pinfold.dev/client-ca" . }}{{ end }}
        {{- merge $annotations .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      hostNetwork: {{ $own.hostNetwork }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ if $admits }}10{{ else }}5{{ end }}
      {{- if $admits }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "pinfold.selector" . | nindent 20 }}
                    app.kubernetes.io/component: controller
      {{- end }}
      {{- with pick $own "priorityClassName" "nodeSelector" "tolerations" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if $clientCA }}
      volumes:
        - name: client-ca
          downwardAPI:
            items:
              - {path: ca.pem, fieldRef: {fieldPath: "metadata.annotations['pinfold.dev/client-ca']"}}
      {{- end }}
      containers:
        - name: controller
          image: {{ include "pinfold.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --namespace={{ .Release.Namespace }}
            - --release={{ .Release.Name }}
            - --bind-address=:{{ $own.port }}
            - --v={{ .Values.logLevel }}
            {{- if include "pinfold.preempts" . }}
            - --preemption
            {{- end }}
            {{- if $admits }}
            - --webhook-name={{ include "pinfold.admissionName" . }}
            - --webhook-port={{ include "pinfold.admissionPort" . }}
            - --uncovered-claims={{ .Values.admission.uncoveredClaims }}
            {{- end }}
            {{- if .Values.admission.pinPods }}
            - --pin-pods
            {{- end }}
            {{- if .Values.admission.claimQuotas }}
            - --claim-quotas
            {{- end }}
            {{- if include "pinfold.foreignDrivers" . }}
            - --foreign-drivers-from={{ include "pinfold.foreignName" . }}
            {{- end }}
          {{- if $clientCA }}
            - --webhook-client-ca=/etc/pinfold/ca.pem
            - {{ printf "--webhook-client-name=%s" .Values.admission.clientName | quote }}
          volumeMounts:
            - {name: client-ca, mountPath: /etc/pinfold, readOnly: true}
          {{- end }}
          {{- with include "pinfold.apiServerEnv" . }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ $own.port }}}
          {{- if $admits }}
            - {name: webhook, containerPort: {{ include "pinfold.admissionPort" . }}}
          # It goes on answering until the API servers have dropped its address.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          {{- end }}
          # On a busy or emulated CPU, its start takes longer than the liveness probe would wait.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          resources:
            {{- toYaml $own.resources | nindent 12 }}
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
