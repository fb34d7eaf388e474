# One CPU for one container.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-cpu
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
  name: first-pod
spec:
  resourceClaims:
    - {name: cpu, resourceClaimTemplateName: one-cpu}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: cpu
        # The node's own accounting does not see claims, so repeat the amount.
        requests: {cpu: "1"}
