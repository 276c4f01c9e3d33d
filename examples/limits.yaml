# Limits for the queue of flavors.yaml: see docs/limits.md.
apiVersion: policy.kwota/v1
kind: QueuePolicy
metadata: {name: research}
spec:
  limits:
    - {per: User, resources: {nvidia.com/gpu: 8}, jobs: 10}
    - {per: LocalQueue, resources: {nvidia.com/gpu: 16}}
