# On one node, claims get the CPUs and memory of socket 1 only when socket 0 has no room.
apiVersion: pinfold.dev/v1alpha1
kind: ResourceSlicePatch
metadata:
  name: socket-1-last
spec:
  devices:
    filter:
      nodeName: worker-1
      selectors:
        - cel:
            expression: device.attributes["dra.cpu"].?socketID.orValue(-1) == 1
    attributes:
      kubernetes.io/priority: {int: -1}
