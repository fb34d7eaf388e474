# One core, with all its threads. The node must run with --cpu-device-mode=partitioned.
# The classes dra.cpu-l3, dra.cpu-numa and dra.cpu-socket work the same way.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-core
spec:
  spec:
    devices:
      requests:
        - name: core
          exactly:
            deviceClassName: dra.cpu-core
---
apiVersion: v1
kind: Pod
metadata:
  name: partitioned
spec:
  resourceClaims:
    - name: core
      resourceClaimTemplateName: one-core
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap 'exit 0' TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: core
        # The threads of one core.
        requests: {cpu: "2"}
