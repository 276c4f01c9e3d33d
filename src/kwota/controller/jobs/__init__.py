"""Carries the job life cycle out on a cluster."""
