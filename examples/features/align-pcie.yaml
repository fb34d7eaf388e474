# CPUs near the PCIe root of a GPU. This needs exposePCIeRoots, Kubernetes 1.37 and the gate DRAListTypeAttributes.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: beside-gpu
spec:
  devices:
    requests:
      # The scarce device goes first: the scheduler searches in this order.
      - name: gpu
        exactly:
          deviceClassName: gpu.example.com
      - name: cpu
        exactly:
          deviceClassName: dra.cpu
          capacity: {requests: {dra.cpu/cpu: "1"}}
    constraints:
      - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata:
  name: beside-gpu
spec:
  resourceClaims:
    - {name: part, resourceClaimName: beside-gpu}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: part
        requests: {cpu: "1"}
