# Time limits for the queue of flavors.yaml: see docs/run-time.md.
apiVersion: policy.kwota/v1
kind: QueuePolicy
metadata: {name: research}
spec:
  runTime: {default: 4h, max: 72h}
