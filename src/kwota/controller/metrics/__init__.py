"""Kueue's metrics and its visibility API."""
