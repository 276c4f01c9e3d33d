apiVersion: v2
name: kwota
description: Job queueing with quotas for Kubernetes, serving Kueue's API
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
