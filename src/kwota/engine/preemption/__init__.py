"""Whom a Workload may evict to make room."""
