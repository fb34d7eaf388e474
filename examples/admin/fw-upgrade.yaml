# A pod that tests a CPU while it is offline for a firmware upgrade, and for nothing else. First:
#   pinfold drain NODE --driver dra.cpu --reason fw-upgrade
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: fw-upgrade
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && has(device.attributes["offline.pinfold.dev"].fw_upgrade)
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: fw-upgrade
spec:
  spec:
    devices:
      requests:
        - name: cpu
          exactly:
            deviceClassName: fw-upgrade
            # One for a drain, one for a cordon. Without its effect, a toleration does not stop an eviction.
            tolerations:
              - {key: kubernetes.io/offline, value: fw-upgrade, effect: NoExecute}
              - {key: kubernetes.io/offline, value: fw-upgrade, effect: NoSchedule}
---
apiVersion: v1
kind: Pod
metadata:
  name: fw-test
spec:
  terminationGracePeriodSeconds: 2
  resourceClaims:
    - {name: cpu, resourceClaimTemplateName: fw-upgrade}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap 'exit 0' TERM; sleep 3600 & wait"]
      # No request for the CPU: the node already keeps a drained one from other pods.
      resources:
        claims:
          - name: cpu
