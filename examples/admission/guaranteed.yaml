# Nothing here names Pinfold. In a namespace with the label pinfold.dev/cpus=auto, `app` gets a CPU of
# its own, and `proxy` runs in the shared pool.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: guaranteed
spec:
  selector:
    matchLabels: {app: guaranteed}
  template:
    metadata:
      labels: {app: guaranteed}
    spec:
      containers:
        - name: app
          image: busybox
          command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
          resources:
            limits: {cpu: "1", memory: 64Mi}
        - name: proxy
          image: busybox
          command: [sh, -c, "grep _allowed_list /proc/self/status; trap exit TERM; sleep 3600 & wait"]
          resources:
            limits: {cpu: 100m, memory: 32Mi}
