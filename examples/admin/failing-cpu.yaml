# Gets everyone off CPU 17 of one node, like `pinfold drain worker-1 --cpus 17 --reason failing`.
apiVersion: pinfold.dev/v1alpha1
kind: ResourceSlicePatch
metadata:
  name: failing-cpu
spec:
  devices:
    filter:
      nodeName: worker-1
      cpus: "17"
    attributes:
      kubernetes.io/offline: {string: failing}
