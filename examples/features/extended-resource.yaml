# An exclusive CPU without a claim, on a node in `individual` mode.
# In `partitioned` mode ask for pinfold.dev/core, and in `grouped` mode for pinfold.dev/cpu-group.
apiVersion: v1
kind: Pod
metadata:
  name: no-claim
spec:
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
      resources:
        limits: {pinfold.dev/cpu: "1"}
        requests: {cpu: "1"}
    - name: proxy
      image: busybox
      command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
