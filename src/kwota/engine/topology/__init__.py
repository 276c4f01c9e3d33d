"""Topology-aware scheduling: which nodes have room, and where the pods of a workload go."""
