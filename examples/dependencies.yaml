# Three steps for the queues of teams.yaml: see docs/dependencies.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels: {kueue.x-k8s.io/queue-name: vision}
  annotations: {kwota/duration: 1h}
spec:
  ttlSecondsAfterFinished: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "2"], resources: {limits: {nvidia.com/gpu: 1}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: evaluate
  labels: {kueue.x-k8s.io/queue-name: vision}
  annotations: {kwota/after: train, kwota/duration: 10m}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "1"], resources: {limits: {nvidia.com/gpu: 1}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tidy
  labels: {kueue.x-k8s.io/queue-name: vision}
  annotations: {kwota/after-any: "train, evaluate", kwota/duration: 1m}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [echo, done]}
