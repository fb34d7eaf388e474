# What was granted: `kubectl logs whoami` from inside, `kubectl get resourceclaim whoami -o yaml` from outside.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: whoami
spec:
  devices:
    requests:
      - name: cpu
        exactly:
          deviceClassName: dra.cpu
          capacity: {requests: {dra.cpu/cpu: "1"}}
      - name: memory
        exactly:
          deviceClassName: dra.memory
          capacity: {requests: {size: 256Mi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: whoami
spec:
  terminationGracePeriodSeconds: 1
  resourceClaims:
    - {name: part, resourceClaimName: whoami}
  containers:
    - name: main
      # The image that the chart runs.
      image: localhost/pinfold:0.1.0
      command: [sh, -c, "pinfold whoami; exec python -c 'import signal; signal.pause()'"]
      resources:
        claims:
          - name: part
        requests: {cpu: "1", memory: 256Mi}
