# The claim names its CPU, as an external allocator does: here on a node with allocator: external,
# groupBy: machine and sharedCPUs: "0".
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: cpu-1
spec:
  devices:
    requests:
      - name: cpu
        exactly:
          deviceClassName: dra.cpu
          capacity:
            requests:
              dra.cpu/cpu: "1"
    config:
      - opaque:
          driver: dra.cpu
          parameters: {apiVersion: v1alpha1, cpuConfig: {cpuset: "1"}}
---
apiVersion: v1
kind: Pod
metadata:
  name: named-cpus
spec:
  resourceClaims:
    - {name: cpu, resourceClaimName: cpu-1}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: cpu
        requests: {cpu: "1"}
