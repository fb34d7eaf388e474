# Runs in the group `batch` of config-map.yaml from its first instruction.
apiVersion: v1
kind: Pod
metadata:
  name: batch
  labels:
    rcgroup: batch
spec:
  nodeSelector:
    RDT: enabled
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "cat /proc/self/cpu_resctrl; trap exit TERM; sleep 3600 & wait"]
