# Calls the CPUs of NUMA node 0 gold, and gives claims a class that asks for them.
apiVersion: pinfold.dev/v1alpha1
kind: ResourceSlicePatch
metadata:
  name: gold-tier
spec:
  devices:
    filter:
      driver: dra.cpu
      selectors:
        - cel:
            expression: device.attributes["dra.cpu"].?numaNodeID.orValue(-1) == 0
    attributes:
      admin.example.com/tier: {string: gold}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gold-cpus
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["admin.example.com"].?tier.orValue("") == "gold"
