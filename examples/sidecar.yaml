# A pinned application beside a sidecar in the shared pool. Only the sidecar can be throttled.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: app-cpu
spec:
  spec:
    devices:
      requests:
        - name: cpu
          exactly:
            deviceClassName: dra.cpu
            capacity:
              requests:
                dra.cpu/cpu: "1"
---
apiVersion: v1
kind: Pod
metadata:
  name: sidecar
spec:
  resourceClaims:
    - {name: cpu, resourceClaimTemplateName: app-cpu}
  containers:
    - name: app
      image: busybox
      command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: cpu
        limits: {cpu: "1", memory: 64Mi}
    - name: proxy
      image: busybox
      command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        limits: {cpu: 100m, memory: 64Mi}
