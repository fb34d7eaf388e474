# One CPU, and the container's memory on the same NUMA node. It needs no label on the namespace.
apiVersion: batch/v1
kind: Job
metadata:
  name: annotated
spec:
  template:
    metadata:
      annotations:
        pinfold.dev/cpus: main=1
        pinfold.dev/memory: local
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [grep, _allowed_list, /proc/self/status]
          resources:
            requests: {cpu: "1", memory: 64Mi}
