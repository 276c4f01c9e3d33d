"""Volumes: where a pod's claims can be mounted, and the binding of those that wait for their first consumer."""
