"""Topology-aware scheduling on a cluster."""
