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
