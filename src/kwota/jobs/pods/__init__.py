"""Pods that are queued themselves: alone, in groups and in StatefulSets."""
