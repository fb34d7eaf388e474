# Parameters for each request: one container shares no core, and the other gets a thread on each of two.
# The scheduler counts only CPUs, so the device that it picks must have three free cores (four without SMT).
# docs/reference/placement.md lists all parameters.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: placement
spec:
  spec:
    devices:
      requests:
      - name: whole
        exactly:
          deviceClassName: dra.cpu
          capacity:
            requests:
              dra.cpu/cpu: "2"
      - name: spread
        exactly:
          deviceClassName: dra.cpu
          capacity:
            requests:
              dra.cpu/cpu: "2"
      config:
      - requests: [whole]
        opaque:
          driver: dra.cpu
          parameters:
            apiVersion: v1alpha1
            cpuConfig:
              wholeCores: true
      - requests: [spread]
        opaque:
          driver: dra.cpu
          parameters:
            apiVersion: v1alpha1
            cpuConfig:
              placement: spread-cores
---
apiVersion: v1
kind: Pod
metadata:
  name: placement
spec:
  resourceClaims:
  - name: cpus
    resourceClaimTemplateName: placement
  containers:
  - name: whole
    image: busybox
    command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
    resources:
      claims:
      - name: cpus
        request: whole
      requests: {cpu: "2"}
  - name: spread
    image: busybox
    command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
    resources:
      claims:
      - name: cpus
        request: spread
      requests: {cpu: "2"}
