apiVersion: kueue.x-k8s.io/v1beta2
kind: MultiKueueCluster
metadata: {name: east}
spec:
  clusterSource:
    kubeConfig: {locationType: Secret, location: east}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: MultiKueueConfig
metadata: {name: fleet}
spec:
  clusters: [east]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: fleet}
spec:
  controllerName: kueue.x-k8s.io/multikueue
  parameters: {apiGroup: kueue.x-k8s.io, kind: MultiKueueConfig, name: fleet}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: anywhere}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: fleet}
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks: [name: fleet]
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: anywhere
          resources: [{name: cpu, nominalQuota: 64}, {name: memory, nominalQuota: 256Gi}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: fleet, namespace: default}
spec: {clusterQueue: fleet}
