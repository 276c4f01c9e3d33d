"""One Workload's life cycle, and what it is charged."""
