# Two pods on one CPU, which nobody else runs on.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: together
  annotations:
    pinfold.dev/share-between-pods: "true"
spec:
  devices:
    requests:
      - name: cpu
        exactly:
          deviceClassName: dra.cpu
          capacity: {requests: {dra.cpu/cpu: "1"}}
---
apiVersion: v1
kind: Pod
metadata:
  name: producer
spec:
  resourceClaims:
    - {name: cpu, resourceClaimName: together}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: cpu
        # Together the two pods request the CPU that they share.
        requests: {cpu: 500m}
---
apiVersion: v1
kind: Pod
metadata:
  name: consumer
spec:
  resourceClaims:
    - {name: cpu, resourceClaimName: together}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: cpu
        # Together the two pods request the CPU that they share.
        requests: {cpu: 500m}
