# More CPUs than one device has: three requests of two CPUs, which may lie in different NUMA nodes.
# The container runs on all six. A single request with `count: 3` would need three different devices.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: wide-claim
spec:
  spec:
    devices:
      requests:
      - name: first
        exactly: {deviceClassName: dra.cpu, capacity: {requests: {dra.cpu/cpu: "2"}}}
      - name: second
        exactly: {deviceClassName: dra.cpu, capacity: {requests: {dra.cpu/cpu: "2"}}}
      - name: third
        exactly: {deviceClassName: dra.cpu, capacity: {requests: {dra.cpu/cpu: "2"}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: wide-claim
spec:
  resourceClaims:
  - name: cpus
    resourceClaimTemplateName: wide-claim
  containers:
  - name: main
    image: busybox
    command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
    resources:
      claims:
      - name: cpus
      requests: {cpu: "6"}
