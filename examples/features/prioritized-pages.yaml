# A page of 1 GiB if there is one, else pages of 2 MiB. The mount's path tells which it was.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: large-or-small
spec:
  spec:
    devices:
      requests:
        - name: pages
          firstAvailable:
            - name: large
              deviceClassName: dra.hugepages-1g
              capacity: {requests: {size: 1Gi}}
            - name: small
              deviceClassName: dra.hugepages-2m
              capacity: {requests: {size: 16Mi}}
      config:
        - requests: [pages/large]
          opaque:
            driver: dra.memory
            parameters: {apiVersion: v1alpha1, memoryConfig: {mountPath: /hugepages-1Gi}}
        - requests: [pages/small]
          opaque:
            driver: dra.memory
            parameters: {apiVersion: v1alpha1, memoryConfig: {mountPath: /hugepages-2Mi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: large-or-small
spec:
  resourceClaims:
    - {name: pages, resourceClaimTemplateName: large-or-small}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep hugetlbfs /proc/mounts; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: pages
        # A request for either size would rule out the other, so the node itself holds what the claim gets.
