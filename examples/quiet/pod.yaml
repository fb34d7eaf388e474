# One core of two threads, which the host leaves too. The node needs quietCPUs: true.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: quiet-cpus
spec:
  devices:
    requests:
      - name: cpu
        exactly:
          deviceClassName: dra.cpu-quiet
          capacity:
            requests:
              dra.cpu/cpu: "2"
---
apiVersion: v1
kind: Pod
metadata:
  name: quiet
spec:
  resourceClaims:
    - {name: cpu, resourceClaimName: quiet-cpus}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: cpu
        requests: {cpu: "2"}
