apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-core
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?level.orValue("") == "core"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-l3
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?level.orValue("") == "l3"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-numa
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?level.orValue("") == "numa"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-socket
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?level.orValue("") == "socket"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-p-core
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?coreType.orValue("") == "p-core"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-e-core
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?coreType.orValue("") == "e-core"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.cpu-isolated
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.cpu" && device.attributes["dra.cpu"].?isolated.orValue(false)
