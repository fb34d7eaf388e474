# Twelve CPUs under two L3s, as on AMD, with three ways of each. Each L3 needs a pair of requests.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-l3s
spec:
  spec:
    devices:
      requests:
        - name: cpu-a
          exactly:
            deviceClassName: dra.cpu
            capacity: {requests: {dra.cpu/cpu: "6"}}
        - name: cache-a
          exactly:
            deviceClassName: dra.cache
            capacity: {requests: {ways: "3"}}
        - name: cpu-b
          exactly:
            deviceClassName: dra.cpu
            capacity: {requests: {dra.cpu/cpu: "6"}}
        - name: cache-b
          exactly:
            deviceClassName: dra.cache
            capacity: {requests: {ways: "3"}}
      constraints:
        - {matchAttribute: dra.cpu/cacheL3ID, requests: [cpu-a, cache-a]}
        - {matchAttribute: dra.cpu/cacheL3ID, requests: [cpu-b, cache-b]}
        - {distinctAttribute: dra.cpu/cacheL3ID, requests: [cache-a, cache-b]}
---
apiVersion: v1
kind: Pod
metadata:
  name: two-l3s
spec:
  resourceClaims:
    - {name: part, resourceClaimTemplateName: two-l3s}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "env | grep ^DRA_CACHE; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: part
        requests: {cpu: "12"}
