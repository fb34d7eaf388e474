# Hugepages that are made for the claim, on a node with hugepagesOnDemand. The pod is bound once they exist.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: on-demand
spec:
  spec:
    devices:
      requests:
        - name: hugepages
          exactly:
            deviceClassName: dra.hugepages-2m
            capacity: {requests: {size: 8Mi}}
            # Without this, pages that exist already are taken first.
            selectors:
              - cel: {expression: 'device.attributes["dra.memory"].onDemand'}
---
apiVersion: v1
kind: Pod
metadata:
  name: on-demand
spec:
  resourceClaims:
    - {name: pages, resourceClaimTemplateName: on-demand}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: pages
        # The pages are made of ordinary memory, and the kubelet never learns of them.
        requests: {memory: 8Mi}
