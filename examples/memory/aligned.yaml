# CPUs, memory and hugepages on one NUMA node, with hugetlbfs mounted as DPDK expects it.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: aligned
spec:
  spec:
    devices:
      requests:
        - name: cpu
          exactly:
            deviceClassName: dra.cpu
            capacity: {requests: {dra.cpu/cpu: "2"}}
        - name: memory
          exactly:
            deviceClassName: dra.memory
            capacity: {requests: {size: 256Mi}}
        - name: hugepages
          exactly:
            deviceClassName: dra.hugepages-2m
            capacity: {requests: {size: 16Mi}}
      constraints:
        - matchAttribute: resource.kubernetes.io/numaNode
      config:
        - requests: [hugepages]
          opaque:
            driver: dra.memory
            parameters:
              apiVersion: v1alpha1
              memoryConfig: {mountPath: /dev/hugepages}
---
apiVersion: v1
kind: Pod
metadata:
  name: aligned
spec:
  resourceClaims:
    - {name: part, resourceClaimTemplateName: aligned}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: part
        # The node's own accounting does not see claims, so repeat the amounts.
        requests: {cpu: "2", memory: 256Mi}
        limits: {hugepages-2Mi: 16Mi}
