# A CPU, and two ways of the L3 above it that nothing else fills.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: ways
spec:
  spec:
    devices:
      requests:
        - name: cpu
          exactly:
            deviceClassName: dra.cpu
            capacity: {requests: {dra.cpu/cpu: "1"}}
        - name: cache
          exactly:
            deviceClassName: dra.cache
            capacity: {requests: {ways: "2"}}
      constraints:
        - matchAttribute: dra.cpu/cacheL3ID
---
apiVersion: v1
kind: Pod
metadata:
  name: ways
spec:
  resourceClaims:
    - {name: part, resourceClaimTemplateName: ways}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "env | grep ^DRA_CACHE; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: part
        # The node's own accounting does not see claims, so repeat the amount.
        requests: {cpu: "1"}
