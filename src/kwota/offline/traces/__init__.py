"""Job traces: CSV, or the Standard Workload Format."""
