# A performance core if there is one. Otherwise any CPU, and then the shared pool as well.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: fast-or-any
spec:
  spec:
    devices:
      requests:
        - name: cpu
          firstAvailable:
            - name: fast
              deviceClassName: dra.cpu-p-core
              capacity: {requests: {dra.cpu/cpu: "1"}}
            - name: any
              deviceClassName: dra.cpu
              capacity: {requests: {dra.cpu/cpu: "1"}}
      config:
        - requests: [cpu/any]
          opaque:
            driver: dra.cpu
            parameters:
              apiVersion: v1alpha1
              cpuConfig: {sharedPool: true}
---
apiVersion: v1
kind: Pod
metadata:
  name: fast-or-any
spec:
  resourceClaims:
    - {name: cpu, resourceClaimTemplateName: fast-or-any}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: cpu
        requests: {cpu: "1"}
