# One CPU of NUMA node 0, on a node with cpuDeviceMode: individual.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: cpu-of-node-0
spec:
  spec:
    devices:
      requests:
        - name: cpu
          exactly:
            deviceClassName: dra.cpu
            count: 1
            selectors:
              - cel:
                  expression: device.attributes["dra.cpu"].?numaNodeID.orValue(-1) == 0
---
apiVersion: v1
kind: Pod
metadata:
  name: individual
spec:
  resourceClaims:
    - {name: cpu, resourceClaimTemplateName: cpu-of-node-0}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: cpu
        requests: {cpu: "1"}
