"""Job queueing with quotas for Kubernetes."""
