# The namespace needs the label pinfold.dev/quota=enforced.
apiVersion: pinfold.dev/v1alpha1
kind: ClaimQuota
metadata:
  name: team
spec:
  hard:
    cpu: 10
    memory: 32Gi
    hugepages-2Mi: 1Gi
    cache-ways: 4
