# For the chart: only what k8s-rdt-controller did. The kubelet keeps its CPU and memory managers.
config:
  rdtOnly: true
controller:
  enabled: false
deviceClass:
  create: false
