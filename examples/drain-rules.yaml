# Let reports finish, and keep their database until they have.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDrainRule
metadata:
  name: long-jobs
spec:
  drain:
    behavior: WaitCompleted
  pods:
    - selector:
        matchLabels: {app: report}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDrainRule
metadata:
  name: data-last
spec:
  drain:
    behavior: Drain
    order: 10
  pods:
    - selector:
        matchLabels: {tier: data}
