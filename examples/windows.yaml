# Maintenance and a deadline for the queue of flavors.yaml: see docs/windows.md.
apiVersion: policy.kwota/v1
kind: QueuePolicy
metadata: {name: research}
spec:
  windows:
    - name: firmware
      from: "2027-03-06T08:00:00Z"
      until: "2027-03-06T14:00:00Z"
      flavor: a100
      nominalQuota: {nvidia.com/gpu: 4}
    - name: deadline
      from: "2027-05-10T00:00:00Z"
      until: "2027-05-17T00:00:00Z"
      flavor: h100
      nominalQuota: {nvidia.com/gpu: 24}
