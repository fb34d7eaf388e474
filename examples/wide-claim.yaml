# More CPUs than one device has: three shares of two CPUs, which may lie in different NUMA nodes.
# The container runs on all six.
#
# Needs Kubernetes 1.35 or later. On 1.34.3, a count above 1 can crash kube-scheduler.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: wide-claim
spec:
  spec:
    devices:
      requests:
      - name: cpus
        exactly:
          deviceClassName: dra.cpu
          count: 3
          capacity:
            requests:
              dra.cpu/cpu: "2"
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
