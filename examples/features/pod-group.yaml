# One claim for a group of pods. On Kubernetes 1.37 the PodGroup is scheduling.k8s.io/v1beta1.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: group-cpu
spec:
  spec:
    devices:
      requests:
        - name: cpu
          exactly:
            deviceClassName: dra.cpu
            capacity: {requests: {dra.cpu/cpu: "1"}}
---
apiVersion: scheduling.k8s.io/v1alpha2
kind: PodGroup
metadata:
  name: workers
spec:
  schedulingPolicy: {basic: {}}
  resourceClaims:
    - {name: cpu, resourceClaimTemplateName: group-cpu}
---
apiVersion: v1
kind: Pod
metadata:
  name: worker-0
spec:
  schedulingGroup: {podGroupName: workers}
  resourceClaims:
    - {name: cpu, resourceClaimTemplateName: group-cpu}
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
  name: worker-1
spec:
  schedulingGroup: {podGroupName: workers}
  resourceClaims:
    - {name: cpu, resourceClaimTemplateName: group-cpu}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: cpu
        # Together the two pods request the CPU that they share.
        requests: {cpu: 500m}
