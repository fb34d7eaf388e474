# Watches a device that others use, and books nothing of it.
# The namespace needs the label resource.kubernetes.io/admin-access: "true".
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: monitor
spec:
  spec:
    devices:
      requests:
        - name: cpu
          exactly:
            deviceClassName: dra.cpu
            adminAccess: true
            # The scheduler wants this much free on a shareable device, though it charges nothing.
            capacity: {requests: {dra.cpu/cpu: "1"}}
---
apiVersion: v1
kind: Pod
metadata:
  name: monitor
spec:
  resourceClaims:
    - {name: cpu, resourceClaimTemplateName: monitor}
  containers:
    - name: main
      image: busybox
      command:
        - sh
        - -c
        - cat /var/run/kubernetes.io/dra-device-attributes/*/*/*/*; trap exit TERM; sleep 3600 & wait
      resources:
        claims:
          - name: cpu
