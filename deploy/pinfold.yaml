# Generated from deploy/helm/pinfold by `make manifests`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourceslicepatches.pinfold.dev
spec:
  group: pinfold.dev
  scope: Cluster
  names:
    kind: ResourceSlicePatch
    listKind: ResourceSlicePatchList
    plural: resourceslicepatches
    singular: resourceslicepatch
    shortNames: [rsp]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      # So that an agent is sent no patch that names another node.
      selectableFields:
        - jsonPath: .spec.devices.filter.nodeName
        - jsonPath: .spec.devices.filter.pool
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Devices, type: integer, jsonPath: .status.matchedDevices}
        - {name: Nodes, type: integer, jsonPath: .status.matchedNodes}
        - {name: Offline, type: string, jsonPath: '.spec.devices.attributes.kubernetes\.io/offline.string'}
        - {name: Priority, type: integer, jsonPath: .spec.devices.priority, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: Changes the attributes, capacity and taints of the devices that its filter selects.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [devices]
              properties:
                dryRun:
                  description: Match and report, but change no device.
                  type: boolean
                devices:
                  type: object
                  properties:
                    filter:
                      description: Every criterion given must hold. None selects all devices.
                      type: object
                      # Nullable, so that a blank criterion is kept and refused. Dropped, it would widen the patch.
                      properties:
                        deviceClassName: {type: string, nullable: true, minLength: 1, maxLength: 253}
                        driver: {type: string, nullable: true, minLength: 1, maxLength: 63}
                        pool: {type: string, nullable: true, minLength: 1, maxLength: 253}
                        device: {type: string, nullable: true, minLength: 1, maxLength: 63}
                        nodeName: {type: string, nullable: true, minLength: 1, maxLength: 253}
                        nodeSelector:
                          description: Labels that the device's node must have.
                          nullable: true
                          type: object
                          maxProperties: 32
                          additionalProperties: {type: string, maxLength: 63}
                        cpus:
                          description: A CPU list, such as "0-3,8".
                          nullable: true
                          x-kubernetes-int-or-string: true
                          pattern: '^ *[0-9]+(-[0-9]+)? *(, *[0-9]+(-[0-9]+)? *)*$'
                        selectors:
                          description: As in a DeviceClass. They see devices as they are before any patch.
                          nullable: true
                          type: array
                          maxItems: 32
                          items:
                            type: object
                            required: [cel]
                            properties:
                              cel:
                                type: object
                                required: [expression]
                                properties:
                                  expression: {type: string, minLength: 1, maxLength: 10240}
                    priority:
                      description: Where patches conflict the highest wins, then the older. Default 0.
                      type: integer
                      format: int32
                    attributes:
                      description: >-
                        By DOMAIN/NAME. kubernetes.io/priority (int) orders a node's devices, highest first.
                        kubernetes.io/offline (string) takes them offline for that reason.
                      type: object
                      maxProperties: 32
                      additionalProperties:
                        type: object
                        minProperties: 1
                        maxProperties: 1
                        properties:
                          string: {type: string, maxLength: 64}
                          int: {type: integer, format: int64}
                          bool: {type: boolean}
                          version: {type: string, maxLength: 64}
                          "null":
                            description: Removes the attribute.
                            type: object
                    capacity:
                      description: By DOMAIN/NAME. Never more than the device has.
                      type: object
                      maxProperties: 32
                      additionalProperties:
                        type: object
                        required: [value]
                        properties:
                          value:
                            x-kubernetes-int-or-string: true
                            pattern: '^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+|[KMGTPE]i|[numkMGTPE])?$'
                    taints:
                      type: array
                      maxItems: 16
                      items:
                        type: object
                        required: [key, effect]
                        properties:
                          key: {type: string, minLength: 1, maxLength: 253}
                          value:
                            type: string
                            maxLength: 63
                            pattern: '^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$'
                          effect: {type: string, enum: [NoSchedule, NoExecute]}
                    offlineEffect:
                      description: NoExecute, the default, evicts. NoSchedule only stops new allocations.
                      type: string
                      enum: [NoSchedule, NoExecute]
                    confirmEvictAll:
                      description: Must be true for a patch that evicts and has an empty filter.
                      type: boolean
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                state: {type: string, enum: [Applied, PartlyRefused, Refused, NoMatch]}
                matchedDevices: {type: integer}
                matchedNodes: {type: integer}
                message:
                  description: Whose answer is missing, or else the first refusal or selector error.
                  type: string
                refusals:
                  type: array
                  items:
                    type: object
                    properties:
                      message: {type: string}
                      driver: {type: string}
                      nodes: {type: integer}
                      examples: {type: array, items: {type: string}}
                selectorErrors:
                  type: array
                  items:
                    type: object
                    properties:
                      message: {type: string}
                      driver: {type: string}
                      nodes: {type: integer}
                      examples: {type: array, items: {type: string}}
---
# The highest that is not critical. The kubelet would evict other pods to make room for a critical one.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: pinfold-placeholder
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
value: 1000000000
preemptionPolicy: Never
description: For the pods that hold what Pinfold keeps from other pods.
---
# The pods of `pinfold selftest` make way for every workload, and no autoscaler adds a node for them.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: pinfold-selftest
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
value: -1000000000
preemptionPolicy: Never
description: For the pods of `pinfold selftest`.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pinfold-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pinfold
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
---
# `pinfold map` and `doctor` show an agent a token of this account. No pod runs as it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pinfold-viewer
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
automountServiceAccountToken: false
---
# The controller fills it. Made here, so that the controller needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: pinfold-admission
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pinfold-controller
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch, patch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [devicetaintrules]
    verbs: [list, watch, create, delete]
  - apiGroups: [pinfold.dev]
    resources: [resourceslicepatches]
    verbs: [list, watch]
  # Only the absence of the definition proves that there are no patches.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [resourceslicepatches.pinfold.dev]
    verbs: [get]
  - apiGroups: [pinfold.dev]
    resources: [resourceslicepatches/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
---
# Bind this to the service accounts whose pods may start while a required NRI plugin is away.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pinfold-tolerate-missing-plugins
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [pinfold.dev]
    resources: [exemptions]
    resourceNames: [tolerate-missing-plugins]
    verbs: [use]
---
# The controller fails a pod whose claim its node cannot deliver.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pinfold-handback
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
# What an agent reads to apply ResourceSlicePatches.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pinfold-patches
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [pinfold.dev]
    resources: [resourceslicepatches]
    verbs: [list, watch]
  # Only the absence of the definition proves that there are no patches.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [resourceslicepatches.pinfold.dev]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list, watch]
  # It watches only its own, and only once a patch has a nodeSelector.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
# What the scheduler's filters read. It evicts, holds and nominates with the rights of its other duties.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pinfold-preemption
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pinfold
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # To learn which CPUs and memory the kubelet reserves.
  - apiGroups: [""]
    resources: [nodes/configz]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [patch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: ["dra.cpu", "dra.memory", "dra.cache"]
    verbs: ["associated-node:patch", "associated-node:update"]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To check who reads its pages. Every kubelet has these two.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pinfold-viewer
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
rules:
  - nonResourceURLs: [/node, /node/sysfs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pinfold-admission
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [pinfold-admission]
    verbs: [get, list, watch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [get]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pinfold-controller
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pinfold-controller
subjects:
  - kind: ServiceAccount
    name: pinfold-controller
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pinfold-handback
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pinfold-handback
subjects:
  - kind: ServiceAccount
    name: pinfold-controller
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pinfold-patches
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pinfold-patches
subjects:
  - kind: ServiceAccount
    name: pinfold
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pinfold-preemption
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pinfold-preemption
subjects:
  - kind: ServiceAccount
    name: pinfold-controller
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pinfold
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pinfold
subjects:
  - kind: ServiceAccount
    name: pinfold
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pinfold-viewer
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pinfold-viewer
subjects:
  - kind: ServiceAccount
    name: pinfold-viewer
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pinfold-admission
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pinfold-admission
subjects:
  - kind: ServiceAccount
    name: pinfold-controller
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pinfold-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [pinfold-controller]
    verbs: [get, update]
  # See room.yaml. In this Role, which a rollback rewrites before the DaemonSets: without it, no pod is gated.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [pinfold-no-controller]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pinfold-placeholder
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [update]
---
# Bind this to those who may look at nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pinfold-viewer
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [pinfold-viewer]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pinfold-admission
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [pinfold-admission]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pinfold-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pinfold-controller
subjects:
  - kind: ServiceAccount
    name: pinfold-controller
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pinfold-placeholder
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pinfold-placeholder
subjects:
  - kind: ServiceAccount
    name: pinfold-controller
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pinfold-admission
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pinfold-admission
subjects:
  - kind: ServiceAccount
    name: pinfold-controller
    namespace: "kube-system"
---
apiVersion: v1
kind: Service
metadata:
  name: pinfold-admission
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/component: controller
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pinfold
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pinfold
      app.kubernetes.io/instance: "pinfold"
      pinfold.dev/pool: "default"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: pinfold
        app.kubernetes.io/name: pinfold
        app.kubernetes.io/version: 0.1.0
        pinfold.dev/pool: default
      annotations:
        kubectl.kubernetes.io/default-container: agent
        pinfold.dev/port: "10472"
        pinfold.dev/tolerate-missing-plugins: "true"
    spec:
      serviceAccountName: pinfold
      hostNetwork: true
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          minDomains: 2
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: pinfold
              app.kubernetes.io/instance: "pinfold"
              app.kubernetes.io/component: agent
      initContainers:
        - name: setup-runtime
          image: "localhost/pinfold:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - setup-runtime
            - --host-root=/host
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
      containers:
        - name: agent
          image: "localhost/pinfold:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --hostname-override=$(NODE_NAME)
            - --bind-address=:10472
            - "--kubelet-root-dir=/var/lib/kubelet"
            - --v=2
            - --rollout-generation=$(GENERATION)
            - --started-file=/dev/pinfold-started
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: GENERATION
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['pod-template-generation']"}
          # No `ports`: on the node's network, the scheduler would keep the next agent's pod from the node.
          startupProbe:
            exec:
              command: [sh, -c, test -e /dev/pinfold-started]
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: 10472}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 10472}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 5
          resources:
            requests:
              cpu: 100m
              memory: 96Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Root owns the sockets and cgroup files, so it needs no capability to use them.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile: {type: RuntimeDefault}
            # SELinux keeps the ordinary container type from the host's sockets and cgroups.
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            # Not the folder above: storage drivers have their sockets and the pods' volumes in it.
            - {name: dra-cpu, mountPath: "/var/lib/kubelet/plugins/dra.cpu"}
            - {name: dra-memory, mountPath: "/var/lib/kubelet/plugins/dra.memory"}
            - {name: dra-cache, mountPath: "/var/lib/kubelet/plugins/dra.cache"}
            - {name: plugins-registry, mountPath: "/var/lib/kubelet/plugins_registry"}
            - {name: cpu-manager-state, mountPath: "/var/lib/kubelet/cpu_manager_state", readOnly: true}
            - {name: memory-manager-state, mountPath: "/var/lib/kubelet/memory_manager_state", readOnly: true}
            - {name: pod-resources, mountPath: "/var/lib/kubelet/pod-resources", readOnly: true}
            - {name: dra-manager-state, mountPath: "/var/lib/kubelet/dra_manager_state", readOnly: true}
            - {name: nri, mountPath: /var/run/nri}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
      volumes:
        - name: dra-cpu
          hostPath: {path: "/var/lib/kubelet/plugins/dra.cpu", type: DirectoryOrCreate}
        - name: dra-memory
          hostPath: {path: "/var/lib/kubelet/plugins/dra.memory", type: DirectoryOrCreate}
        - name: dra-cache
          hostPath: {path: "/var/lib/kubelet/plugins/dra.cache", type: DirectoryOrCreate}
        - name: plugins-registry
          hostPath: {path: "/var/lib/kubelet/plugins_registry", type: Directory}
        # The file alone, since its folder holds every pod's secrets. Each start of the container binds the
        # current one, and only then is it read. Never FileOrCreate: an empty one stops the kubelet.
        - name: cpu-manager-state
          hostPath: {path: "/var/lib/kubelet/cpu_manager_state", type: File}
        # The kubelet writes it under the policy None too.
        - name: memory-manager-state
          hostPath: {path: "/var/lib/kubelet/memory_manager_state", type: File}
        # The folder, since the kubelet makes its socket anew at each start.
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
        # The kubelet writes it when it starts, even with no claim.
        - name: dra-manager-state
          hostPath: {path: "/var/lib/kubelet/dra_manager_state", type: File}
        - name: nri
          hostPath: {path: /var/run/nri, type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: host
          hostPath: {path: /, type: Directory}
---
# A pod of its own, so that it stays when the agent's pod is deleted.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pinfold-standby
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pinfold
      app.kubernetes.io/instance: "pinfold"
      app.kubernetes.io/component: standby
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/component: standby
        app.kubernetes.io/instance: pinfold
        app.kubernetes.io/name: pinfold
        app.kubernetes.io/version: 0.1.0
      annotations:
        pinfold.dev/tolerate-missing-plugins: "true"
    spec:
      serviceAccountName: pinfold
      automountServiceAccountToken: false
      # It uses no network, and so need not wait for the cluster's.
      hostNetwork: true
      enableServiceLinks: false
      # While CPUs are claimed, it waits so long for the next standby.
      terminationGracePeriodSeconds: 15
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          minDomains: 2
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: pinfold
              app.kubernetes.io/instance: "pinfold"
              app.kubernetes.io/component: standby
      containers:
        - name: standby
          image: "localhost/pinfold:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [pinfold-standby, --started-file=/dev/pinfold-started]
          startupProbe:
            exec:
              command: [sh, -c, test -e /dev/pinfold-started]
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          # No CPU limit: every container start waits for its answer.
          resources:
            requests:
              cpu: 10m
              memory: 20Mi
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
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pinfold-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  # A rollback that reused an old ReplicaSet would not look like a new rollout to the policy that makes it wait for room.
  revisionHistoryLimit: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: pinfold
      app.kubernetes.io/instance: "pinfold"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: pinfold
        app.kubernetes.io/name: pinfold
        app.kubernetes.io/version: 0.1.0
      annotations:
        pinfold.dev/tolerate-missing-plugins: "true"
    spec:
      serviceAccountName: pinfold-controller
      hostNetwork: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: pinfold
                    app.kubernetes.io/instance: "pinfold"
                    app.kubernetes.io/component: controller
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      tolerations: []
      containers:
        - name: controller
          image: "localhost/pinfold:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --namespace=kube-system
            - --release=pinfold
            - --bind-address=:10473
            - --v=2
            - --preemption
            - --webhook-name=pinfold-admission
            - --webhook-port=9443
            - --uncovered-claims=raise
          ports:
            - {name: http, containerPort: 10473}
            - {name: webhook, containerPort: 9443}
          # It goes on answering until the API servers have dropped its address.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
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
            requests:
              cpu: 50m
              memory: 96Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: pinfold-admission
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: raise.pinfold.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 10
    clientConfig:
      service:
        name: pinfold-admission
        namespace: "kube-system"
        path: /raise
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    # Another webhook may add a claim or a sidecar.
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: has-claims
        expression: |-
          !object.metadata.?annotations[?"kubernetes.io/config.mirror"].hasValue() && (
            has(object.spec.resourceClaims) ||
            (object.spec.containers + object.spec.?initContainers.orValue([])).exists(one,
              one.?resources.?limits.orValue({}).exists(name,
                name.startsWith("pinfold.dev/") || name.startsWith("deviceclass.resource.kubernetes.io/"))))
  - name: guards.pinfold.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 10
    clientConfig:
      service:
        name: pinfold-admission
        namespace: "kube-system"
        path: /guards
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: has-parameters
        expression: >-
          object.spec.?devices.?config.orValue([]).exists(one, one.?opaque.?driver.orValue("") in ["dra.cpu"])
      # Finalizers and labels change without a call.
      - name: new-or-applied-again
        expression: oldObject == null || object.spec.?devices.?requests != oldObject.spec.?devices.?requests
  - name: room.pinfold.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service:
        name: pinfold-admission
        namespace: "kube-system"
        path: /room
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "kube-system"}
    objectSelector:
      matchLabels:
        app.kubernetes.io/name: pinfold
        app.kubernetes.io/instance: "pinfold"
      matchExpressions:
        - {key: app.kubernetes.io/component, operator: In, values: ["agent", "standby", "controller"]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: pinfold-admission
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: resize.pinfold.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 10
    clientConfig:
      service:
        name: pinfold-admission
        namespace: "kube-system"
        path: /resize
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
    matchConditions:
      - name: has-claims
        expression: |-
          !object.metadata.?annotations[?"kubernetes.io/config.mirror"].hasValue() && (
            has(object.spec.resourceClaims) ||
            (object.spec.containers + object.spec.?initContainers.orValue([])).exists(one,
              one.?resources.?limits.orValue({}).exists(name,
                name.startsWith("pinfold.dev/") || name.startsWith("deviceclass.resource.kubernetes.io/"))))
  - name: parameters.pinfold.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 10
    clientConfig:
      service:
        name: pinfold-admission
        namespace: "kube-system"
        path: /parameters
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims, resourceclaimtemplates], operations: [CREATE]}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [deviceclasses], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: has-parameters
        expression: >-
          (request.kind.kind == "DeviceClass" ? dyn(object).?spec : request.kind.kind == "ResourceClaim" ? dyn(object).?spec.?devices : dyn(object).?spec.?spec.?devices).?config.orValue([]).exists(one, one.?opaque.?driver.orValue("") in ["dra.cpu","dra.memory","dra.cache"])
      - name: new-or-changed
        expression: oldObject == null || object.spec != oldObject.spec
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-core
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  extendedResourceName: pinfold.dev/core
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?level.orValue("") == "core"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-e-core
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?coreType.orValue("") == "e-core"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-group
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  extendedResourceName: pinfold.dev/cpu-group
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?numCPUs.orValue(0) > 0 && device.attributes["dra.cpu"].?level.orValue("") == ""
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-isolated
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?isolated.orValue(false)
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-l3
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  extendedResourceName: pinfold.dev/l3
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?level.orValue("") == "l3"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-numa
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  extendedResourceName: pinfold.dev/numa-node
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?level.orValue("") == "numa"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-p-core
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?coreType.orValue("") == "p-core"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-quiet
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?quiet.orValue(false)
  config:
    - opaque:
        driver: dra.cpu
        parameters: {apiVersion: v1alpha1, cpuConfig: {quiet: true}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-single
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  extendedResourceName: pinfold.dev/cpu
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?numCPUs.orValue(0) == 0
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-socket
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  extendedResourceName: pinfold.dev/socket
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?level.orValue("") == "socket"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.hugepages-1g
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.memory" && device.attributes["resource.kubernetes.io"].?pageSize.orValue("") == "1Gi"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.hugepages-2m
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.memory" && device.attributes["resource.kubernetes.io"].?pageSize.orValue("") == "2Mi"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.memory
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.memory" && device.attributes["resource.kubernetes.io"].?hugeTLB.orValue(true) == false
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cache
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cache"
---
# Without these, all agents are one flow, and in kube-system they share the scheduler's seats. Their
# precedence lies between the built-in schemas for the control plane (800) and for kube-system (900).
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: pinfold-claims
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  # A pod's start waits for this read, so it goes with the kubelets' requests.
  priorityLevelConfiguration: {name: system}
  matchingPrecedence: 850
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: pinfold, namespace: "kube-system"}
      resourceRules:
        - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get], namespaces: ["*"]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: pinfold-lease
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 850
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: pinfold-controller, namespace: "kube-system"}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: ["kube-system"]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: pinfold
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  # After a patch every agent writes at once. That must not starve the scheduler, or our own webhooks.
  priorityLevelConfiguration: {name: workload-low}
  matchingPrecedence: 860
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: pinfold, namespace: "kube-system"}
        - kind: ServiceAccount
          serviceAccount: {name: pinfold-controller, namespace: "kube-system"}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
---
# The controller adds the node and the requests. This owns the pods, so they go with it.
apiVersion: v1
kind: PodTemplate
metadata:
  name: pinfold-placeholder
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
    pinfold.dev/placeholder: template
template:
  metadata:
    labels:
      app.kubernetes.io/component: placeholder
      app.kubernetes.io/instance: pinfold
      app.kubernetes.io/name: pinfold
    annotations:
      # To the cluster autoscaler it is then part of its node, and needs no place elsewhere.
      cluster-autoscaler.kubernetes.io/daemonset-pod: "true"
      cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
  spec:
    priorityClassName: pinfold-placeholder
    # It takes no address, and does not wait for the network plugin.
    hostNetwork: true
    automountServiceAccountToken: false
    enableServiceLinks: false
    # Its room is free at once, and no drain waits for it, even on a node that does not answer.
    terminationGracePeriodSeconds: 0
    tolerations:
      - operator: Exists
    containers:
      - name: placeholder
        image: "localhost/pinfold:0.1.0"
        imagePullPolicy: IfNotPresent
        command: ["sh","-c","trap 'exit 0' TERM; read -r line \u003c/dev/ptmx"]
        securityContext:
          runAsNonRoot: true
          runAsUser: 65534
          runAsGroup: 65534
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
---
# RBAC cannot say "only on your own node". The token of a pod names its node, so this can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pinfold-own-node
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims/status]
        operations: [UPDATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [events]
        operations: [CREATE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:kube-system:pinfold"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: resource
      expression: request.resource.resource
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
  validations:
    - expression: variables.node != ""
      reason: Forbidden
      message: this token names no node; only the token of an agent's pod may write
    # The pool too: the scheduler joins slices by pool name, whatever their node.
    - expression: >-
        variables.resource != "resourceslices" ||
        [variables.after, variables.before].all(slice, slice == null || (
          slice.spec.?nodeName.orValue("") == variables.node &&
          slice.spec.pool.name == variables.node &&
          slice.spec.driver in ["dra.cpu", "dra.memory", "dra.cache"]))
      reason: Forbidden
      messageExpression: '"the agent of " + variables.node + " may write only Pinfold''s ResourceSlices of that node"'
    - expression: >-
        variables.resource != "nodes" || (
          variables.after.metadata.name == variables.node &&
          variables.after.spec.?taints.orValue([]) ==
            variables.before.spec.?taints.orValue([]).filter(taint, taint.key != "") &&
          [variables.after, variables.before].all(one,
            one.spec.all(field, field == "taints" ||
              variables.after.spec[?field] == variables.before.spec[?field]) &&
            one.metadata.all(field, field == "managedFields" ||
              variables.after.metadata[?field] == variables.before.metadata[?field])))
      reason: Forbidden
      messageExpression: '"the agent of " + variables.node + " may only remove the start-up taint from that node"'
    - expression: >-
        variables.resource != "resourceclaims" || (
          variables.after.status.?allocation == variables.before.status.?allocation &&
          variables.after.status.?reservedFor == variables.before.status.?reservedFor &&
          variables.after.status.?devices.orValue([]).filter(device,
            device.pool != variables.node || !(device.driver in ["dra.cpu", "dra.memory", "dra.cache"])) ==
          variables.before.status.?devices.orValue([]).filter(device,
            device.pool != variables.node || !(device.driver in ["dra.cpu", "dra.memory", "dra.cache"])))
      reason: Forbidden
      messageExpression: '"the agent of " + variables.node + " may report only on Pinfold''s devices of that node"'
    - expression: >-
        variables.resource != "events" || (
          variables.after.?source.?host.orValue("") == variables.node &&
          variables.after.?source.?component.orValue("") == "pinfold" &&
          variables.after.?reportingInstance.orValue("") == variables.node &&
          variables.after.?reportingComponent.orValue("") == "pinfold")
      reason: Forbidden
      messageExpression: '"the agent of " + variables.node + " may report events only as pinfold on that node"'
---
# Whoever has a node has its kubelet's credentials too, which Kubernetes holds only to spec.nodeName.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pinfold-own-names
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceslices], operations: [CREATE]}
  matchConditions:
    - name: from-a-node
      expression: >-
        "system:nodes" in request.userInfo.?groups.orValue([]) ||
        request.userInfo.username == "system:serviceaccount:kube-system:pinfold"
  variables:
    - name: node
      expression: string(object.spec.?nodeName.orValue(""))
    - name: name
      expression: string(object.metadata.name)
    - name: own
      expression: string(object.spec.driver) + "-" + variables.node
  validations:
    - expression: >-
        !("system:nodes" in request.userInfo.?groups.orValue([])) ||
        !(object.spec.driver in ["dra.cpu", "dra.memory", "dra.cache"]) || object.spec.pool.name == variables.node
      reason: Forbidden
      message: a node's slices of Pinfold's drivers must be in the pool that is named after it
    # An agent cannot publish while its slice's name is taken. A name that would be too long ends in a hash.
    - expression: >-
        !variables.name.matches("^[0-9a-f]{5}-dra[.](cpu|memory|cache)-") ||
        object.spec.driver in ["dra.cpu", "dra.memory", "dra.cache"] && (
        variables.name.substring(6) == variables.own ||
        size(variables.name) > 230 && variables.own.startsWith(variables.name.substring(6, size(variables.name) - 17)))
      reason: Forbidden
      messageExpression: '"the name " + variables.name + " belongs to another node or driver"'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pinfold-tolerate-missing-plugins
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    # Whoever may create pods in these has every node already.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
    # NRI also reads the key with /pod or /container.NAME after it. A pod that has it already can still be updated.
    - name: sets-the-annotation
      expression: >-
        has(object.metadata.annotations) && object.metadata.annotations.exists(key,
          key.startsWith("pinfold.dev/tolerate-missing-plugins") &&
          (key == "pinfold.dev/tolerate-missing-plugins" || key.startsWith("pinfold.dev/tolerate-missing-plugins/")) &&
          (oldObject == null || oldObject.metadata.?annotations[?key] != object.metadata.?annotations[?key]))
  variables:
    - name: account
      expression: string(object.spec.?serviceAccountName.orValue("default"))
  validations:
    # A kubelet creates only the mirrors of its static pods. For the rest the pod's account decides, and not the
    # caller, who is usually a controller that creates everybody's pods.
    - expression: >-
        "system:nodes" in request.userInfo.?groups.orValue([]) ||
        authorizer.serviceAccount(request.namespace, variables.account).group("pinfold.dev").resource("exemptions")
          .namespace(request.namespace).name("tolerate-missing-plugins").check("use").allowed()
      reason: Forbidden
      messageExpression: >-
        "the annotation pinfold.dev/tolerate-missing-plugins is reserved; remove it, or have an admin run: kubectl create rolebinding " +
        "pinfold-tolerate-missing-plugins-" + variables.account + " --clusterrole=pinfold-tolerate-missing-plugins --namespace=" + request.namespace +
        " --serviceaccount=" + request.namespace + ":" + variables.account
---
# That right alone would also let it change any pod's labels and addresses.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pinfold-handback
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:kube-system:pinfold-controller"
    - name: not-making-room
      expression: >-
        !((request.operation == "UPDATE" && request.namespace == "kube-system" &&
          oldObject.metadata.?labels[?"app.kubernetes.io/name"].orValue("") == "pinfold" &&
          oldObject.metadata.?labels[?"app.kubernetes.io/instance"].orValue("") == "pinfold" &&
          oldObject.metadata.?labels[?"app.kubernetes.io/component"].orValue("") in ["agent", "standby", "controller"]) &&
          (request.?subResource.orValue("") != "" ||
            oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == "pinfold.dev/room")))
    - name: not-preempting
      expression: >-
        !(dyn(object).status.?phase == dyn(oldObject).status.?phase)
  variables:
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
  validations:
    - expression: >-
        (has(variables.before.spec.resourceClaims) || has(variables.before.status.extendedResourceClaimStatus)) &&
        !variables.before.status.?containerStatuses.orValue([]).exists(one, one.?state.?running.hasValue()) &&
        variables.after.status.phase == "Failed"
      reason: Forbidden
      message: the controller may only fail a pod that has claims and no running container
    - expression: >-
        [variables.after, variables.before].all(one,
          one.status.all(field, field in ["phase", "reason", "message", "conditions"] ||
            variables.after.status[?field] == variables.before.status[?field]) &&
          one.metadata.all(field, field in ["managedFields", "annotations"] ||
            variables.after.metadata[?field] == variables.before.metadata[?field]) &&
          one.metadata.?annotations.orValue({}).all(key, key == "pinfold.dev/handed-back" ||
            variables.after.metadata.?annotations[?key] == variables.before.metadata.?annotations[?key]))
      reason: Forbidden
      message: the controller may change nothing else of a pod that it hands back
---
# Whoever may create any pod in this namespace has every node. RBAC cannot say "only such pods".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pinfold-placeholder
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "kube-system"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/resize], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:kube-system:pinfold-controller"
    - name: not-making-room
      expression: >-
        !((request.operation == "UPDATE" && request.namespace == "kube-system" &&
          oldObject.metadata.?labels[?"app.kubernetes.io/name"].orValue("") == "pinfold" &&
          oldObject.metadata.?labels[?"app.kubernetes.io/instance"].orValue("") == "pinfold" &&
          oldObject.metadata.?labels[?"app.kubernetes.io/component"].orValue("") in ["agent", "standby", "controller"]) &&
          (request.?subResource.orValue("") != "" ||
            oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == "pinfold.dev/room")))
  variables:
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
  validations:
    - expression: >-
        [variables.after, variables.before].all(pod, pod == null || (
          pod.metadata.name.startsWith("pinfold-placeholder-") &&
          pod.metadata.?labels[?"pinfold.dev/placeholder"].hasValue() &&
          pod.metadata.?ownerReferences.orValue([]).map(owner, owner.kind + "/" + owner.name) == ["PodTemplate/pinfold-placeholder"]))
      reason: Forbidden
      message: Pinfold's controller may write no pods here but its placeholders
    # Besides the template's fields, these lists have what the API server and its own admission plugins add.
    - expression: >-
        request.operation != "CREATE" || [variables.after.spec].all(spec,
          spec.all(field, field in [
            "automountServiceAccountToken", "containers", "dnsPolicy", "enableServiceLinks", "hostNetwork",
            "imagePullSecrets", "nodeName", "nodeSelector", "preemptionPolicy", "priority", "priorityClassName",
            "restartPolicy", "schedulerName", "securityContext", "serviceAccount", "serviceAccountName",
            "activeDeadlineSeconds", "affinity",
            "terminationGracePeriodSeconds", "tolerations"]) &&
          spec.?automountServiceAccountToken.orValue(true) == false &&
          spec.?serviceAccountName.orValue("default") == "default" &&
          spec.?priorityClassName.orValue("") == "pinfold-placeholder" &&
          size(spec.?securityContext.orValue({})) == 0 &&
          size(spec.containers) == 1 && spec.containers.all(one,
            one.all(field, field in [
              "command", "env", "image", "imagePullPolicy", "name", "resizePolicy", "resources", "securityContext",
              "terminationMessagePath", "terminationMessagePolicy"]) &&
            one.?command.orValue([]) == ["sh","-c","trap 'exit 0' TERM; read -r line \u003c/dev/ptmx"] &&
            one.?env.orValue([]).all(entry, entry.name.startsWith("KUBERNETES_") && !has(entry.valueFrom)) &&
            one.?terminationMessagePath.orValue("") == "/dev/termination-log" &&
            one.?securityContext.orValue({}).all(field, field in [
              "allowPrivilegeEscalation", "capabilities", "readOnlyRootFilesystem", "runAsGroup", "runAsNonRoot",
              "runAsUser", "seccompProfile"]) &&
            one.?securityContext.?runAsUser.orValue(0) == 65534 &&
            one.?securityContext.?allowPrivilegeEscalation.orValue(true) == false &&
            one.?securityContext.?seccompProfile.?type.orValue("") == "RuntimeDefault" &&
            one.?securityContext.?capabilities.?drop.orValue([]) == ["ALL"] &&
            !one.?securityContext.?capabilities.?add.hasValue()))
      reason: Forbidden
      message: a placeholder only waits, and has no volume, token or privilege; keep other admission from adding to it
    # A wider topology key would let one pod close a zone.
    - expression: >-
        variables.after == null || !has(variables.after.spec.affinity) || [variables.after.spec].all(spec,
          variables.after.metadata.?labels[?"pinfold.dev/placeholder"].orValue("") == "hold" &&
          has(spec.activeDeadlineSeconds) &&
          spec.affinity.all(kind, kind == "podAntiAffinity") &&
          spec.affinity.?podAntiAffinity.orValue({}).all(field, field == "requiredDuringSchedulingIgnoredDuringExecution") &&
          spec.affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue([]).all(term,
            term.topologyKey == "kubernetes.io/hostname"))
      reason: Forbidden
      message: a placeholder has no affinity, but for a hold, which repels pods from its own node until its deadline
    - expression: >-
        variables.after == null || variables.after.spec.containers.all(one,
          (one.image + "@").startsWith("localhost/pinfold:0.1.0@") ||
          variables.before != null && one.image == variables.before.spec.containers[0].image)
      reason: Forbidden
      message: "a placeholder runs localhost/pinfold:0.1.0; if admission renames images, give the chart the new name"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pinfold-preemption
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:kube-system:pinfold-controller"
    - name: not-making-room
      expression: >-
        !((request.operation == "UPDATE" && request.namespace == "kube-system" &&
          oldObject.metadata.?labels[?"app.kubernetes.io/name"].orValue("") == "pinfold" &&
          oldObject.metadata.?labels[?"app.kubernetes.io/instance"].orValue("") == "pinfold" &&
          oldObject.metadata.?labels[?"app.kubernetes.io/component"].orValue("") in ["agent", "standby", "controller"]) &&
          (request.?subResource.orValue("") != "" ||
            oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == "pinfold.dev/room")))
    - name: preempts
      expression: >-
        (dyn(object).status.?phase == dyn(oldObject).status.?phase)
  variables:
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
    - name: waits
      expression: >-
        !has(variables.before.spec.nodeName) && (has(variables.before.spec.resourceClaims) ||
          (variables.before.spec.containers + variables.before.spec.?initContainers.orValue([])).exists(one,
            one.?resources.?limits.orValue({}).exists(name, name.contains("/"))))
    - name: leaves
      expression: has(variables.before.metadata.deletionTimestamp)
  validations:
    - expression: >-
        [variables.after, variables.before].all(one,
          one.metadata.all(field, field in ["managedFields", "labels"] ||
            variables.after.metadata[?field] == variables.before.metadata[?field]) &&
          one.metadata.?labels.orValue({}).all(key, key == "pinfold.dev/claimant" && variables.waits ||
            key == "pinfold.dev/retried-after" && !has(variables.before.spec.nodeName) ||
            variables.after.metadata.?labels[?key] == variables.before.metadata.?labels[?key]) &&
          one.status.all(field, field == "nominatedNodeName" && variables.waits ||
            field == "conditions" && variables.leaves ||
            variables.after.status[?field] == variables.before.status[?field])) &&
        variables.after.status.?conditions.orValue([]).filter(one, one.type != "DisruptionTarget") ==
          variables.before.status.?conditions.orValue([]).filter(one, one.type != "DisruptionTarget")
      reason: Forbidden
      message: >-
        to preempt, the controller may only label and nominate a pod that waits, and tell an evicted pod why
---
# Without that label, or with the value of the pod that a hold is for, a pod would pass the hold.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pinfold-claimant
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: pinfold.dev/claimant, operator: Exists}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system"]}
  matchConditions:
    - name: not-from-the-controller
      expression: request.userInfo.username != "system:serviceaccount:kube-system:pinfold-controller"
    - name: waits
      expression: "!has(oldObject.spec.nodeName)"
  validations:
    - expression: >-
        object.metadata.?labels[?"pinfold.dev/claimant"] == oldObject.metadata.?labels[?"pinfold.dev/claimant"] ||
        object.metadata.?labels[?"pinfold.dev/claimant"].orValue("") == "waited"
      reason: Forbidden
      message: while a pod waits, keep its label pinfold.dev/claimant, or set it to "waited"
---
# Making room uses the rights that the controller has for placeholders and for hand-back.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pinfold-room
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "kube-system"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/resize, pods/status], operations: [UPDATE]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:kube-system:pinfold-controller"
    - name: makes-room
      expression: >-
        ((request.operation == "UPDATE" && request.namespace == "kube-system" &&
          oldObject.metadata.?labels[?"app.kubernetes.io/name"].orValue("") == "pinfold" &&
          oldObject.metadata.?labels[?"app.kubernetes.io/instance"].orValue("") == "pinfold" &&
          oldObject.metadata.?labels[?"app.kubernetes.io/component"].orValue("") in ["agent", "standby", "controller"]) &&
          (request.?subResource.orValue("") != "" ||
            oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == "pinfold.dev/room")))
  variables:
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
  validations:
    - expression: >-
        [variables.after, variables.before].all(one,
          one.metadata.all(field, field in ["managedFields", "annotations", "generation"] ||
            variables.after.metadata[?field] == variables.before.metadata[?field]) &&
          one.metadata.?annotations.orValue({}).all(key, key == "pinfold.dev/full-requests" ||
            variables.after.metadata.?annotations[?key] == variables.before.metadata.?annotations[?key]) &&
          one.status.all(field, field == "nominatedNodeName" ||
            variables.after.status[?field] == variables.before.status[?field]) &&
          one.spec.all(field, field == "schedulingGates" ||
            field == "containers" && request.?subResource.orValue("") == "resize" ||
            variables.after.spec[?field] == variables.before.spec[?field])) &&
        variables.after.spec.containers.map(one, [one.?resources.?limits, one.?resizePolicy]) ==
          variables.before.spec.containers.map(one, [one.?resources.?limits, one.?resizePolicy])
      reason: Forbidden
      message: of Pinfold's own pods, the controller may change only the requests, the gates and the nomination
---
# A new controller that the old one has not seen has no gate, and could preempt. Its ReplicaSet must try again,
# but only for a while, since it may be the cure for the old one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pinfold-room-for-controller
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: apps/v1, kind: Deployment}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "kube-system"}
    objectSelector:
      matchLabels:
        app.kubernetes.io/name: pinfold
        app.kubernetes.io/instance: "pinfold"
        app.kubernetes.io/component: controller
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  # An API server keeps a stale Deployment if this policy was once removed. That one must not hold a pod for ever.
  matchConditions:
    - name: of-this-deployment
      expression: >-
        params.spec.replicas == 1 &&
        object.spec.containers.exists(one, one.?args.orValue([]) == params.spec.template.spec.containers[0].args)
  variables:
    - name: pods
      expression: params.status.?replicas.orValue(0)
    - name: rolloutIsYoung
      expression: >-
        params.metadata.generation != params.status.?observedGeneration.orValue(0) &&
        !params.status.?conditions.orValue([]).exists(one, one.type == "Progressing" && one.status == "False") ||
        variables.pods > params.status.?updatedReplicas.orValue(0) &&
        params.status.conditions.exists(one, one.type == "Progressing" &&
          timestamp(dyn(object.metadata).creationTimestamp) - timestamp(one.lastUpdateTime) < duration("30s"))
  validations:
    - expression: >-
        object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == "pinfold.dev/room") ||
        variables.pods == 0 || !variables.rolloutIsYoung
      reason: Forbidden
      message: the old controller has not answered to make room for this pod; it is admitted within a minute either way
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pinfold-own-node
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: pinfold-own-node
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pinfold-own-names
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: pinfold-own-names
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pinfold-tolerate-missing-plugins
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: pinfold-tolerate-missing-plugins
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pinfold-handback
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: pinfold-handback
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pinfold-placeholder
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: pinfold-placeholder
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pinfold-preemption
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: pinfold-preemption
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pinfold-claimant
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: pinfold-claimant
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pinfold-room
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: pinfold-room
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pinfold-room-for-controller
  labels:
    app.kubernetes.io/name: pinfold
    app.kubernetes.io/instance: "pinfold"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: pinfold-room-for-controller
  paramRef:
    name: pinfold-controller
    namespace: "kube-system"
    parameterNotFoundAction: Allow
  validationActions: [Deny]
