# Asks once how many CPU devices are free: `kubectl get resourcepoolstatusrequest cpus -o yaml`.
apiVersion: resource.k8s.io/v1alpha3
kind: ResourcePoolStatusRequest
metadata:
  name: cpus
spec:
  driver: dra.cpu
