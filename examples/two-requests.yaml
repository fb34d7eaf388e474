# One claim for two containers, in one NUMA node. Each container runs on its own request's CPUs.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-requests
spec:
  spec:
    devices:
      requests:
      - name: server
        exactly:
          deviceClassName: dra.cpu
          capacity:
            requests:
              dra.cpu/cpu: "3"
      - name: proxy
        exactly:
          deviceClassName: dra.cpu
          capacity:
            requests:
              dra.cpu/cpu: "1"
      constraints:
      - matchAttribute: resource.kubernetes.io/numaNode
---
apiVersion: v1
kind: Pod
metadata:
  name: two-requests
spec:
  resourceClaims:
  - name: cpus
    resourceClaimTemplateName: two-requests
  containers:
  - name: server
    image: busybox
    command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
    resources:
      claims:
      - name: cpus
        request: server
      requests: {cpu: "3"}
  - name: proxy
    image: busybox
    command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
    resources:
      claims:
      - name: cpus
        request: proxy
      requests: {cpu: "1"}
