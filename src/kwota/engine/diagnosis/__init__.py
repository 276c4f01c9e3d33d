"""Why a Workload waits, and what would change that."""
