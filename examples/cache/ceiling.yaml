# A CPU with two ways, and at most 2 GB/s of memory traffic, on a node that limits in bytes per second.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: ceiling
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
            selectors:
              - cel:
                  expression: device.attributes["dra.cache"].?bandwidthUnit.orValue("") == "bytes"
      constraints:
        - matchAttribute: dra.cpu/cacheL3ID
      config:
        - opaque:
            driver: dra.cache
            parameters:
              apiVersion: v1alpha1
              cacheConfig: {maxBandwidth: 2G}
---
apiVersion: v1
kind: Pod
metadata:
  name: ceiling
spec:
  resourceClaims:
    - {name: part, resourceClaimTemplateName: ceiling}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "env | grep ^DRA_CACHE; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: part
        # The node's own accounting does not see claims, so repeat the amount.
        requests: {cpu: "1"}
