# Two teams with four GPUs each. Vision borrows the four that speech leaves idle, and is preempted when speech
# wants them back. Try it with `kwota run examples/demo.yaml`: no GPU, cluster or container is needed.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: default}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision}
spec:
  cohortName: lab
  namespaceSelector: {}
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: default
          resources: [{name: nvidia.com/gpu, nominalQuota: 4}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: vision}
spec: {clusterQueue: vision}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: speech}
spec:
  cohortName: lab
  namespaceSelector: {}
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: default
          resources: [{name: nvidia.com/gpu, nominalQuota: 4}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: speech}
spec: {clusterQueue: speech}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: vision-train
  labels: {kueue.x-k8s.io/queue-name: vision}
  annotations: {kwota/submit-at: 0s, kwota/duration: 13s}
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sh, -c]
          args:
            - |
              trap 'echo "preempted: saving a checkpoint"; exit 143' TERM
              echo "worker $JOB_COMPLETION_INDEX has GPUs $CUDA_VISIBLE_DEVICES"
              sleep 13 & wait
          resources: {limits: {nvidia.com/gpu: 2}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: vision-sweep
  labels: {kueue.x-k8s.io/queue-name: vision}
  annotations: {kwota/submit-at: 2s, kwota/duration: 5s}
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sh, -c]
          args:
            - |
              trap 'echo "preempted: saving a checkpoint"; exit 143' TERM
              echo "worker $JOB_COMPLETION_INDEX has GPUs $CUDA_VISIBLE_DEVICES"
              sleep 5 & wait
          resources: {limits: {nvidia.com/gpu: 2}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: speech-train
  labels: {kueue.x-k8s.io/queue-name: speech}
  annotations: {kwota/submit-at: 5s, kwota/duration: 4s}
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sh, -c]
          args:
            - |
              trap 'echo "preempted: saving a checkpoint"; exit 143' TERM
              echo "worker $JOB_COMPLETION_INDEX has GPUs $CUDA_VISIBLE_DEVICES"
              sleep 4 & wait
          resources: {limits: {nvidia.com/gpu: 2}}
