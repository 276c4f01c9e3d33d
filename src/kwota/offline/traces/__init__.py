"""Job traces: tables, the output of sacct and of kubectl, and the Standard Workload Format."""
