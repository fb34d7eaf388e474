# With publishNodeAllocatableResourceMapping, the claim counts against the node, so the pod repeats nothing.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: counted
spec:
  spec:
    devices:
      requests:
        - name: cpu
          exactly:
            deviceClassName: dra.cpu
            capacity: {requests: {dra.cpu/cpu: "1"}}
        - name: memory
          exactly:
            deviceClassName: dra.memory
            capacity: {requests: {size: 256Mi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: counted
spec:
  resourceClaims:
    - {name: part, resourceClaimTemplateName: counted}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: part
