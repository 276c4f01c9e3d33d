"""Everything but the Workloads: the administrator's objects and their statuses, and the cluster's nodes."""
