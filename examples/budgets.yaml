# GPU-hours for the queue of flavors.yaml: see docs/budgets.md.
apiVersion: policy.kwota/v1
kind: QueuePolicy
metadata: {name: research}
spec:
  budgets:
    - {per: User, resource: nvidia.com/gpu, hours: 200, period: Week}
    - {per: ClusterQueue, resource: nvidia.com/gpu, hours: 9000, period: Month, whenSpent: Evict}
