# A pinned container whose CPU limit changes in place, from Kubernetes 1.37:
#   kubectl patch pod resizable --subresource=resize \
#     -p '{"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": "1"}}}]}}'
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: resizable
spec:
  spec:
    devices:
      requests:
        - name: cpu
          exactly:
            deviceClassName: dra.cpu
            capacity: {requests: {dra.cpu/cpu: "1"}}
---
apiVersion: v1
kind: Pod
metadata:
  name: resizable
spec:
  resourceClaims:
    - {name: cpu, resourceClaimTemplateName: resizable}
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        claims:
          - name: cpu
        # A resize may not take the request below the claim.
        requests: {cpu: "1"}
        limits: {cpu: "2"}
